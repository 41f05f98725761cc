"""An order as Brevo takes it."""

from collections.abc import Mapping
from typing import Any

from app.connectors.brevo.ecommerce import Slot, meta_info, objects, optional, present, required
from app.contract import Json, Shaped, Unfit
from app.kit import values

SLOTS = (
    Slot("id", "text", "id", required=True),
    Slot("email", "text", "email"),
    Slot("phone", "text", "phone"),
    Slot("createdAt", "datetime", "created_at", required=True, from_shop="processed_at"),
    Slot("updatedAt", "datetime", "updated_at"),
    Slot("status", "text", "status", required=True),
    Slot("amount", "decimal", "total", required=True),
    Slot("products", "list", "lines"),
    Slot("coupons", "list", "coupons"),
    Slot("billing", "object", "billing"),
    Slot("storeId", "text"),
)
BILLING = {
    "address": "address",
    "city": "city",
    "region": "region",
    "postCode": "post_code",
    "countryCode": "country_code",
    "phone": "phone",
}


def shape(data: Mapping[str, Any]) -> Shaped:
    created = required(data, "createdAt", values.moment)
    order = {
        "id": required(data, "id", values.text),
        "identifiers": _buyer(data),
        "createdAt": created,
        "updatedAt": optional(data, "updatedAt", values.moment) or created,
        "status": required(data, "status", values.text),
        "amount": required(data, "amount", values.number),
        "products": [_line(line) for line in optional(data, "products", objects) or ()],
        "coupons": optional(data, "coupons", values.texts) or None,
        "billing": optional(data, "billing", _billing) or None,
        "storeId": optional(data, "storeId", values.text),
        "metaInfo": meta_info(data) or None,
    }
    return Shaped(present(order))


def _buyer(data: Mapping[str, Any]) -> dict[str, str]:
    """One identifier only: a phone number beside the email could name another contact."""
    if email := optional(data, "email", values.email):
        return {"email_id": email}
    if phone := optional(data, "phone", values.phone):
        return {"phone_id": phone}
    raise Unfit("The order has no email and no usable phone number, and Brevo needs one to name its buyer.")


def _line(line: Mapping[str, Any]) -> dict[str, Json]:
    within = "A line's "
    quantity = required(line, "quantity", values.number, within)
    # A custom line, or one whose product is gone, has no product id.
    names = (optional(line, name, values.text, within) for name in ("product_id", "sku", "title"))
    return present(
        {
            "productId": next(filter(None, names), "unknown"),
            "variantId": optional(line, "variant_id", values.text, within),
            "price": required(line, "price", values.number, within),
            "quantity" if isinstance(quantity, int) else "quantityFloat": quantity,
        }
    )


def _billing(billing: object) -> dict[str, Json]:
    if not isinstance(billing, Mapping):
        raise ValueError("is not an object")
    return present({name: optional(billing, own, values.text, "billing.") for name, own in BILLING.items()})
