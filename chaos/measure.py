"""A measured result, and waiting for one."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Measure(NamedTuple):
    name: str
    result: str
    met: bool


async def until(condition: Callable[[], Awaitable[object]]) -> None:
    async with asyncio.timeout(120):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def within(seconds: float, condition: Callable[[], Awaitable[object]]) -> bool:
    """Whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.5)
    return True
