"""Tells the operator of a full disk. It bypasses the outbox, which a full database cannot add to."""

import asyncio
from collections import defaultdict, deque
from typing import Any
from uuid import uuid4

import structlog

from app.core.shares import OPERATOR_SHARE
from app.db.disks import CHECK_SECONDS
from app.runtime import Runtime
from app.watch import operator
from app.watch.events import Event
from app.watch.notify import try_send
from app.watch.transports import Target

log = structlog.get_logger(__name__)

_MOST_UNSENT = 10


class DiskWatch:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self._alert: dict[str, Any] | None = None
        # By kind of channel, oldest first.
        self._unsent: dict[str, deque[Event]] = defaultdict(lambda: deque(maxlen=_MOST_UNSENT))

    async def run(self) -> None:
        while True:
            try:
                await self.check()
            except Exception:
                log.exception("the disks could not be checked")
            await asyncio.sleep(CHECK_SECONDS)

    async def check(self) -> None:
        """Opens or resolves the alert, and sends each channel what it has not yet taken."""
        full, now = await self._rt.disks.full(), self._rt.clock.now()
        targets = operator.targets(self._rt.settings)
        event = None
        if full and self._alert is None:
            log.error("disk full", disk=full)
            self._alert = {
                "id": str(uuid4()),
                "kind": "disk_full",
                "state": "open",
                "message": f"The disk of {full} is full, or nearly. Syncs may stop, opt-outs included. "
                "Nothing that was confirmed is lost. Make room, then look for syncs that failures paused.",
                "opened_at": now,
            } | dict.fromkeys(
                (
                    "resolution",
                    "resolved_at",
                    "workspace_id",
                    "workspace_name",
                    "sync_id",
                    "sync_name",
                    "run_id",
                )
            )
            event = Event(uuid4(), "alert.opened", now, self._alert)
        elif self._alert and not full:
            ended = {"state": "resolved", "resolution": "There is room again.", "resolved_at": now}
            event, self._alert = Event(uuid4(), "alert.resolved", now, self._alert | ended), None
        if event:
            for kind in targets:
                self._unsent[kind].append(event)
        await asyncio.gather(*map(self._send_unsent, targets.values()))

    async def _send_unsent(self, target: Target) -> None:
        unsent = self._unsent[target.kind]
        while unsent:
            failure = await try_send(self._rt, OPERATOR_SHARE, target, unsent[0])
            if failure and not failure.partly:
                log.warning("the operator could not be told about the disk", kind=target.kind)
                return
            unsent.popleft()
