"""An abandoned checkout's fields."""

from datetime import datetime

from app.connectors.shopify.streams.common import (
    BUYERS_CONSENT,
    EMAIL,
    IDENTITY,
    IMAGE_URL,
    LINE,
    consent_of,
    money,
)
from app.connectors.shopify.streams.table import Stream, column, group, short_id
from app.contract import Consent, Json

_LINE = (
    *LINE,
    column("quantity", "integer", "quantity"),
    column("url", "text", "product.onlineStoreUrl"),
    column("image_url", "text", IMAGE_URL),
)


def _consent(checkout: Json) -> Consent:
    return consent_of(checkout["customer"] and checkout["customer"]["defaultEmailAddress"])


CHECKOUTS = Stream(
    name="checkouts",
    type_name="AbandonedCheckout",
    columns=(
        *IDENTITY,
        column("name", "text", "name"),
        column("email", "text", f"customer.{EMAIL}", "Its customer's. Null if it has no customer."),
        column("customer_id", "text", "customer.id", convert=short_id),
        column("first_name", "text", "customer.firstName"),
        column("last_name", "text", "customer.lastName"),
        column("locale", "text", "customer.locale"),
        column("recovery_url", "text", "abandonedCheckoutUrl", "Takes the shopper back to this checkout."),
        money("total", "totalPriceSet"),
        money("subtotal", "subtotalPriceSet"),
        money("discount", "totalDiscountSet"),
        column("currency", "text", "totalPriceSet.shopMoney.currencyCode", "The shop's, as every amount is."),
        column("coupons", "list", "discountCodes"),
        group("lines", "lineItems.nodes", _LINE, "Every item", scope="read_products"),
    ),
    always=frozenset({"id", "updated_at", "created_at", "email"}),
    paths=("completedAt", *BUYERS_CONSENT),
    scopes=("read_orders", "read_customers"),
    consent=_consent,
    excluded=lambda checkout: "The shopper has completed this checkout." if checkout["completedAt"] else None,
    occurred_at=lambda checkout: datetime.fromisoformat(checkout["createdAt"]),
    nested="lineItems",
    # Checkouts cannot be sorted by their last change, though they can be filtered by it.
    sort_key="CREATED_AT",
    # Shopify lists a checkout only once it counts as abandoned, which is some time after its last change.
    overlap=3600,
)
