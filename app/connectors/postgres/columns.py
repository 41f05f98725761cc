"""How each PostgreSQL type is selected so that its value arrives exactly."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from asyncpg.types import Type

from app.contract import FieldType, Json, to_json

_TEXT = ("text", "varchar", "bpchar", "name", "citext")
# By type: what it is, how it is selected, and which of its values Python can hold. Others arrive as text.
_NATIVE: dict[str, tuple[FieldType, str, str | None]] = {
    "bool": ("boolean", "{0}", None),
    "int2": ("integer", "{0}", None),
    "int4": ("integer", "{0}", None),
    "int8": ("integer", "{0}", None),
    "numeric": ("decimal", "{0}", "{0} - {0} = 0"),
    "money": ("decimal", "{0}::numeric", None),
    "float4": ("decimal", "{0}::text::float8", "{0} - {0} = 0"),
    "float8": ("decimal", "{0}", "{0} - {0} = 0"),
    "date": ("date", "{0}", "{0} BETWEEN '0001-01-01' AND '9999-12-31'"),
    "timestamp": ("datetime", "{0}", "{0} >= '0001-01-01' AND {0} < '10000-01-01'"),
    "timestamptz": ("datetime", "{0}", "{0} >= '0001-01-01 00:00Z' AND {0} < '10000-01-01 00:00Z'"),
    "time": ("text", "{0}", "{0} < '24:00'"),
}
_NARROW = ("uuid", "interval", "timetz", "inet")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    # Its name in our statements, which no name of the tenant's can clash with or break out of.
    ref: str
    # The type as the server spells it in a cast.
    cast: str
    type: FieldType
    value: str
    holds: str | None = None
    parse: Callable[[str], Any] | None = None
    # Its size has no small bound.
    wide: bool = False
    can_be_empty: bool = False

    @property
    def text(self) -> str:
        """A spelling that casts back, and that no setting of the server changes."""
        if self.cast == "timestamp with time zone":
            return f"({self.ref} AT TIME ZONE 'UTC')::text || '+00'"
        return f"{self.ref}::text"


def plan_column(name: str, position: int, type: Type, cast: str) -> Column:
    ref = f"c{position}"
    if type.schema == "pg_catalog" and type.name in _NATIVE:
        kind, value, holds = _NATIVE[type.name]
        return Column(name, ref, cast, kind, value.format(ref), holds and holds.format(ref))
    if type.name in ("json", "jsonb"):
        return Column(name, ref, cast, "any", f"{ref}::text", parse=_parse_json, wide=True)
    if type.kind in ("array", "composite") or type.name == "record":
        parse = _parse_decimals if cast == "numeric[]" else _parse_json
        kind = "list" if type.kind == "array" else "object"
        return Column(name, ref, cast, kind, f"to_json({ref})::text", parse=parse, wide=True)
    wide = type.name not in _NARROW
    return Column(name, ref, cast, "text", f"{ref}::text", wide=wide, can_be_empty=type.name in _TEXT)


def _whole(text: str) -> int | Decimal:
    return int(text) if len(text) < 21 and -(2**63) <= int(text) < 2**64 else Decimal(text)


def _fraction(text: str) -> float | Decimal | str:
    """A float where that loses nothing, so that it is still a number in the JSON that we send."""
    exact = Decimal(text)
    if Decimal(repr(float(text))) == exact:
        return float(text)
    return exact if abs(exact.adjusted()) < 1000 else text


_JSON = json.JSONDecoder(parse_int=_whole, parse_float=_fraction)
_parse_decimals = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode


def _parse_json(text: str) -> Json:
    value = _JSON.decode(text)
    to_json([[[value]]])  # raises for what no payload can hold: half a character, or very deep nesting
    return value
