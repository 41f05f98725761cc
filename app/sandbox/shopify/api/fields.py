"""Where each field's value comes from.

A field in neither table is the dictionary's key of that name, or the record's attribute in snake case.
"""

import html
import re
import zlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache, partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from app.sandbox.shopify.api import metafields
from app.sandbox.shopify.api.mutations import MUTATIONS
from app.sandbox.shopify.api.paging import list_page
from app.sandbox.shopify.api.read import Read
from app.sandbox.shopify.records import Json, Line, Order, Product, Refund, Variant, gid
from app.sandbox.shopify.schema import SUPPORTED_VERSIONS

Getter = Callable[[Any], Any]
Resolver = Callable[[Read, Json, Any], Any]
UNPAID = (None, "AUTHORIZED", "EXPIRED", "PENDING", "VOIDED")


class Part(NamedTuple):
    """A line or refund with its order, which knows the currencies."""

    id: int
    item: Any
    order: Order


class Media(NamedTuple):
    id: int
    url: str


def _money(amount: Decimal | str, currency: str) -> Json:
    # Amounts lose their trailing zeros but keep one place: "10.0", "19.9", "1.234".
    whole, _, places = f"{Decimal(amount):f}".partition(".")
    return {"amount": f"{whole}.{places.rstrip('0') or '0'}", "currencyCode": currency}


def _bag(order: Order, amount: Decimal | str) -> Json:
    presented = Decimal(amount) * Decimal(order.presentment_rate)
    return {
        "shopMoney": _money(amount, order.currency),
        "presentmentMoney": _money(presented, order.presentment_currency or order.currency),
    }


def _parts(order: Order, items: list[Line] | list[Refund]) -> list[Part]:
    return [Part(item.id, item, order) for item in items]


def _received(order: Order) -> Decimal:
    return Decimal(0) if order.financial_status in UNPAID else order.total


def _unit_price(line: Part) -> Json:
    return _bag(line.order, line.item.price)


def _line_total(line: Part) -> Json:
    return _bag(line.order, Decimal(line.item.price) * line.item.quantity)


def _unit_price_after_discounts(line: Part) -> Json:
    price, discount = Decimal(line.item.price), Decimal(line.order.discount)
    if discount:
        price = round(price * line.order.subtotal / (line.order.subtotal + discount), 2)
    return _bag(line.order, price)


def _full_name(first: str | None, last: str | None) -> str | None:
    return " ".join(filter(None, (first, last))) or None


def _media(owner: Product | Variant | None) -> Media | None:
    return Media(zlib.crc32(owner.image.encode()), owner.image) if owner and owner.image else None


def _image(media: Media | None) -> Json | None:
    return None if media is None else {"url": media.url, "altText": None}


def _address_part(name: str, address: Mapping[str, str | None]) -> str | None:
    return address.get(name)


def _image_url(_: Read, args: Json, image: Json) -> str:
    """A transformed image has its greatest size in its name."""
    url: str = image["url"]
    if not (size := args.get("transform")):
        return url
    stem, _dot, ending = url.rpartition(".")
    return f"{stem}_{size.get('maxWidth', '')}x{size.get('maxHeight', '')}.{ending}"


def _shop(read: Read, _: Json, __: None) -> Json:
    store, settings = read.store, read.settings
    return {
        "id": f"gid://shopify/Shop/{store.id}",
        "name": settings.name,
        "email": f"owner@{store.host}",
        "myshopifyDomain": store.domain,
        "currencyCode": settings.currency,
        "ianaTimezone": settings.timezone,
        "primaryDomain": {"id": f"gid://shopify/Domain/{store.id}", "host": store.host, "url": store.url},
        "url": store.url,
        "plan": {
            "publicDisplayName": settings.plan.title(),
            "shopifyPlus": settings.plan == "plus",
            "partnerDevelopment": settings.development_store,
        },
    }


def _channel(channel: str, read: Read, _: Json, customer: Any) -> Any:
    if customer.email if channel == "email" else customer.phone:
        return customer
    return read.consent(customer, channel)


def _product(read: Read, line: Part) -> Any:
    return read.by_id(read.store.tables["products"], line.item.product)


def _variant(read: Read, _: Json, line: Part) -> Variant | None:
    variants = product.variants if (product := _product(read, line)) else ()
    return next((variant for variant in variants if variant.id == line.item.variant), None)


def _parent(read: Read, variant: Variant) -> Any:
    return read.store.tables["products"].rows[variant.product]


def _price_range(read: Read, _: Json, product: Product) -> Json:
    prices = [Decimal(variant.price) for variant in product.variants] or [Decimal(0)]
    currency = read.settings.currency
    return {
        "minVariantPrice": _money(min(prices), currency),
        "maxVariantPrice": _money(max(prices), currency),
    }


def _on_sale(product: Product) -> bool:
    return product.published and product.status in ("ACTIVE", "UNLISTED")


_IDS: dict[str, Getter] = {"id": gid, "legacyResourceId": attrgetter("id")}

