// Recent runs, oldest first. Each outcome has a shape of its own, so colour is never needed.

import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { links } from "../lib/links.js";
import { exactly, number, plural, runName } from "../lib/words.js";

const MARKS = {
  wrote: { name: "Wrote changes", tone: "good" },
  quiet: { name: "Quiet: nothing new", tone: "plain", shape: "ring" },
  unproven: { name: "Nothing new, unproven", tone: "plain", shape: "question" },
  partial: { name: "Partial", tone: "warn", shape: "warning" },
  unreadable: { name: "Source unreadable", tone: "bad" },
  failed: { name: "Failed", tone: "bad", shape: "cross" },
  held: { name: "Held", tone: "warn", shape: "pause" },
  unfinished: { name: "In progress", tone: "info", shape: "clock" },
  cancelled: { name: "Cancelled", tone: "plain", shape: "dash" },
};

export const written = ({ counts }) => counts.delivered + counts.withdrawn + counts.removed;

// A plan writes nothing whatever it finds, so as a mark it would look like a quiet run.
const withoutPlans = (runs) => runs.filter((run) => run.kind !== "plan");

function markOf(run) {
  if (run.read === "unreadable") return "unreadable";
  if (run.status !== "succeeded") return run.status in MARKS ? run.status : "unfinished";
  if (written(run)) return "wrote";
  return run.read === "unproven" ? "unproven" : "quiet";
}

function drawing(mark, share) {
  const { tone, shape } = MARKS[mark];
  const bar = share > 0 && mark !== "unreadable" && h("span.bar", { style: { height: `${share * 100}%` } });
  return h(`span.mark.${mark}.${tone}`, shape && icon(shape), bar);
}

/** The scale is a square root, so that a first full copy does not flatten the runs after it. */
function columns(runs, slots, wrap) {
  const most = Math.max(1, ...runs.map(written));
  const drawn = runs.map((run, age) => wrap(drawing(markOf(run), Math.sqrt(written(run) / most)), run, age));
  return [Array.from({ length: slots - runs.length }, () => h("span.mark")), drawn.reverse()];
}

export function sparkline(recent, slots) {
  const runs = withoutPlans(recent);
  if (!runs.length) return h("span.muted", "No runs yet");
  const groups = Object.entries(Object.groupBy(runs, markOf));
  const summary = groups.map(([mark, group]) => `${MARKS[mark].name} (${plural(group.length, "run")})`);
  return h(
    ".spark",
    { role: "img", "aria-label": summary.join(", ") },
    columns(runs, slots, (mark) => mark),
  );
}

export function legend(runs) {
  const shown = new Set(withoutPlans(runs).map(markOf));
  const entry = (mark) => h("li", drawing(mark, mark === "wrote" ? 1 : 0), MARKS[mark].name);
  return (
    shown.size > 0 &&
    h(
      "ul.legend",
      Object.keys(MARKS)
        .filter((mark) => shown.has(mark))
        .map(entry),
    )
  );
}

function stepWithArrows({ key, target }) {
  const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
  next?.focus();
}

export function chart(recent, slots, workspaceId) {
  const runs = withoutPlans(recent);
  if (!runs.length) return null;
  function link(mark, run, age) {
    const outcome = `${MARKS[markOf(run)].name}, ${number(written(run))} written`;
    const title = `${outcome}. ${runName(run)}, ${exactly(run.created_at)}`;
    return h(
      "a",
      { href: links.run(workspaceId, run.id), title, "aria-label": title, tabindex: age ? -1 : 0 },
      mark,
    );
  }
  const most = Math.max(...runs.map(written));
  return h(
    "figure",
    h(
      "figcaption.note",
      most ? `Records written by each run, up to ${number(most)} (square-root scale)` : "No records written",
    ),
    h(".chart", { onkeydown: stepWithArrows }, columns(runs, slots, link)),
    legend(runs),
  );
}
