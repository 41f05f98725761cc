import asyncio
from datetime import timedelta

from app.core.clock import Clock


class JumpingClock(Clock):
    """Real time plus an offset. Sleeping jumps it, and so it does the clock of a database that follows."""

    def __init__(self):
        self.offset = 0.0
        # What was asked of `sleep`. Assert on these: the offset depends on the machine's speed.
        self.pauses = []
        self._pools = []

    def now(self):
        return super().now() + timedelta(seconds=self.offset)

    def follow(self, pool):
        self._pools.append(pool)

    def unfollow(self, pool):
        self._pools.remove(pool)

    async def advance(self, seconds):
        self.offset += seconds
        for pool in self._pools:
            await pool.execute("UPDATE test_clock SET seconds = greatest(seconds, $1)", self.offset)

    async def sleep(self, seconds):
        self.pauses.append(seconds)
        until = self.time() + seconds
        # Tasks that sleep side by side must not add their waits up.
        await asyncio.sleep(0)
        await self.advance(max(0, until - self.time()))
