"""What a shop stores. Times are microseconds since the epoch, and money is decimal text."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple, TypeVar

from graphql import assert_enum_type
from pydantic import TypeAdapter, ValidationError

from app.sandbox.shopify.schema import schema

SECOND = 1_000_000
DAY = 86_400 * SECOND
Json = dict[str, Any]


class Customer(NamedTuple):
    id: int
    created_at: int
    updated_at: int
    email: str | None = None
    email_state: str = "SUBSCRIBED"
    email_consent_at: int | None = None
    phone: str | None = None
    sms_state: str = "NEVER_SUBSCRIBED"
    sms_consent_at: int | None = None
    opt_in_level: str | None = "SINGLE_OPT_IN"
    first_name: str | None = None
    last_name: str | None = None
    tags: Sequence[str] = ()
    note: str | None = None
    locale: str = "en"
    state: str = "ENABLED"
    address: Mapping[str, str | None] | None = None
    metafields: Json | None = None
    number_of_orders: int = 0
    amount_spent: str = "0"
    last_order: int | None = None


class Line(NamedTuple):
    id: int
    title: str = "Sample item"
    price: str = "10.00"
    quantity: int = 1
    refunded_quantity: int = 0
    sku: str | None = None
    variant_title: str | None = None
    vendor: str | None = None
    product: int | None = None
    variant: int | None = None


class Refund(NamedTuple):
    id: int
    created_at: int
    amount: str
    note: str | None = None


class Order(NamedTuple):
    id: int
    created_at: int
    updated_at: int
    processed_at: int
    number: int
    currency: str
    customer: int | None = None
    email: str | None = None
    phone: str | None = None
    lines: Sequence[Line] = ()
    refunds: Sequence[Refund] = ()
    shipping: str = "0"
    tax: str = "0"
    discount: str = "0"
    discount_codes: Sequence[str] = ()
    presentment_currency: str | None = None
    presentment_rate: str = "1"
    financial_status: str | None = "PAID"
    fulfillment_status: str = "UNFULFILLED"
    cancelled_at: int | None = None
    cancel_reason: str | None = None
    closed_at: int | None = None
    test: bool = False
    accepts_marketing: bool = False
    billing_address: Mapping[str, str | None] | None = None
    shipping_address: Mapping[str, str | None] | None = None
    tags: Sequence[str] = ()
    note: str | None = None
    source_name: str | None = "web"
    metafields: Json | None = None

    @property
    def subtotal(self) -> Decimal:
        return _subtotal(self)

    @property
    def total(self) -> Decimal:
        return self.subtotal + Decimal(self.shipping) + Decimal(self.tax)

    @property
    def refunded(self) -> Decimal:
        return sum((Decimal(refund.amount) for refund in self.refunds), Decimal(0))


class AbandonedCheckout(NamedTuple):
    id: int
    created_at: int
    updated_at: int
    currency: str
    customer: int | None = None
    lines: Sequence[Line] = ()
    completed_at: int | None = None
    discount: str = "0"
    discount_codes: Sequence[str] = ()
    presentment_currency: str | None = None
    presentment_rate: str = "1"

    @property
    def total(self) -> Decimal:
        return _subtotal(self)


def _subtotal(sale: Order | AbandonedCheckout) -> Decimal:
    return sum((Decimal(line.price) * line.quantity for line in sale.lines), -Decimal(sale.discount))


class Variant(NamedTuple):
    id: int
    product: int
    position: int
    title: str = "Default Title"
    price: str = "10.00"
    compare_at_price: str | None = None
    sku: str | None = None
    barcode: str | None = None
    inventory_quantity: int | None = 10
    image: str | None = None


class Product(NamedTuple):
    id: int
    created_at: int
    updated_at: int
    title: str
    handle: str
    status: str = "ACTIVE"
    published: bool = True
    description: str = ""
    vendor: str = "Sample vendor"
    product_type: str = ""
    tags: Sequence[str] = ()
    image: str | None = None
    variants: Sequence[Variant] = ()
    # What `totalInventory` shows while it lags behind the variants.
    stale_stock: int | None = None
    metafields: Json | None = None

    @property
    def total_inventory(self) -> int:
        current = sum(variant.inventory_quantity or 0 for variant in self.variants)
        return current if self.stale_stock is None else self.stale_stock


Record = TypeVar("Record", Customer, Order, Product, AbandonedCheckout)
# Each kind's table, by the name in its global ids.
TABLES = {"Customer": "customers", "Order": "orders", "Product": "products", "AbandonedCheckout": "checkouts"}

REFERENCES = {
    "customer": "Customer",
    "last_order": "Order",
    "product": "Product",
    "variant": "ProductVariant",
}
TYPE_NAMES = {"Line": "LineItem", "Variant": "ProductVariant"}
AMOUNTS = {
    "price",
    "compare_at_price",
    "shipping",
    "tax",
    "discount",
    "amount",
    "amount_spent",
    "presentment_rate",
}
ENUMS = {
    "email_state": "CustomerEmailAddressMarketingState",
    "sms_state": "CustomerMarketingConsentState",
    "opt_in_level": "CustomerMarketingOptInLevel",
    "state": "CustomerState",
    "status": "ProductStatus",
    "financial_status": "OrderDisplayFinancialStatus",
    "fulfillment_status": "OrderDisplayFulfillmentStatus",
    "cancel_reason": "OrderCancelReason",
}


def gid(record: Any) -> str:
    kind = type(record).__name__
    return f"gid://shopify/{TYPE_NAMES.get(kind, kind)}/{record.id}"


def number(id: str | int) -> int:
    """The numeric part of a global id."""
    return int(str(id).rpartition("/")[2])


def micros(moment: float | str) -> int:
    """From seconds since the epoch, or ISO 8601 with an offset."""
    if isinstance(moment, str):
        parsed = datetime.fromisoformat(moment)
        if parsed.tzinfo is None:
            raise ValueError(f"The time {moment!r} needs an offset, such as Z.")
        moment = parsed.timestamp()
    return round(moment * SECOND)


def shown(moment: int) -> str:
    """The API shows whole seconds of a time that it stores more finely."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment // SECOND))


