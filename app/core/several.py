"""A few calls at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def several(items: Iterable[T], handle: Callable[[T], Awaitable[object]], width: int) -> None:
    """A fault starts no more, and is raised once those in flight have had their answers."""
    queue, faults = iter(items), list[Exception]()

    async def work() -> None:
        for item in queue:
            try:
                await handle(item)
            except Exception as fault:
                faults.append(fault)
            if faults:
                return

    await asyncio.gather(*(work() for _ in range(width)))
    if faults:
        raise faults[0]
