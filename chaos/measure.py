"""A measured result, and waiting for one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Measure(NamedTuple):
    name: str
    result: str
    met: bool


async def until(condition: Callable[[], Awaitable[object]]) -> None:
    async with asyncio.timeout(120):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