GETTERS: dict[str, dict[str, Getter]] = {
    "Customer": _IDS
    | {
        "displayName": lambda c: _full_name(c.first_name, c.last_name) or c.email or c.phone or "",
        "defaultAddress": attrgetter("address"),
        "verifiedEmail": lambda c: c.email is not None,
        "taxExempt": lambda _: False,
        "dataSaleOptOut": lambda _: False,
    },
    "CustomerEmailAddress": {
        "emailAddress": attrgetter("email"),
        "validFormat": lambda c: "@" in c.email,
        "marketingOptInLevel": attrgetter("opt_in_level"),
        "marketingUpdatedAt": attrgetter("email_consent_at"),
        "marketingUnsubscribeUrl": lambda c: f"https://shop.example/unsubscribe/{c.id}",
        "openTrackingLevel": lambda _: "UNKNOWN",
    },
    "CustomerPhoneNumber": {"phoneNumber": attrgetter("phone"), "smsMarketingConsent": lambda c: c},
    "CustomerSmsMarketingConsent": {
        "updatedAt": attrgetter("sms_consent_at"),
        "collectedFrom": lambda c: "SHOPIFY" if c.sms_consent_at else None,
    },
    "MailingAddress": {
        "name": lambda address: _full_name(address.get("first_name"), address.get("last_name")),
        "countryCodeV2": partial(_address_part, "country_code"),
    },
    "Order": _IDS
    | {
        "name": lambda o: f"#{o.number}",
        "closed": lambda o: o.closed_at is not None,
        "customerLocale": lambda _: "en",
        "customerAcceptsMarketing": attrgetter("accepts_marketing"),
        "customAttributes": lambda _: [],
        "displayFinancialStatus": attrgetter("financial_status"),
        "displayFulfillmentStatus": attrgetter("fulfillment_status"),
        "discountCode": lambda o: next(iter(o.discount_codes), None),
        "paymentGatewayNames": lambda o: ["bogus" if o.test else "shopify_payments"],
        "statusPageUrl": lambda o: f"https://shop.example/orders/{o.id}",
        "currencyCode": attrgetter("currency"),
        "presentmentCurrencyCode": lambda o: o.presentment_currency or o.currency,
        "taxesIncluded": lambda _: False,
        "subtotalPriceSet": lambda o: _bag(o, o.subtotal),
        "totalDiscountsSet": lambda o: _bag(o, o.discount),
        "totalTaxSet": lambda o: _bag(o, o.tax),
        "totalShippingPriceSet": lambda o: _bag(o, o.shipping),
        "totalPriceSet": lambda o: _bag(o, o.total),
        "originalTotalPriceSet": lambda o: _bag(o, o.total),
        "currentSubtotalPriceSet": lambda o: _bag(o, max(o.subtotal - o.refunded, Decimal(0))),
        "currentTotalDiscountsSet": lambda o: _bag(o, o.discount),
        "currentTotalTaxSet": lambda o: _bag(o, o.tax),
        "currentShippingPriceSet": lambda o: _bag(o, o.shipping),
        "currentTotalPriceSet": lambda o: _bag(o, o.total - o.refunded),
        "totalReceivedSet": lambda o: _bag(o, _received(o)),
        "totalRefundedSet": lambda o: _bag(o, o.refunded),
        "netPaymentSet": lambda o: _bag(o, _received(o) - o.refunded),
        "subtotalLineItemsQuantity": lambda o: sum(line.quantity for line in o.lines),
        "currentSubtotalLineItemsQuantity": lambda o: sum(
            line.quantity - line.refunded_quantity for line in o.lines
        ),
    },
    "LineItem": {
        "id": lambda line: gid(line.item),
        "name": lambda line: " - ".join(filter(None, (line.item.title, line.item.variant_title))),
        "currentQuantity": lambda line: line.item.quantity - line.item.refunded_quantity,
        "originalUnitPriceSet": _unit_price,
        "originalTotalSet": _line_total,
        # These leave out the order's own discount.
        "discountedUnitPriceSet": _unit_price,
        "discountedTotalSet": _line_total,
        "totalDiscountSet": lambda line: _bag(line.order, "0"),
        "discountedUnitPriceAfterAllDiscountsSet": _unit_price_after_discounts,
    },
    "AbandonedCheckout": {
        "id": gid,
        "name": lambda c: f"#{c.id}",
        "subtotalPriceSet": lambda c: _bag(c, c.total),
        "totalDiscountSet": lambda c: _bag(c, c.discount),
        "totalPriceSet": lambda c: _bag(c, c.total),
    },
    "AbandonedCheckoutLineItem": {"originalUnitPriceSet": _unit_price},
    "MetafieldDefinition": {},
    "Refund": {
        "id": lambda refund: gid(refund.item),
        "totalRefundedSet": lambda refund: _bag(refund.order, refund.item.amount),
    },
    "Product": _IDS
    | {
        "publishedAt": lambda p: p.created_at if _on_sale(p) else None,
        "descriptionHtml": lambda p: f"<p>{html.escape(p.description)}</p>" if p.description else "",
        "featuredMedia": _media,
        "tracksInventory": lambda p: any(variant.inventory_quantity is not None for variant in p.variants),
        "hasOnlyDefaultVariant": lambda p: [variant.title for variant in p.variants] == ["Default Title"],
        "variantsCount": lambda p: {"count": len(p.variants), "precision": "EXACT"},
    },
    "ProductVariant": _IDS
    | {
        "availableForSale": lambda v: v.inventory_quantity is None or v.inventory_quantity > 0,
        "selectedOptions": lambda v: [{"name": "Title", "value": v.title}],
    },
    "MediaImage": {
        "id": lambda media: f"gid://shopify/MediaImage/{media.id}",
        "alt": lambda _: "",
        "image": _image,
        "preview": lambda media: {"image": _image(media)},
    },
}

