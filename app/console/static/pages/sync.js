import { h, redraw } from "../lib/dom.js";
import { links } from "../lib/links.js";
import { LATER, live, SOON } from "../lib/live.js";
import { badge, card, empty, facts, heading, linkButton, notice, showMore, table } from "../lib/ui.js";
import { duration, label, number, plural, scheduleInWords, when } from "../lib/words.js";
import { alertList } from "../parts/alerts.js";
import { chart, written } from "../parts/chart.js";
import { lookupCard } from "../parts/lookup.js";
import { repairsCard } from "../parts/repairs.js";
import { syncActions } from "../parts/sync-actions.js";
import { versionsCard } from "../parts/versions.js";

const CHART_RUNS = 30;
const FIRST_ROWS = 8;
const STEP = 25;

function trouble({ workspace, canEdit }, sync, health) {
  const { last_error: error, consecutive_failures: failures } = health;
  const run = sync.current_run;
  const toRun = (text) => h(".actions", linkButton(text, links.run(workspace.id, run.id)));
  const toConnections = h(".actions", linkButton("Check the connections", links.connections(workspace.id)));
  return [
    run?.hold && notice("warn", "A run waits for a decision", run.hold.message, toRun("Review the run")),
    run?.wait_reason && notice("info", "A run is waiting", run.wait_reason, toRun("See the run")),
    error &&
      notice(
        failures ? "bad" : "warn",
        `Last error: ${label(error.code).toLowerCase()}`,
        error.message,
        h("p", h("b", "What to do. "), error.advice),
        canEdit && ["connection_invalid", "source_unreadable"].includes(error.code) && toConnections,
      ),
  ];
}

function summary(sync, health, [source, destination]) {
  const failures = health.consecutive_failures;
  return facts([
    ["From", source.name, sync.rule.source.stream ? label(sync.rule.source.stream) : source.label],
    [
      "To",
      destination.name,
      sync.rule.destination.object ? label(sync.rule.destination.object) : destination.label,
    ],
    ["State", label(sync.state), ["Changed ", when(sync.state_since)]],
    [
      "Last success",
      when(health.last_success_at) ?? "Never",
      failures > 0 && `${plural(failures, "failure")} since`,
    ],
    ["Next run", when(health.next_run_at) ?? "None planned", scheduleInWords(sync.schedule)],
  ]);
}

function runTable(runs) {
  const row = (run) => [
    h("a.name", { href: links.run(run.workspace_id, run.id) }, `${label(run.kind)} run`),
    badge(run.status),
    when(run.created_at),
    number(run.counts.read),
    number(written(run)),
    duration(run) ?? "–",
  ];
  return table(["Run", "Status", "Started", "#Read", "#Written", "#Took"], runs.map(row));
}

export async function syncPage(context) {
  const { api, workspace, id, canEdit, signal } = context;
  const path = `/syncs/${id}`;
  const shown = { runs: FIRST_ROWS, versions: FIRST_ROWS, repairs: FIRST_ROWS };
  const [top, history, side] = [h(".stack"), h(".stack"), h(".stack")];

  async function load() {
    const sync = await api.get(path);
    const ends = [sync.rule.source, sync.rule.destination];
    return Promise.all([
      sync,
      api.get(`${path}/health`, { runs: CHART_RUNS }),
      api.list(`${path}/runs`, {}, shown.runs),
      api.list(`${path}/versions`, {}, shown.versions),
      api.list(`${path}/repairs`, {}, shown.repairs),
      Promise.all(ends.map((end) => api.get(`/connections/${end.connection_id}`))),
    ]);
  }

  function draw([sync, health, runs, versions, repairs, ends]) {
    const trail = [[workspace.name, links.workspace(workspace.id)]];
    const actions = canEdit && syncActions(context, sync);
    redraw(
      top,
      heading({ title: sync.name, trail, state: health.status, about: health.summary, actions }),
      trouble(context, sync, health),
      summary(sync, health, ends),
    );
    redraw(
      history,
      card(
        "Recent runs",
        health.recent_runs.length > 0 && chart(health.recent_runs, CHART_RUNS, workspace.id),
        runs.items.length ? runTable(runs.items) : empty("No runs yet"),
        showMore(runs, () => (shown.runs += STEP)),
      ),
      repairs.items.length > 0 && repairsCard(repairs, () => (shown.repairs += STEP)),
    );
    redraw(
      side,
      health.open_alerts.length > 0 && card("Open alerts", alertList(health.open_alerts)),
      versionsCard(
        context,
        sync,
        versions,
        showMore(versions, () => (shown.versions += STEP)),
      ),
    );
    const due = health.next_run_at && new Date(health.next_run_at) < Date.now() + LATER;
    return due || ["queued", "running"].includes(sync.current_run?.status) ? 2 * SOON : LATER;
  }

  const status = await live(signal, load, draw);
  return [status, top, h(".split", history, h(".stack", lookupCard(context), side))];
}
