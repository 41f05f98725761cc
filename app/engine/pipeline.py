"""A record's way: plan, compare with the ledger, guard, and gather into batches that suit the destination."""

import asyncio
import time
from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter

from app.contract import Record
from app.engine import ledger
from app.engine.batch import Batch, Mark, Position
from app.engine.context import Context
from app.engine.decide import Step
from app.engine.flights import Flights
from app.engine.guards import Guards
from app.engine.halts import Hold
from app.engine.slices import in_slices

# Records compared with the ledger at once.
_CHUNK = 2000
# A batch that few writes fill goes anyway after this many records, or this long.
_MOST_RECORDS = 25_000
_LONGEST_GATHER_SECONDS = 15
_id = attrgetter("id")


class Pipeline:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.guards = Guards(ctx)
        self.flights = Flights(ctx)
        self._hold: Hold | None = None
        # Rechecked in the middle of the read: a page that was read ahead may hold an older value.
        self.rechecked: set[bytes] = set()
        self._new_batch()

    def _new_batch(self) -> None:
        self._batch = Batch()
        self._gathered: set[bytes] = set()
        self._gathering_since = time.monotonic()

    async def take(
        self, records: Sequence[Record], position: Position | None, marks: dict[bytes, Mark] | None = None
    ) -> None:
        """Take one page. A `Hold` is raised once what it allows is on its way."""
        idle: list[str] = []
        batch_size = self._ctx.destination.batch_size
        for start in range(0, len(records), _CHUNK):
            steps, own = await self._decide(records[start : start + _CHUNK], marks)
            for step in steps:
                if step.write is None:
                    self._add_other(step, marks, idle, step.key in own)
                    continue
                if len(self._batch.sends) >= batch_size:
                    await self._launch()
                self._add_write(step, marks)
        batch = self._batch
        batch.size += len(records)
        if self._hold is None:
            batch.idle.update(idle)
            batch.position = position
        if (
            self._hold
            or len(batch.sends) >= batch_size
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
        self._withhold(hold, ("upsert", "remove"))

    async def _decide(
        self, records: Sequence[Record], marks: dict[bytes, Mark] | None
    ) -> tuple[list[Step], set[bytes]]:
        ctx = self._ctx
        # Of two readings of one record, the later counts.
        by_key = dict(zip(map(ctx.keys.key, map(_id, records)), records, strict=True))
        if not self._gathered.isdisjoint(by_key) or self.flights.carries(by_key):
            # A record's row must be settled before its next value is compared with it.
            await self._launch()
            await self.flights.land()
        planning = in_slices(map(ctx.planner.plan, by_key.values()))
        (rows, own), plans = await asyncio.gather(ledger.look_up(ctx, by_key), planning)
        ctx.decider.version = ctx.run.lease.news["milliseconds"]
        causes = [marks[key].cause for key in by_key] if marks else repeat(None)
        steps = await in_slices(map(ctx.decider.decide, plans, by_key, map(rows.get, by_key), causes))
        if self.rechecked and not marks:
            steps = [self._unless_stale(step) for step in steps]
        return await self._without_erased(steps) if ctx.run.lease.news["erasures"] else steps, own

    def _unless_stale(self, step: Step) -> Step:
        stale = step.goal and step.key in self.rechecked
        return Step(step.key, None, step.before, deferred=True) if stale else step

    async def _without_erased(self, steps: list[Step]) -> list[Step]:
        """An erased person is never written again. Their withdrawal is still carried, and leaves no row."""
        hashes = [step.goal.email_hash for step in steps if step.goal and step.goal.email_hash is not None]
        erased = await ledger.erased(self._ctx, hashes) if hashes else set()
        return [
            Step(step.key, "refused")
            if step.goal and step.goal.email_hash in erased and not (step.write and step.write.op != "upsert")
            else step
            for step in steps
        ]

    def _add_write(self, step: Step, marks: dict[bytes, Mark] | None) -> None:
        assert step.write
        if step.write.op != "withdraw":
            self._hold = self._hold or self.guards.spend()
            if self._hold:
                return
        self._batch.sends.append(step)
        self._gathered.add(step.key)
        if marks:
            self._batch.marks[step.key] = marks[step.key]

    def _add_other(self, step: Step, marks: dict[bytes, Mark] | None, idle: list[str], counted: bool) -> None:
        batch = self._batch
        if marks:
            batch.marks[step.key] = marks[step.key]
        if step.goal or step.deferred:
            batch.parks.append(step)
            self._gathered.add(step.key)
        elif not counted and step.count:
            idle.append(step.count)
            if step.count == "rejected" and step.before:
                self._ctx.run.tally.rejection = step.before.reason
        if step.goal is None and not counted and self._ctx.whole:
            batch.sighted.append(step.key)

    def _withhold(self, hold: Hold, ops: tuple[str, ...]) -> None:
        """Take writes out of the batch. Their marks stay, and so does the cursor."""
        batch = self._batch
        self._hold = self._hold or hold
        withheld = {step.key for step in batch.sends if step.write and step.write.op in ops}
        if withheld:
            batch.sends = [step for step in batch.sends if step.key not in withheld]
            batch.marks = {key: mark for key, mark in batch.marks.items() if key not in withheld}
            batch.position = None
            batch.idle.clear()

    async def _launch(self) -> None:
        removals = sum(step.count == "removed" for step in self._batch.sends)
        if hold := await self.guards.remove(removals):
            self._withhold(hold, ("remove",))
        batch = self._batch
        self._new_batch()
        if batch.sends or batch.parks or batch.marks or batch.position:
            await self.flights.launch(batch)
        else:
            self._batch = batch
