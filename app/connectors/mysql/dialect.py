"""MySQL's SQL, and how each of its types is selected so that the value arrives exactly."""

import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from asyncmy.constants import FIELD_TYPE as TYPE

from app.contract import FieldType
from app.kit.sql import parsers
from app.kit.sql.dialect import Column, Dialect

INTEGERS = (TYPE.TINY, TYPE.SHORT, TYPE.INT24, TYPE.LONG, TYPE.LONGLONG, TYPE.YEAR)
# The types that MariaDB's JSON, which is text, can be reported as.
MAY_BE_JSON = (TYPE.TINY_BLOB, TYPE.MEDIUM_BLOB, TYPE.LONG_BLOB, TYPE.BLOB, TYPE.VAR_STRING)
_PARSED: dict[int, tuple[str, FieldType, Callable[[str], Any]]] = {
    TYPE.DECIMAL: ("decimal", "decimal", parsers.decimal),
    TYPE.NEWDECIMAL: ("decimal", "decimal", parsers.decimal),
    TYPE.DOUBLE: ("double", "decimal", parsers.floating),
    TYPE.DATE: ("date", "date", parsers.day),
    TYPE.NEWDATE: ("date", "date", parsers.day),
    TYPE.DATETIME: ("datetime", "datetime", parsers.local_time),
    TYPE.TIMESTAMP: ("timestamp", "datetime", parsers.utc_time),
    TYPE.TIME: ("time", "text", parsers.time_of_day),
}
_NUMBER = re.compile(r"-?[0-9]{1,65}(\.[0-9]{1,38})?")
_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?(e-?[0-9]{1,3})?")
_HEX = re.compile(r"\\x((?:[0-9a-f]{2})*)")
# The server sorts by only the first thousand bytes or so of a value.
_SORTED_BYTES = 255
# A time without a zone may be local or UTC, and local time may be about to go back an hour.
_WALL_CLOCK = """LEAST(
    UTC_TIMESTAMP(6), CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', @@global.time_zone),
    CONVERT_TZ(UTC_TIMESTAMP(6) + INTERVAL 1 HOUR, '+00:00', @@global.time_zone) - INTERVAL 1 HOUR
)"""
_NOW = {"timestamp": "UTC_TIMESTAMP(6)", "datetime": _WALL_CLOCK, "date": f"{_WALL_CLOCK} - INTERVAL 1 DAY"}


