"""A connector on its own: a `Link` with no database behind it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, cast
from uuid import uuid4

from app.contract import Connector, Json, Link, Quota, Store, Wait
from app.core.clock import Clock
from app.core.outbound import Network
from app.core.settings import Settings
from app.core.shares import Share

_LONGEST_SLEEP = 30


class SkippingClock(Clock):
    """Sleeping moves it forward at once, so that a test never waits."""

    def __init__(self) -> None:
        self._skipped = 0.0

    def now(self) -> datetime:
        return super().now() + timedelta(seconds=self._skipped)

    async def sleep(self, seconds: float) -> None:
        self._skipped += seconds
        await asyncio.sleep(0)


class CountingPace:
    """Counts calls and obeys pauses. It does not enforce rates."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.calls = 0
        self.reports: list[tuple[Quota, float]] = []
        self._until: dict[str, float] = {}

    async def call(self, quota: Quota | None = None, cost: float = 1) -> None:
        wait = self._until.get(quota.name, 0) - self.clock.time() if quota else 0
        if wait > _LONGEST_SLEEP:
            raise Wait(wait, "rate limit")
        if wait > 0:
            await self.clock.sleep(wait)
        self.calls += 1

    async def report(self, quota: Quota, available: float) -> None:
        self.reports.append((quota, available))

    async def hold_off(self, quota: Quota, seconds: float) -> None:
        self._until[quota.name] = self.clock.time() + seconds


class MemoryState:
    def __init__(self) -> None:
        self.value: Json = None
        self._lock = asyncio.Lock()

    async def load(self) -> Json:
        return self.value

    async def save(self, value: Json) -> None:
        self.value = value

    def lock(self) -> asyncio.Lock:
        return self._lock


@asynccontextmanager
async def linked(
    connector: Connector,
    config: Mapping[str, Json],
    secret: Mapping[str, Json],
    settings: Settings | None = None,
    clock: Clock | None = None,
    store: Store | None = None,
) -> AsyncIterator[Link[Any, Any]]:
    """A link that has passed the connector's live check.

    The default settings let it reach a server on 127.0.0.1. Only a connector that keeps data needs a `store`.
    """
    settings = settings or Settings.model_validate({"allow_networks": "127.0.0.0/8"})
    clock, share = clock or SkippingClock(), Share(uuid4())
    async with Network(settings) as network:
        link = Link(
            config=connector.config.model_validate(config),
            secret=connector.secret.model_validate(secret),
            details={},
            pace=CountingPace(clock),
            state=MemoryState(),
            store=cast(Store, store),
            outbound=network.outbound(share),
            share=share,
            settings=settings,
            clock=clock,
        )
        yield replace(link, details=(await connector.identify(link)).details)
