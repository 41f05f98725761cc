// One end of a rule: a connection, and the options of its kind.

import { invalid } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, options } from "../lib/forms.js";
import { schemaFields } from "../lib/schema.js";
import { button, card, notice } from "../lib/ui.js";
import { accountOf, label } from "../lib/words.js";
import { connectionDialog } from "./connection-dialog.js";
import { replaceFile, takesFile } from "./upload.js";

/** An option such as `list_id` takes its choices from the account's `lists`. */
async function choicesFor(api, connection, connector, schema) {
  const catalogOf = (name) => name.replace(/_id$/, "s");
  const listed = Object.keys(schema.properties).filter((name) =>
    connector.catalogs.includes(catalogOf(name)),
  );
  async function choices(name) {
    const { items } = await api.get(`/connections/${connection.id}/${catalogOf(name)}`);
    return [name, items.map((item) => [item.id, item.name])];
  }
  return Object.fromEntries(await Promise.all(listed.map(choices)));
}

/** `onFields` gets the end's real fields whenever they may have changed. */
export function endCard(api, side, { connectors, connections, saved, suggestions, onFields }) {
  const usable = connectors.filter((connector) => connector[side]);
  const connectorOf = (connection) => usable.find(({ kind }) => kind === connection.kind);
  const known = connections.filter(connectorOf);
  const picker = h("select", { onchange: () => choose(picker.value) });
  const settings = h(".stack", { onchange: describe });
  const file = h(".actions");
  const trouble = h(".stack", { role: "status" });
  let current = null;
  let drawing;
  let latest = 0;

  function choose(id) {
    fill(picker, options([["", "Choose…"], ...known.map((one) => [one.id, one.name])], id));
    drawing = drawOptions();
  }

  function drawFile(connection) {
    function onReplaced(replaced) {
      drawFile(Object.assign(connection, replaced));
      describe();
    }
    const replace = button("Replace file", () => replaceFile(api, connection, onReplaced));
    fill(file, connection && takesFile(connection) && [h("span", accountOf(connection)), replace]);
  }

  async function drawOptions() {
    const turn = ++latest;
    const connection = known.find(({ id }) => id === picker.value);
    current = null;
    fill(trouble);
    fill(settings);
    drawFile(connection);
    if (!connection) return onFields([]);
    const connector = connectorOf(connection);
    const schema = connector[side];
    const choices = await choicesFor(api, connection, connector, schema).catch(() => ({}));
    if (turn !== latest) return;
    const values = saved?.connection_id === connection.id ? saved : {};
    current = { schema, ...schemaFields(schema, `rule.${side}`, { values, choices, suggestions }) };
    fill(settings, current.element);
    describe();
  }

  async function describe() {
    const turn = ++latest;
    const given = current.read();
    const missing = (current.schema.required ?? []).filter((name) => !(name in given));
    if (missing.some((name) => name !== "key")) return;
    // The key is chosen from the fields, and does not change what they are.
    const body = { end: side, options: missing.length ? { ...given, key: "id" } : given };
    const answer = await api
      .post(`/connections/${picker.value}/fields`, body)
      .catch((problem) => ({ problem }));
    if (turn !== latest) return;
    const unfinished = answer.problem?.errors.some(({ field: path }) => !(path.split(".").at(-1) in given));
    fill(
      trouble,
      answer.problem && !unfinished && notice("warn", "Its fields cannot be read", answer.problem.message),
    );
    onFields(answer.items ?? []);
  }

  function onSaved(connection) {
    known.unshift(connection);
    choose(connection.id);
    picker.dispatchEvent(new Event("input", { bubbles: true }));
  }

  async function read() {
    await drawing;
    if (!current) throw invalid(`rule.${side}.connection_id`, `Choose a ${side}, or add one.`);
    return { connection_id: picker.value, ...current.read() };
  }

  choose(saved?.connection_id ?? (known.length === 1 ? known[0].id : ""));
  const add = button(`Add a ${side}`, () => connectionDialog(api, usable, { onSaved }));
  const pick = field(`rule.${side}.connection_id`, "Connection", picker);
  const element = card(label(side), h(".pick", pick, add), file, settings, trouble);
  element.ariaLabel = label(side);
  return { element, read };
}
