"""Take a batch to the destination, until every write has an answer or something stops it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from app.contract import Channel, Retry, Wait, Write
from app.engine.consent.memory import Consents, SaidNo
from app.engine.ledger import reserve as reservations
from app.engine.ledger.handle import Ledger
from app.engine.pace import LONGEST_SLEEP
from app.engine.run.batch import Batch, Send, Step
from app.engine.run.context import Context
from app.engine.run.writing import sharing

_ROUNDS = 4
# A queued write is awaited this long, and then the run frees its worker.
_PATIENCE_SECONDS = 60
# So many rejections for one reason, and nothing accepted, are not the records' fault.
_LARGE_BATCH = 100
STILL_PENDING = "The destination has accepted the writes and has not applied them yet."


def _unconfirmed(sends: Iterable[Send]) -> list[Send]:
    """Those that were never sent, are pending or are in doubt."""
    return [s for s in sends if not (outcome := s.write.outcome) or outcome.state in ("pending", "in_doubt")]


async def store_noes(consents: Consents, blocks: bool, batch: Batch) -> None:
    """Before any call, so that another sync either sees a no or has its write seen by this one."""
    steps: list[Step] = [step for steps in (batch.sends, batch.skips) for step in steps if step.heard]
    noes = {step.key: list(_noes(consents.ledger, step, blocks)) for step in steps}
    await consents.answer([answer for step in steps if step.heard for answer in step.heard.answers])
    await consents.recheck_others(
        {step.heard.left: step.key for step in steps if step.heard and step.heard.left}
    )
    await consents.add_noes([no for some in noes.values() for no in some])
    await consents.recheck_listed(
        [no for skip in batch.skips if not skip.waits for no in noes.get(skip.key, ())]
    )


def _noes(ledger: Ledger, step: Step, blocks: bool) -> Iterator[SaidNo]:
    """A no binds every sync at each address where it blocks. Elsewhere it only keeps the person out."""
    heard = step.heard
    assert heard
    if heard.email_hash is not None:
        for channel in heard.no:
            own = channel in heard.own
            yield SaidNo(heard.email_hash, channel.value, step.key, own, own and blocks)
    write = step.write if isinstance(step, Send) and step.write.block else heard.block
    if write:
        left = [former for former in write.former if write.op == "withdraw" and not former.in_place]
        addresses = [*write.addresses, *(each.address for each in left if not write.spares(each))]
        # A block that was still owed for an earlier no is no new no, once the yes that answers it counts.
        answered = Channel(sum({answer.channel for answer in heard.answers})) & ~heard.no
        for channel in write.block & ~answered if write is heard.block else write.block:
            binds = blocks or (channel is Channel.SMS and Channel.EMAIL not in write.block)
            for address in addresses:
                yield SaidNo(
                    ledger.keys.email_hash(address), channel.value, step.key, channel in heard.own, binds
                )


async def reserve(ctx: Context, batch: Batch) -> None:
    """Commit the batch's delivery keys and repairs, unless the lease or the publication no longer holds."""
    reserved = reservations.Reserved(
        [s.goal for s in batch.sends], batch.writes() if ctx.destination.queues else []
    )
    repairs = [(send.key, send.goal.version, send.repair) for send in batch.sends if send.repair]
    batch.reservation, ctx.supervisor.status = await reservations.reserve(ctx.ledger, reserved, repairs)


async def deliver(ctx: Context, batch: Batch) -> None:
    """Withdrawals go first."""
    if ctx.destination.audience:
        await _free_abandoned(ctx, batch)
    withdrawals: list[Send] = []
    others: list[Send] = []
    blocks = batch.lone_blocks()
    for send in batch.sends:
        # An upsert that changes its address stays with the others, since two of them may swap.
        ahead = send.withdrawal and not (send.write.op == "upsert" and send.write.former)
        (withdrawals if ahead else others).append(send)
        if send.heard and send.heard.block and send.write.op == "remove":
            blocks.append(send.heard.block)
    with ctx.supervisor.uncapped():
        await _send(ctx, batch, blocks, [])
        await _send(ctx, batch, [send.write for send in withdrawals], withdrawals)
    if not others:
        return
    try:
        with ctx.supervisor.uncapped() if all(send.withdrawal for send in others) else nullcontext():
            await _send(ctx, batch, [send.write for send in others], others)
    except Wait as wait:
        # History can wait an hour for a quota. In a run that carries live events, it is parked instead.
        # History that was accepted is parked in any run, so that more can be sent before it is confirmed.
        still_open = [send.write for send in _unconfirmed(others)]
        accepted = ctx.source.events and all(w.outcome and w.outcome.state == "pending" for w in still_open)
        if not ((ctx.kind.live or accepted) and all(write.history for write in still_open)):
            raise
        batch.postponed = batch.check_in = wait.seconds
    _blame_destination(others)


async def _free_abandoned(ctx: Context, batch: Batch) -> None:
    """A withdrawal blocks at a former address that nobody else keeps, so its no is stored there too."""
    if freed := await sharing.free_abandoned(ctx.ledger, ctx.publication, batch):
        withdrawals = [send for send in batch.sends if send.heard and send.write.op == "withdraw"]
        noes = [no for send in withdrawals for no in _noes(ctx.ledger, send, ctx.destination.blocks)]
        await ctx.consents.add_noes([no for no in noes if no.email_hash in freed])


async def _send(ctx: Context, batch: Batch, writes: list[Write], sends: list[Send]) -> None:
    """`sends` are those of the writes that have a ledger row to remember a doubt by."""
    for _ in range(_ROUNDS):
        if not writes:
            return
        for write in writes:
            write.outcome = None
        try:
            await ctx.destination.write(writes)
        finally:
            sends = _unconfirmed(sends)
            for send in sends:
                if send.write.outcome and send.write.outcome.state == "in_doubt":
                    send.doubted = True
        if ctx.destination.queues:
            await await_pending(ctx, batch, writes)
        writes = [write for write in writes if not write.outcome or write.outcome.state == "in_doubt"]
    if writes:
        raise Retry(
            "destination_unavailable",
            f"The destination left {len(writes)} of the writes unconfirmed. The cursor has not moved, "
            "and they will be sent again with the same keys.",
        )


async def await_pending(ctx: Context, batch: Batch, writes: Sequence[Write]) -> None:
    """Accepted is not confirmed: ask until the destination shows each write, or shows that it has not."""
    deadline = ctx.clock.time() + _PATIENCE_SECONDS
    while writes := [write for write in writes if write.outcome and write.outcome.state == "pending"]:
        outcome = writes[0].outcome
        assert outcome
        batch.check_in = outcome.check_in
        if outcome.handle != batch.handle:
            batch.handle = outcome.handle
            await reservations.note_handle(ctx.ledger, batch.reservation, batch.handle)
        if batch.check_in > LONGEST_SLEEP or ctx.clock.time() > deadline:
            raise Wait(batch.check_in, STILL_PENDING)
        await ctx.clock.sleep(batch.check_in)
        await ctx.destination.resolve(batch.handle, writes)


def _blame_destination(sends: list[Send]) -> None:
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
        "unlikely to be theirs. The cursor has not moved. Start a test run: its records show the reason.",
    )
