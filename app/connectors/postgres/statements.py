"""The statements that are built around the tenant's query, and their rows as records."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import asyncpg
import orjson

from app.connectors.postgres.columns import Column
from app.connectors.postgres.query import Query
from app.contract import Record, Unparsed

MAX_ROW_BYTES = 16 * 1024 * 1024
NARROW_ROW_BYTES = 8 * 1024
KEYLESS = "no-key:"
_PROBLEMS = {
    "keyless": "The row's key is null or empty, so it cannot be told from others. Fill it in.",
    "repeated": "Several rows have this key, so none of them is sent. Make the key unique in the query.",
    "cursorless": "The row's cursor column is null, so its changes cannot be seen. Fill it in.",
    "oversized": "The row is over 16 MB. Leave its large column out of the query or the mapping.",
}
# Every row of `select` ends with these three.
_ID, _CURSOR, _PROBLEM = -3, -2, -1
_id, _as_tuple = itemgetter(_ID), itemgetter(slice(None))


class Arguments(list[Any]):
    """A statement's parameters. A value travels as text and is cast by the server."""

    def add(self, value: Any, cast: str = "text") -> str:
        self.append(value)
        return f"${len(self)}::{cast}"

    def of(self, column: Column, text: str | None) -> str:
        return f"{self.add(text)}::{column.cast}"


