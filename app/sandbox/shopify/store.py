"""A shop's records, and the edits that a merchant makes to them.

Ids are global ids, and times are seconds since the epoch or ISO 8601. An edit with `touch=False`
leaves `updated_at` alone. `lag` is the seconds until search sees an edit, if not the shop's `index_lag`.
"""

import hashlib
import itertools
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from app.sandbox.shopify.records import (
    TABLES,
    AbandonedCheckout,
    Customer,
    Json,
    Line,
    Order,
    Product,
    Refund,
    Variant,
    dump,
    gid,
    micros,
    number,
    stored,
)
from app.sandbox.shopify.settings import Settings
from app.sandbox.shopify.table import Table
from app.sandbox.shopify.webhooks import EMAIL_CONSENT, SMS_CONSENT, Webhooks

# A stride that shares no factor with the span visits every id in it once, in no order.
ID_FLOOR, ID_SPAN, ID_STRIDE = 10**12, 2**43, 5_436_247_871_591
BEYOND_DOUBLE = 2**59


class Store:
    def __init__(self, handle: str, now: Callable[[], float]) -> None:
        self.handle = handle
        self.now = now
        self.id = int.from_bytes(hashlib.sha256(handle.encode()).digest()[:5])
        self.domain = f"{handle}.myshopify.com"
        self.host = f"{handle}.example"
        self.url = f"https://{self.host}"
        self.settings = Settings(handle, f"shpat_{handle}", f"client-{handle}", f"secret-{handle}")
        self._customers = Table(Customer, now)
        self._orders = Table(Order, now)
        self._products = Table(Product, now)
        self._checkouts = Table(AbandonedCheckout, now)
        self.tables: dict[str, Table[Any]] = {
            "customers": self._customers,
            "orders": self._orders,
            "products": self._products,
            "checkouts": self._checkouts,
        }
        # The type of each defined customer metafield, by "namespace.key".
        self.metafield_types: dict[str, str] = {}
        self.webhooks = Webhooks(self)
        self._ids = itertools.count(self.id)
        self._order_numbers = itertools.count(1001)

    def add_customer(self, lag: float | None = None, **fields: Any) -> str:
        """Unless told otherwise, a customer has an address of their own and is subscribed to email."""
        values = self._new(Customer, fields)
        defaults = {"email": f"customer-{values['id']}@example.com", "email_consent_at": values["created_at"]}
        return self._write(Customer(**defaults | values), lag, "customers/create")

    def update_customer(self, id: str, touch: bool = True, lag: float | None = None, **fields: Any) -> None:
        old = self._customers.find(id)
        for channel in ("email", "sms"):
            if f"{channel}_state" in fields:
                fields.setdefault(f"{channel}_consent_at", self.now())
        new = self._edited(old, touch, fields)
        self._write(new, lag, "customers/update" if touch else None)
        changes = {
            EMAIL_CONSENT: new.email_state != old.email_state,
            SMS_CONSENT: new.sms_state != old.sms_state,
        }
        for topic in filter(changes.get, changes):
            self.webhooks.emit(topic, new)
        for topic, has, lacks in (("customer.tags_added", new, old), ("customer.tags_removed", old, new)):
            if tags := [tag for tag in has.tags if tag not in lacks.tags]:
                self.webhooks.emit(topic, new, tags=tags)

    def define_metafield(self, name: str, type: str = "single_line_text_field") -> None:
        """For customers. `name` is "namespace.key", as in a customer's `metafields`."""
        self.metafield_types[name] = type

    def delete_customer(self, id: str) -> None:
        self._delete(self._customers, id, "customers/delete")

    def merge_customers(self, keep: str, delete: str) -> None:
        """The survivor takes the other's orders, and they take its email."""
        kept, gone = self._customers.find(keep), self._customers.find(delete)
        if kept.id == gone.id:
            raise ValueError("A merge needs two different customers.")
        for order in [order for order in self._orders.rows.values() if order.customer == gone.id]:
            moved = order._replace(customer=kept.id, email=kept.email)
            self._write(moved, None, None)
            kept = with_order(kept, moved)
        self._delete(self._customers, delete, None)
        self._write(self._edited(kept, True, {}), None, None)
        self.webhooks.emit("customers/merge", kept, admin_graphql_api_customer_deleted_id=gid(gone))

    def add_order(self, lines: list[Json] | None = None, lag: float | None = None, **fields: Any) -> str:
        """Without `customer` it is a guest's. The buyer's totals change, and their `updated_at` does not."""
        values = self._new(Order, fields)
        buyer = self._customers.find(values["customer"]) if values.get("customer") else None
        defaults = {
            "processed_at": values["created_at"],
            "number": next(self._order_numbers),
            "currency": self.settings.currency,
            "email": buyer.email if buyer else None,
            "lines": [self._line(line) for line in ([{}] if lines is None else lines)],
        }
        order = Order(**defaults | values)
        self._write(order, lag, "orders/create")
        if buyer:
            self._write(with_order(buyer, order), lag, "customers/purchasing_summary")
        return gid(order)

    def update_order(self, id: str, touch: bool = True, lag: float | None = None, **fields: Any) -> None:
        if "lines" in fields:
            fields["lines"] = [self._line(line) for line in fields["lines"]]
        self._write(self._edited(self._orders.find(id), touch, fields), lag, "orders/updated")

    def refund_order(self, id: str, amount: str | None = None, quantities: list[int] | None = None) -> None:
        """Refund `quantities` of each line in turn, or `amount`, or with neither all that is left."""
        order = self._orders.find(id)
        due = order.total - order.refunded
        if quantities is None and amount is None:
            quantities, amount = [line.quantity - line.refunded_quantity for line in order.lines], str(due)
        returned = list(
            zip(order.lines, itertools.chain(quantities or (), itertools.repeat(0)), strict=False)
        )
        worth = sum(Decimal(line.price) * units for line, units in returned)
        refund = Refund(self._next_id(), micros(self.now()), str(worth if amount is None else amount))
        changes = {
            "refunds": [*order.refunds, refund],
            "lines": [line._replace(refunded_quantity=line.refunded_quantity + n) for line, n in returned],
            "financial_status": "REFUNDED" if float(refund.amount) >= float(due) else "PARTIALLY_REFUNDED",
        }
        self._write(self._edited(order, True, changes), None, "orders/updated")
        if buyer := self._customers.rows.get(order.customer or 0):
            spent = str(Decimal(buyer.amount_spent) - Decimal(refund.amount))
            self._write(buyer._replace(amount_spent=spent), None, "customers/purchasing_summary")

    def cancel_order(self, id: str, reason: str = "CUSTOMER") -> None:
        self.update_order(id, cancelled_at=self.now(), cancel_reason=reason)
        self.webhooks.emit("orders/cancelled", self._orders.find(id))

    def delete_order(self, id: str) -> None:
        self._delete(self._orders, id, "orders/delete")

    def add_checkout(self, lines: list[Json] | None = None, lag: float | None = None, **fields: Any) -> str:
        """An abandoned checkout. Without `customer` it has no address."""
        defaults: Json = {
            "currency": self.settings.currency,
            "lines": [self._line(line) for line in ([{}] if lines is None else lines)],
        }
        checkout = AbandonedCheckout(**defaults | self._new(AbandonedCheckout, fields))
        return self._write(checkout, lag, "checkouts/create")

    def update_checkout(self, id: str, touch: bool = True, lag: float | None = None, **fields: Any) -> None:
        if "lines" in fields:
            fields["lines"] = [self._line(line) for line in fields["lines"]]
        self._write(self._edited(self._checkouts.find(id), touch, fields), lag, "checkouts/update")

    def complete_checkout(self, id: str) -> None:
        """The shopper came back and paid. The checkout is still listed."""
        self.update_checkout(id, completed_at=self.now())

    def delete_checkout(self, id: str) -> None:
        self._delete(self._checkouts, id, "checkouts/delete")

    def add_product(self, variants: list[Json] | None = None, lag: float | None = None, **fields: Any) -> str:
        values = self._new(Product, fields)
        defaults: Json = {
            "title": "Sample product",
            "handle": f"product-{values['id']}",
            "variants": self._variants(values["id"], variants or [{}]),
        }
        return self._write(Product(**defaults | values), lag, "products/create")

    def update_product(self, id: str, touch: bool = True, lag: float | None = None, **fields: Any) -> None:
        """`variants` replaces them all. One that names its `id` keeps it. The total stock lags."""
        if "variants" in fields:
            fields.setdefault("stale_stock", self._products.find(id).total_inventory)
            fields["variants"] = self._variants(number(id), fields["variants"])
        self._write(self._edited(self._products.find(id), touch, fields), lag, "products/update")

    def delete_product(self, id: str) -> None:
        self._delete(self._products, id, "products/delete")

    def customer(self, id: str) -> Json:
        return dump(self._customers.find(id))

    def order(self, id: str) -> Json:
        return dump(self._orders.find(id))

    def product(self, id: str) -> Json:
        return dump(self._products.find(id))

    def customers(self, fields: list[str] | None = None) -> list[Json]:
        return _dump_all(self._customers, fields)

    def orders(self, fields: list[str] | None = None) -> list[Json]:
        return _dump_all(self._orders, fields)

    def products(self, fields: list[str] | None = None) -> list[Json]:
        return _dump_all(self._products, fields)

    def checkouts(self, fields: list[str] | None = None) -> list[Json]:
        return _dump_all(self._checkouts, fields)

    def _next_id(self) -> int:
        """Ids do not increase, and some are too large for a JSON reader that uses doubles."""
        serial = next(self._ids)
        return ID_FLOOR + serial * ID_STRIDE % ID_SPAN + (0 if serial % 16 else BEYOND_DOUBLE)

    def _new(self, kind: type[Any], fields: Json) -> Json:
        values = stored(kind, fields)
        if values.setdefault("id", self._next_id()) in self._table(kind).rows:
            raise ValueError(f"The id {values['id']} is taken.")
        values.setdefault("created_at", values.get("updated_at", micros(self.now())))
        values.setdefault("updated_at", values["created_at"])
        return values

    def _edited(self, record: Any, touch: bool, fields: Json) -> Any:
        touched = {"updated_at": micros(self.now())} if touch else {}
        return record._replace(**touched | stored(type(record), fields))

    def _table(self, kind: type[Any]) -> Table[Any]:
        return self.tables[TABLES[kind.__name__]]

    def _write(self, record: Any, lag: float | None, topic: str | None) -> str:
        self._table(type(record)).write(record.id, record, self.settings.index_lag if lag is None else lag)
        if topic:
            self.webhooks.emit(topic, record)
        return gid(record)

    def _delete(self, table: Table[Any], id: str, topic: str | None) -> None:
        record = table.find(id)
        table.write(record.id, None, self.settings.delete_lag)
        if topic:
            self.webhooks.emit(topic, record)

    def _line(self, fields: Json) -> Line:
        """A line that names a product takes the rest from its `variant`, or from the first one."""
        values: Json = {"id": self._next_id()} | stored(Line, fields)
        product = self._products.rows.get(values.get("product", 0))
        if product is None or not product.variants:
            return Line(**values)
        named = (variant for variant in product.variants if variant.id == values.get("variant"))
        return line_of(values["id"], product, next(named, product.variants[0]), 1)._replace(**values)

    def _variants(self, product: int, variants: list[Json]) -> list[Variant]:
        return [
            Variant(self._next_id(), product, position)._replace(**stored(Variant, fields))
            for position, fields in enumerate(variants, 1)
        ]


def line_of(id: int, product: Product, variant: Variant, quantity: int) -> Line:
    return Line(
        id,
        product.title,
        variant.price,
        quantity,
        sku=variant.sku,
        variant_title=None if variant.title == "Default Title" else variant.title,
        vendor=product.vendor,
        product=product.id,
        variant=variant.id,
    )


def with_order(customer: Customer, order: Order) -> Customer:
    return customer._replace(
        number_of_orders=customer.number_of_orders + 1,
        amount_spent=str(Decimal(customer.amount_spent) + order.total),
        last_order=order.id,
    )


def _dump_all(table: Table[Any], fields: list[str] | None) -> list[Json]:
    """In the order in which they were added."""
    return [dump(record, fields) for record in table.rows.values()]
