"""A record's way: plan, compare with the ledger, guard, and gather into batches that suit the destination."""

import time
from collections import Counter
from collections.abc import Sequence

from app.contract import Record
from app.engine.run.batch import BATCH_BYTES, Batch, Mark, Position
from app.engine.run.compare import Comparison, compare, keys_of, next_steps
from app.engine.run.context import Context
from app.engine.run.decide import Send, Step
from app.engine.run.guard import Guards
from app.engine.run.in_flight import Flights
from app.engine.stop_reasons import Hold

# Records compared with the ledger at once.
_CHUNK = 2000
# A batch that few writes fill goes anyway after this many records, or this long.
_MOST_RECORDS = 25_000
_LONGEST_GATHER_SECONDS = 15


class Pipeline:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._batch_size = ctx.destination.batch_size
        self.guards = Guards(ctx)
        self.flights = Flights(ctx)
        self._hold: Hold | None = None
        # Rechecked in the middle of the read: a page that was read ahead may hold an older value.
        self.rechecked: set[bytes] = set()
        self._new_batch()

    def _new_batch(self) -> None:
        self._batch = Batch()
        self._full = False
        self._gathering_since = time.monotonic()

    async def take(
        self, records: Sequence[Record], position: Position | None, marks: dict[bytes, Mark] | None = None
    ) -> None:
        """Take one page. A `Hold` is raised once what it allows is on its way."""
        idle: list[str] = []
        passed = Counter[str]()
        for start in range(0, len(records), _CHUNK):
            found = await self._compare(records[start : start + _CHUNK], marks)
            passed += found.passed
            while steps := await next_steps(self._ctx, found):
                for step in map(self._unless_stale, steps) if self.rechecked and not marks else steps:
                    if isinstance(step, Step):
                        self._add_other(step, marks, idle, step.key in found.own)
                        continue
                    if self._full:
                        await self._launch()
                    self._add_send(step, marks)
        batch = self._batch
        batch.size += len(records)
        if self._hold is None:
            batch.idle.update(idle)
            batch.idle.update(passed)
            batch.position = position
        if (
            self._hold
            or self._full
            or batch.size >= _MOST_RECORDS
            or time.monotonic() - self._gathering_since > _LONGEST_GATHER_SECONDS
        ):
            await self.flush()

    async def flush(self) -> None:
        await self._launch()
        if self._hold:
            raise self._hold

    async def drain(self) -> None:
        await self.flush()
        await self.flights.land()

    def dismiss(self, marks: dict[bytes, Mark]) -> None:
        """Clear these marks with the next batch."""
        self._batch.marks |= marks

    def keep_only_withdrawals(self, hold: Hold) -> None:
        self._withhold(hold, {send.key for send in self._batch.sends if not send.withdrawal})

    async def _compare(self, records: Sequence[Record], marks: dict[bytes, Mark] | None) -> Comparison:
        keys = keys_of(self._ctx, records)
        distinct = set(keys)
        if len(distinct) < len(keys):
            # Of two readings of one record, the later counts.
            latest = dict(zip(keys, records, strict=True))
            keys, records = list(latest), list(latest.values())
        if not self._batch.keys.isdisjoint(distinct) or self.flights.carries(distinct):
            # A record's row must be settled before its next value is compared with it.
            await self._launch()
            await self.flights.land()
        return await compare(self._ctx, keys, records, marks)

    def _unless_stale(self, step: Step | Send) -> Step | Send:
        stale = step.goal and step.key in self.rechecked
        return Step(step.key, None, step.before, deferred=True) if stale else step

    def _add_send(self, send: Send, marks: dict[bytes, Mark] | None) -> None:
        if not send.withdrawal:
            self._hold = self._hold or self.guards.spend()
            if self._hold:
                return
        batch = self._batch
        batch.sends.append(send)
        batch.payload_bytes += len(send.write.body)
        self._full = len(batch.sends) >= self._batch_size or batch.payload_bytes >= BATCH_BYTES
        batch.keys.add(send.key)
        if marks:
            batch.marks[send.key] = marks[send.key]

    def _add_other(self, step: Step, marks: dict[bytes, Mark] | None, idle: list[str], counted: bool) -> None:
        batch = self._batch
        if marks:
            batch.marks[step.key] = marks[step.key]
        if step.goal or step.deferred:
            batch.parks.append(step)
            batch.keys.add(step.key)
        elif not counted and step.count:
            idle.append(step.count)
            if step.fingerprint is not None:
                batch.fingerprints[step.key] = step.fingerprint
                batch.keys.add(step.key)
            if step.count == "rejected" and step.before:
                self._ctx.run.tally.rejection = step.before.reason

    def _withhold(self, hold: Hold, withheld: set[bytes]) -> None:
        """Take writes out of the batch. Their marks stay, and so does the cursor."""
        batch = self._batch
        self._hold = self._hold or hold
        if withheld:
            batch.sends = [send for send in batch.sends if send.key not in withheld]
            batch.marks = {key: mark for key, mark in batch.marks.items() if key not in withheld}
            batch.position = None
            batch.idle.clear()

    async def _launch(self) -> None:
        removals = {send.key for send in self._batch.sends if send.count == "removed"}
        if hold := await self.guards.remove(len(removals)):
            self._withhold(hold, removals)
        batch = self._batch
        self._new_batch()
        if batch.sends or batch.parks or batch.marks or batch.fingerprints or batch.position:
            await self.flights.launch(batch)
        else:
            self._batch = batch
