"""See to what earlier attempts reserved and never completed, before anything newer is written."""

from uuid import UUID

from app.contract import IN_DOUBT, Fault, Outcome, Wait, Write
from app.engine.ledger import queries
from app.engine.ledger.rows import Doubt, Row
from app.engine.run.batch import Batch
from app.engine.run.context import Context
from app.engine.run.decide import Send
from app.engine.run.deliver import KEEP_UP, STILL_PENDING, await_pending
from app.engine.run.settle import settle

_COUNTS = {"delivered": "delivered", "removed": "removed"}
_AFTER_A_FAULT_SECONDS = 60


async def recover(ctx: Context) -> None:
    """Only the run's own pending writes can make it wait."""
    found = await queries.left_over(ctx)
    for identifier, _, shown_as_pending, _ in found:
        if not shown_as_pending:
            await _doubt(ctx, identifier)
    for identifier, own, _, seconds in await queries.left_over(ctx) if found else ():
        # Live events do not wait behind pending history, which a later run takes over.
        awaited = own and not (ctx.source.events and ctx.run.kind in KEEP_UP)
        if not seconds or seconds <= 1:
            await _resolve(ctx, identifier, awaited)
        elif awaited:
            raise Wait(seconds, STILL_PENDING)


async def _reopen(ctx: Context, identifier: UUID) -> Batch:
    reserved, handle = await queries.open_reservation(ctx, identifier)
    rows, _ = await queries.look_up(ctx, [goal.key for goal in reserved.goals])
    batch = Batch(reservation=identifier, handle=handle)
    writes = reserved.writes or [_unanswered(goal) for goal in reserved.goals]
    for goal, write in zip(reserved.goals, writes, strict=True):
        if reserved.writes:
            write.outcome = Outcome("pending", handle=handle)
        count = _COUNTS.get(goal.state, "withdrawn")
        batch.sends.append(Send(goal.key, count, rows.get(goal.key), goal, write))
    return batch


def _unanswered(goal: Row) -> Write:
    """A destination that queues nothing has no payloads stored, and the outcome is all that is needed."""
    return Write("", "", goal.version, "upsert", None, b"", outcome=IN_DOUBT)


async def _doubt(ctx: Context, identifier: UUID) -> None:
    """Its run died. Any of these writes may have been sent, and may still land."""
    batch = await _reopen(ctx, identifier)
    for send in batch.sends:
        send.doubted = True
        send.goal.doubt = max(send.goal.doubt, Doubt.LINGERS)
    await settle(ctx, batch, may_move=False)


async def _resolve(ctx: Context, identifier: UUID, own: bool) -> None:
    batch = await _reopen(ctx, identifier)
    try:
        await await_pending(ctx, batch, batch.writes())
    except Exception as fault:
        batch.fault = fault
        batch.check_in = fault.seconds if isinstance(fault, Wait) else 0 if own else _AFTER_A_FAULT_SECONDS
    batch.overtaken = [send for send in batch.sends if send.before and _overtaken(send)]
    batch.sends = [send for send in batch.sends if not _overtaken(send)]
    await settle(ctx, batch, may_move=False)
    if batch.fault and (own or not isinstance(batch.fault, Wait | Fault)):
        raise batch.fault


def _overtaken(send: Send) -> bool:
    """A withdrawal does not wait for a pending write, and an erasure takes the row away."""
    return send.before is None or (send.before.state, send.before.version) != ("pending", send.goal.version)
