import { h } from "../lib/dom.js";
import { field, input, numberInput, numberOf, select } from "../lib/forms.js";
import { card } from "../lib/ui.js";
import { inUnits } from "../lib/words.js";

const KINDS = [
  ["every", "At an interval"],
  ["cron", "At set times"],
  ["never", "Only when started"],
];
const UNITS = [
  [1, "Seconds"],
  [60, "Minutes"],
  [3600, "Hours"],
  [86400, "Days"],
];
const DEFAULT = { every_seconds: 900 };

export function scheduleCard(saved = DEFAULT) {
  const [savedCount, , savedUnit] = inUnits(saved?.every_seconds ?? DEFAULT.every_seconds);
  const savedKind = saved?.cron ? "cron" : "every";
  const kind = select(KINDS, saved ? savedKind : "never", { onchange: showKind });
  const [count, unit] = [numberInput(savedCount, { min: null, step: "any" }), select(UNITS, savedUnit)];
  const cron = input(saved?.cron, { class: "code", placeholder: "0 9 * * 1" });
  const timezone = input(saved?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone);
  const fields = {
    every: [field("schedule.every_seconds", "Every", count), field("", "Unit", unit)],
    cron: [
      field("schedule.cron", "Cron line", cron, "Minute, hour, day, month and weekday."),
      field("schedule.timezone", "Time zone", timezone),
    ],
  };

  function showKind() {
    for (const [name, group] of Object.entries(fields)) {
      for (const one of group) one.hidden = name !== kind.value;
    }
  }

  function read() {
    if (kind.value === "never") return null;
    if (kind.value === "cron") return { cron: cron.value, timezone: timezone.value };
    return { every_seconds: numberOf(count) * numberOf(unit) };
  }

  showKind();
  const body = h(".fields", { "data-field": "schedule" }, field("", "Runs", kind), Object.values(fields));
  return { element: card("Schedule", body), read };
}
