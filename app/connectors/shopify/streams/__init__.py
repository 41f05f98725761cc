"""The fields of customers, orders and products."""

from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

from app.connectors.shopify.streams.table import Column, Stream, at, column, group, short_id
from app.contract import Channel, Consent, Json
from app.contract.fields import Tags

_COMMON = (
    column("id", "text", "id", "Shopify's id, as opaque text.", short_id),
    column("created_at", "datetime", "createdAt"),
    column("updated_at", "datetime", "updatedAt"),
    column("tags", "list", "tags", convert=Tags),
)
_ADDRESS = (
    ("address", "address1"),
    ("address2", "address2"),
    ("company", "company"),
    ("city", "city"),
    ("region", "province"),
    ("post_code", "zip"),
    ("country", "country"),
    ("country_code", "countryCodeV2"),
)
_EMAIL = "defaultEmailAddress.emailAddress"
_EMAIL_STATE = "defaultEmailAddress.marketingState"
_EMAIL_AT = "defaultEmailAddress.marketingUpdatedAt"
_SMS_STATE = "defaultPhoneNumber.smsMarketingConsent.state"
_sms_state, _buyer_email = at(_SMS_STATE), at(f"customer.{_EMAIL}")


@cache
def _channels(email: str | None, sms: str | None) -> tuple[Channel, Channel]:
    """Those with a yes and those with a no. Any other state, such as pending, is neither."""

    def having(state: str) -> Channel:
        return Channel(Channel.EMAIL.value * (email == state) + Channel.SMS.value * (sms == state))

    return having("SUBSCRIBED"), having("UNSUBSCRIBED")


def _consent(address: Json, sms: str | None = None, unread: Channel = Channel.NONE) -> Consent:
    state = address and address["marketingState"]
    given = address["marketingUpdatedAt"] if state == "SUBSCRIBED" else None
    granted, withdrawn = _channels(state, sms)
    return Consent(granted, withdrawn, unread, at=datetime.fromisoformat(given) if given else None)


def _customer_consent(customer: Json) -> Consent:
    if "defaultPhoneNumber" not in customer:
        return _consent(customer["defaultEmailAddress"], unread=Channel.SMS)
    return _consent(customer["defaultEmailAddress"], _sms_state(customer))


CUSTOMERS = Stream(
    name="customers",
    type_name="Customer",
    columns=(
        *_COMMON,
        column("email", "text", _EMAIL),
        column("first_name", "text", "firstName"),
        column("last_name", "text", "lastName"),
        column("phone", "text", "defaultPhoneNumber.phoneNumber"),
        column(
            "email_consent", "text", _EMAIL_STATE, "Such as subscribed, unsubscribed, pending.", str.lower
        ),
        column("email_consent_at", "datetime", _EMAIL_AT),
        column("email_opt_in_level", "text", "defaultEmailAddress.marketingOptInLevel", "", str.lower),
        column("sms_consent", "text", _SMS_STATE, "Such as subscribed, never_subscribed.", str.lower),
        column("orders_count", "integer", "numberOfOrders"),
        column("total_spent", "decimal", "amountSpent.amount", "In the shop's currency."),
        replace(column("last_order_at", "datetime", "lastOrder.createdAt"), scope="read_orders"),
        column("locale", "text", "locale"),
        column("note", "text", "note"),
        column(
            "state", "text", "state", "Of their account: enabled, disabled, invited, declined.", str.lower
        ),
        column("verified_email", "boolean", "verifiedEmail"),
        column("tax_exempt", "boolean", "taxExempt"),
        *(
            column(name, "text", f"defaultAddress.{path}", "Of the default address.")
            for name, path in _ADDRESS
        ),
    ),
    always=frozenset({"id", "updated_at", "email"}),
    paths=(_EMAIL_STATE, _EMAIL_AT, _SMS_STATE),
    costly=_SMS_STATE,
    scopes=("read_customers",),
    consent=_customer_consent,
    # Shopify describes this filter as matching whole days, and a day can have 25 hours.
    filter_slack=25 * 3600,
)


def _money(name: str, bag: str, description: str = "") -> Column:
    return column(name, "decimal", f"{bag}.shopMoney.amount", description)


def _order_email(order: Json) -> str | None:
    email: str | None = order["email"] or _buyer_email(order)
    return email


def _order_consent(order: Json) -> Consent:
    address, buyers = _order_email(order), _buyer_email(order)
    if address and buyers and address.lower() == buyers.lower():
        return _consent(order["customer"]["defaultEmailAddress"])
    return Consent()


def _order_status(order: Json) -> str:
    return "cancelled" if order["cancelledAt"] else (order["displayFinancialStatus"] or "pending").lower()


_ORDER_ADDRESS = [column(name, "text", path) for name, path in (*_ADDRESS, ("phone", "phone"))]
_LINE = (
    column("id", "text", "id", convert=short_id),
    column("product_id", "text", "product.id", convert=short_id),
    column("variant_id", "text", "variant.id", convert=short_id),
    column("sku", "text", "sku"),
    column("title", "text", "title"),
    column("variant_title", "text", "variantTitle"),
    column("quantity", "integer", "currentQuantity"),
    column("ordered_quantity", "integer", "quantity"),
    _money("price", "originalUnitPriceSet"),
)

