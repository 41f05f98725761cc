"""Recording a repair does not excuse it. Each needs a cause that the lab saw for itself."""

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

from chaos.checker.doubts import Doubts
from chaos.checker.evidence import FOREVER, Finding, Repair, Trace, Write


class Risk(NamedTuple):
    """A write that may land late: when its payload became the record's, and when it left at the latest."""

    born: float
    until: float


class State(NamedTuple):
    """The record's payload from this moment on."""

    born: float
    value: int | None
    edition: str | None


def unjustified(
    trace: Trace, doubts: Doubts, record: int, made: dict[Repair, Write], late_seconds: float
) -> Iterator[Finding]:
    """`made` has the repairs that arrived as a repeat. One that did not leaves its cause standing."""
    states, passings = _states(trace, record), list(_passings(trace, record))
    risks = [*_risks(trace, doubts, record, states, made), *passings]
    asked = {"resend": list(trace.resends.get(record, ())), "overtaken": [each.born for each in passings]}
    asked["consent"] = _turns(trace, record)
    cleared = 0.0
    for repair in trace.repairs[record]:
        if repair.cause == "late_write":
            changed = max((state.born for state in states if state.born < repair.recorded), default=0)
            at_risk = any(risk.born < changed and risk.until >= cleared for risk in risks)
            justified = at_risk and repair.run in trace.sweeps
        else:
            requests = asked.get(repair.cause, [])
            justified = bool(requests) and requests[0] < repair.recorded
            if justified and repair in made and not _struck(doubts, repair, made[repair]):
                requests.pop(0)
        if not justified:
            message = f"It has a `{repair.cause}` repair, version {repair.version}, that nothing called for."
            yield Finding("unjustified repair", message, trace.name, record)
        elif repair.cause == "late_write" and _final(trace, doubts, record, repair, made, late_seconds):
            cleared = repair.recorded


def _struck(doubts: Doubts, repair: Repair, write: Write) -> bool:
    """A fault came between its reservation and its answer, so the request for it may still stand."""
    return doubts.touch(write) or doubts.struck_between(repair.recorded, write.received)


def _turns(trace: Trace, record: int) -> list[float]:
    """When a no was said or taken back. Either can call for a write of a record that looks the same."""
    turns = pairwise(trace.revisions[record]) if trace.audience else ()
    return [new.born for old, new in turns if (old.consent == "no") != (new.consent == "no")]


def _final(
    trace: Trace, doubts: Doubts, record: int, repair: Repair, made: dict[Repair, Write], late_seconds: float
) -> bool:
    """It arrived undisturbed, and was decided so long after the write before it that none can overtake it."""
    if repair not in made or doubts.touch(made[repair]):
        return False
    earlier = [write.reserved for write in trace.writes[record] if write.received < repair.recorded]
    earlier += [other.version / 1000 for other in trace.repairs[record] if other.version < repair.version]
    return repair.version / 1000 - max(earlier, default=FOREVER) > late_seconds


def _states(trace: Trace, record: int) -> list[State]:
    changes = [(revision.born, "value", trace.payload(revision)) for revision in trace.revisions[record]]
    states = [State(0, None, None)]
    for born, part, new in sorted(
        [*changes, *((at, "edition", name) for name, at in trace.editions.items())]
    ):
        states.append(states[-1]._replace(born=born, **{part: new}))  # type: ignore[arg-type]
    return [state for state in states if state.born >= trace.revisions[record][0].born]


def _risks(
    trace: Trace, doubts: Doubts, record: int, states: list[State], made: dict[Repair, Write]
) -> Iterator[Risk]:
    """Each write that a fault struck, whether it arrived or can only have been reserved."""
    writes = trace.writes.get(record, [])

    def born(write: Write) -> float:
        alike = (state.born for state in states if state.value == write.value)
        return min(alike, default=states[0].born)

    def next_arrival(after: float) -> float:
        """By then, whatever was read before `after` had been reserved."""
        later = (write.received for write in writes if doubts.earliest_read(write.reserved) > after)
        return min(later, default=FOREVER)

    for write in writes:
        if doubts.touch(write) or doubts.struck_between(write.reserved, write.received):
            yield Risk(born(write), write.received)
    for state, following in zip_longest(states, states[1:]):
        carrying = (w for w in writes if w.mark == state[1:] and w.received > state.born)
        carried = min(carrying, key=lambda write: write.received, default=None)
        # A key shows when its write was reserved, so the loop above has judged it.
        if following and not (carried and carried.key):
            until = carried.received if carried else next_arrival(following.born)
            if doubts.struck_between(state.born, until):
                yield Risk(state.born, until)
    for repair in trace.repairs[record]:
        until = made[repair].received if repair in made else next_arrival(repair.recorded)
        if doubts.struck_between(repair.recorded, until):
            before = [write for write in writes if write.received < repair.recorded]
            yield Risk(born(before[-1]) if before else 0, until)


def _passings(trace: Trace, record: int) -> Iterator[Risk]:
    """Each withdrawal that can have passed an import: one that carried the contact, or lost its row.

    A no whose address changes is withdrawn anew while it is unconfirmed, and then passes its own import.
    """
    writes = trace.writes.get(record, [])
    imported = any(write.imported for write in writes) or bool(trace.spoiled_imports)
    for before, after in pairwise(trace.revisions[record]) if trace.audience and imported else ():
        turned = (before.live, before.consent) != (after.live, after.consent)
        moved = after.consent == "no" and before.address != after.address
        if trace.payload(after) is None and (turned or moved):
            later = (write.received for write in writes if write.received > after.born)
            yield Risk(before.born, min(later, default=FOREVER))
