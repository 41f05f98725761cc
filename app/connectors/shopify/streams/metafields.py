"""A customer's metafields: `custom.tier` becomes the field `metafields.custom.tier`, in its own type."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import orjson

from app.connectors.shopify.streams.table import Column, Reader
from app.contract import Field, FieldType, Json


def _moment(text: str) -> datetime:
    """Shopify takes a time without a zone to be in UTC."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


# By Shopify's name for the type. Any other is text.
_TYPES: dict[str, tuple[FieldType, Reader]] = {
    "boolean": ("boolean", lambda text: {"true": True, "false": False}[text]),
    "number_integer": ("integer", int),
    "number_decimal": ("decimal", Decimal),
    "date": ("date", date.fromisoformat),
    "date_time": ("datetime", _moment),
    "money": ("decimal", lambda text: Decimal(str(orjson.loads(text)["amount"]))),
    "rating": ("decimal", lambda text: Decimal(str(orjson.loads(text)["value"]))),
    "json": ("any", orjson.loads),
    **dict.fromkeys(("dimension", "volume", "weight", "link"), ("object", orjson.loads)),
}
_TEXT: tuple[FieldType, Reader] = ("text", str)


def _typed(kind: str, text: str) -> Any:
    """A value that is older than its definition may not fit it. It stays text, and fails only its record."""
    try:
        if not kind.startswith("list."):
            return _TYPES.get(kind, _TEXT)[1](text)
        spelt = (
            item if isinstance(item, str) else orjson.dumps(item).decode() for item in orjson.loads(text)
        )
        return [_typed(kind.removeprefix("list."), item) for item in spelt]
    except (ValueError, ArithmeticError, LookupError, TypeError):
        return text


def column_of(names: Sequence[str]) -> Column:
    asked = {f"metafield{number}": name.split(".") for number, name in enumerate(names)}
    paths = tuple(
        f'{alias}: metafield(namespace: "{namespace}", key: "{key}").{part}'
        for alias, (namespace, key) in asked.items()
        for part in ("type", "value")
    )

    def read(customer: Json) -> dict[str, dict[str, Any]]:
        values: dict[str, dict[str, Any]] = {}
        for alias, (namespace, key) in asked.items():
            found = customer[alias]
            values.setdefault(namespace, {})[key] = found and _typed(found["type"], found["value"])
        return values

    return Column("metafields", "object", "By namespace, and then by key.", paths, read)


def field_of(name: str, kind: str | None, description: str = "") -> Field:
    """`kind` is None for a metafield that the shop does not define."""
    if kind is None:
        return Field(f"metafields.{name}", "any", "The shop does not define it.", guessed=True)
    type: FieldType = "list" if kind.startswith("list.") else _TYPES.get(kind, _TEXT)[0]
    return Field(f"metafields.{name}", type, description)
