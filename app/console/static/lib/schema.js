// Form fields from a connector's JSON Schema.

import { invalid } from "./api.js";
import { h } from "./dom.js";
import { checkbox, field, input, keeping, numberInput, numberOf, select, textOf } from "./forms.js";
import { label } from "./words.js";

// Text that may be this long is written on several lines.
const LONG_TEXT = 10_000;
// These parts of a secret are not hidden as they are typed.
const IN_THE_OPEN = /(_url|_id|scope)$/;

function choice(choices, value, nullable) {
  const known = value == null || choices.some(([one]) => one === value);
  const all = known ? choices : [[value, `${value} (not found)`], ...choices];
  const control = select(nullable ? [["", "None"], ...all] : all, value);
  return [control, () => all.find(([one]) => String(one) === control.value)?.[0] ?? null];
}

function pairs(path, value) {
  const lines = Object.entries(value ?? {}).map((pair) => pair.join(": "));
  const attributes = { rows: 2, placeholder: "Name: value", spellcheck: "false" };
  const control = h("textarea.code", attributes, lines.join("\n"));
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
  return [control, keeping(value, control, read)];
}

/** A control, and a function that reads it. Null stands for "left out". */
function controlFor(path, shape, value, { required, choices, secret, suggestions }) {
  const attributes = { required, placeholder: shape.examples?.[0] };
  const nullable = !required && shape.default == null;
  const named = (one) => [one, /^[A-Z]+$/.test(one) ? one : label(String(one))];
  if (choices || shape.enum) return choice(choices ?? shape.enum.map(named), value, nullable);
  if (shape.type === "object") return pairs(path, value);
  if (shape.type === "boolean") {
    const control = checkbox(value);
    return [control, () => control.checked];
  }
  if (shape.type === "integer" || shape.type === "number") {
    const step = shape.type === "number" ? "any" : 1;
    const control = numberInput(value, { ...attributes, step, min: shape.minimum, max: shape.maximum });
    return [control, () => numberOf(control)];
  }
  if (shape.maxLength >= LONG_TEXT) {
    const control = h("textarea.code", { ...attributes, rows: 4, spellcheck: "false" }, value);
    return [control, keeping(value, control, () => (control.value.trim() ? control.value : null))];
  }
  if (secret && !IN_THE_OPEN.test(path)) {
    const control = input(null, { required, type: "password", autocomplete: "new-password" });
    return [control, () => control.value || null];
  }
  const control = input([value].flat().join(", "), { ...attributes, list: suggestions });
  const takesList = shape.anyOf?.some((one) => one.type === "array");
  const isList = () => shape.type === "array" || (takesList && control.value.includes(","));
  const read = () => (isList() ? (textOf(control)?.split(/\s*,\s*/) ?? null) : textOf(control));
  return [control, keeping(value, control, read)];
}

/** The property with its first alternative, and what that refers to, laid under it. */
function shapeOf(property, definitions) {
  const first = property.anyOf?.[0] ?? property;
  const { title, description, ...referred } = definitions[first.$ref?.split("/").at(-1)] ?? {};
  return { ...referred, ...first, ...property };
}

/** An object within the object. One that may be left out has a box to tick. */
function group(path, title, shape, value, { required, ...how }) {
  const inner = schemaFields(shape, path, { ...how, values: value ?? {}, choices: {}, optional: false });
  const isUsed = checkbox(required || value != null);
  const fields = h("fieldset", { "aria-label": title }, inner.element);
  // A disabled field is not asked for when the form is sent.
  const show = () => (fields.hidden = fields.disabled = !isUsed.checked);
  isUsed.addEventListener("change", show);
  show();
  const element = h(".stack.group", !required && field(path, title, isUsed, shape.description), fields);
  return { element, read: () => (isUsed.checked ? inner.read() : null) };
}

/** `choices` has `[value, text]` pairs by property. With `optional` nothing is required. */
export function schemaFields(schema, prefix, options = {}) {
  const { values = {}, choices = {}, optional, definitions = schema.$defs ?? {}, ...rest } = options;

  function entry([name, property]) {
    const [path, shape] = [`${prefix}.${name}`, shapeOf(property, definitions)];
    const required = !optional && Boolean(schema.required?.includes(name));
    const title = label(choices[name] ? name.replace(/_id$/, "") : (shape.title ?? name));
    const value = values[name] ?? shape.default;
    if (shape.properties)
      return { name, ...group(path, title, shape, value, { ...rest, required, definitions }) };
    const [control, read] = controlFor(path, shape, value, { ...rest, required, choices: choices[name] });
    return { name, read, element: field(path, title, control, shape.description) };
  }

  const entries = Object.entries(schema.properties ?? {}).map(entry);
  return {
    element: h(
      ".fields",
      { "data-field": prefix },
      entries.map((one) => one.element),
    ),
    read: () =>
      Object.fromEntries(entries.map(({ name, read }) => [name, read()]).filter(([, one]) => one !== null)),
  };
}
