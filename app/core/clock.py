import asyncio
from datetime import UTC, datetime


class Clock:
    """The process's time. `time` follows `now`, so a subclass that moves one moves both."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def time(self) -> float:
        return self.now().timestamp()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
