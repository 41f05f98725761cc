// Forms whose fields are named as in the API, so that each of its errors appears at its field.

import { fill, h, newId } from "./dom.js";
import { busy, button, notice } from "./ui.js";
import { prose } from "./words.js";

export function input(value, attributes) {
  return h("input", {
    // The browser would drop line breaks, and so join the words around them.
    value: typeof value === "string" ? value.replace(/\s*[\r\n]\s*/g, " ") : value,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

export const numberInput = (value, attributes) => input(value, { type: "number", min: 1, ...attributes });
export const checkbox = (checked) => h("input", { type: "checkbox", checked });
export const textOf = (control) => control.value.trim() || null;
export const numberOf = (control) => (control.value === "" ? null : Number(control.value));

/** Reads as `saved` until it is edited: a rule that differed by one space would stop a live sync. */
export function keeping(saved, control, read = () => textOf(control)) {
  const shown = control.value;
  return () => (saved != null && control.value === shown ? saved : read());
}

/** Each choice is `[value, text]`. */
export function options(choices, chosen) {
  return choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
}

export const select = (choices, chosen, attributes = {}) => h("select", attributes, options(choices, chosen));

export function field(path, name, control, hint) {
  control.id ||= newId();
  const caption = h("label", { for: control.id }, name);
  const notes = h(".notes", { id: newId() }, hint && h("p", prose(hint)));
  control.setAttribute("aria-describedby", notes.id);
  return control.type === "checkbox"
    ? h(".field.tick", { "data-field": path }, control, caption, notes)
    : h(".field", { "data-field": path }, caption, control, notes);
}

export const disclosure = (title, ...body) => h("details", h("summary", title), h(".stack", body));

/** The field with that path, or else the nearest group around it. */
function placeOf(root, path) {
  const places = [...root.querySelectorAll("[data-field]")].filter((place) => !place.closest("[hidden]"));
  return places
    .filter((place) => `${path}.`.toLowerCase().startsWith(`${place.dataset.field}.`.toLowerCase()))
    .sort((a, b) => b.dataset.field.length - a.dataset.field.length)[0];
}

function clearErrors(root) {
  for (const message of root.querySelectorAll(".error")) message.remove();
  for (const control of root.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

/** Returns what it found no place for. */
function showErrors(root, problem) {
  const unplaced = problem.errors?.length ? [] : [problem.message];
  let first;
  for (const { field: path, message: said } of problem.errors ?? []) {
    const message = said.startsWith("String should match pattern") ? "This is not in the right form." : said;
    const place = placeOf(root, path);
    if (!place) {
      unplaced.push(`${path}: ${message}`);
      continue;
    }
    const notes = place.querySelector(":scope > .notes");
    const control = notes && place.querySelector(`[aria-describedby="${notes.id}"]`);
    const error = h("p.error", { role: "alert", tabindex: -1 }, prose(message));
    (notes ?? place).append(error);
    place.closest("details")?.setAttribute("open", "");
    if (control) control.ariaInvalid = "true";
    first ??= control ?? error;
  }
  first?.focus();
  return unplaced;
}

/** Runs an action of that form, and shows its errors there. */
async function attempt(element, action) {
  const general = element.querySelector(":scope > [role=alert]");
  clearErrors(element);
  fill(general);
  try {
    await action();
  } catch (problem) {
    fill(
      general,
      showErrors(element, problem).map((message) => notice("bad", null, message)),
    );
  }
}

/** A button for a form's other action. */
export function secondary(text, action) {
  const control = button(text, () => attempt(control.form, action));
  return control;
}

export function form({ body, submit, action, beside, look = "primary" }) {
  const send = h(`button.${look}`, submit);

  function onsubmit(event) {
    event.preventDefault();
    busy(send, () => attempt(element, action));
  }

  const element = h(
    "form.stack",
    { onsubmit },
    body,
    h(".stack", { role: "alert" }),
    h(".actions", send, beside),
  );
  return element;
}

/** A form over the page. It closes once `action` has succeeded, and with `stays` in no other way. */
export function dialog(title, { action, dismiss = "Cancel", stays, ...rest }) {
  const caption = h("h2", { id: newId() }, title);
  const beside = dismiss && h("button", { type: "button", onclick: () => element.close() }, dismiss);
  const content = form({ ...rest, beside, action: () => action().then(() => element.close("done")) });

  function onclose() {
    // A browser lets a page refuse Escape only once in a row.
    if (stays && element.isConnected && element.returnValue !== "done") element.showModal();
    else element.remove();
  }

  const element = h("dialog", { "aria-labelledby": caption.id, onclose }, caption, content);
  document.body.append(element);
  element.showModal();
  return element;
}

export function showOnce(title, name, secret, { submit = "Done", action = async () => {} } = {}) {
  const control = input(secret, { readonly: true, class: "code", onfocus: () => control.select() });
  dialog(title, {
    body: field("", name, control, "Copy it now. It is shown this once."),
    submit,
    action,
    dismiss: null,
    stays: true,
  });
}
