import { invalid } from "../lib/api.js";
import { fill, h, newId } from "../lib/dom.js";
import { checkbox, disclosure, field, input, keeping } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { button, card } from "../lib/ui.js";

const bare = (name) => name.toLowerCase().replace(/[^a-z0-9]/g, "");

/** `setFields` takes an end's real fields. They are offered in every input whose `list` is `lists[side]`. */
export function mappingCard(saved) {
  const fields = { source: [], destination: [] };
  const lists = { source: h("datalist", { id: newId() }), destination: h("datalist", { id: newId() }) };
  const rows = new Map();
  const [body, reference] = [h(".stack"), h(".stack")];
  const byDefault = checkbox(!saved);
  const add = button("Add a field", () => addRow().focus());
  const custom = h(".stack", { hidden: !saved }, body, h(".actions", add));

  function addRow(name, source) {
    const expression = input(source, { class: "code", list: lists.source.id });
    const target = input(name, { class: "code", list: lists.destination.id });
    const from = field("", "Source field or expression", expression);
    const row = h(".mapped", from, icon("arrow"), field("", "Destination field", target));
    function remove() {
      rows.delete(row);
      row.dispatchEvent(new Event("input", { bubbles: true }));
      row.remove();
      add.focus();
    }
    row.append(button(icon("cross"), remove, { look: "bare", "aria-label": "Remove this field" }));
    rows.set(row, { readName: keeping(name, target), readSource: keeping(source, expression), from });
    body.append(row);
    return expression;
  }

  /** Starts from the names that the two ends share. */
  function suggest() {
    for (const { name } of fields.destination) {
      const match = fields.source.find((one) => bare(one.name) === bare(name));
      if (match) addRow(name, match.name);
    }
    if (!rows.size) addRow();
  }

  byDefault.addEventListener("change", () => {
    custom.hidden = byDefault.checked;
    if (!byDefault.checked && !rows.size) suggest();
  });

  function setFields(side, list) {
    fields[side] = list;
    fill(
      lists[side],
      list.map(({ name, type }) => h("option", { value: name }, type)),
    );
    const chip = ({ name, type, description }) =>
      h("li", { title: description || null }, h("code", name), ` ${type}`);
    const listing = ([end, all]) =>
      all.length > 0 && disclosure(`The ${end}'s fields (${all.length})`, h("ul.chips", all.map(chip)));
    fill(reference, Object.entries(fields).map(listing));
  }

  function read() {
    if (byDefault.checked) return null;
    const mapping = new Map();
    for (const { readName, readSource, from } of rows.values()) {
      const [name, source] = [readName(), readSource()];
      if (!name && !source) continue;
      from.dataset.field = name && !mapping.has(name) ? `rule.mapping.${name}` : newId();
      if (!name || !source) throw invalid(from.dataset.field, "Fill in both sides, or remove the row.");
      if (mapping.has(name)) throw invalid(from.dataset.field, `\`${name}\` is mapped twice.`);
      mapping.set(name, source);
    }
    if (!mapping.size) throw invalid("rule.mapping", "Map at least one field, or use the default mapping.");
    return Object.fromEntries(mapping);
  }

  for (const [name, source] of Object.entries(saved ?? {})) addRow(name, source);
  const toggle = field(
    "",
    "Use the destination's default mapping",
    byDefault,
    "The preview shows what it sends.",
  );
  const element = card("Mapping", h(".stack", { "data-field": "rule.mapping" }, toggle, custom), reference);
  element.append(...Object.values(lists));
  return { element, read, setFields, lists };
}
