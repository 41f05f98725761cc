import { h, redraw } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { links, trailTo } from "../lib/links.js";
import { LATER, live, SOON } from "../lib/live.js";
import { button, card, facts, findings, heading, linkButton, notice, table } from "../lib/ui.js";
import { duration, exactly, label, number, prose, runName, when } from "../lib/words.js";
import { auditFacts } from "../parts/drift.js";
import { planView, whoWouldChange } from "../parts/plan.js";
import { progress } from "../parts/progress.js";
import { loadRecords, rejectedCard } from "../parts/records.js";
import { remedies } from "../parts/remedies.js";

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

function stakes(context, { sync_id: syncId, hold, progress: { read, total } }) {
  const reading = hold.kind === "spend_cap" && { read_so_far: read, in_the_source: total };
  const known = Object.entries({ ...hold, ...reading }).filter(
    ([, value]) => typeof value === "number" && value,
  );
  const counts = { remove: hold.would_remove, rename: hold.would_rename, unblock: hold.would_unblock };
  return [
    facts(known.map(([name, value]) => [label(name), number(value)])),
    whoWouldChange(context, syncId, counts, hold.examples),
  ];
}

function holdNotice(context, run) {
  const everyone = linkButton("See them all", links.records(context.workspace.id, run.sync_id, "waiting"));
  return notice(
    "warn",
    `Held: ${label(run.hold.kind).toLowerCase()}`,
    run.hold.message,
    stakes(context, run),
    run.hold.kind === "mass_change" && h(".actions", everyone),
  );
}

function actionsFor(context, run) {
  const { api } = context;
  const approve = () =>
    dialog("Approve this run?", {
      body: [
        h("p", run.hold.message),
        stakes(context, run),
        h(
          "p.note",
          run.hold.kind === "mass_change"
            ? "Approving covers these records and no others."
            : "Approving lifts this limit for this run only.",
        ),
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

function notices(context, run) {
  const remedy = (trouble) => remedies(context, run.sync_id, trouble);
  return [
    run.hold && holdNotice(context, run),
    run.status === "queued" &&
      notice(
        "info",
        "Queued",
        "It starts when a worker is free, and no other run of its sync is running or held.",
      ),
    run.status === "waiting" &&
      notice("info", "Why it waits", run.wait_reason, h("p", `It goes on at ${exactly(run.wait_until)}.`)),
    run.cancel_requested &&
      !run.finished_at &&
      notice("info", "Cancelling", "It stops at its next call or batch."),
    !run.hold &&
      run.error &&
      notice(
        run.status === "failed" ? "bad" : "warn",
        label(run.error.code),
        run.error.message,
        remedy(run.error),
      ),
    findings(run.warnings, remedy),
  ];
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

export async function runPage(context) {
  const { api, workspace, id, canEdit, signal } = context;
  const content = h(".stack");
  let sync;

  async function load() {
    const run = await api.get(`/runs/${id}`);
    sync ??= await api.get(`/syncs/${run.sync_id}`);
    return [run, run.counts.rejected > 0 && (await loadRecords(context, sync, "rejected"))];
  }

  function draw([run, rejected]) {
    const counts = Object.entries(COUNTS).map(([name, note]) => [
      label(name),
      number(run.counts[name]),
      note,
    ]);
    const isPlan = run.kind === "plan";
    const unstarted = run.finished_at ? "Never" : "Not yet";
    redraw(
      content,
      heading({
        title: runName(run),
        trail: trailTo(workspace, sync),
        state: run.status,
        about: isPlan ? "It reads everything and writes nothing." : `Version ${run.version} of the rule`,
        actions: canEdit && actionsFor(context, run),
      }),
      notices(context, run),
      facts([
        ["Started", when(run.started_at) ?? unstarted, run.started_at && exactly(run.started_at)],
        ["Took", duration(run)],
        ["The read", run.read && label(run.read), VERDICTS[run.read]],
        ["Vendor calls", number(run.counts.vendor_calls)],
      ]),
      card(
        "Records",
        !run.finished_at && progress(run),
        isPlan ? run.plan && planView(context, run) : h(".counts", facts(counts)),
      ),
      run.audit && card("At the destination", auditFacts(run.audit)),
      rejected && rejectedCard(context, sync, rejected),
      run.attempts.length > 0 && attempts(run),
    );
    return run.finished_at ? 6 * LATER : SOON;
  }

  return [await live(signal, load, draw), content];
}
