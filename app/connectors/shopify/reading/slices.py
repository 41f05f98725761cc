"""A long read as slices of time, read side by side and handed on in order."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from itertools import pairwise

from app.connectors.shopify import errors
from app.connectors.shopify.reading.search import Search, Span
from app.connectors.shopify.reading.window import NodePage
from app.core.ahead import ReadAhead

MOST_WAYS = 48


async def cuts(search: Search, start: int, end: int, count: int, size: int) -> AsyncGenerator[int, None]:
    """Times that divide the `count` records between `start` and `end` into slices of up to `size`."""
    held = 0
    async with aclosing(_pieces(search, start, end, count, size)) as pieces:
        async for piece_start, records in pieces:
            if held and records and held + records > size:
                yield piece_start
                held = 0
            held += records


async def _pieces(
    search: Search, start: int, end: int, count: int, size: int
) -> AsyncGenerator[tuple[int, int], None]:
    """Each piece's start and count. Changes bunch up in time, so a crowded piece is divided again."""
    pending = [(start, end, count)]
    while pending:
        start, end, count = pending.pop()
        parts = await _divide(search, start, end, count, size) if count > size and end - start > 1 else []
        if parts:
            pending += reversed(parts)
        else:
            yield start, count


async def _divide(search: Search, start: int, end: int, count: int, size: int) -> list[tuple[int, int, int]]:
    # Each part is a little under half a slice. Were it a little over, no two would fit in one.
    ways = min(MOST_WAYS, end - start, max(4, math.ceil(2.05 * count / size)))
    bounds = list(pairwise(start + (end - start) * step // ways for step in range(ways + 1)))
    try:
        counts = await search.counts([Span(*pair) for pair in bounds])
    except errors.Hiccup:
        return []
    # Parts that overlap this much mean a filter coarser than they are: each would read the same records.
    if sum(counts) > 1.5 * count:
        return []
    return [(*pair, records) for pair, records in zip(bounds, counts, strict=True)]


async def in_order(
    readers: AsyncIterator[AsyncGenerator[NodePage, None]], depth: int, has_room: Callable[[int], bool]
) -> AsyncGenerator[NodePage, None]:
    """All that each reader yields or raises, one reader after another.

    Later readers run ahead by up to `depth` items each, while `has_room(running)` allows another.
    None does until the second item is wanted, so a preview pays for one page.
    """
    lanes: deque[ReadAhead[NodePage]] = deque()

    async def start_another() -> bool:
        reader = await anext(readers, None)
        if reader is not None:
            lanes.append(ReadAhead(reader, depth))
        return reader is not None

    async def widen(besides: int) -> None:
        while has_room(len(lanes) + besides):
            if not await start_another():
                return

    try:
        first = await anext(readers)
        async with aclosing(first):
            async for page in first:
                yield page
                await widen(besides=1)
        while lanes or await start_another():
            async for page in lanes[0]:
                # Pages that are waiting go as one, so a run that has fallen behind makes fewer look-ups.
                while lanes[0].ready and not page.evidence:
                    following = await anext(lanes[0])
                    page = replace(following, nodes=page.nodes + following.nodes)
                yield page
                await widen(besides=0)
            lanes.popleft()
            await widen(besides=0)
    finally:
        await asyncio.gather(*(lane.aclose() for lane in lanes))
