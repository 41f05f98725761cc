"""Token buckets that all processes share: for vendors' quotas, and for callers' rate limits."""

from dataclasses import dataclass

from app.db.database import Sql

_LEVEL_NOW = "least(b.burst, b.level + b.rate * greatest(0, extract(epoch FROM clock() - b.level_at)))"
_PAUSE = "greatest(0, extract(epoch FROM b.level_at - clock()))"
_WAIT = f"{_PAUSE} + greatest(0, least($4, b.burst) - {_LEVEL_NOW}) / b.rate"

_DRAW = f"""
INSERT INTO buckets AS b (key, level, rate, burst) VALUES ($1, $3::float8 - least($4::float8, $3), $2, $3)
ON CONFLICT (key) DO UPDATE
SET level = {_LEVEL_NOW} - least($4, b.burst), level_at = greatest(b.level_at, clock())
"""
# By the level alone: a statement that began a moment later may have written first, which looks like a pause.
_TAKE_NOW = f"{_DRAW} WHERE {_LEVEL_NOW} >= $4 RETURNING true"
# The turn is taken at once, even if it lies ahead: the level then goes below zero.
_TAKE_TURN = f"{_DRAW} WHERE {_WAIT} <= $5 RETURNING {_PAUSE} + greatest(0, -level) / rate"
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


@dataclass(frozen=True, slots=True)
class TokenBucket:
    """Starts full with `burst` units and refills at `rate` a second. Only `report` changes these two."""

    sql: Sql
    key: str
    rate: float
    burst: float

    async def take_now(self) -> bool:
        """One unit, if it is there. A refusal costs nothing."""
        return bool(await self.sql.fetchval(_TAKE_NOW, self.key, self.rate, self.burst, 1))

    async def take_turn(self, cost: float, within: float) -> float | None:
        """The seconds until the turn, or None, at no cost, if it would not come `within` so many."""
        wait: float | None = await self.sql.fetchval(
            _TAKE_TURN, self.key, self.rate, self.burst, cost, within
        )
        return wait

    async def seconds_until(self, cost: float) -> float:
        return await self.sql.fetchval(_PEEK, self.key, cost) or 0

    async def report(self, available: float) -> None:
        await self.sql.execute(_REPORT, self.key, self.rate, self.burst, available)

    async def hold_off(self, seconds: float) -> None:
        await self.sql.execute(_HOLD_OFF, self.key, self.rate, self.burst, seconds)
