"""Take a reserved batch to the destination, until every write has an answer or something stops it."""

from collections.abc import Sequence
from dataclasses import replace

from app.contract import Former, Retry, Wait, Write
from app.engine.ledger import queries
from app.engine.pace import LONGEST_SLEEP
from app.engine.run.batch import Batch
from app.engine.run.context import Context, Passage, passage
from app.engine.run.decide import Send

_ROUNDS = 4
# A queued write is awaited this long, and then the run frees its worker.
_PATIENCE_SECONDS = 60
# So many rejections for one reason, and nothing accepted, are not the records' fault.
_LARGE_BATCH = 100
# The kinds of run that carry live events.
KEEP_UP = ("scheduled", "recheck")
STILL_PENDING = "The destination has accepted the writes and has not applied them yet."


def _having(writes: Sequence[Write], state: str) -> list[Write]:
    return [write for write in writes if write.outcome and write.outcome.state == state]


def _open(sends: list[Send], *states: str) -> list[Send]:
    """Those that were never sent, or whose outcome is one of these."""
    return [send for send in sends if not send.write.outcome or send.write.outcome.state in states]


async def share_addresses(ctx: Context, batch: Batch) -> None:
    """The ledger is per record and an audience per address: say which former ones others still hold."""
    writes = batch.writes() if ctx.destination.audience else []
    retiring = [write for write in writes if write.former]
    if not retiring:
        return
    hashes = {former.address: ctx.keys.email_hash(former.address) for w in retiring for former in w.former}
    rewritten = {send.key for send in batch.sends}
    holders = await queries.holders(ctx.rt.db.pool, ctx.publication, list(hashes.values()))
    held = [row for row in holders if row[1] not in rewritten]
    in_account = {email_hash for email_hash, _, _ in held}
    in_place = {email_hash for email_hash, _, here in held if here}
    claimed = {address for write in writes if write.op == "upsert" for address in write.addresses}

    def shared(former: Former) -> Former:
        here = former.address in claimed or hashes[former.address] in in_place
        return replace(former, in_place=here, in_account=here or hashes[former.address] in in_account)

    for write in retiring:
        write.former = tuple(map(shared, write.former))


async def deliver(ctx: Context, batch: Batch) -> None:
    """In a task of its own."""
    withdrawals: list[Send] = []
    others: list[Send] = []
    for send in batch.sends:
        # An upsert that changes its address stays with the others, since two of them may swap.
        ahead = send.withdrawal and not (send.write.op == "upsert" and send.write.former)
        (withdrawals if ahead else others).append(send)
    progress = Passage(withdrawing=True)
    passage.set(progress)
    if withdrawals:
        await _send(ctx, batch, withdrawals)
    progress.withdrawing = all(send.withdrawal for send in others)
    if others:
        try:
            await _send(ctx, batch, others)
        except Wait as wait:
            if not _only_history_waits(ctx, others):
                raise
            batch.postponed = batch.check_in = wait.seconds
        _absolve(others)


def _only_history_waits(ctx: Context, sends: list[Send]) -> bool:
    """History can wait an hour for a quota. In a run that carries live events, it is parked instead."""
    return ctx.run.kind in KEEP_UP and all(send.write.history for send in _open(sends, "pending", "in_doubt"))


async def _send(ctx: Context, batch: Batch, sends: list[Send]) -> None:
    for _ in range(_ROUNDS):
        writes = [send.write for send in sends]
        for write in writes:
            write.outcome = None
        try:
            await ctx.destination.write(writes)
        finally:
            sends = _open(sends, "pending", "in_doubt")
            for send in sends:
                if send.write.outcome and send.write.outcome.state == "in_doubt":
                    send.doubted = True
        if ctx.destination.queues:
            await await_pending(ctx, batch, writes)
        sends = _open(sends, "in_doubt")
        if not sends:
            return
    raise Retry(
        "destination_unavailable",
        f"The destination left {len(sends)} of the writes unconfirmed. The cursor has not moved, "
        "and they will be sent again with the same keys.",
    )


async def await_pending(ctx: Context, batch: Batch, writes: Sequence[Write]) -> None:
    """Accepted is not confirmed: ask until the destination shows each write, or shows that it has not."""
    deadline = ctx.rt.clock.time() + _PATIENCE_SECONDS
    while writes := _having(writes, "pending"):
        outcome = writes[0].outcome
        assert outcome
        batch.check_in = outcome.check_in
        if outcome.handle != batch.handle:
            batch.handle = outcome.handle
            await queries.note_handle(ctx, batch)
        if batch.check_in > LONGEST_SLEEP or ctx.rt.clock.time() > deadline:
            raise Wait(batch.check_in, STILL_PENDING)
        await ctx.rt.clock.sleep(batch.check_in)
        await ctx.destination.resolve(batch.handle, writes)


def _absolve(sends: list[Send]) -> None:
    """One reason for every record of a large batch points at the destination, so none of them is parked."""
    first = sends[0].write.outcome
    if not first or first.state != "rejected" or any(send.write.outcome != first for send in sends):
        return
    if sum(not (send.before and send.before.state == "rejected") for send in sends) < _LARGE_BATCH:
        return
    for send in sends:
        send.write.outcome = None
    raise Retry(
        "destination_unavailable",
        f"The destination rejected all {len(sends)} records of a batch for one reason, so the fault is "
        f"unlikely to be theirs. The cursor has not moved. The reason: {first.reason}",
    )
