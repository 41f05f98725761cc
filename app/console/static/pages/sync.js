import { fill, h, redraw } from "../lib/dom.js";
import { links, trailTo } from "../lib/links.js";
import { LATER, live, SOON } from "../lib/live.js";
import { badge, card, empty, facts, heading, linkButton, notice, showMore, table } from "../lib/ui.js";
import {
  accountOf,
  duration,
  exactly,
  label,
  number,
  plural,
  runName,
  scheduleInWords,
  when,
} from "../lib/words.js";
import { alertList } from "../parts/alerts.js";
import { chart, written } from "../parts/chart.js";
import { driftCard, loadDrift } from "../parts/drift.js";
import { lookupCard } from "../parts/lookup.js";
import { progress } from "../parts/progress.js";
import { loadRecords, rejectedCard } from "../parts/records.js";
import { remedies } from "../parts/remedies.js";
import { repairsCard } from "../parts/repairs.js";
import { policyView, ruleView } from "../parts/rule.js";
import { syncActions } from "../parts/sync-actions.js";
import { versionsCard } from "../parts/versions.js";

const CHART_RUNS = 30;
const FIRST_ROWS = 8;
const STEP = 25;

function trouble(context, sync, health) {
  const { workspace } = context;
  const { last_error: error, consecutive_failures: failures } = health;
  const run = sync.current_run;
  const toRun = (text) => h(".actions", linkButton(text, links.run(workspace.id, run.id)));
  const waited = health.opt_outs_as_of ? exactly(health.opt_outs_as_of) : "it was first published";
  return [
    health.opt_outs_waiting &&
      notice("bad", "Opt-outs are waiting", `Anybody who has opted out since ${waited} may still be mailed.`),
    run?.hold && notice("warn", "A run waits for a decision", run.hold.message, toRun("Review the run")),
    run?.wait_reason && notice("info", "A run is waiting", run.wait_reason, toRun("See the run")),
    run?.status === "running" && notice("info", "A run is under way", progress(run), toRun("See the run")),
    error &&
      notice(
        failures ? "bad" : "warn",
        `Last error: ${label(error.code).toLowerCase()}`,
        error.message,
        h("p", h("b", "What to do. "), error.advice),
        remedies(context, sync.id, error),
      ),
  ];
}

function summary(sync, health, [source, destination]) {
  const failures = health.consecutive_failures;
  return facts([
    ["From", source.name, sync.rule.source.stream ? label(sync.rule.source.stream) : accountOf(source)],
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
    ...(health.opt_outs_as_of ? [["Opt-outs carried", when(health.opt_outs_as_of)]] : []),
  ]);
}

function runTable(runs) {
  const row = (run) => [
    h("a.name", { href: links.run(run.workspace_id, run.id) }, runName(run)),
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
  const [top, history, settings, side] = [h(".stack"), h(".stack"), h(".split"), h(".stack")];
  let drawnRevision;

  async function load() {
    const sync = await api.get(path);
    const ends = [sync.rule.source, sync.rule.destination];
    return Promise.all([
      sync,
      api.get(`${path}/health`, { runs: CHART_RUNS }),
      api.list(`${path}/runs`, { skipped: false }, shown.runs),
      api.list(`${path}/versions`, {}, shown.versions),
      api.list(`${path}/repairs`, {}, shown.repairs),
      loadRecords(context, sync, "rejected"),
      loadDrift(context, sync),
      Promise.all(ends.map((end) => api.get(`/connections/${end.connection_id}`))),
    ]);
  }

  /** Only when it has changed, since naming a list takes a call to the vendor. */
  function drawSettings(sync) {
    if (sync.revision === drawnRevision) return;
    drawnRevision = sync.revision;
    fill(settings, card("Rule", ruleView(api, sync.rule)), card("Policy", policyView(sync)));
  }

  function draw([sync, health, runs, versions, repairs, rejected, drift, ends]) {
    const trail = trailTo(workspace);
    const actions = [
      canEdit && syncActions(context, sync, versions.items[0]),
      sync.version && linkButton("Records", links.records(workspace.id, id, "delivered")),
    ];
    const below = (alert) => remedies(context, id, alert);
    drawSettings(sync);
    redraw(
      top,
      heading({ title: sync.name, trail, state: health.status, about: health.summary, actions }),
      trouble(context, sync, health),
      summary(sync, health, ends),
    );
    redraw(
      history,
      drift?.drifted && driftCard(context, drift),
      rejected.items.length > 0 && rejectedCard(context, sync, rejected),
      card(
        "Recent runs",
        chart(health.recent_runs, CHART_RUNS, workspace.id),
        runs.items.length ? runTable(runs.items) : empty("No runs yet"),
        showMore(runs, () => (shown.runs += STEP)),
      ),
      drift && !drift.drifted && driftCard(context, drift),
      repairs.items.length > 0 && repairsCard(repairs, () => (shown.repairs += STEP)),
    );
    redraw(
      side,
      health.open_alerts.length > 0 && card("Open alerts", alertList(health.open_alerts, { below })),
      versionsCard(
        context,
        sync,
        versions,
        showMore(versions, () => (shown.versions += STEP)),
      ),
    );
    const due = health.next_run_at && new Date(health.next_run_at) < Date.now() + LATER;
    return due || ["queued", "running"].includes(sync.current_run?.status) ? SOON : LATER;
  }

  const status = await live(signal, load, draw);
  return [status, top, h(".split", history, h(".stack", lookupCard(context), side)), settings];
}
