"""One account's quotas, as buckets in the database that every sync and process draws from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from uuid import UUID

from app.contract import Quota, Wait
from app.runtime import Runtime

# A longer wait frees the worker.
LONGEST_SLEEP = 20.0

_LEVEL_NOW = "least(b.burst, b.level + b.rate * greatest(0, extract(epoch FROM clock() - b.level_at)))"
_WAIT = f"""greatest(0, extract(epoch FROM b.level_at - clock()))
    + greatest(0, least($4, b.burst) - {_LEVEL_NOW}) / b.rate"""

# The turn is taken at once, even if it lies ahead: the level then goes below zero.
_TAKE = f"""
INSERT INTO buckets AS b (key, level, rate, burst) VALUES ($1, $3::float8 - least($4::float8, $3), $2, $3)
ON CONFLICT (key) DO UPDATE
SET level = {_LEVEL_NOW} - least($4, b.burst), level_at = greatest(b.level_at, clock())
WHERE {_WAIT} <= $5
RETURNING greatest(0, extract(epoch FROM level_at - clock())) + greatest(0, -level) / rate
"""
_PEEK = f"SELECT {_WAIT.replace('$4', '$2::float8')} FROM buckets b WHERE key = $1"
# Turns already promised to sleepers stay promised.
_REPORT = f"""
INSERT INTO buckets AS b (key, level, rate, burst) VALUES ($1, $4, $2, $3)
ON CONFLICT (key) DO UPDATE
SET level = $4 + least(0, {_LEVEL_NOW}), rate = $2, burst = $3, level_at = greatest(b.level_at, clock())
"""
_HOLD_OFF = """
INSERT INTO buckets AS b (key, level, rate, burst, level_at)
VALUES ($1, $3, $2, $3, clock() + make_interval(secs => $4))
ON CONFLICT (key) DO UPDATE SET level = b.burst, level_at = greatest(b.level_at, excluded.level_at)
"""
_LONGEST_PAUSE = 86400.0


@dataclass(frozen=True)
class SharedPace:
    rt: Runtime
    workspace_id: UUID
    account: str
    # The run's say, last thing before each call.
    permit: Callable[[], Awaitable[None]] | None = None

    def _bucket(self, quota: Quota) -> tuple[str, float, float]:
        owner = f"{self.workspace_id}/{self.account}" if quota.private else self.account
        key = sha256(f"{quota.name}/{owner}".encode()).hexdigest()[:32]
        return key, max(quota.rate, 1e-6), quota.burst

    async def call(self, quota: Quota | None = None, cost: float = 1) -> None:
        if quota is not None:
            bucket = self._bucket(quota)
            wait = await self.rt.db.pool.fetchval(_TAKE, *bucket, cost, LONGEST_SLEEP)
            if wait is None:
                seconds = await self.rt.db.pool.fetchval(_PEEK, bucket[0], cost)
                raise Wait(
                    seconds or 0, f"The rate limit ({quota.name}) is used up. The run goes on by itself."
                )
            if wait > 0:
                await self.rt.clock.sleep(wait)
        if self.permit:
            await self.permit()

    async def report(self, quota: Quota, available: float) -> None:
        await self.rt.db.pool.execute(_REPORT, *self._bucket(quota), available)

    async def hold_off(self, quota: Quota, seconds: float) -> None:
        await self.rt.db.pool.execute(_HOLD_OFF, *self._bucket(quota), min(seconds, _LONGEST_PAUSE))
