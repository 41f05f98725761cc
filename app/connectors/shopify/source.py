"""A shop's customers, orders or products, read by the time of their last change."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from app.connectors.shopify import errors
from app.connectors.shopify.account import granted, look_up
from app.connectors.shopify.client import Client
from app.connectors.shopify.config import ShopLink, SourceOptions
from app.connectors.shopify.reading.cursor import LONGEST_OVERLAP_SECONDS, OVERLAP_SECONDS, Cursor
from app.connectors.shopify.reading.search import (
    MAX_PAGE,
    ORDER_DAYS,
    QUICK_COUNT,
    Found,
    Search,
    Span,
    changed_at,
)
from app.connectors.shopify.reading.slices import cuts, in_order
from app.connectors.shopify.reading.window import Step, Window
from app.connectors.shopify.streams import STREAMS
from app.connectors.shopify.streams.table import Selection, page_cost
from app.contract import Field, Finding, Json, Page, Record, Source

HISTORY_CUT = Finding(
    "history_cut",
    f"Shopify shows this app only the orders of the last {ORDER_DAYS} days, so older ones are not sent. "
    "To send them, grant the app read_all_orders and check the connection again.",
)
_NUMERIC_ID = re.compile(r"[1-9][0-9]{0,17}")
_POSSIBLE_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


class ShopifySource(Source):
    def __init__(self, link: ShopLink, options: SourceOptions, used: frozenset[str] | None) -> None:
        stream = STREAMS[options.stream]
        if options.include_test:
            stream = replace(stream, excluded=None)
        self.events = stream.name == "orders"
        self.has_consent = stream.consent is not None
        self._client = Client(link)
        self._selection = Selection(stream, used)
        recent_only = self.events and not granted("read_all_orders", link.details.get("scopes", ()))
        self._search = Search(self._client, self._selection, recent_only=recent_only)
        self._whole = Search(self._client, Selection(stream, used, nested=MAX_PAGE), recent_only=recent_only)
        self._lean = Selection(stream, used, lean=True) if stream.costly else self._selection
        # Records with lines or variants are large, so fewer of them are held ahead.
        self._slice_pages = 4 if self._selection.nested_text else 12

    async def describe(self) -> list[Field]:
        return [Field(c.name, c.type, c.description, c.parts) for c in self._selection.stream.columns]

    async def total(self) -> int:
        return (await self._search.counts([Span(None, None)]))[0]

    async def check(self) -> list[Finding]:
        scopes = (await look_up(self._client)).details["scopes"]
        stream = self._selection.stream
        needs = {c.scope: f"the field {c.name}" for c in self._selection.columns if c.scope}
        needs |= dict.fromkeys(stream.scopes, stream.name)
        findings = [
            Finding(
                "missing_scope",
                f"Reading {what} needs the scope {scope}. Grant it to the app in Shopify.",
                blocking=True,
            )
            for scope, what in needs.items()
            if not granted(scope, scopes)
        ]
        if self.events and not granted("read_all_orders", scopes):
            findings.append(HISTORY_CUT)
        return findings

    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        wanted = [id for id in dict.fromkeys(ids) if _POSSIBLE_ID.fullmatch(id)]
        return await self._records(await self._existing(wanted))

    async def _existing(self, ids: list[str]) -> list[Json]:
        """One malformed id fails a whole request, and only Shopify can say which ids are."""
        try:
            return await self._search.by_id(ids)
        except errors.BadId:
            nodes = await self._search.by_id([id for id in ids if _NUMERIC_ID.fullmatch(id)])
        for id in ids:
            if not _NUMERIC_ID.fullmatch(id):
                with suppress(errors.BadId):
                    nodes += await self._search.by_id([id])
        return nodes

    async def read(
        self, cursor: Json, *, since: datetime | None = None, page_size: int | None = None
    ) -> AsyncGenerator[Page, None]:
        at = Cursor(**cursor or {})
        selection = self._lean if self.first_load else self._selection
        search = Search(self._client, selection, recent_only=self._search.recent_only)
        size = min(page_size or MAX_PAGE, MAX_PAGE)
        cut_at = self._client.link.clock.time() - ORDER_DAYS * 86_400
        is_cut = search.recent_only and max(at.start or 0, self._floor(since)) < cut_at
        warnings = (HISTORY_CUT,) if is_cut else ()

        async def page(step: Step, total: int | None) -> Page:
            floor = self._floor(since)
            nodes = [node for node in step.nodes if changed_at(node) >= floor] if floor else step.nodes
            return Page(await self._records(nodes), step.cursor.dump(), step.evidence, total, warnings)

        if at.end is not None:
            async with aclosing(Window(search, at, size, last=False).steps()) as steps:
                async for step in steps:
                    yield await page(step, None)
                    at = step.cursor

        # With no upper bound yet, this one request also tells Shopify's time, and is all of a small read.
        asked = at.not_before(self._floor(since))
        opening = await search.page(asked.span, None, size)
        if (at := at.not_before(self._floor(since))) != asked:
            opening = await search.page(at.span, None, size)
        whole = _bounded(at, opening)
        if opening.after is None:
            steps = Window(search, whole, size, last=True).steps(opening)
        else:
            slice_cost = self._slice_pages * page_cost(selection.cost, size)
            steps = in_order(
                self._windows(search, whole, opening, size),
                depth=self._slice_pages + 1,
                has_room=lambda running: self._client.available > (running + 1) * slice_cost,
            )
        async with aclosing(steps):
            async for step in steps:
                yield await page(step, opening.count)

    def _floor(self, since: datetime | None) -> int:
        """`since` on Shopify's clock. Rounding up to its whole seconds could lose a change."""
        return int(since.timestamp()) + (self._client.skew or 0) if since else 0

    async def _windows(
        self, search: Search, whole: Cursor, opening: Found, size: int
    ) -> AsyncGenerator[AsyncGenerator[Step, None], None]:
        """The read's slices. None holds both settled time and time that the next run reads again."""
        assert whole.end is not None and whole.rewind is not None
        oldest = max(min(map(changed_at, opening.nodes), default=0), whole.start or 0)
        start = whole.start

        def up_to(end: int) -> AsyncGenerator[Step, None]:
            nonlocal start
            window, start = replace(whole, start=start, end=end), end
            return Window(search, window, size, last=end == whole.end).steps()

        def unsettled_before(end: int) -> bool:
            return whole.rewind is not None and max(oldest, start or 0) < whole.rewind < end

        count = opening.count or QUICK_COUNT
        async for cut in cuts(search, oldest, whole.end, count, self._slice_pages * size):
            if unsettled_before(cut):
                yield up_to(whole.rewind)
            yield up_to(cut)
        if unsettled_before(whole.end):
            yield up_to(whole.rewind)
        yield up_to(whole.end)

    async def _records(self, nodes: list[Json]) -> list[Record]:
        if self._selection.nested_text:
            nodes = await self._whole.completed(nodes)
        with errors.well_formed():
            records = list(map(self._selection.record, nodes))
        if self.events:
            skew = timedelta(seconds=self._client.skew or 0)
            for record, node in zip(records, nodes, strict=True):
                record.occurred_at = record.fields["created_at"] - skew
                # Shopify shows whole seconds, so it changed no later than this.
                record.changed_at = datetime.fromtimestamp(changed_at(node) + 1, UTC) - skew
        return records


def _bounded(at: Cursor, opening: Found) -> Cursor:
    """The read up to the end of Shopify's present second. Our own clock plays no part."""
    start = at.start or 0
    newest = opening.newest.time if opening.newest else start
    now = newest if opening.time is None else opening.time
    # Passing the newest record gains nothing, and would skip a change that is late to reach search.
    calm_since = max(newest + 1 if opening.newest else start, now - LONGEST_OVERLAP_SECONDS)
    return replace(
        at.seeing(opening.newest),
        end=max(now, newest, start) + 1,
        rewind=max(start, min(now - OVERLAP_SECONDS, calm_since)) if at.rewind is None else at.rewind,
    )
