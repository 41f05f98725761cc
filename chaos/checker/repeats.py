"""Promise 3: only a doubt, under its first key, or a repair explains a repeat.

A fault nearby excuses nothing by itself. It must have struck while that very write could still be
unsettled: before its run ended, and before the run had made so many more calls that it must have settled it.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from chaos.checker.evidence import Finding, Revision, Span, Trace, Write

# A call that was sent just before a fault, or just after a thaw, can arrive this much later.
IN_TRANSIT = 1.0
# A run reads on while this many answered batches wait to be settled.
UNSETTLED_BATCHES = 2
# Brevo's clock shows whole milliseconds.
_TICK = 0.002
# A repair this soon after the write before it may itself be overtaken, so the next sweep makes it again.
LATE_SECONDS = 12.0
_FOREVER = float("inf")


class Doubts:
    """Which of one sync's writes a fault can have left in doubt."""

    def __init__(self, trace: Trace, crashes: list[Span]) -> None:
        self._trace = trace
        self._runs = [(run.started, run.finished or _FOREVER, run.kind) for run in trace.runs if run.started]
        stalls = [Span("lease lost", *attempt) for run in trace.runs for attempt in run.lost]
        # A busy machine can stall a process unasked. That counts only where no fault of ours explains it.
        stalls = [stall for stall in stalls if not any(_overlap(stall, crash) for crash in crashes)]
        self._faults = [
            fault
            for fault in (*crashes, *trace.interruptions, *stalls)
            if any(start <= fault.end and fault.start <= end for start, end, _ in self._runs)
        ]
        self._calls = sorted({write.received for writes in trace.writes.values() for write in writes})
        self._known: dict[tuple[float, float], bool] = {}

    def explain(self, first: Write, again: Write) -> bool:
        sent = (min(first.received, again.received), max(first.received, again.received))
        if sent not in self._known:
            self._known[sent] = self._unanswered(sent[0]) or any(self._struck(f, *sent) for f in self._faults)
        return self._known[sent]

    def struck_between(self, start: float, end: float) -> bool:
        span = Span("", start, end)
        return any(_overlap(fault, span) for fault in (*self._faults, *self._trace.unanswered))

    def sweeping(self, moment: float) -> bool:
        return any(kind == "sweep" and start <= moment <= end + IN_TRANSIT for start, end, kind in self._runs)

    def decided_by_a_sweep(self, first: Write, repair: Write) -> bool:
        """A sweep that a fault cut short leaves its repairs in doubt, for whichever run comes next."""
        if self.sweeping(repair.received):
            return True
        if repair.key:
            return self.sweeping(repair.version / 1000)
        return any(
            kind == "sweep"
            and first.received < end
            and start < repair.received
            and self.struck_between(start, end)
            for start, end, kind in self._runs
        )

    def _unanswered(self, received: float) -> bool:
        return any(call.start - _TICK <= received <= call.end for call in self._trace.unanswered)

    def _struck(self, fault: Span, first: float, again: float) -> bool:
        if fault.start > again:
            return False
        if fault.what == "freeze" and fault.start < first and fault.end <= again <= fault.end + IN_TRANSIT:
            # Frozen between its proof and its call, a process makes that call when it thaws.
            return True
        if first > fault.end + IN_TRANSIT:
            return False
        if not any(start <= first and fault.start <= end for start, end, _ in self._runs):
            return False
        if self._trace.concurrency is None:
            return True
        later_calls = bisect_left(self._calls, fault.start) - bisect_right(self._calls, first)
        # Batches settle in the order in which they were read, and need not arrive in it.
        return later_calls < self._trace.concurrency + UNSETTLED_BATCHES


def _overlap(one: Span, other: Span) -> bool:
    return one.start <= other.end and other.start <= one.end


def repeats(trace: Trace, crashes: list[Span], tally: Counter[str]) -> Iterator[Finding]:
    """Adds the repeats that are explained to `tally`, and yields the others."""
    doubts = Doubts(trace, crashes)
    for record, writes in trace.writes.items():
        repaired, overtaken = 0.0, 0
        pairs = _by_effect(writes) if trace.concurrency is None else _by_key(writes)
        for first, again in pairs:
            revisions = trace.revisions[record]
            if first.key == again.key and doubts.explain(first, again):
                tally["repeats of a write in doubt"] += 1
            elif first.key != again.key and _came_back(revisions, first, again):
                continue
            elif (
                (first.key != again.key or again.key is None)
                and doubts.decided_by_a_sweep(first, again)
                and _repairs(trace, doubts, revisions, writes, again, repaired)
            ):
                tally["repairs"] += 1
                if _final(doubts, first, again):
                    repaired = again.received
            elif again.key is None and overtaken < _withdrawals(doubts, revisions, again):
                tally["repairs"] += 1
                overtaken += 1
            else:
                how = "under a new key" if first.key != again.key else "with no fault to put it in doubt"
                yield Finding("unexplained repeat", f"A write was repeated {how}.", trace.name, record)


def _final(doubts: Doubts, first: Write, repair: Write) -> bool:
    """No further repair is due. An upsert with a key shows when it was reserved, and the others do not."""
    if repair.key and repair.value is not None:
        return repair.version - first.version > LATE_SECONDS * 1000
    struck = doubts.struck_between(repair.received - LATE_SECONDS, repair.received)
    return repair.received - first.received > LATE_SECONDS and not struck


def _by_key(writes: list[Write]) -> Iterator[tuple[Write, Write]]:
    """The same key again, or the next version with the same payload."""
    ordered = sorted(writes, key=lambda write: (write.version, write.received))
    for first, again in pairwise(ordered):
        if first.key == again.key or (first.value, first.edition) == (again.value, again.edition):
            yield first, again


def _by_effect(writes: list[Write]) -> Iterator[tuple[Write, Write]]:
    """Brevo takes no key, so there a repeat is a write that changed nothing."""
    latest: dict[int | None, Write] = {}
    for write in writes:
        address = write.after and write.after.address
        if not write.changed and address in latest:
            yield latest[address], write
        latest[address] = write


def _came_back(revisions: list[Revision], first: Write, again: Write) -> bool:
    """Two deletions are two changes if the record was back in between, even if that write never arrived."""
    return again.value is None and any(
        revision.live and first.version / 1000 - LATE_SECONDS < revision.born < again.received
        for revision in revisions[1:]
    )


def _withdrawals(doubts: Doubts, revisions: list[Revision], again: Write) -> int:
    """A withdrawal may pass a pending import, and when that ends the record is written once more."""
    return sum(
        before.consent == "yes" and after.consent != "yes" and doubts.struck_between(0, after.born)
        for before, after in pairwise(revisions)
        if after.born < again.received
    )


def _repairs(
    trace: Trace, doubts: Doubts, revisions: list[Revision], writes: list[Write], repair: Write, since: float
) -> bool:
    """Since the last repair, that one included, a fault struck an older write on its way."""
    changes = sorted([revision.born for revision in revisions] + list(trace.editions.values())[1:])
    changes = [born for born in changes if born < repair.received]
    arrivals = sorted(write.received for write in writes)
    for born, superseded in pairwise(changes):
        # Its write, which may never have arrived, was on its way until a later one did.
        until = arrivals[min(bisect_left(arrivals, superseded), len(arrivals) - 1)]
        if until >= since and doubts.struck_between(born, until + IN_TRANSIT):
            return True
    return False
