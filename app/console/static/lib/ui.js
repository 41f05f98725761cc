// The pieces that pages are made of.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { label, literal, prose } from "./words.js";

const TOAST_MILLISECONDS = 6000;
const TONE_ICONS = { good: "check", bad: "stop", warn: "warning", info: "info" };

// The tone and the shape of each state of a sync, a run or a record.
const LOOKS = {
  healthy: ["good", "check"],
  succeeded: ["good", "check"],
  delivered: ["good", "check"],
  broken: ["bad", "stop"],
  failing: ["bad", "cross"],
  failed: ["bad", "cross"],
  rejected: ["bad", "cross"],
  held: ["warn", "clock"],
  warning: ["warn", "warning"],
  partial: ["warn", "warning"],
  in_doubt: ["warn", "question"],
  running: ["info", "arrow"],
  queued: ["info", "clock"],
  waiting: ["info", "clock"],
  pending: ["info", "clock"],
  stopped: ["plain", "pause"],
  draft: ["plain", "pencil"],
};

export const lookOf = (state) => LOOKS[state] ?? ["plain", "dash"];

export function badge(state, text = label(state)) {
  const [tone, shape] = lookOf(state);
  return h(`span.badge.${tone}`, icon(shape), text);
}

const paragraphs = (parts) =>
  parts.map((part) => (part && typeof part === "string" ? h("p", prose(part)) : part));

export function notice(tone, title, ...body) {
  return h(
    `.notice.${tone}`,
    icon(TONE_ICONS[tone]),
    h("div", title && h("strong", title), paragraphs(body)),
  );
}

/** `below` may add something to each. */
export function findings(list, below) {
  return list.map((one) =>
    notice(
      one.blocking ? "bad" : "warn",
      one.blocking && "This prevents publishing",
      one.message,
      below?.(one),
    ),
  );
}

/** A page's title. `trail` has the `[text, link]` of the pages above it. */
export function heading({ title, trail = [], state, about, actions }) {
  document.title = `${title} · Syncward`;
  const crumbs = trail.map(([text, href]) => h("a", { href }, text));
  return h(
    "header.heading",
    h(
      "div",
      crumbs.length > 0 && h("nav.trail", { "aria-label": "Breadcrumb" }, crumbs),
      h(".title", h("h1", title), state && badge(state)),
      about && h("p.muted", about),
    ),
    h(".actions", actions),
  );
}

export const card = (title, ...body) => h("section.card", h("h2", title), body);

export const empty = (title, text, action) => h(".empty", h("strong", title), text && h("p", text), action);

/** Each fact is `[name, value, note]`. */
export function facts(list) {
  const fact = ([name, value, note]) =>
    h("div", h("dt", name), h("dd", value ?? "–"), note && h("dd.note", note));
  return h("dl.facts", list.map(fact));
}

/** Each entry is `[name, value]`. */
export function pairs(entries) {
  const pair = ([name, value]) => h("div", h("dt", name), h("dd", literal(value)));
  return h("dl.pairs", entries.map(pair));
}

/** Has the browser download it. */
export function save(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** On a phone each row becomes a block, and its cells take their column's name. A "#" aligns figures. */
export function table(columns, rows) {
  const names = columns.map((column) => column.replace("#", ""));
  const cell = (tag, index) => (columns[index].startsWith("#") ? `${tag}.figure` : tag);
  const row = (values) =>
    h(
      "tr",
      values.map((value, index) => h(cell("td", index), { "data-name": names[index] }, value)),
    );
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        names.map((name, index) => h(cell("th", index), { scope: "col" }, name)),
      ),
    ),
    h("tbody", rows.map(row)),
  );
}

/** Good news goes away by itself. */
export function toast(tone, text) {
  const close = h("button.bare", { "aria-label": "Dismiss", onclick: () => message.remove() }, icon("cross"));
  const message = h(".toast", notice(tone, null, text), close);
  const toasts = document.getElementById("toasts");
  [...toasts.children].find((earlier) => earlier.isEqualNode(message))?.remove();
  toasts.append(message);
  if (tone === "good") setTimeout(() => message.remove(), TOAST_MILLISECONDS);
  return message;
}

/** Runs `work` unless the control is still busy with it. Live pages then refresh. */
export async function busy(control, work) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work();
  } finally {
    control.ariaBusy = null;
    dispatchEvent(new Event("acted"));
  }
}

export function button(text, action, { look, ...attributes } = {}) {
  const onclick = (event) => busy(event.currentTarget, action).catch((error) => toast("bad", error.message));
  return h(look ? `button.${look}` : "button", { type: "button", onclick, ...attributes }, text);
}

export const linkButton = (text, href, look) => h(look ? `a.button.${look}` : "a.button", { href }, text);

export const showMore = (page, more) => page.next_cursor && h(".more", button("Show more", more));

/** Buttons for one row of a table. `actions` has a function for each text. */
export function rowActions({ id, name }, actions) {
  const one = ([text, action]) =>
    button(text, action, { "aria-label": `${text} ${name}`, "data-key": text + id });
  return h(".actions", Object.entries(actions).map(one));
}
