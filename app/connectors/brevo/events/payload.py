"""A custom event as Brevo takes it. Every mapped name but two is one of its properties."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import orjson

from app.connectors.brevo.ecommerce import optional, present, required
from app.connectors.brevo.options import NAME
from app.contract import Field, Finding, Inspection, Invalid, Json, Shaped, Unfit
from app.kit import values

# The property by which an event is recognised when it is read back.
KEY = "delivery_key"
FIELDS = (
    Field("email", "text", "Required"),
    Field("event_date", "datetime", "When it happened. Any other name is a property of the event."),
)
# Each name, and the field of a checkout that fills it.
_CHECKOUT = {
    "checkout_id": "id",
    "url": "recovery_url",
    "total": "total",
    "currency": "currency",
    "items": "lines",
}
# Brevo takes 50 KB of properties, and the key needs some of that.
_MAX_BYTES = 49_000


def fit(mapping: Mapping[str, str] | None, fields: Sequence[Field]) -> Inspection:
    """A mapping adds to the default, and overrides single entries of it."""
    offered = {field.name for field in fields}
    filled = {"email": "email"} if "email" in offered or not fields else {}
    if "updated_at" in offered:
        filled["event_date"] = "updated_at"
    if offered.issuperset(_CHECKOUT.values()):
        filled |= _CHECKOUT
    filled |= mapping or {}
    if "email" not in filled:
        message = 'An event needs its contact\'s address. Add "email" to the mapping.'
        raise Invalid("invalid_rule", message, field="rule.mapping.email")
    message = f"A property's name has only letters, digits, - and _, and cannot be {KEY}."
    findings = [
        Finding("invalid_property", message, f"rule.mapping.{name}", blocking=True)
        for name in filled
        if name == KEY or not re.fullmatch(NAME, name)
    ]
    return Inspection(filled, None, findings)


def shape(event_name: str, data: Mapping[str, Any]) -> Shaped:
    email = required(data, "email", values.email)
    names = [name for name in data if name not in ("email", "event_date")]
    properties = present({name: optional(data, name, _property) for name in names})
    event = {
        "event_name": event_name,
        "identifiers": {"email_id": email},
        "event_date": optional(data, "event_date", values.moment),
        "event_properties": properties,
    }
    return Shaped(present(event), (email,), _shorten(properties))


def _property(value: object) -> Json:
    """Brevo's types have no decimal number at this level, so an amount goes as exact text."""
    return values.text(value) if isinstance(value, Decimal | float) else _nested(value)


def _nested(value: object) -> Json:
    match value:
        case None | bool() | str():
            return value
        case int() | float() | Decimal():
            return values.number(value)
        case datetime():
            return values.moment(value)
        case Mapping():
            return present({str(name): _nested(item) for name, item in value.items()})
        case list() | tuple():
            return [_nested(item) for item in value]
    return values.text(value)


def _shorten(properties: dict[str, Json]) -> str | None:
    """A very full cart still gets its mail, with the items that fit. Returns a note if any were left out."""
    over = len(orjson.dumps(properties)) - _MAX_BYTES
    if over <= 0:
        return None
    items = properties.get("items")
    while over > 0 and isinstance(items, list) and len(items) > 1:
        over -= len(orjson.dumps(items.pop())) + 1
    if over > 0:
        raise Unfit("The event's properties are larger than the 50 KB that Brevo takes. Map less.")
    return "The last of its items were left out, since Brevo takes 50 KB of properties."
