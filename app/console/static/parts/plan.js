// Count first, then act. A plan is a run that reads everything and writes nothing.

import { h } from "../lib/dom.js";
import { disclosure } from "../lib/forms.js";
import { facts } from "../lib/ui.js";
import { number } from "../lib/words.js";

const CHANGES = {
  add: "added",
  change: "changed",
  remove: "removed",
  block: "blocked",
  unblock: "unblocked",
  rename: "given a new address",
  history: "sent as history, if asked",
};

/** Of a source of events. An abandoned checkout is only worth sending while it is new. */
export const offersHistory = (rule) => rule.source.stream !== "checkouts";

const person = (id) => h("li", h("code", id));

/** `counts` and `examples` are by kind of change. */
export function whoWouldChange(counts, examples = {}) {
  function some([kind, done]) {
    const people = examples[kind] ?? [];
    const share =
      people.length < counts[kind] ? `${number(people.length)} of ${number(counts[kind])}` : "all";
    return (
      people.length > 0 && disclosure(`Who would be ${done} (${share})`, h("ul.chips", people.map(person)))
    );
  }
  return Object.entries(CHANGES).map(some);
}

export function planView(plan) {
  const counts = Object.entries(CHANGES).filter(([kind]) => plan[kind]);
  if (!counts.length) return h("p", "Nothing would change.");
  return [
    facts(counts.map(([kind, done]) => [`Would be ${done}`, number(plan[kind])])),
    whoWouldChange(plan, plan.examples),
  ];
}
