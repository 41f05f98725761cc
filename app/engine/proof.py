"""An empty read must be proven: what the count and the witness say of it."""

from app.contract import Evidence, Retry, Witness
from app.engine import ledger
from app.engine.batch import Position
from app.engine.context import Context


def falsehood(evidence: Evidence, must_hold_a_record: bool) -> str | None:
    """Why a window in which nothing was read cannot be believed."""
    if evidence.read:
        return None
    if evidence.witness is Witness.INSIDE:
        return "The source answered that nothing had changed, yet its newest record had."
    if evidence.expected:
        return f"The source returned no records where its own count shows {evidence.expected}."
    if evidence.witness is Witness.ABSENT and (evidence.expects_witness or must_hold_a_record):
        return (
            "The source answered that it holds no records at all, though it held some before. "
            "If they really were all deleted, start a sweep."
        )
    return None


async def weigh(ctx: Context, evidence: Evidence, position: Position) -> Position:
    """Raise if the window's read was false. If it was short, keep the lane's cursor before it."""
    # A person's sweep goes on to ask for each record by id, which settles whether they are all gone.
    settles_it = ctx.run.kind == "sweep" and ctx.run.by_person
    suspect = evidence.witness is Witness.ABSENT and not (ctx.source.events or settles_it)
    if finding := falsehood(evidence, suspect and await ledger.knows_a_record(ctx.rt, ctx.publication)):
        raise Retry("source_unreadable", f"{finding} The cursor has not moved, so nothing is lost.")
    if evidence.expected is not None and evidence.read < evidence.expected:
        return position if position.short else position._replace(short=True, restart=evidence.restart)
    agrees = evidence.expected is not None or evidence.witness in (Witness.OLDER, Witness.ABSENT)
    return position._replace(proven=agrees)


def verdict(position: Position, *, news: bool) -> str:
    if position.short:
        return "short"
    if news:
        return "complete"
    return "quiet" if position.proven else "unproven"
