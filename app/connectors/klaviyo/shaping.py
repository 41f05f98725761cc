"""A profile's values as one flat mapping, and as Klaviyo nests them. No I/O."""

from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import orjson

from app.contract import Field, Finding, Json, Shaped, Unfit
from app.contract.fields import as_typed
from app.kit import values

# Klaviyo matches a profile on these as it does on the address.
IDENTIFIERS = ("phone_number", "external_id")
PLAIN = (*IDENTIFIERS, "first_name", "last_name", "organization", "title", "locale", "image")
LOCATION = ("address1", "address2", "city", "region", "zip", "country", "timezone", "latitude", "longitude")
OWN = {"email", *PLAIN, *LOCATION}
DEFAULTS = ("email", "first_name", "last_name")
FIELDS = [
    Field("email", "text", "The profile's address"),
    *(Field(name, "text") for name in PLAIN),
    *(Field(name, "text", "Part of the profile's location") for name in LOCATION),
]
# Klaviyo's 100 KB, less what a request wraps around the values.
_MOST_BYTES = 99_000


def findings(mapping: Mapping[str, str]) -> list[Finding]:
    return [
        Finding(
            "attribute_reserved",
            f"{name} cannot be mapped: Klaviyo keeps names that start with $ for itself, consent among them.",
            f"rule.mapping.{name}",
            blocking=True,
        )
        for name in mapping
        if name.startswith("$")
    ]


def _property(value: object) -> Json:
    match value:
        case None | bool():
            return value
        case str():
            return value.strip()
        case int() | float() | Decimal():
            return values.number(value)
        case datetime():
            return values.moment(value)
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return [_property(item) for item in value]
        case dict():
            return {str(name): _property(item) for name, item in value.items()}
    return values.text(value)


def shape(data: Mapping[str, Any]) -> Shaped:
    """An empty value is None."""
    email = values.converted("email", values.email, data.get("email"))
    shaped: dict[str, Json] = {}
    note = None
    for name, value in data.items():
        if name == "email":
            shaped[name] = email
        elif values.blank(value) or value == []:
            shaped[name] = None
        elif name == "phone_number":
            shaped[name] = values.phone(as_typed(data, name))
            note = None if shaped[name] else f"{name} was left out: it is not a number with a country code."
        elif name in OWN:
            shaped[name] = values.converted(name, values.text, as_typed(data, name)).strip()
        else:
            shaped[name] = values.converted(name, _property, value)
    if len(orjson.dumps(shaped)) > _MOST_BYTES:
        raise Unfit("The profile is larger than the 100 KB that Klaviyo takes.")
    return Shaped(shaped, (email,), note)


def filled_values(data: Mapping[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in data.items() if value not in (None, "", []) and name != "email"}


def stored_values(attributes: Mapping[str, Any]) -> dict[str, Json]:
    location = attributes.get("location") or {}
    return filled_values(
        (attributes.get("properties") or {})
        | {name: attributes.get(name) for name in PLAIN}
        | {name: None if location.get(name) is None else str(location[name]) for name in LOCATION}
    )


def resource(flat: Mapping[str, Json], profile_id: str | None = None) -> dict[str, Json]:
    """None clears a value, except in a bulk import."""
    attributes: dict[str, Json] = {}
    unset = []
    for name, value in flat.items():
        if name in LOCATION:
            attributes.setdefault("location", {})[name] = value
        elif name in OWN:
            attributes[name] = value
        elif value is None:
            unset.append(name)
        else:
            attributes.setdefault("properties", {})[name] = value
    made: dict[str, Json] = {"type": "profile", "attributes": attributes}
    if unset:
        made["meta"] = {"patch_properties": {"unset": unset}}
    return made | {"id": profile_id} if profile_id else made
