// A rule's limits and a sync's policy.

import { h } from "../lib/dom.js";
import { checkbox, disclosure, field, numberInput, numberOf, select } from "../lib/forms.js";
import { card } from "../lib/ui.js";

const LIMITS = { max_writes: "Most writes in one run", max_calls: "Most vendor calls in one run" };
const POLICY = {
  pause_after_failures: "Pause after failed runs",
  empty_runs: "Warn after empty runs",
  silence_seconds: "Alert after seconds of silence",
  sweep_seconds: "Seconds between sweeps",
};
const RESUMING = [
  [null, "Default"],
  [true, "By itself, once the cause clears"],
  [false, "When published again"],
];

function numbers(prefix, names, saved, placeholder) {
  const controls = Object.keys(names).map((name) => [name, numberInput(saved[name], { placeholder })]);
  return {
    fields: controls.map(([name, control]) => field(`${prefix}.${name}`, names[name], control)),
    read: () => Object.fromEntries(controls.map(([name, control]) => [name, numberOf(control)])),
  };
}

export function safeguardsCard(savedLimits = {}, savedPolicy = {}) {
  const limits = numbers("rule.limits", LIMITS, savedLimits, "No limit");
  const policy = numbers("policy", POLICY, savedPolicy, "Default");
  const guard = checkbox(savedLimits.guard_mass_change ?? true);
  const resume = select(
    RESUMING.map(([value, text]) => [String(value), text]),
    String(savedPolicy.auto_resume),
  );
  const element = card(
    "Safeguards",
    field(
      "rule.limits.guard_mass_change",
      "Hold a run that would remove a large share of the records",
      guard,
    ),
    disclosure(
      "Limits and policy",
      h(
        ".fields",
        limits.fields,
        policy.fields,
        field("policy.auto_resume", "Resume after failures", resume),
      ),
    ),
  );
  return {
    element,
    readLimits: () => ({ ...limits.read(), guard_mass_change: guard.checked }),
    readPolicy: () => ({ ...policy.read(), auto_resume: JSON.parse(resume.value) }),
  };
}
