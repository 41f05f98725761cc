"""An empty read must be proven: what the count and the witness say of it."""

from app.contract import Evidence, Retry, Witness
from app.engine import ledger
from app.engine.batch import Position
from app.engine.context import Context

_CURSOR_STAYS = "The cursor has not moved, so nothing is lost."


def _unreadable(finding: str, advice: str = "") -> Retry:
    return Retry("source_unreadable", f"{finding} {_CURSOR_STAYS} {advice}".strip())


async def weigh(ctx: Context, evidence: Evidence, position: Position) -> Position:
    """Raise if the window's read was false. If it was short, keep the lane's cursor before it."""
    if evidence.read == 0:
        if evidence.witness is Witness.INSIDE:
            raise _unreadable("The source answered that nothing had changed, yet its newest record had.")
        if evidence.expected:
            raise _unreadable(
                f"The source returned no records where its own count shows {evidence.expected}."
            )
        if evidence.witness is Witness.ABSENT and await _must_hold_a_record(ctx, evidence):
            raise _unreadable(
                "The source answered that it holds no records at all, though it held some before.",
                "If they really were all deleted, start a sweep.",
            )
    if evidence.expected is not None and evidence.read < evidence.expected:
        return position if position.short else position._replace(short=True, restart=evidence.restart)
    agrees = evidence.expected is not None or evidence.witness in (Witness.OLDER, Witness.ABSENT)
    return position._replace(proven=agrees)


async def _must_hold_a_record(ctx: Context, evidence: Evidence) -> bool:
    if ctx.source.events:
        return evidence.expects_witness
    # A person's sweep goes on to ask for each record by id, which settles the matter.
    return not (ctx.run.kind == "sweep" and ctx.run.by_person) and await ledger.knows_a_record(ctx)


def verdict(position: Position, *, news: bool) -> str:
    if position.short:
        return "short"
    if news:
        return "complete"
    return "quiet" if position.proven else "unproven"
