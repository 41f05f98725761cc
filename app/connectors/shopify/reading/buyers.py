"""The customers whose orders have changed. An order moves a customer's totals and not their `updatedAt`."""

from collections.abc import AsyncGenerator

from app.connectors.shopify import errors
from app.connectors.shopify.reading.search import Search, Span, changed_at
from app.connectors.shopify.streams.orders import ORDERS
from app.connectors.shopify.streams.table import Selection, Stream, short_id
from app.contract import Json

_BUYERS = Selection(
    Stream(ORDERS.name, ORDERS.type_name, (), frozenset(), ("updatedAt", "customer.id"), ORDERS.scopes), None
)


async def buyers(customers: Search, since: int, size: int) -> AsyncGenerator[tuple[list[Json], int], None]:
    """Pages of customers, each with the time from which orders are still to be followed."""
    orders = Search(customers.client, _BUYERS, recent_only=False)
    after = None
    while True:
        found = await orders.page(Span(since, None), after, size)
        with errors.well_formed():
            ids = dict.fromkeys(
                short_id(order["customer"]["id"]) for order in found.nodes if order["customer"]
            )
            reached = min(map(changed_at, found.nodes), default=since)
        yield await customers.by_id(list(ids)), max(since, reached)
        if (after := found.after) is None:
            return
