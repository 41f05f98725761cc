"""How each PostgreSQL type is selected so that its value arrives exactly."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from asyncpg.types import Type

from app.contract import FieldType, Json, to_json

_TEXT = ("text", "varchar", "bpchar", "name", "citext")
_NATIVE: dict[str, FieldType] = {"bool": "boolean", "int2": "integer", "int4": "integer", "int8": "integer"}
# No setting of the server changes these.
_SPELLINGS = {"money": "{}::numeric::text", "timestamptz": "({} AT TIME ZONE 'UTC')::text"}
_NARROW = ("uuid", "interval", "timetz", "inet")
# In JSON their elements would have a currency sign or padding, which a single value has not.
_RECAST = {"money[]": "numeric[]", "bpchar[]": "text[]"}


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    # Its name in our statements, which no name of the tenant's can clash with or break out of.
    ref: str
    # The type as the server spells it in a cast.
    cast: str
    type: FieldType
    value: str
    # Turns the selected text into the value.
    parse: Callable[[str], Any] | None = None
    # Its size has no small bound.
    wide: bool = False
    can_be_empty: bool = False

    @property
    def text(self) -> str:
        """A spelling that casts back, and that no setting of the server changes."""
        if self.cast == "timestamp with time zone":
            return f"({self.ref} AT TIME ZONE 'UTC')::text || '+00'"
        return _as_text(self.ref, self.cast)


def plan_column(name: str, position: int, type: Type, cast: str, *, is_row: bool) -> Column:
    ref = f"c{position}"
    if type.schema == "pg_catalog" and type.name in _NATIVE:
        return Column(name, ref, cast, _NATIVE[type.name], ref)
    if type.schema == "pg_catalog" and type.name in _SPELLED:
        kind, parse = _SPELLED[type.name]
        value = _SPELLINGS.get(type.name, "{}::text").format(ref)
        return Column(name, ref, cast, kind, value, parse)
    if type.name in ("json", "jsonb"):
        return Column(name, ref, cast, "any", f"{ref}::text", parse=_parse_json, wide=True)
    if is_row or type.kind == "array":
        value = f"{ref}::{_RECAST[cast]}" if cast in _RECAST else ref
        parse = _parse_decimals if _RECAST.get(cast, cast) == "numeric[]" else _parse_json
        kind = "object" if is_row else "list"
        return Column(name, ref, cast, kind, f"to_json({value})::text", parse=parse, wide=True)
    wide = type.name not in _NARROW
    return Column(name, ref, cast, "text", _as_text(ref, cast), wide=wide, can_be_empty=type.name in _TEXT)


def _as_text(ref: str, cast: str) -> str:
    """A cast would add /32 to an address, which PostgreSQL prints without."""
    return f"abbrev({ref})" if cast == "inet" else f"{ref}::text"


def _decimal(text: str) -> Decimal | str:
    return Decimal(text) if text[-1] <= "9" else text


def _float(text: str) -> float | str:
    return float(text) if text[-1] <= "9" else text


def _time(text: str) -> time | str:
    return time.fromisoformat(text) if text < "24" else text


def _instant(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text + "Z")
    except ValueError:
        return text


def _calendar(kind: type[date]) -> Callable[[str], date | str]:
    def parse(text: str) -> date | str:
        try:
            return kind.fromisoformat(text)
        except ValueError:
            return text

    return parse


# These are several times cheaper to fetch as text, and most rows are never parsed.
# What Python cannot hold, such as `NaN`, `infinity` or a year BC, stays text.
_SPELLED: dict[str, tuple[FieldType, Callable[[str], Any]]] = {
    "numeric": ("decimal", _decimal),
    "money": ("decimal", _decimal),
    "float4": ("decimal", _float),
    "float8": ("decimal", _float),
    "date": ("date", _calendar(date)),
    "timestamp": ("datetime", _calendar(datetime)),
    "timestamptz": ("datetime", _instant),
    "time": ("text", _time),
}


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
