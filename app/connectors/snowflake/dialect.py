"""Snowflake's SQL, and how each of its types is selected so that the value arrives exactly."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from app.contract import FieldType, Json
from app.kit.sql import parsers
from app.kit.sql.dialect import Column, Dialect

# Times are selected as text, in these spellings whatever the account's own are.
FORMATS = {
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF9",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF9",
    "BINARY_OUTPUT_FORMAT": "HEX",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
}
_PARSED: dict[str, tuple[FieldType, Callable[[str], Any]]] = {
    "DATE": ("date", parsers.day),
    "TIME": ("text", parsers.time_of_day),
    "TIMESTAMP_NTZ": ("datetime", parsers.local_time),
    "DECFLOAT": ("decimal", parsers.decimal),
}
_DOCUMENTS: dict[str, FieldType] = {"VARIANT": "any", "OBJECT": "object", "MAP": "object", "ARRAY": "list"}
_INSTANTS = ("TIMESTAMP_TZ", "TIMESTAMP_LTZ")
_UNQUOTED = re.compile(r"[A-Z_][A-Z0-9_$]*")
_STRING_OR_UNDEFINED = re.compile(r'("(?:[^"\\]++|\\.)*+")|undefined')


class Snowflake(Dialect):
    def column(self, name: str, position: int, type: str, scale: int | None) -> Column:
        """Snowflake reports a name that was written without quotes in capitals. We give it in lower case."""
        ref = f"c{position}"
        text = f"{ref}::VARCHAR"
        column = partial(Column, name.lower() if _UNQUOTED.fullmatch(name) else name, ref)
        if type == "FIXED":
            kind: FieldType = "decimal" if scale else "integer"
            parse = parsers.decimal if scale else parsers.whole
            return column(f"NUMBER(38, {scale or 0})", kind, text, text, parse)
        if type == "REAL":
            # Its text has only about ten digits.
            return column("FLOAT", "decimal", ref, text, _finite, exact=False)
        if type == "BOOLEAN":
            return column(type, "boolean", ref, text)
        if type in _PARSED:
            kind, parse_text = _PARSED[type]
            return column(type, kind, text, text, parse_text)
        if type in _INSTANTS:
            utc = f"{_in_utc(ref)}::VARCHAR"
            return column(type, "datetime", utc, utc, parsers.utc_time)
        if type in _DOCUMENTS:
            text = f"TO_JSON({ref}::VARIANT)"
            return column(type, _DOCUMENTS[type], text, text, _document, wide=True)
        if type == "BINARY":
            text = self.concat([self.literal("\\x"), f"LOWER(HEX_ENCODE({ref}))"])
            return column(type, "text", text, text, wide=True)
        if type in ("GEOGRAPHY", "GEOMETRY"):
            text = f"ST_ASWKT({ref})"
        elif type == "VECTOR":
            text = f"TO_JSON({ref}::ARRAY)"
        plain = type == "TEXT"
        text = self.exactly(text)
        return column("VARCHAR" if plain else type, "text", text, text, wide=True, can_be_empty=plain)

    def literal(self, text: str) -> str:
        escaped = text.replace("\\", "\\\\").replace("'", "''")
        return f"'{escaped}'"

    def typed(self, column: Column, text: str) -> str:
        if column.native in _INSTANTS:
            return f"{self.literal(text + '+00:00')}::TIMESTAMP_TZ"
        if column.native == "BINARY":
            return f"TO_BINARY({self.literal(text[2:])}, 'HEX')"
        return f"{self.literal(text)}::{column.native}"

    def exactly(self, sql: str) -> str:
        return f"COLLATE({sql}, '')"

    def json_array(self, parts: Sequence[str]) -> str:
        return f"TO_JSON(ARRAY_CONSTRUCT({', '.join(parts)}))"

    def digest(self, sql: str) -> str:
        return f"LEFT(SHA2({sql}, 256), 32)"

    def held_back(self, cursor: Column, seconds: int) -> str:
        utc = _in_utc("CURRENT_TIMESTAMP()")
        if cursor.native in _INSTANTS:
            return f"LEAST({_in_utc(cursor.ref)}, DATEADD(SECOND, -{seconds}, {utc}))::VARCHAR"
        # A time without a zone may be local or UTC, and local time may be about to go back an hour.
        soon = "DATEADD(HOUR, -1, DATEADD(HOUR, 1, CURRENT_TIMESTAMP())::TIMESTAMP_NTZ)"
        now = f"LEAST({utc}, CURRENT_TIMESTAMP()::TIMESTAMP_NTZ, {soon})"
        seconds += 86400 if cursor.native == "DATE" else 0
        return f"LEAST({cursor.ref}, DATEADD(SECOND, -{seconds}, {now})::{cursor.native})::VARCHAR"

    def is_empty(self, sql: str) -> str:
        return f"LENGTH({sql}) = 0"

    def size(self, column: Column) -> str:
        return f"COALESCE(BIT_LENGTH({column.value}) / 8, 0)"

    def sortable(self, column: Column, sql: str) -> str:
        return self.exactly(sql) if column.native == "VARCHAR" else sql


def _in_utc(sql: str) -> str:
    return f"CONVERT_TIMEZONE('UTC', {sql})::TIMESTAMP_NTZ"


def _finite(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _document(text: str) -> Json:
    """In an array, Snowflake spells SQL's null as `undefined`."""
    if "undefined" in text:
        text = _STRING_OR_UNDEFINED.sub(lambda found: found[1] or "null", text)
    return parsers.document(text)