ORDERS = Stream(
    name="orders",
    type_name="Order",
    columns=(
        *_COMMON,
        column("name", "text", "name", "Such as #1001."),
        Column("email", "text", "The order's address, or else its customer's.", ("email",), _order_email),
        column("phone", "text", "phone"),
        column("customer_id", "text", "customer.id", "Null for a guest.", short_id),
        Column(
            "status",
            "text",
            "cancelled, or else the financial status: paid, pending, refunded, partially_refunded and so on.",
            ("cancelledAt", "displayFinancialStatus"),
            _order_status,
        ),
        column("fulfillment_status", "text", "displayFulfillmentStatus", convert=str.lower),
        column("processed_at", "datetime", "processedAt"),
        column("cancelled_at", "datetime", "cancelledAt"),
        _money("total", "currentTotalPriceSet", "After refunds."),
        _money("original_total", "totalPriceSet", "Before refunds."),
        _money("subtotal", "currentSubtotalPriceSet"),
        _money("tax", "currentTotalTaxSet"),
        _money("discount", "currentTotalDiscountsSet"),
        _money("shipping_price", "currentShippingPriceSet"),
        _money("refunded", "totalRefundedSet"),
        column("currency", "text", "currencyCode", "The shop's, which every amount is in."),
        column("coupons", "list", "discountCodes"),
        column("payment_methods", "list", "paymentGatewayNames"),
        column("source_name", "text", "sourceName", "Where it was placed, such as web or pos."),
        column("note", "text", "note"),
        column("test", "boolean", "test"),
        group("billing", "billingAddress", _ORDER_ADDRESS, "The billing address"),
        group("shipping", "shippingAddress", _ORDER_ADDRESS, "The shipping address"),
        group("lines", "lineItems.nodes", _LINE, "Every line", scope="read_products"),
    ),
    always=frozenset({"id", "updated_at", "created_at", "email"}),
    paths=("test", *(f"customer.{path}" for path in (_EMAIL, _EMAIL_STATE, _EMAIL_AT))),
    scopes=("read_orders", "read_customers"),
    consent=_order_consent,
    excluded=lambda order: "It is a test order." if order["test"] else None,
    nested="lineItems",
)

_IMAGE = "preview.image.url"
_image = at(_IMAGE)
_VARIANT = (
    column("id", "text", "id", convert=short_id),
    column("title", "text", "title"),
    column("sku", "text", "sku"),
    column("barcode", "text", "barcode"),
    column("price", "decimal", "price"),
    column("compare_at_price", "decimal", "compareAtPrice"),
    column("stock", "integer", "inventoryQuantity"),
    Column(
        "image_url",
        "text",
        "",
        (f"media.nodes.{_IMAGE}",),
        at("media.nodes", lambda media: _image(media[0]) if media else None),
    ),
)
_BARE_VARIANTS = group("variants", "variants.nodes", _VARIANT, "Every variant, with its url and")
_HIDDEN = {"DRAFT": "The product is a draft.", "ARCHIVED": "The product is archived."}


def _variants(product: Json) -> list[dict[str, Any]]:
    url = product["onlineStoreUrl"]
    variants: list[dict[str, Any]] = _BARE_VARIANTS.read(product)
    for variant in variants:
        variant["url"] = url and f"{url}?variant={variant['id']}"
        if not product["tracksInventory"]:
            variant["stock"] = None
    return variants


PRODUCTS = Stream(
    name="products",
    type_name="Product",
    columns=(
        *_COMMON,
        column("title", "text", "title"),
        column("handle", "text", "handle"),
        column("description", "text", "description", "As plain text."),
        column("description_html", "text", "descriptionHtml"),
        column("url", "text", "onlineStoreUrl", "Null unless it is in the online store."),
        column("image_url", "text", f"featuredMedia.{_IMAGE}"),
        column("vendor", "text", "vendor"),
        column("product_type", "text", "productType"),
        column("status", "text", "status", "active, unlisted, draft or archived.", str.lower),
        column("published_at", "datetime", "publishedAt"),
        column("price", "decimal", "priceRangeV2.minVariantPrice.amount", "The cheapest variant's."),
        Column(
            "sku",
            "text",
            "The first variant's.",
            ("variants.nodes.sku",),
            at("variants.nodes", lambda variants: variants[0]["sku"] if variants else None),
        ),
        Column(
            "stock",
            "integer",
            "Of all variants. Null if stock is not tracked.",
            ("totalInventory", "tracksInventory"),
            lambda product: product["totalInventory"] if product["tracksInventory"] else None,
        ),
        replace(
            _BARE_VARIANTS,
            paths=(*_BARE_VARIANTS.paths, "onlineStoreUrl", "tracksInventory"),
            read=_variants,
            parts=(*_BARE_VARIANTS.parts, "url"),
        ),
    ),
    always=frozenset({"id", "updated_at"}),
    paths=("status",),
    scopes=("read_products",),
    excluded=lambda product: _HIDDEN.get(product["status"]),
    nested="variants",
    # The documented default is active products alone, which would hide one that turns into a draft.
    terms="status:active,archived,draft,unlisted",
)

STREAMS = {stream.name: stream for stream in (CUSTOMERS, ORDERS, PRODUCTS)}
