"""A product's fields."""

from dataclasses import replace
from typing import Any

from app.connectors.shopify.streams.common import IDENTITY, IMAGE_URL, TAGS
from app.connectors.shopify.streams.table import Column, Stream, at, choice, column, group, short_id
from app.contract import Json

_IMAGE = f"preview.{IMAGE_URL}"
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


def _stock(product: Json) -> int | None:
    """The product's own `totalInventory` can lag behind its variants."""
    if not product["tracksInventory"]:
        return None
    return sum(variant["inventoryQuantity"] or 0 for variant in product["variants"]["nodes"])


PRODUCTS = Stream(
    name="products",
    type_name="Product",
    columns=(
        *IDENTITY,
        TAGS,
        column("title", "text", "title"),
        column("handle", "text", "handle"),
        column("description", "text", "description", "As plain text."),
        column("description_html", "text", "descriptionHtml"),
        column("url", "text", "onlineStoreUrl", "Null unless it is in the online store."),
        column("image_url", "text", f"featuredMedia.{_IMAGE}"),
        column("vendor", "text", "vendor"),
        column("product_type", "text", "productType"),
        choice("status", "status", "active unlisted draft archived"),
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
            ("variants.nodes.inventoryQuantity", "tracksInventory"),
            _stock,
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
