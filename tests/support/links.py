"""A connector on its own: a link with no database behind it."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from app.contract import Link, Wait
from app.core.outbound import Outbound
from app.core.settings import Settings

ADMIN_TOKEN = "operator-token-for-tests-0123456789"
SECRET_KEY = "secret-key-for-tests-0123456789abcdef"


def sandbox_settings(sandbox, **overrides):
    """Settings under which nothing can reach a real vendor."""
    defaults = {
        "shopify_url": sandbox.shopify_url,
        "brevo_url": sandbox.brevo_url,
        "allow_networks": "127.0.0.0/8",
        "admin_token": ADMIN_TOKEN,
        "secret_key": SECRET_KEY,
    }
    return Settings(**defaults | overrides)


class CountingPace:
    """Counts calls and obeys pauses. It keeps no buckets: the engine's pace has tests of its own."""

    def __init__(self, clock):
        self.clock = clock
        self.calls = 0
        self.reports = []
        self._until = {}

    async def call(self, quota=None, cost=1):
        wait = self._until.get(quota.name, 0) - self.clock.time() if quota else 0
        if wait > 30:
            raise Wait(wait, "rate limit")
        if wait > 0:
            await self.clock.sleep(wait)
        self.calls += 1

    async def report(self, quota, available):
        self.reports.append((quota, available))

    async def hold_off(self, quota, seconds):
        self._until[quota.name] = self.clock.time() + seconds


class MemoryState:
    def __init__(self):
        self.value = None
        self._lock = asyncio.Lock()

    async def load(self):
        return self.value

    async def save(self, value):
        self.value = value

    def lock(self):
        return self._lock


@asynccontextmanager
async def linked(connector, config, secret, settings, clock, store=None):
    """A link that has passed the connector's live check. Only CSV and push need a `store`."""
    async with Outbound(settings) as outbound:
        link = Link(
            config=connector.config(**config),
            secret=connector.secret(**secret),
            details={},
            pace=CountingPace(clock),
            state=MemoryState(),
            store=store,
            outbound=outbound,
            settings=settings,
            clock=clock,
        )
        yield replace(link, details=(await connector.identify(link)).details)
