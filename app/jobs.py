"""The fixed timetable of a process that runs syncs. There is no job per sync."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from app.core.outbound import Unreachable
from app.core.shares import OPERATOR_SHARE
from app.db import store
from app.db.database import OUTAGE
from app.engine.ledger.upkeep.prune import prune as prune_engine
from app.engine.queue import reaper, ticks
from app.engine.queue.history import quiet_runs
from app.runtime import Runtime
from app.services.intake import tasks, webhooks
from app.services.tenancy import idempotency, keys
from app.watch import hourly, notify
from app.worker import Worker

log = structlog.get_logger()

_DISPATCH_SECONDS = 0.2
_STALLED_SECONDS = 15


class Timetable:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self.worker = Worker(rt)
        self.scheduler = AsyncIOScheduler(timezone=UTC)
        self._notifier = notify.Notifier(rt)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._dispatched_at = time.monotonic()

    def problem(self) -> str | None:
        """Why this process is not ready, if it is not."""
        if not self.scheduler.running:
            return "The scheduler has stopped."
        if time.monotonic() - self._dispatched_at > _STALLED_SECONDS:
            return f"The scheduler has not looked for due runs for {_STALLED_SECONDS} seconds."
        return None

    async def start(self) -> None:
        rt, worker = self._rt, self.worker
        beat = min(reaper.BEAT_SECONDS, rt.settings.worker_timeout_seconds / 9, rt.settings.lease_seconds / 6)
        await worker.heartbeat()
        for name, seconds, job in (
            ("start due runs", _DISPATCH_SECONDS, self._dispatch),
            ("heartbeat", beat, worker.heartbeat),
            ("reap dead workers", beat / 2, worker.reap),
            ("send notifications", 1, self._notifier.send_due),
            ("tasks", 2, lambda: tasks.run_due(rt)),
            ("hourly checks", 60, lambda: hourly.run_due(rt)),
            ("prune", 600, self._prune),
            ("ping", 60, self._ping),
        ):
            self.scheduler.add_job(
                self._begin,
                "interval",
                (name, job),
                id=name,
                seconds=seconds,
                next_run_time=datetime.now(UTC),
                misfire_grace_time=None,
            )
        self.scheduler.start()
        await self._begin("refill", self._refill)

    async def stop(self) -> None:
        if self.scheduler.running:
            self.scheduler.pause()
            self.scheduler.shutdown(wait=False)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.worker.close(), _STALLED_SECONDS)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._notifier.close()

    async def _begin(self, name: str, job: Callable[[], Awaitable[object]]) -> None:
        """A job that is still at work skips its turn, and one that fails has its next turn as usual."""
        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = asyncio.create_task(_survive(name, job))

    async def _dispatch(self) -> None:
        await ticks.start_due(self._rt)
        await self.worker.claim()
        self._dispatched_at = time.monotonic()

    async def _refill(self) -> None:
        while True:
            await self._rt.claimable.wait()
            self._rt.claimable.clear()
            await _survive("refill", self.worker.claim)

    async def _prune(self) -> None:
        await quiet_runs.prune(self._rt.db, self._rt.settings.run_retention_days)
        await reaper.prune(self._rt)
        await prune_engine(self._rt)
        await store.prune(self._rt.db, self._rt.vault)
        await notify.prune(self._rt)
        await keys.prune(self._rt)
        await idempotency.prune(self._rt.db.pool)
        await webhooks.prune(self._rt)

    async def _ping(self) -> None:
        url = self._rt.settings.heartbeat_url
        if url and self.problem() is None and not await self._rt.disks.full():
            try:
                await self._rt.network.outbound(OPERATOR_SHARE).trusted.request("GET", url)
            except Unreachable:
                log.warning("the heartbeat URL did not answer")


async def _survive(name: str, job: Callable[[], Awaitable[object]]) -> None:
    try:
        await job()
    except OUTAGE as error:
        log.warning("the database is out of reach", job=name, error=type(error).__name__)
    except Exception:
        log.exception("job failed", job=name)


@asynccontextmanager
async def running(rt: Runtime) -> AsyncIterator[Timetable]:
    timetable = Timetable(rt)
    await timetable.start()
    try:
        yield timetable
    finally:
        await timetable.stop()
