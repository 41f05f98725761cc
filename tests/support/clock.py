import asyncio
from datetime import UTC, datetime, timedelta

from app.core.clock import Clock

# Not on a whole second, which would hide how the vendors round.
SOME_MOMENT = datetime(2030, 6, 12, 14, 25, 36, 400_000, UTC)


class JumpingClock(Clock):
    """Real time plus an offset. Sleeping jumps it, and so it does the clock of a database that follows."""

    def __init__(self, stopped_at=None):
        self.offset = 0.0
        # What was asked of `sleep`. Unless the clock is stopped, the offset depends on the machine's speed.
        self.pauses = []
        self._stopped_at = stopped_at
        self._pools = []

    def now(self):
        return (self._stopped_at or super().now()) + timedelta(seconds=self.offset)

    async def follow(self, pool):
        self._pools.append(pool)
        await self._tell_databases()

    def unfollow(self, pool):
        self._pools.remove(pool)

    async def stop(self):
        """From now on only jumps move it. Rows that are made between two jumps have the same time."""
        self._stopped_at = self._stopped_at or super().now()
        await self._tell_databases()

    async def advance(self, seconds):
        self.offset += seconds
        await self._tell_databases()

    async def sleep(self, seconds):
        self.pauses.append(seconds)
        until = self.time() + seconds
        # Tasks that sleep side by side must not add their waits up.
        await asyncio.sleep(0)
        await self.advance(max(0, until - self.time()))

    async def _tell_databases(self):
        update = "UPDATE test_clock SET seconds = greatest(seconds, $1), stopped_at = $2"
        for pool in self._pools:
            await pool.execute(update, self.offset, self._stopped_at)


def skip_timers(seconds):
    """Moves the running loop's time on, so that a long deadline passes at a moment that the test chooses."""
    loop = asyncio.get_running_loop()
    earlier = loop.time
    loop.time = lambda: earlier() + seconds
