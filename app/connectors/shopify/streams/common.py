"""Fields that several streams have."""

from datetime import datetime
from functools import cache

from phonenumbers import SUPPORTED_REGIONS

from app.connectors.shopify.streams.table import Column, choice, column, short_id
from app.contract import Channel, Consent, Json
from app.contract.fields import Tags

IDENTITY = (
    column("id", "text", "id", "Shopify's id, as opaque text.", short_id),
    column("created_at", "datetime", "createdAt"),
    column("updated_at", "datetime", "updatedAt"),
)
TAGS = column("tags", "list", "tags", convert=Tags)
EMAIL = "defaultEmailAddress.emailAddress"
EMAIL_STATE = "defaultEmailAddress.marketingState"
EMAIL_CONSENT_AT = "defaultEmailAddress.marketingUpdatedAt"
BUYERS_CONSENT = tuple(f"customer.{path}" for path in (EMAIL, EMAIL_STATE, EMAIL_CONSENT_AT))
# Shopify keeps images of up to 20 MB, and Brevo copies 5 MB at most. This many pixels always fit.
IMAGE_URL = "image.url(transform: {maxWidth: 1024, maxHeight: 1024})"

# Every country with a dialling code, and the few without.
_COUNTRIES = " ".join(sorted({*SUPPORTED_REGIONS, "AN", "BV", "GS", "HM", "PN", "TF", "UM", "ZZ"}))
_ADDRESS = {
    "address": "address1",
    "address2": "address2",
    "company": "company",
    "city": "city",
    "region": "province",
    "post_code": "zip",
    "country": "country",
}


def address(within: str = "", description: str = "") -> list[Column]:
    texts = [column(name, "text", within + path, description) for name, path in _ADDRESS.items()]
    return [*texts, choice("country_code", f"{within}countryCodeV2", _COUNTRIES, description, str.upper)]


def money(name: str, bag: str, description: str = "") -> Column:
    return column(name, "decimal", f"{bag}.shopMoney.amount", description)


LINE = (
    column("product_id", "text", "product.id", convert=short_id),
    column("variant_id", "text", "variant.id", convert=short_id),
    column("sku", "text", "sku"),
    column("title", "text", "title"),
    column("variant_title", "text", "variantTitle"),
    money("price", "originalUnitPriceSet"),
)


@cache
def _channels(email: str | None, sms: str | None) -> tuple[Channel, Channel]:
    """Those with a yes and those with a no. Any other state, such as pending, is neither."""

    def having(state: str) -> Channel:
        return Channel(Channel.EMAIL.value * (email == state) + Channel.SMS.value * (sms == state))

    return having("SUBSCRIBED"), having("UNSUBSCRIBED")


def consent_of(email: Json, sms: str | None = None, unread: Channel = Channel.NONE) -> Consent:
    state = email and email["marketingState"]
    given = email["marketingUpdatedAt"] if state == "SUBSCRIBED" else None
    granted, withdrawn = _channels(state, sms)
    return Consent(granted, withdrawn, unread, at=datetime.fromisoformat(given) if given else None)
