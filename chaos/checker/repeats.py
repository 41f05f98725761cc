"""Promise 3: only a doubt, under its first key, or a repair recorded beforehand explains a repeat."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from chaos.checker.doubts import TICK, Doubts
from chaos.checker.evidence import Evidence, Finding, Repair, Trace, Write
from chaos.checker.repairs import unjustified


def repeats(trace: Trace, evidence: Evidence, tally: Counter[str]) -> Iterator[Finding]:
    """Adds the repeats that are explained to `tally`. Yields the others, and each repair with no cause."""
    doubts = Doubts(trace, evidence.crashes)
    for record in trace.writes.keys() | trace.repairs.keys():
        writes, recorded = trace.writes.get(record, []), trace.repairs.get(record, [])
        made: dict[Repair, Write] = {}
        returns: set[float] = set()
        for first, again in _by_effect(writes) if trace.concurrency is None else _by_key(writes):
            fitting = [each for each in recorded if each not in made and _fits(each, writes, first, again)]
            recorded_since = fitting and fitting[-1].recorded > first.received
            if first.key == again.key and not recorded_since and doubts.explain(first, again):
                tally["doubts"] += 1
            elif fitting:
                made[fitting[-1]] = again
                tally["repairs"] += 1
            elif born := set(_returns(trace, doubts, record, first, again)) - returns:
                returns.add(min(born))
                tally["returns"] += 1
            else:
                how = "under a new key" if first.key != again.key else "with no fault to put it in doubt"
                message = f"A write was repeated {how}, and no repair was recorded for it."
                yield Finding("unexplained repeat", message, trace.name, record)
        if recorded:
            yield from unjustified(trace, doubts, record, made, evidence.late_seconds)


def _by_key(writes: list[Write]) -> Iterator[tuple[Write, Write]]:
    """The same key again, or the next version with the same payload."""
    ordered = sorted(writes, key=lambda write: (write.version, write.received))
    for first, again in pairwise(ordered):
        if first.key == again.key or first.mark == again.mark:
            yield first, again


def _by_effect(writes: list[Write]) -> Iterator[tuple[Write, Write]]:
    """Brevo takes no key, so there a repeat is a write that changed nothing."""
    latest: dict[int | None, Write] = {}
    for write in writes:
        address = write.after and write.after.address
        if not write.changed and address in latest:
            yield latest[address], write
        latest[address] = write


def _fits(repair: Repair, writes: list[Write], first: Write, again: Write) -> bool:
    if repair.recorded > again.received + TICK:
        return False
    if again.key:
        return repair.version == again.version != first.version
    # Brevo is not told the version. A repair of this payload comes after its first arrival.
    return any(write.mark == again.mark and write.received < repair.recorded for write in writes)


def _returns(trace: Trace, doubts: Doubts, record: int, first: Write, again: Write) -> Iterator[float]:
    """When the source went A, B, A, with a fault to lose B on its way. The second A is then a change."""
    if again.key and first.key == again.key:
        return
    sent = None if again.after and not again.after.listed else again.value
    # Of several writes that left Brevo the same, any may be the one that carried the first A.
    alike = [write for write in trace.writes[record] if write.landed <= first.landed and write.changed]
    read = doubts.earliest_read((first if first.key or not alike else alike[-1]).reserved)
    away = None
    for before, after in pairwise(trace.revisions[record]):
        if trace.payload(after) != sent:
            away = after.born if trace.payload(before) == sent or away is None else away
        elif (
            away
            and trace.payload(before) != sent
            and read < trace.stored(after)
            and after.born < again.received
        ):
            spoiled = any(armed < again.received for armed in trace.spoiled_imports)
            if spoiled or doubts.struck_between(away, again.received):
                yield after.born
