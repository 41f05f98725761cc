"""PostgreSQL's SQL, and how each of its types is selected so that the value arrives exactly."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from asyncpg.types import Type

from app.contract import FieldType
from app.kit.sql import parsers
from app.kit.sql.checksums import Summing
from app.kit.sql.dialect import Column

_TEXT = ("text", "varchar", "bpchar", "name", "citext")
_NATIVE: dict[str, FieldType] = {"bool": "boolean", "int2": "integer", "int4": "integer", "int8": "integer"}
_PARSED: dict[str, tuple[FieldType, Callable[[str], Any]]] = {
    "numeric": ("decimal", parsers.decimal),
    "money": ("decimal", parsers.decimal),
    "float4": ("decimal", parsers.floating),
    "float8": ("decimal", parsers.floating),
    "date": ("date", parsers.day),
    "timestamp": ("datetime", parsers.local_time),
    "timestamptz": ("datetime", parsers.utc_time),
    "time": ("text", parsers.time_of_day),
}
# No setting of the server changes these.
_SPELLINGS = {"money": "{}::numeric::text", "timestamptz": "({} AT TIME ZONE 'UTC')::text"}
_NARROW = ("uuid", "interval", "timetz", "inet")
# In JSON their elements would have a currency sign or padding, which a single value has not.
_RECAST = {"money[]": "numeric[]", "bpchar[]": "text[]"}
_INSTANT = "timestamp with time zone"
# A time without a zone may be local or UTC, and local time may be about to go back an hour.
_WALL_CLOCK = (
    "least(localtimestamp, now() AT TIME ZONE 'UTC', "
    "(now() + interval '1 hour')::timestamp - interval '1 hour')"
)
_NOW = {_INSTANT: "now()", "date": f"{_WALL_CLOCK} - interval '1 day'"}
# Hashing their bytes is cheaper than spelling them out.
_SENT_AS_BYTES = {_INSTANT: "timestamptz_send", "timestamp without time zone": "timestamp_send"}
# Calls that nest much deeper would use up the server's stack.
_MOST_NESTED = 100
_UTF8 = (
    r"^(?:[\x01-\x7f]|[\xc2-\xdf][\x80-\xbf]"
    r"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf][\x80-\xbf])*$"
)


class Postgres(Summing):
    def __init__(self, server_encoding: str) -> None:
        self._encoding = server_encoding

    def column(self, name: str, position: int, type: Type, native: str, *, is_row: bool) -> Column:
        ref = f"c{position}"
        text = _as_text(ref, native)
        column = partial(Column, name, ref, native, text=text)
        if type.schema == "pg_catalog" and type.name in _NATIVE:
            return column(_NATIVE[type.name], ref)
        if type.schema == "pg_catalog" and type.name in _PARSED:
            kind, parse = _PARSED[type.name]
            return column(kind, _SPELLINGS.get(type.name, "{}::text").format(ref), parse=parse)
        if type.name in _NARROW:
            return column("text", text)
        wide = partial(column, wide=True, garbled=self._garbled(text))
        if type.name in ("json", "jsonb"):
            return wide("any", text, parse=parsers.document)
        if is_row or type.kind == "array":
            value = f"{ref}::{_RECAST[native]}" if native in _RECAST else ref
            parse = parsers.decimals if _RECAST.get(native, native) == "numeric[]" else parsers.document
            return wide("object" if is_row else "list", f"to_json({value})::text", parse=parse)
        return wide("text", text, can_be_empty=type.name in _TEXT)

    def literal(self, text: str) -> str:
        return f"{_quoted(text)}::text"

    def typed(self, column: Column, text: str) -> str:
        if column.native == _INSTANT and text.endswith("infinity+00"):
            text = text.removesuffix("+00")
        return f"{_quoted(text)}::{column.native}"

    def exactly(self, sql: str) -> str:
        return f'({sql}) COLLATE "C"'

    def json_array(self, parts: Sequence[str]) -> str:
        collated = ", ".join(map(self.exactly, parts))
        return f"to_json(ARRAY[{collated}])::text"

    def digest(self, sql: str) -> str:
        encoding = "'UTF8'"
        if garbled := self._garbled(sql):
            encoding = f"CASE WHEN {garbled} THEN 'SQL_ASCII' ELSE 'UTF8' END::name"
        return f"left(encode(sha256(convert_to({sql}, {encoding})), 'hex'), 32)"

    def held_back(self, cursor: Column, seconds: int) -> str:
        now = _NOW.get(cursor.native, _WALL_CLOCK)
        return f"least({cursor.ref}, ({now} - interval '{seconds} seconds')::{cursor.native})::text"

    def row_text(self, columns: Sequence[Column]) -> str:
        return "q::text"

    def size(self, column: Column) -> str:
        return f"{super().size(column)}::bigint"

    def count_distinct(self, parts: Sequence[str]) -> str:
        return f"count(DISTINCT ({', '.join(parts)}))"

    def among(self, parts: Sequence[str], choices: Sequence[Sequence[str]]) -> str:
        if len(parts) == 1:
            return super().among(parts, choices)
        listed = ", ".join(f"({', '.join(choice)})" for choice in choices)
        return f"({', '.join(parts)}) IN (VALUES {listed})"

    def bucket_sums(self, rows: str, id: str, columns: Sequence[Column], buckets: int, seed: int) -> str:
        return f"""
            SELECT coalesce(sum(size), 0)::bigint,
                   string_agg(int8send(coalesce(total % {2**63 - 1}, 0)::bigint), '' ORDER BY bucket)
            FROM generate_series(0, {buckets - 1}) AS bucket LEFT JOIN (
                SELECT {self._bucket(id, buckets)} AS bucket, count(*) AS size,
                       sum({self._row_hash(columns, seed)}) AS total
                FROM {rows} GROUP BY 1
            ) AS sums USING (bucket)"""

    def in_buckets(self, id: str, chosen: Sequence[int], buckets: int) -> str:
        bits = bytearray(buckets // 8 + 1)
        for bucket in chosen:
            bits[bucket // 8] |= 1 << bucket % 8
        return f"get_bit(decode('{bits.hex()}', 'hex'), {self._bucket(id, buckets)}) = 1"

    def _row_hash(self, columns: Sequence[Column], seed: int) -> str:
        """Each value is hashed with the hash so far as its seed.

        The server's own hash of a row would confuse null with 0, 2^32 with 1, and 1.0 with 1.00.
        """
        if len(columns) > _MOST_NESTED:
            row = f"ROW({', '.join(column.value for column in columns)})::text"
            return f"hashtextextended({self.exactly(row)}, {seed})"
        hashed = f"{seed}::bigint"
        for column in columns:
            hashed = f"{hashed} # num_nulls({column.ref})"
            if column.type == "integer":
                number = f"coalesce({column.ref}, 0)::bigint"
                hashed = f"hashint8extended({number} >> 32, hashint8extended({number}, {hashed}))"
                continue
            text = f"({column.value})::text"
            if send := _SENT_AS_BYTES.get(column.native):
                text = f"encode({send}({column.ref}), 'hex')"
            hashed = f"hashtextextended(coalesce({self.exactly(text)}, ''), {hashed})"
        return hashed

    def _bucket(self, id: str, buckets: int) -> str:
        return f"(hashtext({self.exactly(id)}) & {buckets - 1})"

    def _garbled(self, sql: str) -> str | None:
        """The server fails a whole statement over one value that it cannot send as UTF-8."""
        if self._encoding == "SQL_ASCII":
            return f"{self.exactly(sql)} !~ {self.literal(_UTF8)}"
        if unassigned := _unassigned_bytes(self._encoding):
            return f"{self.exactly(sql)} ~ {self.literal(f'[{unassigned}]')}"
        return None


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"E'{escaped}'"


def _as_text(ref: str, native: str) -> str:
    if native == _INSTANT:
        return f"({ref} AT TIME ZONE 'UTC')::text || '+00'"
    # A cast would add /32 to an address, which PostgreSQL prints without.
    return f"abbrev({ref})" if native == "inet" else f"{ref}::text"


def _unassigned_bytes(encoding: str) -> str:
    """The bytes that stand for no character in a one-byte encoding, as a pattern spells them."""
    if not encoding.startswith(("WIN", "ISO_8859", "LATIN")):
        return ""
    with suppress(LookupError):
        characters = bytes(range(256)).decode(encoding.replace("WIN", "cp"), "replace")
        return "".join(rf"\x{byte:x}" for byte, each in enumerate(characters) if each == "\ufffd")
    return ""
