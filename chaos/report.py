"""A round's summary, and the history of each record at fault."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from chaos.checker.evidence import Finding, Write
from chaos.lab import Result

BREACHES = {
    "lost": "Records lost",
    "passed over": "Changes that a run passed over",
    "mailable without consent": "Made or left mailable without consent",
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
_HISTORY_LINES = 60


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
            *((label, found[kind]) for kind, label in BREACHES.items()),
        ]
    )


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
