"""Claim a run, execute it, store how it ended, reconcile its alerts."""

import asyncio
import time
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from uuid import UUID, uuid4

import structlog

from app.contract import Fault, Halt, Wait
from app.core import metrics
from app.db.database import OUTAGE
from app.engine.claim import Claim
from app.engine.queue import lease, reaper, runs, ticks
from app.engine.queue.transitions import Transition
from app.engine.run.attempt import execute
from app.engine.stop_reasons import GiveWay, LeaseLost
from app.runtime import Runtime
from app.watch.alerts import reconcile

log = structlog.get_logger()

# With every slot taken and other tenants waiting, a run that has had this long gives way.
_FAIR_TURN_SECONDS = 2
_HAND_BACK_SECONDS = 5
_PROGRESS_SECONDS = 1
# While other runs are at work, one that has finished waits this long for them.
_GATHER_SECONDS = 0.04
_OTHERS_WAIT = """
SELECT count(DISTINCT workspace_id) FROM runs
WHERE status IN ('queued', 'waiting') AND available_at <= clock() AND workspace_id <> ALL($1)
"""
# Claimed in our name by a statement whose answer we never got.
_ORPHANS = """
SELECT id, lease_token FROM runs WHERE status = 'running' AND worker_id = $1 AND lease_token <> ALL($2)
"""


@dataclass
class _Slot:
    run: Claim
    since: float
    work: asyncio.Task[None] | None = None
    # Why the worker interrupted it.
    interrupted: Halt | None = None

    def interrupt(self, why: Halt) -> None:
        if self.work and not self.interrupted:
            self.interrupted = why
            self.work.cancel()


