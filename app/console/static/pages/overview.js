// Every sync's health, the worst first: of one workspace or, for the operator, of all.

import { client } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { input, textOf } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { links } from "../lib/links.js";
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
const MATCHES = 20;
const RUNS = 16;
const TYPING_MILLISECONDS = 250;
const TROUBLED = ["broken", "held", "failing", "warning"];

const sum = (counts) => counts.reduce((total, count) => total + count, 0);

function verdict(totals) {
  const all = sum(Object.values(totals));
  const troubled = sum(TROUBLED.map((status) => totals[status]));
  if (!all) return null;
  if (!troubled) return `${plural(all, "sync")}, and nothing needs attention.`;
  return `${number(troubled)} of ${plural(all, "sync")} ${troubled === 1 ? "needs" : "need"} attention.`;
}

function tiles(totals, view) {
  function tile([status, count]) {
    const [tone, shape] = lookOf(status);
    const pressed = view.status === status;
    const choose = () => Object.assign(view, { status: pressed ? null : status, count: STEP });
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

function searchBox(view) {
  let timer;
  function oninput() {
    view.search = textOf(box);
    clearTimeout(timer);
    timer = setTimeout(() => dispatchEvent(new Event("acted")), TYPING_MILLISECONDS);
  }
  const box = input(null, {
    type: "search",
    placeholder: "Find by name",
    "aria-label": "Find by name",
    oninput,
  });
  return box;
}

export async function overviewPage(context) {
  const { api, workspace, canEdit, signal } = context;
  const prefix = workspace ? "" : "/admin";
  const view = { status: null, search: null, count: STEP, alerts: FIRST_ALERTS };
  const [top, syncs] = [h(".stack"), h("div")];
  const names = new Map();
  const search = workspace && searchBox(view);

  async function matches() {
    const { items } = await api.get("/syncs", { search: view.search, limit: MATCHES });
    const found = await Promise.all(items.map(({ id }) => api.get(`/syncs/${id}/health`, { runs: RUNS })));
    return { items: found.filter((sync) => !view.status || sync.status === view.status) };
  }

  /** An alert does not carry its sync's name. Most are on the page already. */
  async function learnNames(syncs, alerts) {
    for (const sync of syncs) names.set(sync.sync_id, sync.name);
    const nameless = alerts.filter((alert) => alert.sync_id && !names.has(alert.sync_id));
    async function learn({ workspace_id: owner, sync_id: id }) {
      names.set(id, (await client(`/workspaces/${owner}`).get(`/syncs/${id}`)).name);
    }
    await Promise.allSettled(nameless.map(learn));
  }

  async function load() {
    const [health, alerts, found] = await Promise.all([
      api.list(`${prefix}/health`, { status: view.status, runs: RUNS }, view.count),
      api.list(`${prefix}/alerts`, { state: "open" }, view.alerts),
      view.search && matches(),
    ]);
    await learnNames(health.items, alerts.items);
    return [health, alerts, found];
  }

  function list(page) {
    if (!page.items.length)
      return view.status || view.search ? empty("No sync matches") : firstSteps(context);
    const rows = page.items.map((sync) => row(sync, !workspace));
    return [
      table(["Sync", "Status", "Recent runs", "Last success", "Next run"], rows),
      showMore(page, () => (view.count += STEP)),
      legend(page.items.flatMap((sync) => sync.recent_runs)),
    ];
  }

  function draw([health, alerts, found]) {
    const about = verdict(health.totals);
    const open = alertList(alerts.items, (alert) => names.get(alert.sync_id));
    const actions = workspace && canEdit && linkButton("New sync", links.newSync(workspace.id), "primary");
    redraw(
      top,
      heading({ title: workspace?.name ?? "All syncs", about, actions }),
      workspace?.suspended_at &&
        notice("warn", "This workspace is suspended", "The operator can reinstate it."),
      about && tiles(health.totals, view),
      alerts.items.length > 0 &&
        card(
          "Open alerts",
          open,
          showMore(alerts, () => (view.alerts += STEP)),
        ),
    );
    redraw(syncs, list(found ?? health));
    if (search) search.hidden = !about;
    return LATER;
  }

  const status = await live(signal, load, draw);
  return [status, top, h("section.card.syncs", h(".card-head", h("h2", "Syncs"), search), syncs)];
}
