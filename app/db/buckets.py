"""Token buckets that all processes share: for vendors' quotas, and for callers' rate limits."""

from dataclasses import dataclass

from app.db.database import Sql

_LEVEL_NOW = "least(b.burst, b.level + b.rate * greatest(0, extract(epoch FROM clock() - b.level_at)))"
_PAUSE = "greatest(0, extract(epoch FROM b.level_at - clock()))"


def _wait_for(cost: str) -> str:
    return f"{_PAUSE} + greatest(0, least({cost}, b.burst) - {_LEVEL_NOW}) / b.rate"


_DRAW = f"""
INSERT INTO buckets AS b (key, level, rate, burst) VALUES ($1, $3::float8 - least($4::float8, $3), $2, $3)
ON CONFLICT (key) DO UPDATE
SET level = {_LEVEL_NOW} - least($4, b.burst), level_at = greatest(b.level_at, clock())
"""
# It ignores pauses: a statement that began a moment later may have written first, which looks like one.
_TAKE_NOW = f"{_DRAW} WHERE {_LEVEL_NOW} >= $4 RETURNING true"
# The units are reserved now, even if the caller must wait for them. The level then goes below zero.
_TAKE_TURN = f"{_DRAW} WHERE {_wait_for('$4')} <= $5 RETURNING {_PAUSE} + greatest(0, -level) / rate"
_SECONDS_UNTIL = f"SELECT {_wait_for('$2::float8')} FROM buckets b WHERE key = $1"
# Units that waiting callers have reserved stay reserved.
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

_WINDOW = "make_interval(secs => b.burst / b.rate)"
_NEXT_TURN = f"greatest(clock(), b.level_at, b.turns[cardinality(b.turns) + 1 - b.burst::int] + {_WINDOW})"
_UNTIL_NEXT_TURN = f"extract(epoch FROM {_NEXT_TURN} - clock())::float8"
_TAKE_TURN_IN_WINDOW = f"""
INSERT INTO buckets AS b (key, level, rate, burst, turns) VALUES ($1, 0, $2, $3, ARRAY[clock()])
ON CONFLICT (key) DO UPDATE
SET level_at = greatest(b.level_at, clock()),
    turns = ARRAY(SELECT turn FROM unnest(b.turns) turn WHERE turn > clock() - {_WINDOW}) || {_NEXT_TURN}
WHERE {_UNTIL_NEXT_TURN} <= $4
RETURNING extract(epoch FROM turns[cardinality(turns)] - clock())::float8
"""
_SECONDS_UNTIL_TURN = f"SELECT {_UNTIL_NEXT_TURN} FROM buckets b WHERE key = $1"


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
        """Reserves `cost` and returns the seconds to wait. If that is over `within`: None, and no cost."""
        wait: float | None = await self.sql.fetchval(
            _TAKE_TURN, self.key, self.rate, self.burst, cost, within
        )
        return wait

    async def seconds_until(self, cost: float) -> float:
        return await self.sql.fetchval(_SECONDS_UNTIL, self.key, cost) or 0

    async def report(self, available: float) -> None:
        """Sets the level to what the vendor says is left."""
        await self.sql.execute(_REPORT, self.key, self.rate, self.burst, available)

    async def hold_off(self, seconds: float) -> None:
        """Pauses every caller for that long, after which the bucket is full."""
        await self.sql.execute(_HOLD_OFF, self.key, self.rate, self.burst, seconds)


class SlidingWindow(TokenBucket):
    """Each call's unit comes back whole, `burst / rate` seconds after it.

    However a vendor places its windows of that length, none then holds more than `burst` calls. A bucket
    that refills evenly can promise that only by allowing almost no burst.
    """

    async def take_turn(self, cost: float, within: float) -> float | None:
        wait: float | None = await self.sql.fetchval(
            _TAKE_TURN_IN_WINDOW, self.key, self.rate, self.burst, within
        )
        return wait

    async def seconds_until(self, cost: float) -> float:
        return await self.sql.fetchval(_SECONDS_UNTIL_TURN, self.key) or 0