class MySql(Dialect):
    def column(self, name: str, position: int, type: int, length: int, charset: str, is_json: bool) -> Column:
        ref = f"c{position}"
        column = partial(Column, name, ref)
        if type in INTEGERS or type == TYPE.BIT:
            # Adding 0 makes a number of bits, and takes the padding off a ZEROFILL column.
            number = f"({ref} + 0)"
            if type in (TYPE.TINY, TYPE.BIT) and length == 1:
                return column("boolean", "boolean", number, _text(number), _boolean)
            return column("integer", "integer", number if type == TYPE.BIT else ref, _text(number))
        if type == TYPE.FLOAT:
            # The server prints only six of a float's digits, and all of a double's.
            return column("float", "decimal", f"({ref} + 0e0)", _text(f"{ref} + 0e0"), _single_precision)
        if type in _PARSED:
            native, kind, parse = _PARSED[type]
            return column(native, kind, ref, _text(ref), parse)
        if type == TYPE.JSON or (is_json and charset != "binary"):
            halves = _garbled(_text(ref))
            return column("json", "any", ref, _text(ref), parsers.document, wide=True, garbled=halves)
        if charset == "binary":
            text = f"CONCAT({self.literal(chr(92) + 'x')}, LOWER(HEX({ref})))"
            return column("binary", "text", ref, text, _hex, wide=True)
        garbled = _garbled(ref) if charset.startswith("utf8") else None
        if charset == "ucs2":
            garbled = _garbled(_text(ref))
        return column("text", "text", ref, _text(ref), wide=True, can_be_empty=True, garbled=garbled)

    def literal(self, text: str) -> str:
        """In hex, which no SQL mode reads in another way."""
        return f"_utf8mb4 X'{text.encode().hex()}'"

    def typed(self, column: Column, text: str) -> str:
        """A number is never given as text, which the server would compare as a double."""
        if column.native in ("float", "double"):
            return f"({self.literal(text)} + 0e0)" if _FLOAT.fullmatch(text) else "NULL"
        if column.type in ("integer", "boolean", "decimal"):
            return text if _NUMBER.fullmatch(text) else "NULL"
        if column.native == "binary":
            return f"X'{digits[1]}'" if (digits := _HEX.fullmatch(text)) else "NULL"
        return self.literal(text)

    def exactly(self, sql: str) -> str:
        return _sorted_bytes(f"CAST({_text(sql)} AS BINARY)")

    def json_array(self, parts: Sequence[str]) -> str:
        quoted = ", ',', ".join(f"JSON_QUOTE({_text(part)})" for part in parts)
        return f"CONCAT('[', {quoted}, ']')"

    def digest(self, sql: str) -> str:
        return _text(f"LEFT(SHA2({sql}, 256), 32)")

    def held_back(self, cursor: Column, seconds: int) -> str:
        limit = f"{_NOW[cursor.native]} - INTERVAL {seconds} SECOND"
        limit = f"CAST({limit} AS {'DATE' if cursor.native == 'date' else 'DATETIME(6)'})"
        return f"IF({cursor.ref} < {limit}, {cursor.text}, {_text(limit)})"

    def row_text(self, columns: Sequence[Column]) -> str:
        hashes = ", ".join(f"COALESCE(SHA2(CAST({column.ref} AS BINARY), 256), '-')" for column in columns)
        return f"CONCAT({hashes})"

    def concat(self, parts: Sequence[str]) -> str:
        return f"CONCAT({', '.join(parts)})"

    def is_null(self, sql: str) -> str:
        """In a WHERE clause, IS NULL would also be true of a zero date."""
        return f"{sql} <=> NULL"

    def is_empty(self, sql: str) -> str:
        """Under most collations a blank equals ''."""
        return f"OCTET_LENGTH({sql}) = 0"

    def sortable(self, column: Column, sql: str) -> str:
        """A collation may ignore case, accents and trailing blanks, and an enum sorts unlike it compares."""
        if column.native == "binary":
            return _sorted_bytes(sql)
        return self.exactly(sql) if column.type == "text" else sql


def _text(sql: str) -> str:
    return f"CAST({sql} AS CHAR)"


def _sorted_bytes(sql: str) -> str:
    shortened = f"CONCAT(LEFT({sql}, {_SORTED_BYTES}), UNHEX(SHA2({sql}, 256)))"
    return f"LEFT(IF(LENGTH({sql}) > {_SORTED_BYTES}, {shortened}, {sql}), {_SORTED_BYTES + 32})"


def _garbled(utf8: str) -> str:
    """The server stores halves of UTF-16 pairs, as some Java programs write emoji. UTF-8 forbids them."""
    raw = f"CAST({utf8} AS BINARY)"
    halves = " OR ".join(f"LOCATE(X'ED{second:X}', {raw})" for second in range(0xA0, 0xC0))
    return f"(LOCATE(X'ED', {raw}) AND ({halves}))"


def _boolean(number: int) -> bool | int:
    """BOOLEAN is TINYINT(1), which can hold other numbers too."""
    return bool(number) if number in (0, 1) else number


def _hex(value: bytes) -> str:
    return f"\\x{value.hex()}"


def _single_precision(text: str) -> float:
    """The shortest number that is stored as the same four bytes: 0.1 for 0.10000000149011612."""
    exact = float(text)
    for digits in range(1, 10):
        with suppress(OverflowError):
            if struct.pack("<f", short := float(f"{exact:.{digits}g}")) == struct.pack("<f", exact):
                return short
    return exact
