// A rule, and changes to one, as a person reads them: with names in place of ids.

import { LIMITS, POLICY } from "../editor/safeguards.js";
import { changesBetween, flattened } from "../lib/changes.js";
import { h, redraw } from "../lib/dom.js";
import { table } from "../lib/ui.js";
import { label, literal, number, periodInWords, scheduleInWords } from "../lib/words.js";

const SIDES = ["source", "destination"];
const ORDER = [...SIDES, "filter", "consent", "sms_consent", "consent_at", "mapping", "limits"];
const TITLES = { consent: "Email consent", consent_at: "Time of consent", ...LIMITS, ...POLICY };
const IS_CODE = /^(filter|\w*consent\w*|mapping\..*|source\.(query|key|cursor))$/;
const IS_CHOICE = /\.(stream|object|on_withdraw|resubscribe)$/;

function titleOf(path) {
  const [group, ...rest] = path.split(".");
  const name = rest.join(".");
  if (!name) return TITLES[group] ?? label(group);
  if (group === "mapping") return `Field ${name}`;
  if (name === "connection_id") return label(group);
  return TITLES[name] ?? `${label(group)}: ${name.replace(/_id$/, "").replace(/[._]/g, " ")}`;
}

/** The names of the ids in a rule, by path. One in the vendor's account, such as a list's, takes a call there. */
function namesIn(api, rule, onFound) {
  const names = new Map();
  async function learn(side, option, id) {
    const connection = `/connections/${rule[side].connection_id}`;
    const found =
      option === "connection_id"
        ? await api.get(connection)
        : (await api.get(`${connection}/${option.replace(/_id$/, "s")}`)).items.find((one) => one.id === id);
    names.set(`${side}.${option}`, found?.name);
    onFound();
  }
  for (const side of SIDES) {
    for (const [option, id] of Object.entries(rule[side])) {
      // Without its name, the id is shown.
      if (option.endsWith("_id") && id !== null) learn(side, option, id).catch(() => {});
    }
  }
  return names;
}

function valueOf(path, value, names) {
  if (value == null) return h("span.muted", "None");
  if (names?.get(path)) return h("span", names.get(path));
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (path.endsWith("_seconds")) return periodInWords(value);
  if (typeof value === "number" && !path.endsWith("_id")) return number(value);
  if (IS_CHOICE.test(path)) return label(value);
  return h(IS_CODE.test(path) ? "code" : "span", literal(value));
}

const place = (path) => ORDER.indexOf(path.split(".")[0]) * 2 + !path.endsWith(".connection_id");
const inOrder = (paths) => paths.toSorted((a, b) => place(a.path) - place(b.path));

/** Draws at once, and again as the names in `rules` arrive. */
function withNames(api, rules, draw) {
  const element = h(".stack");
  const update = () => redraw(element, draw(...names));
  const names = rules.map((rule) => namesIn(api, rule, update));
  update();
  return element;
}

const settings = (rows) =>
  h(
    "dl.settings",
    rows.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

export function ruleView(api, rule) {
  const isSet = ([path, value]) =>
    value !== null && value.length !== 0 && (value !== false || path.startsWith("limits."));
  const given = inOrder(
    flattened(rule)
      .filter(isSet)
      .map(([path, value]) => ({ path, value })),
  );
  return withNames(api, [rule], (names) =>
    settings([
      ...given.map(({ path, value }) => [titleOf(path), valueOf(path, value, names)]),
      ...(rule.mapping ? [] : [["Mapping", "The destination's default"]]),
    ]),
  );
}

export function policyView({ schedule, effective_policy: policy }) {
  const row = ([name, value]) => [titleOf(name), valueOf(name, value)];
  return settings([["Schedule", scheduleInWords(schedule)], ...Object.entries(policy).map(row)]);
}

/** Each side is a rule, to which other settings may be added. */
export function changesView(api, before, after) {
  const changes = inOrder(changesBetween(before, after));
  if (!changes.length) return h("p.muted", "The rule is the same.");
  return withNames(api, [before, after], (oldNames, newNames) => {
    const row = (change) => [
      titleOf(change.path),
      h("del", valueOf(change.path, change.before, oldNames)),
      h("ins", valueOf(change.path, change.after, newNames)),
    ];
    return table(["Setting", "Before", "After"], changes.map(row));
  });
}
