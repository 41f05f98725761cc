"""Several batches at the destination at once, settled in the order in which they were read."""

import asyncio
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from app.engine.run.batch import Batch
from app.engine.run.context import Context
from app.engine.run.writing import deliver, dry_run, sharing
from app.engine.run.writing.settle import settle

# For each batch at the destination, two may wait for a slot or to be settled, up to this many writes.
_BACKLOG_WRITES = 16_000
# Fewer batches go at once where together they would be larger than this. A write is more than its payload.
_MOST_BYTES, _BYTES_A_WRITE = 48 * 1024 * 1024, 1300


@dataclass(frozen=True)
class _Launched:
    keys: set[bytes]
    addresses: set[str]
    size: int
    delivery: asyncio.Task[None] | None
    settling: asyncio.Task[None]


class InFlight:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        dry = ctx.kind.writes == "nothing"
        self._dry = dry_run.DryRun(ctx.ledger, ctx.run.tally, ctx.settings.lease_seconds) if dry else None
        self._batches: deque[_Launched] = deque()
        self._unsettled: deque[tuple[Batch, asyncio.Task[None] | None]] = deque()
        # One at a time, so that batches set out in the order in which they were read.
        self._reserving = asyncio.Lock()
        destination = ctx.destination
        self._slots = asyncio.Semaphore(destination.concurrency)
        backlog = min(2 * destination.concurrency, _BACKLOG_WRITES // destination.batch_size)
        # A queue is a backlog already. And after a crash, a reserved write that goes only once never goes.
        self._most = destination.concurrency + (0 if destination.queues or destination.once else backlog)
        # Once a batch is left unsettled, no later one may move the cursor past it.
        self._unbroken = True
        self.fault: BaseException | None = None

    def carries(self, keys: Collection[bytes]) -> bool:
        return any(not each.settling.done() and not each.keys.isdisjoint(keys) for each in self._batches)

    async def launch(self, batch: Batch) -> None:
        """Have the batch reserved, sent and settled. Waits only for room."""
        ctx, blocks = self._ctx, batch.lone_blocks()
        addressed = [write for write in (*batch.writes(), *blocks) if write.addresses or write.former]
        addresses = {address for write in addressed for address in write.addresses}
        addresses.update(former.address for write in addressed for former in write.former)
        # While a withdrawal is in flight the cap on calls is lifted, and no other batch may profit by that.
        alone = ctx.supervisor.max_calls is not None and (blocks or any(s.withdrawal for s in batch.sends))
        if alone or any(not addresses.isdisjoint(each.addresses) for each in self._batches):
            await self.land()
        await self._land_down_to(self._most - 1)
        while sum(each.size for each in self._batches) > _MOST_BYTES:
            await self._land_down_to(len(self._batches) - 1)
        if ctx.destination.audience:
            await sharing.share_addresses(ctx.ledger, ctx.publication, batch)
            if not self._dry:
                await deliver.store_noes(ctx.consents, ctx.destination.blocks, batch)
        else:
            await sharing.share_paths(ctx.ledger, batch)
        delivery = asyncio.create_task(self._deliver(batch)) if batch.sends or blocks else None
        self._unsettled.append((batch, delivery))
        previous = self._batches[-1].settling if self._batches else None
        settling = asyncio.create_task(self._settle(batch, delivery, previous))
        size = batch.payload_bytes + _BYTES_A_WRITE * len(batch.sends)
        self._batches.append(_Launched(batch.keys, addresses, size, delivery, settling))
        if alone:
            await self.land()

    async def land(self) -> None:
        """Wait until all that was launched is settled, and raise what stopped any of it."""
        await self._land_down_to(0)

    async def __aenter__(self) -> None:
        return None

    async def __aexit__(self, _kind: object, stop: BaseException | None, _traceback: object) -> None:
        """Settle what is known. An interruption abandons the calls in flight, and leaves them in doubt."""
        settling = [each.settling for each in self._batches]
        try:
            if settling and not isinstance(stop, asyncio.CancelledError):
                await asyncio.wait(settling)
                # A batch that failed says more than whatever stopped the reading meanwhile.
                self.raise_fault()
        finally:
            for each in self._batches:
                if each.delivery:
                    each.delivery.cancel()
            if settling:
                await asyncio.wait(settling)

    def raise_fault(self) -> None:
        if self.fault:
            raise self.fault

    async def _land_down_to(self, most: int) -> None:
        while self._batches and (len(self._batches) > most or self._batches[0].settling.done()):
            await asyncio.shield(self._batches[0].settling)
            self._batches.popleft()
        self.raise_fault()

    async def _deliver(self, batch: Batch) -> None:
        try:
            async with self._reserving:
                self.raise_fault()
                if batch.sends and not self._dry:
                    await deliver.reserve(self._ctx, batch)
            waits = self._slots.locked()
            async with self._slots:
                # It was reserved while it waited, and is sent only if nothing has stopped the run meanwhile.
                self.raise_fault()
                if waits:
                    await self._ctx.supervisor.before_batch()
                if self._dry:
                    await self._ctx.destination.rehearse(dry_run.to_rehearse(batch))
                else:
                    await deliver.deliver(self._ctx, batch)
        except Exception as fault:
            batch.fault = fault
            self.fault = self.fault or fault

    async def _settle(self, batch: Batch, *earlier: asyncio.Task[None] | None) -> None:
        if tasks := [task for task in earlier if task]:
            await asyncio.wait(tasks)
        if not self._unsettled or self._unsettled[0][0] is not batch:
            return  # It was settled with an earlier one.
        self._unsettled.popleft()
        try:
            if self._dry:
                if complete := self._unbroken and batch.fault is None:
                    await self._dry.count(batch)
            elif batch.sends and not batch.reservation:
                complete = False
            else:
                complete = await settle(self._ctx, *self._with_followers(batch), may_move=self._unbroken)
        except Exception as fault:
            complete, self.fault = False, fault
        self._unbroken &= complete

    def _with_followers(self, first: Batch) -> list[Batch]:
        """Batches that were answered meanwhile share its commit, so that a slow database catches up."""
        group, destination = [first], self._ctx.destination
        while self._unsettled and not (destination.queues or destination.audience or first.fetched):
            batch, delivery = self._unsettled[0]
            if not (delivery and delivery.done() and batch.reservation) or batch.fetched:
                break
            if any(not batch.keys.isdisjoint(each.keys) for each in group):
                break
            group.append(self._unsettled.popleft()[0])
        return group
