"""A long read on a small rate limit, where the counts that slicing needs would only slow it down.

The window is read from end to end against one count. On the way it is divided into parts by time. If the
count then disagrees, as it does when the shop is edited meanwhile, the parts are counted, and only one that
has more records than were read in it is read again.
"""

from bisect import bisect_right
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from itertools import pairwise

from app.connectors.shopify import errors
from app.connectors.shopify.reading.cursor import Cursor
from app.connectors.shopify.reading.search import Found, Search, Span, changed_at
from app.connectors.shopify.reading.window import NodePage, Window
from app.contract import Json


class OnePass(Window):
    def __init__(self, search: Search, cursor: Cursor, page_size: int, part_size: int, *, last: bool) -> None:
        super().__init__(search, replace(cursor, parts=cursor.parts or []), page_size, last=last)
        self._part_size = part_size
        self._short_parts: list[Span] = []

    async def pages(self, first: Found | None = None) -> AsyncGenerator[NodePage, None]:
        # A run that stops while a part is read again goes on from the window's last page.
        before = self._at
        async with aclosing(super().pages(first)) as pages:
            async for page in pages:
                if not self._short_parts:
                    before = page.cursor
                    yield page
                    continue
                yield NodePage(page.nodes, before)
                for span in self._short_parts:
                    part = replace(
                        before.window_again(), start=span.start, end=span.end, parts=None, repeats=0
                    )
                    async with aclosing(
                        Window(self._search, part, self._page_size, last=False).pages()
                    ) as again:
                        async for repeated in again:
                            yield replace(repeated, cursor=before)
                yield replace(page, nodes=[])

    def _take(self, found: Found) -> list[Json]:
        with errors.well_formed():
            times = [time for time in map(changed_at, found.nodes) if time < (self._at.end or 0)]
        parts = [list(part) for part in self._at.parts or [[self._at.start or 0, 0]]]
        if times and parts[-1][1] >= self._part_size and parts[-1][0] <= min(times) < max(times):
            parts.append([min(times) + 1, 0])
        starts = [start for start, _ in parts]
        for time in times:
            parts[max(bisect_right(starts, time) - 1, 0)][1] += 1
        self._at = replace(self._at, parts=parts)
        return super()._take(found)

    async def _close(self) -> NodePage | None:
        at = self._at
        if at.read == at.count or not at.parts or len(at.parts) == 1:
            return await super()._close()
        bounds = [at.start, *(start for start, _ in at.parts[1:]), at.end]
        spans = [Span(*pair) for pair in pairwise(bounds)]
        counts = await self._search.counts(spans)
        # Counts that are this far off are false, or come from a filter that is coarser than the parts.
        if not at.read / 2 <= sum(counts) <= 1.5 * max(at.read, at.count or 0):
            return await super()._close()
        self._short_parts = [
            span for span, count, (_, read) in zip(spans, counts, at.parts, strict=True) if count > read
        ]
        return self._verdict(at.read, self._place() if self._newest else None)
