// Every sync's health, the worst first: of one workspace or, for the operator, of all.

import { h, redraw } from "../lib/dom.js";
import { input } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { filterOf, links, setFilter } from "../lib/links.js";
import { filtering } from "../lib/lists.js";
import { LATER, live } from "../lib/live.js";
import {
  badge,
  button,
  card,
  empty,
  heading,
  linkButton,
  lookOf,
  notice,
  showMore,
  table,
} from "../lib/ui.js";
import { label, number, plural, when } from "../lib/words.js";
import { alertList } from "../parts/alerts.js";
import { legend, sparkline } from "../parts/chart.js";

const STEP = 50;
const FIRST_ALERTS = 3;
const RUNS = 16;
const TROUBLED = ["broken", "held", "failing", "warning"];

const sum = (counts) => counts.reduce((total, count) => total + count, 0);

function verdict(totals, search, hasAlerts) {
  const all = sum(Object.values(totals));
  const syncs = plural(all, search ? "matching sync" : "sync");
  const troubled = sum(TROUBLED.map((status) => totals[status]));
  if (!all) return search && "No sync has that name.";
  if (!troubled) return hasAlerts ? `${syncs}.` : `${syncs}, and nothing needs attention.`;
  return `${number(troubled)} of ${syncs} ${troubled === 1 ? "needs" : "need"} attention.`;
}

function tiles(totals) {
  function tile([status, count]) {
    const [tone, shape] = lookOf(status);
    const pressed = filterOf("status") === status;
    const choose = () => setFilter("status", !pressed && status);
    return button([h("b", number(count)), " ", h("span", icon(shape), label(status))], choose, {
      look: count ? `tile.${tone}` : "tile",
      "aria-pressed": String(pressed),
      "data-key": status,
    });
  }
  return h(".tiles", { role: "group", "aria-label": "Show only" }, Object.entries(totals).map(tile));
}

function row(sync, everywhere) {
  const notes = [everywhere && sync.workspace_name, sync.status !== "healthy" && sync.summary];
  return [
    h(
      "div",
      h("a.name", { href: links.sync(sync.workspace_id, sync.sync_id) }, sync.name),
      h("p.note", notes.filter(Boolean).join(" · ")),
    ),
    badge(sync.status),
    sparkline(sync.recent_runs, RUNS),
    when(sync.last_success_at) ?? "Never",
    when(sync.next_run_at) ?? "–",
  ];
}

function firstSteps({ workspace, canEdit }) {
  if (!workspace) {
    return empty(
      "No syncs yet",
      "Each sync lives in a workspace.",
      linkButton("Go to workspaces", "#/workspaces"),
    );
  }
  return empty(
    "No syncs yet",
    "Connect a source and a destination, see what would happen to each record, and publish.",
    canEdit && linkButton("Make the first sync", links.newSync(workspace.id)),
  );
}

export async function overviewPage(context) {
  const { api, workspace, canEdit, signal } = context;
  const prefix = workspace ? "" : "/admin";
  const shown = { syncs: STEP, alerts: FIRST_ALERTS };
  const [top, syncs] = [h(".stack"), h("div")];
  const finding = { type: "search", placeholder: "Find by name", "aria-label": "Find by name" };
  const search = filtering("search", input(null, finding));

  function load() {
    const filters = { status: filterOf("status"), search: filterOf("search") };
    return Promise.all([
      filters,
      api.list(`${prefix}/health`, { ...filters, runs: RUNS }, shown.syncs),
      api.list(`${prefix}/alerts`, { state: "open" }, shown.alerts),
    ]);
  }

  function list(page, filters) {
    if (!page.items.length)
      return filters.status || filters.search ? empty("No sync matches") : firstSteps(context);
    const rows = page.items.map((sync) => row(sync, !workspace));
    return [
      table(["Sync", "Status", "Recent runs", "Last success", "Next run"], rows),
      showMore(page, () => (shown.syncs += STEP)),
      legend(page.items.flatMap((sync) => sync.recent_runs)),
    ];
  }

  function draw([filters, health, alerts]) {
    const about = verdict(health.totals, filters.search, alerts.items.length > 0);
    const subjectOf = (alert) =>
      [alert.sync_name, !workspace && alert.workspace_name].filter(Boolean).join(" · ");
    const actions = workspace && canEdit && linkButton("New sync", links.newSync(workspace.id), "primary");
    redraw(
      top,
      heading({ title: workspace?.name ?? "All syncs", about, actions }),
      workspace?.suspended_at &&
        notice("warn", "This workspace is suspended", "The operator can reinstate it."),
      about && tiles(health.totals),
      alerts.items.length > 0 &&
        card(
          "Open alerts",
          alertList(alerts.items, { subjectOf }),
          showMore(alerts, () => (shown.alerts += STEP)),
        ),
    );
    redraw(syncs, list(health, filters));
    search.hidden = !about;
    return LATER;
  }

  const status = await live(signal, load, draw);
  return [status, top, h("section.card.syncs", h(".card-head", h("h2", "Syncs"), search), syncs)];
}