def stored(kind: Any, fields: Json) -> Json:
    """Keyword arguments of a steering method, checked and in the form that `kind` stores."""
    if unknown := fields.keys() - kind._fields:
        raise ValueError(f"{kind.__name__} has no {sorted(unknown)}. Choose from {list(kind._fields)}.")
    values = {name: None if value is None else _stored_value(name, value) for name, value in fields.items()}
    for name, value in values.items():
        try:
            values[name] = _checker(kind, name).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"{name} cannot be {value!r}: {error.errors()[0]['msg']}.") from error
    return values


@cache
def _checker(kind: Any, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(kind.__annotations__[name])


def _stored_value(name: str, value: Any) -> Any:
    if name.endswith("_at"):
        return micros(value)
    if name == "id" or name in REFERENCES:
        return number(value)
    if name in AMOUNTS:
        float(value)
        return str(value)
    if name in ENUMS:
        choices = assert_enum_type(schema().type_map[ENUMS[name]]).values
        if value not in choices:
            raise ValueError(f"{name} cannot be {value!r}. Choose from {list(choices)}.")
    return value


def dump(record: Any, fields: Sequence[str] | None = None) -> Json:
    """A record, or some of its fields, as plain JSON with global ids and times in seconds."""
    if fields is None:
        fields = [*record._fields, "total", "refunded"] if isinstance(record, Order) else record._fields
    return {name: _plain_value(record, name) for name in fields}


def _plain_value(record: Any, name: str) -> Any:
    try:
        value = getattr(record, name)
    except AttributeError as error:
        raise ValueError(f"There is no field {name!r}. Choose from {list(record._fields)}.") from error
    if value is None or isinstance(value, str):
        return value
    if name == "id":
        return gid(record)
    if isinstance(value, Decimal):
        return str(value)
    if name.endswith("_at"):
        return value / SECOND
    if name in REFERENCES:
        return f"gid://shopify/{REFERENCES[name]}/{value}"
    if name in ("lines", "refunds", "variants"):
        return [dump(part) for part in value]
    if isinstance(value, dict):
        return dict(value)
    return list(value) if isinstance(value, tuple | list) else value