class Worker:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self.id = uuid4()
        self._slots: dict[asyncio.Task[None], _Slot] = {}
        self._claiming = asyncio.Lock()
        self._closing = False
        self._after_outage = False
        self._last_outage = float("-inf")
        self._gathering: tuple[dict[UUID, runs.Ending], asyncio.Task[dict[UUID, Transition]]] | None = None

    @property
    def running(self) -> int:
        return len(self._slots)

    def _tokens(self) -> list[UUID]:
        return [slot.run.lease.token for slot in self._slots.values()]

    async def heartbeat(self) -> None:
        """Show that this process lives, renew its leases, and stop the runs whose lease was revoked."""
        rt, tokens = self._rt, self._tokens()
        try:
            await reaper.beat(rt, self.id, after_outage=self._after_outage)
            self._after_outage = False
            kept = await lease.renew(rt.db.pool, tokens, rt.settings.lease_seconds) if tokens else set()
        except OUTAGE:
            self._after_outage, self._last_outage = True, time.monotonic()
            raise
        revoked = set(tokens) - kept
        for slot in self._slots.values():
            if slot.run.lease.token in revoked:
                slot.interrupt(LeaseLost())
        await self._hand_back_orphans()

    async def reap(self) -> None:
        calm = time.monotonic() - self._last_outage > self._rt.settings.worker_timeout_seconds
        for sync_id in await reaper.reap(self._rt, self.id, calm=calm):
            log.warning("lease revoked", sync_id=str(sync_id))
            await reconcile(self._rt, sync_id)

    async def claim(self) -> int:
        """Take as many ready runs as there is room for, and start them."""
        async with self._claiming:
            rt = self._rt
            free = rt.settings.max_runs - len(self._slots)
            if self._closing:
                return 0
            if free <= 0:
                await self._make_room()
                return 0
            asked_at = time.monotonic()
            claimed = await runs.claim(rt.db.pool, self.id, free, rt.settings.lease_seconds)
            for run in claimed:
                slot = _Slot(run, asked_at)
                task = asyncio.create_task(self._attempt(slot))
                self._slots[task] = slot
                task.add_done_callback(self._release)
            return len(claimed)

    async def drain(self) -> None:
        """Start what is due and execute it, until nothing is ready."""
        await self.heartbeat()
        while True:
            # A run that ends while we look may leave work that we did not see.
            was_busy = bool(self._slots)
            if not (await ticks.start_due(self._rt) + await self.claim() or was_busy):
                return
            if self._slots:
                await asyncio.wait(self._slots, timeout=0.1, return_when=asyncio.FIRST_COMPLETED)

    async def close(self) -> None:
        """Hand every run back at once. Calls in flight are abandoned, and their writes are in doubt."""
        async with self._claiming:
            self._closing = True
        await asyncio.sleep(0)
        for slot in self._slots.values():
            slot.interrupt(GiveWay())
        if self._slots:
            _, stuck = await asyncio.wait(self._slots, timeout=_HAND_BACK_SECONDS)
            for task in stuck:
                task.cancel()

    def _release(self, task: asyncio.Task[None]) -> None:
        del self._slots[task]
        self._rt.claimable.set()
        if not task.cancelled() and task.exception():
            log.error("ending a run failed", exc_info=task.exception())

    async def _make_room(self) -> None:
        slots = sorted(self._slots.values(), key=lambda slot: slot.since)
        long = [slot for slot in slots if time.monotonic() - slot.since > _FAIR_TURN_SECONDS]
        if long:
            waiting = await self._rt.db.pool.fetchval(_OTHERS_WAIT, [slot.run.workspace_id for slot in slots])
            for slot in long[:waiting]:
                slot.run.crowded = True

    async def _hand_back_orphans(self) -> None:
        async with self._claiming:
            for run_id, token in await self._rt.db.pool.fetch(_ORPHANS, self.id, self._tokens()):
                async with self._rt.db.transaction() as sql:
                    ending = runs.Ending(lease.Lease(run_id, token), GiveWay())
                    await runs.end_attempts(sql, self._rt.settings, [ending])

    async def _show_progress_until_done(self, run: Claim, work: asyncio.Task[None]) -> None:
        """On a timer, since a run that waits for its destination stores nothing itself."""
        shown = (run.tally.seen, run.tally.total)
        while not (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
            if (progress := (run.tally.seen, run.tally.total)) != shown:
                with suppress(*OUTAGE):
                    await run.lease.show_progress(self._rt.db.pool, *progress)
                    shown = progress

    async def _attempt(self, slot: _Slot) -> None:
        run = slot.run
        structlog.contextvars.bind_contextvars(
            workspace_id=str(run.workspace_id), sync_id=str(run.sync_id), run_id=str(run.lease.run_id)
        )
        if run.start_lag is not None:
            # A busy process may come to a run long after it claimed it.
            metrics.START_LAG.observe(run.start_lag + time.monotonic() - slot.since)
        counts = dict(run.tally.counts)
        slot.work = asyncio.create_task(execute(self._rt, run))
        await self._show_progress_until_done(run, slot.work)
        stop = slot.interrupted if slot.work.cancelled() else slot.work.exception()
        if isinstance(stop, OUTAGE):
            run.tally.outages += 1
        if stop and not isinstance(stop, Fault | Wait | Halt):
            log.error("run interrupted", exc_info=stop)
        metrics.count_work(counts, run.tally.counts)
        ending = runs.Ending(run.lease, stop, run.tally)
        to = await self._end_with_others(run, ending) if stop is None else None
        to = to or await self._end_alone(run, ending)
        if to and to.final:
            metrics.RUNS.labels(run.kind, to.status).inc()
        code = to and to.error and to.error["code"]
        log.info("attempt ended", kind=run.kind, status=to.status if to else "lease_lost", code=code)

    async def _end_alone(self, run: Claim, ending: runs.Ending) -> Transition | None:
        while True:
            try:
                async with self._rt.db.transaction() as sql:
                    ended = await runs.end_attempts(sql, self._rt.settings, [ending])
                break
            except OUTAGE:
                await asyncio.sleep(0.5)
        with suppress(*OUTAGE):
            await reconcile(self._rt, run.sync_id)
        return ended.get(run.lease.token)

    async def _end_with_others(self, run: Claim, ending: runs.Ending) -> Transition | None:
        """Runs that finish at about the same time share a transaction. None if this one was left out."""
        if self._gathering is None:
            group: dict[UUID, runs.Ending] = {}
            self._gathering = group, asyncio.create_task(self._end_group(group), context=Context())
        group, stored = self._gathering
        group[run.sync_id] = ending
        return (await asyncio.shield(stored)).get(run.lease.token)

    async def _end_group(self, group: dict[UUID, runs.Ending]) -> dict[UUID, Transition]:
        """It waits for no lock, and after any fault each run is ended alone, so none holds up another."""
        await asyncio.sleep(_GATHER_SECONDS if self.running > len(group) else 0)
        self._gathering = None
        ended: dict[UUID, Transition] = {}
        try:
            async with self._rt.db.transaction() as sql:
                stored = await runs.end_attempts(sql, self._rt.settings, list(group.values()), wait=False)
            ended = stored
            await reconcile(
                self._rt, *(sync_id for sync_id, one in group.items() if one.lease.token in ended)
            )
        except OUTAGE:
            pass
        except Exception:
            log.exception("ending runs together failed")
        return ended
