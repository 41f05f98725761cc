"""A round's summary, and the history of each record at fault."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from chaos.checker.evidence import Finding, Trace, Write
from chaos.lab import Result

BREACHES = {
    "lost": "Records lost",
    "passed over": "Changes that a run passed over",
    "mailable without consent": "Made or left mailable without consent",
    "opt-out undone": "Opt-outs undone",
    "blocked on a guess": "Blocked without a no",
    "yes lost": "Left unmailable after a yes",
    "opt-out not carried": "Opt-outs that a stopped sync did not carry",
    "unapproved removal": "Removals beyond an approval",
    "second event": "Checkouts with two events",
    "unexplained repeat": "Unexplained repeats",
    "unjustified repair": "Repairs recorded without a cause",
    "written without the lease": "Runs written to without their lease",
    "unpublished write": "Writes under an unpublished rule",
    "failed read called clean": "Failed reads reported as clean",
    "leak": "Leaks to another tenant, a log or an alert",
    "tick doubled": "Ticks doubled",
    "stuck": "Syncs that did not recover",
}
_SHOWN_OF_EACH = 3
_HISTORY_LINES = 150


def table(rows: Iterable[tuple[str, object]]) -> str:
    lines = [f"| {name} | {f'{value:,}' if isinstance(value, int) else value} |" for name, value in rows]
    return "\n".join(["| Measure | Result |", "|---|---|", *lines])


def summary(result: Result) -> str:
    traces, found = result.evidence.traces, Counter(finding.kind for finding in result.findings)
    runs = [run for trace in traces for run in trace.runs]
    return table(
        [
            ("Seed", str(result.seed)),
            ("Duration", f"{time.time() - result.began:.0f} s"),
            ("Syncs", len(traces)),
            ("Faults", result.faults.total()),
            (
                "Kills and freezes among them",
                sum(n for kind, n in result.faults.items() if kind.startswith(("kill", "freeze"))),
            ),
            ("Record changes", result.changes),
            ("Shopify webhooks", result.webhooks),
            ("Writes received", sum(len(writes) for trace in traces for writes in trace.writes.values())),
            ("Runs", len(runs)),
            ("Attempts that lost their lease", sum(run.lost_leases for run in runs)),
            ("Calls left unanswered", sum(len(trace.unanswered) for trace in traces)),
            ("Repeats of a write in doubt", result.explained["doubts"]),
            ("Repairs recorded", sum(len(each) for trace in traces for each in trace.repairs.values())),
            ("Repeats that were one of them", result.explained["repairs"]),
            ("Values that returned while the one between was lost", result.explained["returns"]),
            *_scenarios(traces),
            *((label, found[kind]) for kind, label in BREACHES.items()),
        ]
    )


def _scenarios(traces: list[Trace]) -> Iterator[tuple[str, int]]:
    """How much there was to judge."""
    if listings := [trace.listing for trace in traces if trace.listing]:
        waits = [wait for listing in listings for wait in listing.waits]
        yield "Mailable on a shared account's lists, at rest", sum(len(each.mailable) for each in listings)
        yield "People who opted out there", len({person for each in listings for person in each.opted_out})
        yield "Stops in which noes were carried", sum(not wait.still_mailable for wait in waits)
        yield "Stops in which that run failed", sum(bool(w.still_mailable) and w.run_failed for w in waits)
    if approvals := [each for trace in traces for each in trace.approvals]:
        yield "Mass removals, each under three kills", len(approvals)
    for carts in (trace.carts for trace in traces if trace.carts):
        yield "Checkouts", len(carts.consents)
        yield "Events received", carts.events.total()
        yield "Events in doubt that never arrived", len(carts.pending - carts.events.keys())


def failures(result: Result) -> Iterator[str]:
    shown = Counter[tuple[str, str | None]]()
    for finding in result.findings:
        shown[finding.kind, finding.sync] += 1
        if shown[finding.kind, finding.sync] <= _SHOWN_OF_EACH:
            subject = " ".join(str(part) for part in (finding.sync, finding.record) if part)
            yield f"\nSeed {result.seed}, {finding.kind}: {subject}\n  {finding.message}"
            yield from (f"  {at - result.began:8.3f}  {event}" for at, event in _history(result, finding))


def _history(result: Result, finding: Finding) -> list[tuple[float, str]]:
    """The record's revisions and writes, and the runs and faults around each write."""
    if finding.record is None:
        return []
    trace = next(trace for trace in result.evidence.traces if trace.name == finding.sync)
    revisions, writes = trace.revisions[finding.record], trace.writes[finding.record]
    events = [(each.born, f"source: {each._replace(born=0)}".replace("born=0, ", "")) for each in revisions]
    events += [(write.landed, _describe(write)) for write in writes]
    if trace.listing:
        events += [(at, f"destination: {what}") for at, what in trace.listing.log[finding.record]]
        events += [(at, f"remembered: {what}") for at, what in trace.listing.remembered[finding.record]]
        for other in (each for each in result.evidence.traces if each.listing and each is not trace):
            past = other.revisions[finding.record]
            events += [
                (each.born, f"{other.name}: {each.consent if each.live else 'deleted'}") for each in past
            ]
    repairs = trace.repairs[finding.record]
    events += [(each.recorded, f"recorded: {each.cause} repair, version {each.version}") for each in repairs]
    moments = [write.received for write in writes] + [each.recorded for each in repairs]
    moments += [revision.born for revision in revisions[-1:]]

    def near(start: float, end: float) -> bool:
        return any(start - 1 < moment < end + 1 for moment in moments)

    spans = (*result.evidence.crashes, *trace.unanswered, *trace.interruptions, *trace.stopped)
    events += [(s.start, f"  {s.what}, {s.end - s.start:.3f} s") for s in spans if near(s.start, s.end)]
    events += [
        (run.started, f"  {run.kind} run {run.id[:8]}, {run.status} {run.finished - run.started:.3f} s later")
        for run in trace.runs
        if run.started and run.finished and near(run.started + 1, run.finished - 1)
    ]
    return sorted(events)[-_HISTORY_LINES:]


def _describe(write: Write) -> str:
    parts = [f"destination: {'nothing' if write.value is None else f'value {write.value}/{write.edition}'}"]
    if write.landed - write.received > 0.2:
        parts.append(f"received {write.landed - write.received:.3f} s earlier")
    if write.key:
        parts.append(f"key {write.key[:8]}, version {write.version}")
    if write.after:
        parts.append(f"{write.before} to {write.after}")
    return ", ".join(parts if write.changed else [*parts, "changing nothing"])
