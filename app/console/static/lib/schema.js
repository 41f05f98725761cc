// Form fields from a connector's JSON Schema.

import { invalid } from "./api.js";
import { h } from "./dom.js";
import { checkbox, field, input, keeping, numberInput, numberOf, select, textOf } from "./forms.js";
import { label } from "./words.js";

// Text that may be this long is written on several lines.
const LONG_TEXT = 10_000;

function choice(choices, value, nullable) {
  const known = value == null || choices.some(([one]) => one === value);
  const all = known ? choices : [[value, `${value} (not found)`], ...choices];
  const control = select(nullable ? [["", "None"], ...all] : all, value);
  return [control, () => all.find(([one]) => String(one) === control.value)?.[0] ?? null];
}

function pairs(path) {
  const control = h("textarea.code", { rows: 2, placeholder: "Name: value", spellcheck: "false" });
  function pair(line) {
    const match = line.match(/^([^:]+):(.*)$/);
    if (!match) throw invalid(path, "Write one `Name: value` on each line.");
    return [match[1].trim(), match[2].trim()];
  }
  const read = () =>
    textOf(control) &&
    Object.fromEntries(
      textOf(control)
        .split(/\s*\n\s*/)
        .map(pair),
    );
  return [control, read];
}

/** A control, and a function that reads it. Null stands for "left out". */
function controlFor(path, property, value, { required, choices, secret, suggestions }) {
  const shapes = property.anyOf ?? [property];
  const shape = { ...shapes[0], ...property };
  const attributes = { required, placeholder: shape.examples?.[0] };
  const nullable = !required && property.default == null;
  if (choices) return choice(choices, value, nullable);
  if (shape.enum)
    return choice(
      shape.enum.map((one) => [one, label(String(one))]),
      value,
      nullable,
    );
  if (shape.type === "object") return pairs(path);
  if (shape.type === "boolean") {
    const control = checkbox(value);
    return [control, () => control.checked];
  }
  if (shape.type === "integer" || shape.type === "number") {
    const step = shape.type === "number" ? "any" : 1;
    const control = numberInput(value, { ...attributes, step, min: shape.minimum, max: shape.maximum });
    return [control, () => numberOf(control)];
  }
  if (secret) {
    const control = input(null, { required, type: "password", autocomplete: "new-password" });
    return [control, () => control.value || null];
  }
  if (shape.maxLength >= LONG_TEXT) {
    const control = h("textarea.code", { ...attributes, rows: 4, spellcheck: "false" }, value);
    return [control, keeping(value, control, () => (control.value.trim() ? control.value : null))];
  }
  const control = input([value].flat().join(", "), { ...attributes, list: suggestions });
  const takesList = shapes.some((one) => one.type === "array");
  const read = () =>
    takesList && control.value.includes(",") ? textOf(control).split(/\s*,\s*/) : textOf(control);
  return [control, keeping(value, control, read)];
}

/** `choices` has `[value, text]` pairs by property. With `optional` nothing is required. */
export function schemaFields(schema, prefix, { values = {}, choices = {}, optional, ...rest } = {}) {
  const entries = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const path = `${prefix}.${name}`;
    const required = !optional && Boolean(schema.required?.includes(name));
    const how = { ...rest, required, choices: choices[name] };
    const [control, read] = controlFor(path, property, values[name] ?? property.default, how);
    const title = label(choices[name] ? name.replace(/_id$/, "") : (property.title ?? name));
    return { name, read, element: field(path, title, control, property.description) };
  });
  return {
    element: h(
      ".fields",
      { "data-field": prefix },
      entries.map((entry) => entry.element),
    ),
    read: () =>
      Object.fromEntries(entries.map(({ name, read }) => [name, read()]).filter(([, one]) => one !== null)),
  };
}
