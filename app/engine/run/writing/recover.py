"""See to what earlier attempts reserved and never completed, before anything newer is written."""

from uuid import UUID

from app.contract import IN_DOUBT, Fault, Op, Outcome, Wait, Write
from app.engine.ledger import lookup, reserve
from app.engine.ledger.handle import Ledger
from app.engine.ledger.rows import Doubt, Row
from app.engine.run.batch import Batch, Send
from app.engine.run.context import Context
from app.engine.run.writing import sharing
from app.engine.run.writing.deliver import STILL_PENDING, await_pending
from app.engine.run.writing.settle import settle

_COUNTS = {"delivered": "delivered", "removed": "removed"}
_AFTER_A_FAULT_SECONDS = 60


async def recover(ctx: Context) -> None:
    """Only the run's own pending writes can make it wait."""
    found = await reserve.unfinished(ctx.ledger)
    for reservation in found:
        if not reservation.pending:
            await _doubt(ctx, reservation.id)
    accepted = {reservation.id for reservation in found if reservation.pending}
    for reservation in await reserve.unfinished(ctx.ledger) if found else ():
        if _confirms_last(ctx) and reservation.own and reservation.id in accepted:
            continue
        # Live events do not wait behind pending history, which a later run takes over.
        awaited = reservation.own and not ctx.source.events
        seconds = reservation.seconds_until_due
        if not seconds or seconds <= 1:
            await _resolve(ctx, reservation.id, awaited)
        elif awaited:
            raise Wait(seconds, STILL_PENDING)


def _confirms_last(ctx: Context) -> bool:
    """A run of past events sends them all first: confirming can take ten times as much of a scarce quota."""
    return ctx.source.events and not ctx.kind.live


async def confirm_history(ctx: Context) -> None:
    """At a run's end, wait for the events that it left pending."""
    if not _confirms_last(ctx):
        return
    own = [reservation for reservation in await reserve.unfinished(ctx.ledger) if reservation.own]
    waits = [reservation.seconds_until_due or 0 for reservation in own]
    if waits and min(waits) <= 1:
        # All are asked about together, since what the destination shows of one batch may confirm another.
        waits = []
        for reservation in own:
            try:
                await _resolve(ctx, reservation.id, own=True)
            except Wait as wait:
                waits.append(wait.seconds)
    if waits:
        raise Wait(min(waits), STILL_PENDING)


async def _reopen(ledger: Ledger, identifier: UUID) -> Batch:
    reserved, handle = await reserve.open_reservation(ledger, identifier)
    rows, _ = await lookup.rows(ledger, [goal.key for goal in reserved.goals])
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
    op: Op = "withdraw" if goal.state == "withdrawn" else "upsert"
    return Write("", "", goal.version, op, None, b"", outcome=IN_DOUBT)


async def _doubt(ctx: Context, identifier: UUID) -> None:
    """Its run died. Any of these writes may have been sent, and may still land."""
    batch = await _reopen(ctx.ledger, identifier)
    if ctx.destination.audience:
        # Or a removal that left its address to another would be read back as done.
        await sharing.free_abandoned(ctx.ledger, ctx.publication, batch)
    for send in batch.sends:
        send.doubted = True
        send.goal.doubt = max(send.goal.doubt, Doubt.LINGERS)
    await settle(ctx, batch, may_move=False)


async def _resolve(ctx: Context, identifier: UUID, own: bool) -> None:
    batch = await _reopen(ctx.ledger, identifier)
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
