"""One read from a cursor to the present: which windows it is made of, and in which way they are read."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime

from app.connectors.shopify.reading.buyers import buyers
from app.connectors.shopify.reading.cursor import LONGEST_OVERLAP_SECONDS, Cursor
from app.connectors.shopify.reading.one_pass import OnePass
from app.connectors.shopify.reading.search import QUICK_COUNT, Found, Search, changed_at
from app.connectors.shopify.reading.slices import cuts, in_order
from app.connectors.shopify.reading.window import NodePage, Window
from app.connectors.shopify.streams.table import page_cost

NodePages = AsyncGenerator[NodePage, None]

# How many slices are read side by side.
_FEWEST_LANES, _MOST_LANES = 4, 16


class Reader:
    def __init__(
        self, search: Search, page_size: int, since: datetime | None, *, follow_orders: bool
    ) -> None:
        """With `follow_orders`, a customer is also read when an order of theirs has changed."""
        # How many records the read is likely to have, once that is known.
        self.total: int | None = None
        self._search = search
        self._client = search.client
        self._stream = search.selection.stream
        self._size = page_size
        self._since = since
        self._follow_orders = follow_orders
        # Records with lines or variants are large, so fewer of them are held ahead.
        self._slice_pages = 3 if search.selection.nested_text else 8
        self._slice_size = self._slice_pages * page_size

    @property
    def floor(self) -> int:
        """`since` on Shopify's clock. Rounding up to its whole seconds could lose a change."""
        return int(self._since.timestamp()) + (self._client.skew or 0) if self._since else 0

    async def pages(self, at: Cursor) -> NodePages:
        if at.end is not None:
            async with aclosing(self._resumed(at)) as pages:
                async for page in pages:
                    yield page
                    at = page.cursor

        orders_since = (at.buyers_from or at.start) if self._follow_orders else None
        at, opening = await self._open(at, orders_since)
        if self._follow_orders:
            # The overlap also covers a buyer's totals, which can lag behind the order.
            settled = max(orders_since or 0, (opening.time or 0) - self._stream.overlap)
            if opening.has_orders and orders_since:
                async with aclosing(buyers(self._search, orders_since, self._size)) as pages:
                    async for nodes, reached in pages:
                        yield NodePage(nodes, replace(at, buyers_from=min(reached, settled)))
                # Nothing may follow those customers that was read before them.
                at, opening = await self._open(at, None)
            at = replace(at, buyers_from=settled or None)

        self.total = opening.count
        async with aclosing(self._rest(self._bounded(at, opening), opening)) as pages:
            async for page in pages:
                yield page

    def _resumed(self, at: Cursor) -> NodePages:
        if at.parts is None:
            return Window(self._search, at, self._size, last=False).pages()
        return OnePass(self._search, at, self._size, self._slice_size, last=False).pages()

    async def _open(self, at: Cursor, orders_since: int | None) -> tuple[Cursor, Found]:
        """With no upper bound yet, this one request also tells Shopify's time, and is all of a small read."""
        asked = at.not_before(self.floor)
        opening = await self._search.opening(asked.span, self._size, orders_since)
        # The first answer may have shown that Shopify's clock differs from ours.
        if (at := at.not_before(self.floor)) != asked:
            opening = await self._search.opening(at.span, self._size, orders_since)
        return at, opening

    def _rest(self, whole: Cursor, opening: Found) -> NodePages:
        search, size = self._search, self._size
        if opening.index_lacks_records:
            return Window(search, replace(whole, by_creation=True), size, last=True).pages()
        if opening.after is None:
            return Window(search, whole, size, last=True).pages(opening)
        cost = page_cost(search.selection.cost, size)
        # Where one page after another spends all that the bucket regains, reading side by side gains nothing.
        if self._stream.sort_key == "UPDATED_AT" and self._client.refill_per_request() < 1.25 * cost:
            return OnePass(search, whole, size, self._slice_size, last=True).pages()
        lanes = _MOST_LANES
        if (opening.count or 0) / size * cost > 2 * self._client.available:
            # The refill sets the pace, and every slice costs counts. So read just enough of them to keep up
            # with it, each longer by as much, which holds no more in memory.
            lanes = min(max(math.ceil(self._client.refill_per_request() / cost), _FEWEST_LANES), lanes)
        pages = self._slice_pages * _MOST_LANES // lanes
        head_start = self._slice_pages * cost
        return in_order(
            self._windows(whole, opening, pages * size),
            depth=pages + 1,
            has_room=lambda running: running < lanes and self._client.available > (running + 1) * head_start,
        )

    async def _windows(
        self, whole: Cursor, opening: Found, slice_size: int
    ) -> AsyncGenerator[NodePages, None]:
        """The read's slices. None holds both settled time and time that the next run reads again."""
        assert whole.end is not None and whole.rewind is not None
        oldest = max(min(map(changed_at, opening.nodes), default=0), whole.start or 0)
        start = whole.start

        def up_to(end: int) -> AsyncGenerator[NodePage, None]:
            nonlocal start
            window, start = replace(whole, start=start, end=end), end
            return Window(self._search, window, self._size, last=end == whole.end).pages()

        def unsettled_before(end: int) -> bool:
            return whole.rewind is not None and max(oldest, start or 0) < whole.rewind < end

        count = opening.count or QUICK_COUNT
        async for cut in cuts(self._search, oldest, whole.end, count, slice_size):
            if unsettled_before(cut):
                yield up_to(whole.rewind)
            yield up_to(cut)
        if unsettled_before(whole.end):
            yield up_to(whole.rewind)
        yield up_to(whole.end)

    def _bounded(self, at: Cursor, opening: Found) -> Cursor:
        """The read up to the end of Shopify's present second. Our own clock plays no part."""
        start = at.start or 0
        newest = opening.newest.time if opening.newest else start
        now = newest if opening.time is None else opening.time
        # Passing the newest record gains nothing, and would skip a change that is late to reach search.
        calm_since = max(newest + 1 if opening.newest else start, now - LONGEST_OVERLAP_SECONDS)
        rewind = max(start, min(now - self._stream.overlap, calm_since))
        return replace(
            at.seeing(opening.newest),
            end=max(now, newest, start) + 1,
            rewind=rewind if at.rewind is None else at.rewind,
        )
