"""Several batches in flight at once, settled in the order in which they were read."""

import asyncio
from collections import deque
from dataclasses import dataclass

from app.engine.ledger import queries
from app.engine.run.batch import Batch
from app.engine.run.context import Context
from app.engine.run.deliver import deliver, share_addresses
from app.engine.run.settle import settle

# Beyond those at the destination, this many batches may wait for a slot or to be settled, if they are small.
_BACKLOG, _BACKLOG_WRITES = 4, 5000
# Fewer batches fly at once where their payloads together would be larger than this.
_MOST_BYTES = 48 * 1024 * 1024


@dataclass(frozen=True)
class _Flight:
    keys: set[bytes]
    addresses: set[str]
    payload_bytes: int
    delivery: asyncio.Task[None] | None
    landing: asyncio.Task[None]


class Flights:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._flights: deque[_Flight] = deque()
        # One at a time, so that batches set out in the order in which they were read.
        self._reserving = asyncio.Lock()
        self._slots = asyncio.Semaphore(ctx.destination.concurrency)
        backlog = min(_BACKLOG, _BACKLOG_WRITES // ctx.destination.batch_size)
        self._most = ctx.destination.concurrency + backlog
        # Once a batch is left unsettled, no later one may move the cursor past it.
        self._unbroken = True
        self.fault: BaseException | None = None

    def carries(self, keys: set[bytes]) -> bool:
        return any(not flight.landing.done() and not flight.keys.isdisjoint(keys) for flight in self._flights)

    async def launch(self, batch: Batch) -> None:
        """Have the batch reserved, sent and settled. Waits only for room."""
        addressed = [send.write for send in batch.sends if send.write.addresses or send.write.former]
        addresses = {address for write in addressed for address in write.addresses}
        addresses.update(former.address for write in addressed for former in write.former)
        if any(not addresses.isdisjoint(flight.addresses) for flight in self._flights):
            await self.land()
        await self._land_down_to(self._most - 1)
        while sum(flight.payload_bytes for flight in self._flights) > _MOST_BYTES:
            await self._land_down_to(len(self._flights) - 1)
        delivery = None
        if batch.sends:
            await share_addresses(self._ctx, batch)
            delivery = asyncio.create_task(self._deliver(batch))
        previous = self._flights[-1].landing if self._flights else None
        landing = asyncio.create_task(self._settle(batch, delivery, previous))
        self._flights.append(_Flight(batch.keys, addresses, batch.payload_bytes, delivery, landing))

    async def land(self) -> None:
        """Wait until all that was launched is settled, and raise what stopped any of it."""
        await self._land_down_to(0)

    async def __aenter__(self) -> None:
        return None

    async def __aexit__(self, _kind: object, stop: BaseException | None, _traceback: object) -> None:
        """Settle what is known. An interruption abandons the calls in flight, and leaves them in doubt."""
        landings = [flight.landing for flight in self._flights]
        try:
            if landings and not isinstance(stop, asyncio.CancelledError):
                await asyncio.wait(landings)
                # A batch that failed says more than whatever stopped the reading meanwhile.
                self.raise_fault()
        finally:
            for flight in self._flights:
                if flight.delivery:
                    flight.delivery.cancel()
            if landings:
                await asyncio.wait(landings)

    def raise_fault(self) -> None:
        if self.fault:
            raise self.fault

    async def _land_down_to(self, most: int) -> None:
        while self._flights and (len(self._flights) > most or self._flights[0].landing.done()):
            await asyncio.shield(self._flights[0].landing)
            self._flights.popleft()
        self.raise_fault()

    async def _deliver(self, batch: Batch) -> None:
        try:
            async with self._reserving:
                self.raise_fault()
                await queries.reserve(self._ctx, batch)
            async with self._slots:
                # It was reserved while it waited, and is sent only if nothing has stopped the run meanwhile.
                self.raise_fault()
                await deliver(self._ctx, batch)
        except Exception as fault:
            batch.fault = fault
            self.fault = self.fault or fault

    async def _settle(self, batch: Batch, *earlier: asyncio.Task[None] | None) -> None:
        if tasks := [task for task in earlier if task]:
            await asyncio.wait(tasks)
        try:
            unreserved = batch.sends and not batch.reservation
            complete = not unreserved and await settle(self._ctx, batch, may_move=self._unbroken)
        except Exception as fault:
            complete, self.fault = False, fault
        self._unbroken &= complete
