"""An empty read must be proven: what the count and the witness say of it."""

from dataclasses import replace

from app.contract import Evidence, Retry, Witness
from app.engine.ledger import lookup
from app.engine.run.batch import Position
from app.engine.run.context import Context

# No row unless the lane's latest read was unreadable. Then: whether a person's sweep has passed since.
_SWEPT_SINCE_UNREADABLE = """
SELECT EXISTS (
    SELECT FROM runs WHERE sync_id = $1 AND kind = 'sweep' AND by_person AND status = 'succeeded'
        AND finished_at > latest.started_at
)
FROM (
    SELECT started_at, tally ->> 'read' AS read FROM runs
    WHERE sync_id = $1 AND kind = $2 AND tally ->> 'read' IS NOT NULL ORDER BY created_at DESC LIMIT 1
) latest
WHERE read = 'unreadable'
"""


def falsehood(evidence: Evidence, must_hold_a_record: bool = False) -> str | None:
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


async def _must_hold_a_record(ctx: Context, evidence: Evidence) -> bool:
    """For a source that says it holds nothing. Only a person's sweep can settle that it was emptied."""
    run, pool, thorough = ctx.run, ctx.ledger.pool, ctx.kind.thorough
    known = await lookup.listed_before(ctx.ledger)
    if not (thorough and run.by_person):
        if not ctx.source.events:
            return evidence.expects_witness or bool(known)
        # Events age out of sight, so only the source can say that one is owed. A sweep has no cursor to
        # remember that by, and follows the schedule's finding.
        swept = await pool.fetchval(_SWEPT_SINCE_UNREADABLE, run.sync_id, ctx.lane or "scheduled")
        if not swept and (evidence.expects_witness or (thorough and swept is not None)):
            return True
    return bool(known) and any(not record.deleted for record in await ctx.source.fetch(known))


async def weigh(ctx: Context, evidence: Evidence, position: Position) -> Position:
    """Raise if the window's read was false. If it was short, keep the lane's cursor before it."""
    if evidence.witness is Witness.ABSENT and not evidence.read:
        evidence = replace(evidence, expects_witness=await _must_hold_a_record(ctx, evidence))
    if finding := falsehood(evidence):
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
