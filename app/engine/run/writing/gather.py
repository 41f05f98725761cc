"""Gather records' steps into batches that suit the destination, within the spend cap."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from itertools import chain, repeat
from typing import cast

from app.contract import Destination
from app.engine.run.batch import BATCH_BYTES, Batch, Fetched, Position, Send, Skip, Step
from app.engine.run.writing.in_flight import InFlight
from app.engine.stop_reasons import Hold
from app.engine.tally import Tally

# A batch that few writes fill goes anyway after this many records, or this long.
_MOST_RECORDS = 25_000
_LONGEST_GATHER_SECONDS = 15


class Gatherer:
    def __init__(
        self,
        in_flight: InFlight,
        destination: Destination,
        spend: Callable[[], Hold | None] | None,
        tally: Tally,
    ) -> None:
        self._in_flight = in_flight
        size = destination.batch_size
        self._sizes = chain((min(first, size) for first in destination.first_batches), repeat(size))
        self._spend = spend
        self._tally = tally
        self._hold: Hold | None = None
        # Of the page that is being gathered.
        self._idle: list[str] = []
        self._new_batch()

    def _new_batch(self) -> None:
        self._batch, self._batch_size = Batch(), next(self._sizes)
        self._full = False
        self._gathering_since = time.monotonic()

    async def settle_first(self, keys: list[bytes]) -> None:
        """A record's row must be settled before its next value is compared with it."""
        if not self._batch.keys.isdisjoint(keys) or self._in_flight.carries(keys):
            await self._launch()
            await self._in_flight.land()

    async def add(self, steps: list[Step], counted: Collection[bytes], fetched: Fetched | None) -> None:
        """`counted` are the keys of records that the run has counted already."""
        if not (fetched or self._spend or Skip in map(type, steps)):
            steps = await self._add_many(cast("list[Send]", steps))
        for step in steps:
            if isinstance(step, Skip):
                self._add_skip(step, step.key in counted)
            else:
                if self._full:
                    await self._launch()
                if not self._add_send(step):
                    continue
            if fetched:
                self._batch.fetched[step.key] = fetched.rechecks.get(step.key)
                if fetched.approved:
                    self._batch.approved.add(step.key)

    def dismiss(self, keys: Collection[bytes], fetched: Fetched) -> None:
        """These records were asked for and need nothing."""
        self._batch.fetched |= {key: fetched.rechecks.get(key) for key in keys}

    async def end_page(self, size: int, passed: Counter[str], position: Position | None) -> None:
        """A `Hold` is raised once what it allows is on its way."""
        batch = self._batch
        batch.size += size
        if self._hold is None:
            batch.idle.update(self._idle)
            batch.idle.update(passed)
            batch.position = position or batch.position
        self._idle = []
        waited = time.monotonic() - self._gathering_since
        if self._hold or self._full or batch.size >= _MOST_RECORDS or waited > _LONGEST_GATHER_SECONDS:
            await self.flush()

    async def flush(self) -> None:
        await self._launch()
        if self._hold:
            raise self._hold

    async def drain(self) -> None:
        await self.flush()
        await self._in_flight.land()

    def keep_only_withdrawals(self, hold: Hold) -> None:
        """Take the other writes out of the batch. Their rechecks stay, and so does the cursor."""
        batch = self._batch
        self._hold = self._hold or hold
        if withheld := {send.key for send in batch.sends if not send.withdrawal}:
            batch.sends = [send for send in batch.sends if send.withdrawal]
            batch.fetched = {key: recheck for key, recheck in batch.fetched.items() if key not in withheld}
            batch.position = None
            batch.idle.clear()

    async def _add_many(self, sends: list[Send]) -> list[Step]:
        """Fills batches by count alone. Returns the rest, from where the writes are too large for that."""
        while sends:
            if self._full:
                await self._launch()
            batch = self._batch
            part = sends[: self._batch_size - len(batch.sends)]
            size = batch.payload_bytes + sum([len(send.write.body) for send in part])
            if size >= BATCH_BYTES:
                break
            batch.sends += part
            batch.keys.update([send.key for send in part])
            batch.payload_bytes, self._full = size, len(batch.sends) >= self._batch_size
            sends = sends[len(part) :]
        return [*sends]

    def _add_send(self, send: Send) -> bool:
        batch = self._batch
        if not send.withdrawal:
            if self._spend and not self._hold:
                self._hold = self._spend()
            if self._hold:
                if send.heard and send.heard.block:
                    send.heard.answers = ()
                    batch.skips.append(Skip(send.key, None, heard=send.heard))
                return False
        batch.sends.append(send)
        batch.payload_bytes += len(send.write.body)
        self._full = len(batch.sends) >= self._batch_size or batch.payload_bytes >= BATCH_BYTES
        batch.keys.add(send.key)
        return True

    def _add_skip(self, skip: Skip, counted: bool) -> None:
        batch = self._batch
        news = skip.heard and (skip.heard.no or skip.heard.answers or skip.heard.block)
        if skip.goal or skip.deferred or skip.waits or skip.noted or news:
            batch.skips.append(skip)
            batch.keys.add(skip.key)
        if not (skip.goal or counted) and skip.count:
            self._idle.append(skip.count)
            if skip.fingerprint is not None:
                batch.fingerprints[skip.key] = skip.fingerprint
                batch.keys.add(skip.key)
            if skip.count == "rejected" and skip.before:
                self._tally.note_rejection(skip.before.reason, by_destination=skip.before.tries > 0)

    async def _launch(self) -> None:
        batch = self._batch
        if batch.sends or batch.skips or batch.fetched or batch.fingerprints or batch.position:
            self._new_batch()
            await self._in_flight.launch(batch)
