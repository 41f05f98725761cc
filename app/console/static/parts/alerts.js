import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { links } from "../lib/links.js";
import { label, prose, when } from "../lib/words.js";

const GRAVE = ["sync_paused", "source_unreadable", "sync_silent", "workspace_silent"];

function linkOf(alert, toSyncs) {
  if (alert.run_id && (alert.kind === "run_held" || !toSyncs)) return links.run(alert.workspace_id, alert.run_id);
  if (!toSyncs) return null;
  return alert.sync_id ? links.sync(alert.workspace_id, alert.sync_id) : links.workspace(alert.workspace_id);
}

/** With `toSyncs` the alerts are of several syncs, and each leads to its own. */
export function alertList(alerts, toSyncs = false) {
  function item(alert) {
    const href = linkOf(alert, toSyncs);
    return h(
      GRAVE.includes(alert.kind) ? "li.bad" : "li.warn",
      icon("warning"),
      h("div", h(href ? "a.name" : "span.name", { href }, label(alert.kind)), h("p.note", prose(alert.message))),
      when(alert.opened_at),
    );
  }
  return h("ul.alerts", alerts.map(item));
}
