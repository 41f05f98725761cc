"""One account's quotas, as buckets in the database that every sync and process draws from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from uuid import UUID

from app.contract import Quota, Wait
from app.db.buckets import SlidingWindow, TokenBucket
from app.runtime import Runtime

# A longer wait frees the worker.
LONGEST_SLEEP = 20.0
_LONGEST_PAUSE = 86400.0


@dataclass(frozen=True)
class SharedPace:
    rt: Runtime
    workspace_id: UUID
    account: str
    # Awaited just before each call. It checks the lease and the call cap, and raises to stop the run.
    permit: Callable[[], Awaitable[None]] | None = None

    def _bucket(self, quota: Quota) -> TokenBucket:
        owner = f"{self.workspace_id}/{self.account}" if quota.private else self.account
        kind, prefix = (SlidingWindow, "window/") if quota.windowed else (TokenBucket, "")
        key = sha256(f"{prefix}{quota.name}/{owner}".encode()).hexdigest()[:32]
        return kind(self.rt.db.pool, key, max(quota.rate, 1e-6), quota.burst)

    async def call(self, quota: Quota | None = None, cost: float = 1) -> None:
        if quota is not None:
            bucket = self._bucket(quota)
            wait = await bucket.take_turn(cost, within=LONGEST_SLEEP)
            if wait is None:
                seconds = await bucket.seconds_until(cost)
                raise Wait(seconds, f"The rate limit ({quota.name}) is used up. The run goes on by itself.")
            if wait > 0:
                await self.rt.clock.sleep(wait)
        if self.permit:
            await self.permit()

    async def report(self, quota: Quota, available: float) -> None:
        await self._bucket(quota).report(available)

    async def hold_off(self, quota: Quota, seconds: float) -> None:
        await self._bucket(quota).hold_off(min(seconds, _LONGEST_PAUSE))