_SALE: dict[str, Resolver] = {
    "customer": lambda read, _, sale: read.by_id(read.store.tables["customers"], sale.customer),
    "lineItems": lambda _, args, sale: list_page(_parts(sale, sale.lines), args),
}
_LINE: dict[str, Resolver] = {
    "product": lambda read, _, line: _product(read, line),
    "variant": _variant,
    "image": lambda read, _, line: _image(_media(_product(read, line))),
}

RESOLVERS: dict[str, dict[str, Resolver]] = {
    "QueryRoot": {
        "shop": _shop,
        "currentAppInstallation": lambda read, _, __: {
            "id": f"gid://shopify/AppInstallation/{read.store.id}",
            "accessScopes": [{"handle": scope} for scope in read.scopes],
        },
        "publicApiVersions": lambda *_: [
            {"handle": version, "displayName": version, "supported": True} for version in SUPPORTED_VERSIONS
        ],
        "node": lambda read, args, _: read.node(args["id"]),
        "nodes": lambda read, args, _: read.nodes(args["ids"]),
        "customer": lambda read, args, _: read.node(args["id"], "Customer"),
        "order": lambda read, args, _: read.node(args["id"], "Order"),
        "product": lambda read, args, _: read.node(args["id"], "Product"),
        "customers": lambda read, args, _: read.page("customers", args),
        "orders": lambda read, args, _: read.page("orders", args),
        "products": lambda read, args, _: read.page("products", args),
        "abandonedCheckouts": lambda read, args, _: read.page("abandonedCheckouts", args),
        "abandonedCheckoutsCount": lambda read, args, _: read.count("abandonedCheckoutsCount", args),
        "metafieldDefinitions": metafields.definitions,
        "customersCount": lambda read, args, _: read.count("customersCount", args),
        "ordersCount": lambda read, args, _: read.count("ordersCount", args),
        "productsCount": lambda read, args, _: read.count("productsCount", args),
    },
    "Mutation": MUTATIONS,
    "Image": {"url": _image_url},
    "Customer": {
        "defaultEmailAddress": partial(_channel, "email"),
        "defaultPhoneNumber": partial(_channel, "sms"),
        "amountSpent": lambda read, _, c: _money(c.amount_spent, read.settings.currency),
        "lastOrder": lambda read, _, c: read.by_id(read.store.tables["orders"], c.last_order),
        "metafield": metafields.metafield,
    },
    "CustomerEmailAddress": {"marketingState": lambda read, _, c: read.consent(c, "email")},
    "CustomerSmsMarketingConsent": {"state": lambda read, _, c: read.consent(c, "sms")},
    "Order": {
        **_SALE,
        "refunds": lambda _, args, o: _parts(o, o.refunds[: args.get("first")]),
        "metafield": metafields.metafield,
    },
    "AbandonedCheckout": {
        **_SALE,
        "abandonedCheckoutUrl": lambda read, _, c: f"{read.store.url}/checkouts/{c.id}/recover",
    },
    "LineItem": _LINE,
    "AbandonedCheckoutLineItem": _LINE,
    "Product": {
        "description": lambda _, args, p: p.description[: args.get("truncateAt")],
        "onlineStoreUrl": lambda read, _, p: f"{read.store.url}/products/{p.handle}" if _on_sale(p) else None,
        "priceRangeV2": _price_range,
        "variants": lambda _, args, p: list_page(p.variants, args),
        "metafield": metafields.metafield,
    },
    "ProductVariant": {
        "product": lambda read, _, v: _parent(read, v),
        "displayName": lambda read, _, v: f"{_parent(read, v).title} - {v.title}",
        "media": lambda _, args, v: list_page([_media(v)] if v.image else [], args),
    },
}


def getter(read: Read, parent: str, field: str, args: Json) -> Getter:
    if resolver := RESOLVERS.get(parent, {}).get(field):
        return partial(resolver, read, args)
    return _plain_getter(parent, field)


@cache
def _plain_getter(parent: str, field: str) -> Getter:
    if found := GETTERS.get(parent, {}).get(field):
        return found
    snake = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", field)
    if parent == "MailingAddress":
        return partial(_address_part, snake)
    if parent in ("LineItem", "AbandonedCheckoutLineItem", "Refund"):
        return attrgetter(f"item.{snake}")
    if parent in GETTERS or parent.endswith("Connection"):
        return attrgetter(snake)
    return itemgetter(field)
