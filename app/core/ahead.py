"""Keep reading while earlier items are worked on."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class ReadAhead(Generic[T]):
    """Starts reading at once, up to `depth` items ahead. What the source raises arrives in its turn."""

    def __init__(self, source: AsyncGenerator[T, None], depth: int) -> None:
        self._items: asyncio.Queue[T | Exception] = asyncio.Queue()
        self._room = asyncio.Semaphore(depth)
        self._unread = 0
        self._task = asyncio.create_task(self._read(source))

    async def _read(self, source: AsyncGenerator[T, None]) -> None:
        try:
            async with aclosing(source):
                while True:
                    item = await anext(source)
                    await self._room.acquire()
                    self._items.put_nowait(item)
                    self._unread += 1
        except Exception as end:
            self._items.put_nowait(end)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        item = await self._items.get()
        if isinstance(item, Exception):
            raise item
        self._unread -= 1
        self._room.release()
        return item

    @property
    def ready(self) -> bool:
        """Whether the next item is there already."""
        return self._unread > 0

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