class Statements:
    """The plain `select` lets an index do the ordering. The careful one finds rows with a problem."""

    def __init__(self, query: Query, used: frozenset[str] | None) -> None:
        self.query = query
        self._selected = query.selected(used)
        self._names = [column.name for column in self._selected]
        self._layout = repr([(column.name, column.cast) for column in self._selected])
        self._parsed = [(column.name, column.parse) for column in self._selected if column.parse]

        keys, cursor = query.keys, query.cursor
        absent = [f"{key.ref} IS NULL" + (f" OR {key.ref} = ''" if key.can_be_empty else "") for key in keys]
        texts = ", ".join(key.text for key in keys)
        self._keyless = f"({' OR '.join(absent)})"
        self._unplaced = f"({self._keyless} OR {cursor.ref} IS NULL)" if cursor else self._keyless
        self._id = texts if len(keys) == 1 else f"to_json(ARRAY[{texts}])::text"
        content = "left(encode(sha256(convert_to(q::text, 'UTF8')), 'hex'), 32)"
        self._any_id = f"CASE WHEN {self._keyless} THEN '{KEYLESS}' || {content} ELSE {self._id} END"
        sizes = [f"coalesce(octet_length({column.value}), 0)" for column in self._selected if column.wide]
        self._width = f"({' + '.join(['0::bigint', *sizes])})"

    def window(self, arguments: Arguments, floor: str | None) -> str:
        """Rows without a key or a cursor are in every window, so that they are always reported."""
        cursor = self.query.cursor
        if cursor is None or floor is None:
            return "true"
        return f"({cursor.ref} >= {arguments.of(cursor, floor)} OR {self._unplaced})"

    def having_ids(self, arguments: Arguments, ids: Sequence[str], *, indexed: bool) -> str:
        """`indexed` casts the ids to the key's type, which fails for one that no row could have."""
        listed, keys = arguments.add(list(ids), "text[]"), self.query.keys
        exact = f"{self._any_id} = ANY({listed})"
        if not indexed:
            return exact
        if len(keys) == 1:
            return f"{keys[0].ref} = ANY({listed}::{keys[0].cast}[]) AND {exact}"
        parts = ", ".join(f"(id::json ->> {n})::{key.cast}" for n, key in enumerate(keys))
        return f"({_refs(keys)}) IN (SELECT {parts} FROM unnest({listed}) AS id) AND {exact}"

    def census(
        self, arguments: Arguments, scope: str, after: list[str] | None, marks: Sequence[str | None] = ()
    ) -> str:
        """One pass that counts the rows and says which `select` they need and how many fit in a page."""
        cursor, width = self.query.cursor, self._width
        ties = [f"count(*) FILTER (WHERE {cursor.ref} = {arguments.of(cursor, m)})" for m in marks if cursor]
        return f"""
            SELECT count(*) AS total,
                   count(*) FILTER (WHERE {self._after(arguments, after)}) AS ahead,
                   count(*) = count(DISTINCT ({_refs(self.query.keys)}))
                       AND bool_or({self._unplaced} OR {width} > {MAX_ROW_BYTES}) IS NOT TRUE AS sound,
                   coalesce(max({width}) FILTER (WHERE {width} <= {MAX_ROW_BYTES}), 0) AS widest,
                   coalesce(sum({width}) FILTER (WHERE {width} > {NARROW_ROW_BYTES}), 0) AS wide_bytes,
                   ARRAY[{", ".join(ties)}]::bigint[] AS ties
            FROM {self.query.rows} WHERE {scope}"""

    def select(self, arguments: Arguments, scope: str, after: list[str] | None, *, careful: bool) -> str:
        cursor = self.query.cursor
        order = ", ".join(f"q.{column.ref}" for column in self.query.order)
        values = [column.value for column in self._selected]
        position = cursor.text if cursor else "NULL"
        if not careful:
            # The inner ORDER BY also keeps a costly column from being computed once per mention.
            return f"""
                SELECT {", ".join([*values, self._id, position, "NULL"])}
                FROM (SELECT * FROM {self.query.rows} WHERE {scope} AND {self._after(arguments, after)}
                      ORDER BY {order}) AS q
                ORDER BY {order}"""
        values = [f"CASE WHEN width <= {MAX_ROW_BYTES} THEN {value} END" for value in values]
        problem = f"""
            CASE WHEN {self._keyless} THEN 'keyless' WHEN {self._unplaced} THEN 'cursorless'
                 WHEN copies > 1 THEN 'repeated' WHEN width > {MAX_ROW_BYTES} THEN 'oversized' END"""
        return f"""
            SELECT {", ".join([*values, "id", position, problem])}
            FROM (SELECT *, count(*) OVER (PARTITION BY id) AS copies,
                         row_number() OVER (PARTITION BY id ORDER BY {self.query.order[0].ref} DESC) AS nth
                  FROM (SELECT *, ({self._any_id}) COLLATE "C" AS id, {self._width} AS width
                        FROM {self.query.rows} WHERE {scope}) AS q) AS q
            WHERE nth = 1 AND ({self._after(arguments, after)} OR {self._unplaced})
            ORDER BY {self._unplaced}, {order}, q.id"""

    def records(self, rows: Sequence[asyncpg.Record]) -> Unparsed:
        return Unparsed(list(map(_id, rows)), list(map(_as_tuple, rows)), self._layout, self._record)

    def _record(self, row: tuple[Any, ...]) -> Record:
        fields = dict(zip(self._names, row))  # noqa: B905
        record = Record(row[_ID], fields)
        if row[_PROBLEM]:
            record.problem = _PROBLEMS[row[_PROBLEM]]
        for name, parse in self._parsed:
            try:
                if (text := fields[name]) is not None:
                    fields[name] = parse(text)
            except (ValueError, TypeError, ArithmeticError, RecursionError):
                record.problem = f"The JSON in `{name}` is nested too deeply or holds an invalid value."
        return record

    def placed(self, rows: list[asyncpg.Record]) -> list[asyncpg.Record]:
        """The rows that a read can resume after. The others come last, and again after a resumption."""
        unplaced = ("keyless", "cursorless")
        return [row for row in rows if row[_PROBLEM] not in unplaced] if rows[-1][_PROBLEM] else rows

    def position(self, row: asyncpg.Record) -> list[str]:
        key: list[str] = [row[_ID]] if len(self.query.keys) == 1 else orjson.loads(row[_ID])
        return [row[_CURSOR], *key] if self.query.cursor else key

    def _after(self, arguments: Arguments, position: list[str] | None) -> str:
        if position is None:
            return "true"
        values = [arguments.of(column, text) for column, text in zip(self.query.order, position, strict=True)]
        return f"({_refs(self.query.order)}) > ({', '.join(values)})"


def _refs(columns: Sequence[Column]) -> str:
    return ", ".join(column.ref for column in columns)
