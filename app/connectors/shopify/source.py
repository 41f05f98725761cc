"""A shop's customers, orders, products or abandoned checkouts, read by the time of their last change."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from app.connectors.shopify import errors
from app.connectors.shopify.account import granted, look_up, metafield_types
from app.connectors.shopify.client import Client
from app.connectors.shopify.config import ShopLink, SourceOptions
from app.connectors.shopify.reading.cursor import Cursor
from app.connectors.shopify.reading.reader import Reader
from app.connectors.shopify.reading.search import MAX_PAGE, ORDER_DAYS, Search, Span, changed_at
from app.connectors.shopify.streams import STREAMS, metafields
from app.connectors.shopify.streams.customers import FROM_ORDERS
from app.connectors.shopify.streams.table import Selection
from app.contract import Field, Finding, Json, Page, Record, Source

HISTORY_CUT = Finding(
    "history_cut",
    f"Shopify shows this app only the orders of the last {ORDER_DAYS} days, so older ones are not sent. "
    "To send them, grant the app read_all_orders and check the connection again.",
)
LAST_ORDER_CUT = Finding(
    "last_order_cut",
    f"Shopify shows this app only the orders of the last {ORDER_DAYS} days. An older last_order_at stays "
    "as it was written, but a filter sees it as empty. To look further back, grant the app read_all_orders.",
)
SPEND_WAITS = Finding(
    "spend_waits",
    "Without the scope read_orders, a buyer's orders_count and total_spent may wait for the next sweep.",
)
SMS_WITHHELD = Finding(
    "sms_consent_withheld",
    "Shopify withholds SMS consent from this app, so SMS opt-outs are not carried. To carry them, switch on "
    "the app's access to customers' phone numbers.",
)
# A till that was offline sends its orders within hours. An order made later than this was imported.
IMPORTED_AFTER = timedelta(days=1)
_NUMERIC_ID = re.compile(r"[1-9][0-9]{0,17}")
_POSSIBLE_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


class ShopifySource(Source):
    def __init__(self, link: ShopLink, options: SourceOptions, used: frozenset[str] | None) -> None:
        stream = STREAMS[options.stream]
        if options.include_test:
            stream = replace(stream, excluded=None)
        if options.metafields:
            stream = replace(stream, columns=(*stream.columns, metafields.column_of(options.metafields)))
        self.events = stream.occurred_at is not None
        self.has_consent = stream.consent is not None
        self._client = Client(link)
        self._stream = stream
        self._metafields = options.metafields
        self._selection = Selection(stream, used)
        self._lean = Selection(stream, used, lean=True) if stream.optional else self._selection
        self._used = {column.name for column in self._selection.columns}
        scopes = link.details.get("scopes", ())
        self._recent_only = stream.name == "orders" and not granted("read_all_orders", scopes)
        self._follow_orders = bool(self._used & FROM_ORDERS) and granted("read_orders", scopes)
        self._search = self._searching(self._selection)
        self._whole = self._searching(Selection(stream, used, nested=MAX_PAGE))

    def _searching(self, selection: Selection) -> Search:
        return Search(self._client, selection, recent_only=self._recent_only, lean=self._lean)

    async def describe(self) -> list[Field]:
        fields = [Field(c.name, c.type, c.description, c.parts, c.choices) for c in self._stream.columns]
        if "metafields" in self._used:
            types = await metafield_types(self._client)
            fields += [metafields.field_of(name, types.get(name)) for name in self._metafields]
        return fields

    async def on_offer(self) -> list[Field]:
        types = await metafield_types(self._client) if self._stream.name == "customers" else {}
        return [
            metafields.field_of(name, kind, f'To use it, add "{name}" to the source\'s metafields.')
            for name, kind in types.items()
            if name not in self._metafields
        ]

    async def total(self) -> int:
        return (await self._search.counts([Span(None, None)]))[0]

    async def check(self) -> list[Finding]:
        scopes = (await look_up(self._client)).details["scopes"]
        stream = self._stream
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
        if not granted("read_all_orders", scopes):
            if stream.name == "orders":
                findings.append(HISTORY_CUT)
            elif "last_order_at" in self._used:
                findings.append(LAST_ORDER_CUT)
        if self._used & FROM_ORDERS and "read_orders" not in needs and not granted("read_orders", scopes):
            findings.append(SPEND_WAITS)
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
        search = self._searching(self._lean if self.first_load else self._selection)
        reader = Reader(
            search, min(page_size or MAX_PAGE, MAX_PAGE), since, follow_orders=self._follow_orders
        )
        cut_at = self._client.link.clock.time() - ORDER_DAYS * 86_400
        is_cut = self._recent_only and max(at.start or 0, reader.floor) < cut_at
        async with aclosing(reader.pages(at)) as pages:
            async for page in pages:
                nodes, floor = page.nodes, reader.floor
                with errors.well_formed():
                    nodes = [node for node in nodes if changed_at(node) >= floor] if floor else nodes
                warnings = (HISTORY_CUT,) if is_cut else (SMS_WITHHELD,) if search.phones_withheld else ()
                yield Page(
                    await self._records(nodes), page.cursor.dump(), page.evidence, reader.total, warnings
                )

    async def _records(self, nodes: list[Json]) -> list[Record]:
        if self._selection.nested_text:
            nodes = await self._whole.completed(nodes)
        with errors.well_formed():
            records = list(map(self._selection.record, nodes))
            if occurred_at := self._stream.occurred_at:
                skew = timedelta(seconds=self._client.skew or 0)
                for record, node in zip(records, nodes, strict=True):
                    record.occurred_at = occurred_at(node) - skew
                    record.history = record.fields["created_at"] - occurred_at(node) > IMPORTED_AFTER
                    # Shopify shows whole seconds, so it changed no later than this.
                    record.changed_at = datetime.fromtimestamp(changed_at(node) + 1, UTC) - skew
        return records
