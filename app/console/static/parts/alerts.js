import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { links } from "../lib/links.js";
import { label, prose, when } from "../lib/words.js";

const GRAVE = ["sync_paused", "source_unreadable", "sync_silent", "workspace_silent", "opt_outs_waiting"];

function linkOf(alert, toSyncs) {
  if (alert.run_id && (alert.kind === "run_held" || !toSyncs))
    return links.run(alert.workspace_id, alert.run_id);
  if (!toSyncs) return null;
  return alert.sync_id ? links.sync(alert.workspace_id, alert.sync_id) : links.workspace(alert.workspace_id);
}

/** With `subjectOf` the alerts are of several syncs: each names and leads to its own. `below` adds to each. */
export function alertList(alerts, { subjectOf, below }) {
  function item(alert) {
    const href = linkOf(alert, Boolean(subjectOf));
    const title = [label(alert.kind), subjectOf?.(alert)].filter(Boolean).join(": ");
    // It is cut short only where its sync's page has the whole of it.
    const brief = subjectOf && alert.sync_id && !alert.operator_only;
    const message = h(brief ? "p.note.brief" : "p.note", prose(alert.message));
    return h(
      GRAVE.includes(alert.kind) ? "li.bad" : "li.warn",
      icon("warning"),
      h("div", h(href ? "a.name" : "span.name", { href }, title), message, below?.(alert)),
      when(alert.opened_at),
    );
  }
  return h("ul.alerts", alerts.map(item));
}
