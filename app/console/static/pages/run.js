import { h, redraw } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { links } from "../lib/links.js";
import { LATER, live, SOON } from "../lib/live.js";
import { button, card, facts, findings, heading, notice, showMore, table } from "../lib/ui.js";
import { duration, exactly, label, number, prose, when } from "../lib/words.js";

const STEP = 25;

const VERDICTS = {
  complete: "Nothing was found to be missing",
  quiet: "The source proved that nothing was new",
  unproven: "The source gave no count to check",
  short: "Fewer records came than the source counts",
  unreadable: "Not the same as having nothing new",
};

const COUNTS = {
  read: "from the source",
  delivered: "to the destination",
  unchanged: "already there",
  filtered: "left out by the filter",
  refused: "not allowed there",
  rejected: "could not be written",
  withdrawn: "consent taken back",
  removed: "no longer belong",
};

function stakes({ hold, progress }) {
  const figures = Object.entries({ ...hold, read_so_far: progress.read, in_the_source: progress.total });
  const known = figures.filter(([, value]) => typeof value === "number");
  return facts(known.map(([name, value]) => [label(name), number(value)]));
}

function actionsFor({ api }, run) {
  const approve = () =>
    dialog("Approve this run?", {
      body: [
        h("p", run.hold.message),
        stakes(run),
        h("p.note", "Approving lifts this limit for this run only."),
      ],
      submit: "Approve and continue",
      dismiss: "Not now",
      action: () => api.post(`/runs/${run.id}/approve`),
    });
  const cancel = () =>
    dialog("Cancel this run?", {
      body: h("p", "What it has written stays, and a later run takes up the rest."),
      submit: "Cancel the run",
      dismiss: "Keep it",
      look: "danger",
      action: () => api.post(`/runs/${run.id}/cancel`),
    });
  return [
    run.hold && button("Approve", approve, { look: "primary" }),
    !run.finished_at && !run.cancel_requested && button("Cancel run", cancel),
  ];
}

function notices(run) {
  return [
    run.hold && notice("warn", `Held: ${label(run.hold.kind).toLowerCase()}`, run.hold.message),
    run.status === "queued" && notice("info", "Queued", "It starts when a worker is free."),
    run.status === "waiting" &&
      notice("info", "Why it waits", run.wait_reason, h("p", `It goes on at ${exactly(run.wait_until)}.`)),
    run.cancel_requested &&
      !run.finished_at &&
      notice("info", "Cancelling", "It stops at its next call or batch."),
    !run.hold &&
      run.error &&
      notice(run.status === "failed" ? "bad" : "warn", label(run.error.code), run.error.message),
    findings(run.warnings),
  ];
}

function progress({ progress: { read, total }, status }) {
  const known = total !== null && total >= read && total > 0;
  const text = known ? `${number(read)} of about ${number(total)} read` : `${number(read)} read so far`;
  const bar = (known || status === "running") && h("progress", { max: known && total, value: known && read });
  return h("label.progress", text, bar);
}

function attempts(run) {
  const row = ({ attempt, error, ...times }) => [
    `Attempt ${attempt}`,
    when(times.started_at) ?? "–",
    error ? h("div", h("b", label(error.code)), h("p.note", prose(error.message))) : "No error",
    duration(times) ?? "–",
  ];
  return card("Attempts", table(["Attempt", "Started", "Outcome", "#Took"], run.attempts.map(row)));
}

function rejections(page, more) {
  const rows = page.items.map((record) => [h("code", record.id), h("span", prose(record.reason ?? "–"))]);
  const none = h("p.muted", "A later run has handled these records since.");
  return card(
    "Rejected records",
    rows.length ? table(["Source id", "Reason"], rows) : none,
    showMore(page, more),
  );
}

export async function runPage(context) {
  const { api, workspace, id, canEdit, signal } = context;
  const content = h(".stack");
  let sync;
  let shown = STEP;

  async function load() {
    const run = await api.get(`/runs/${id}`);
    sync ??= await api.get(`/syncs/${run.sync_id}`);
    const query = { state: "rejected", run_id: id };
    return [run, run.counts.rejected > 0 && (await api.list(`/syncs/${sync.id}/records`, query, shown))];
  }

  function draw([run, rejected]) {
    const trail = [
      [workspace.name, links.workspace(workspace.id)],
      [sync.name, links.sync(workspace.id, sync.id)],
    ];
    const counts = Object.entries(COUNTS).map(([name, note]) => [
      label(name),
      number(run.counts[name]),
      note,
    ]);
    const unstarted = run.finished_at ? "Never" : "Not yet";
    redraw(
      content,
      heading({
        title: `${label(run.kind)} run`,
        trail,
        state: run.status,
        about: `Version ${run.version} of the rule`,
        actions: canEdit && actionsFor(context, run),
      }),
      notices(run),
      facts([
        ["Started", when(run.started_at) ?? unstarted, run.started_at && exactly(run.started_at)],
        ["Took", duration(run)],
        ["The read", run.read && label(run.read), VERDICTS[run.read]],
        ["Vendor calls", number(run.counts.vendor_calls)],
      ]),
      card("Records", !run.finished_at && progress(run), h(".counts", facts(counts))),
      rejected && rejections(rejected, () => (shown += STEP)),
      run.attempts.length > 0 && attempts(run),
    );
    return run.finished_at ? 6 * LATER : SOON;
  }

  return [await live(signal, load, draw), content];
}
