"""An order's fields."""

from datetime import datetime

from app.connectors.shopify.streams.common import (
    BUYERS_CONSENT,
    EMAIL,
    IDENTITY,
    LINE,
    TAGS,
    address,
    consent_of,
    money,
)
from app.connectors.shopify.streams.table import Column, Stream, at, choice, column, group, short_id
from app.contract import Consent, Json

_STATUSES = "cancelled authorized expired paid partially_paid partially_refunded pending refunded voided"
_FULFILLMENT = (
    "fulfilled fulfillment_not_required in_progress on_hold open partially_fulfilled pending_fulfillment "
    "request_declined restocked scheduled unfulfilled"
)
_buyers_email = at(f"customer.{EMAIL}")


def _email(order: Json) -> str | None:
    email: str | None = order["email"] or _buyers_email(order)
    return email


def _consent(order: Json) -> Consent:
    own, buyers = _email(order), _buyers_email(order)
    if own and buyers and own.lower() == buyers.lower():
        return consent_of(order["customer"]["defaultEmailAddress"])
    return Consent()


def _status(order: Json) -> str:
    return "cancelled" if order["cancelledAt"] else (order["displayFinancialStatus"] or "pending").lower()


def _date(order: Json) -> datetime:
    return min(datetime.fromisoformat(order[name]) for name in ("processedAt", "createdAt"))


_ADDRESS = [*address(), column("phone", "text", "phone")]
_LINE = (
    column("id", "text", "id", convert=short_id),
    *LINE,
    column("quantity", "integer", "currentQuantity"),
    column("ordered_quantity", "integer", "quantity"),
)

ORDERS = Stream(
    name="orders",
    type_name="Order",
    columns=(
        *IDENTITY,
        TAGS,
        column("name", "text", "name", "Such as #1001."),
        Column("email", "text", "The order's address, or else its customer's.", ("email",), _email),
        column("phone", "text", "phone"),
        column("customer_id", "text", "customer.id", "Null for a guest.", short_id),
        Column(
            "status",
            "text",
            "cancelled, or else the financial status.",
            ("cancelledAt", "displayFinancialStatus"),
            _status,
            choices=tuple(_STATUSES.split()),
        ),
        choice("fulfillment_status", "displayFulfillmentStatus", _FULFILLMENT),
        column("processed_at", "datetime", "processedAt", "The order's date. An import sets it to the past."),
        column("cancelled_at", "datetime", "cancelledAt"),
        money("total", "currentTotalPriceSet", "After refunds."),
        money("original_total", "totalPriceSet", "Before refunds."),
        money("subtotal", "currentSubtotalPriceSet"),
        money("tax", "currentTotalTaxSet"),
        money("discount", "currentTotalDiscountsSet"),
        money("shipping_price", "currentShippingPriceSet"),
        money("refunded", "totalRefundedSet"),
        column("currency", "text", "currencyCode", "The shop's, which every amount is in."),
        column("coupons", "list", "discountCodes"),
        column("payment_methods", "list", "paymentGatewayNames"),
        column("source_name", "text", "sourceName", "Where it was placed, such as web or pos."),
        column("note", "text", "note"),
        column("test", "boolean", "test"),
        group("billing", "billingAddress", _ADDRESS, "The billing address"),
        group("shipping", "shippingAddress", _ADDRESS, "The shipping address"),
        group("lines", "lineItems.nodes", _LINE, "Every line", scope="read_products"),
    ),
    always=frozenset({"id", "updated_at", "created_at", "email"}),
    paths=("test", "processedAt", *BUYERS_CONSENT),
    occurred_at=_date,
    scopes=("read_orders", "read_customers"),
    consent=_consent,
    excluded=lambda order: "It is a test order." if order["test"] else None,
    nested="lineItems",
)
