// A rule's limits and a sync's policy.

import { h } from "../lib/dom.js";
import { checkbox, disclosure, field, numberInput, numberOf, select } from "../lib/forms.js";
import { card } from "../lib/ui.js";

export const LIMITS = {
  max_writes: "Most writes in one run",
  max_calls: "Most vendor calls in one run",
  guard_mass_change: "Hold a mass change for approval",
};
export const POLICY = {
  pause_after_failures: "Pause after failed runs",
  empty_runs: "Warn after empty runs",
  silence_seconds: "Alert after a silence of",
  sweep_seconds: "Time between sweeps",
  auto_resume: "Resume after failures",
  repair_drift: "Repair drift by itself",
};
const TITLES = { ...LIMITS, ...POLICY };
const titleOf = (name) => (name.endsWith("_seconds") ? `${TITLES[name]} (seconds)` : TITLES[name]);
const RESUMING = [
  [null, "Default"],
  [true, "By itself, once the cause clears"],
  [false, "When published again"],
];

function numbers(prefix, names, saved, placeholder) {
  const controls = names.map((name) => [name, numberInput(saved[name], { placeholder })]);
  return {
    fields: controls.map(([name, control]) => field(`${prefix}.${name}`, titleOf(name), control)),
    read: () => Object.fromEntries(controls.map(([name, control]) => [name, numberOf(control)])),
  };
}

export function safeguardsCard(savedLimits = {}, savedPolicy = {}) {
  const limits = numbers("rule.limits", ["max_writes", "max_calls"], savedLimits, "No limit");
  const counted = ["pause_after_failures", "empty_runs", "silence_seconds", "sweep_seconds"];
  const policy = numbers("policy", counted, savedPolicy, "Default");
  const guard = checkbox(savedLimits.guard_mass_change ?? true);
  const repair = checkbox(savedPolicy.repair_drift);
  const resume = select(
    RESUMING.map(([value, text]) => [String(value), text]),
    String(savedPolicy.auto_resume),
    field(
      "policy.repair_drift",
      POLICY.repair_drift,
      repair,
      "Each sweep then undoes edits made at the destination.",
    ),
  );
  const element = card(
    "Safeguards",
    field(
      "rule.limits.guard_mass_change",
      LIMITS.guard_mass_change,
      guard,
      "A run that would remove, rename or unblock a large share of the records waits for you.",
    ),
    disclosure(
      "Limits and policy",
      h(".fields", limits.fields, policy.fields, field("policy.auto_resume", POLICY.auto_resume, resume)),
    ),
  );
  return {
    element,
    readLimits: () => ({ ...limits.read(), guard_mass_change: guard.checked }),
    readPolicy: () => ({
      ...policy.read(),
      auto_resume: JSON.parse(resume.value),
      repair_drift: repair.checked || (savedPolicy.repair_drift === false ? false : null),
    }),
  };
}
