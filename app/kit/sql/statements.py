"""The statements that are built around the tenant's query. A `scope` is a condition on its rows."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson

from app.kit.sql.dialect import Column
from app.kit.sql.query import Query

MAX_ROW_BYTES = 16 * 1024 * 1024
NARROW_BYTES = 8 * 1024
KEYLESS = "no-key:"
EVERY_ROW = "TRUE"


class Census(NamedTuple):
    """What one pass over a scope's rows found."""

    total: int
    # Rows after the position that the read resumes from.
    ahead: int
    distinct_keys: int
    # Rows that lack a key or a cursor value, are too large, or hold bytes that are not text.
    flawed: int
    # The largest row's size, and that of all rows together that are not narrow.
    widest: int
    wide_bytes: int
    # How many rows have the floor's value and the next floor's, and a hash of who is in the first of each.
    ties: int
    next_ties: int
    anchor: str | None
    next_anchor: str | None

    @property
    def sound(self) -> bool:
        return self.total == self.distinct_keys and not self.flawed


def _any(conditions: Iterable[str | None]) -> str:
    return f"({' OR '.join(filter(None, conditions)) or 'FALSE'})"


def _count(condition: str) -> str:
    return f"COUNT(CASE WHEN {condition} THEN 1 END)"


def _outputs(values: Iterable[str]) -> str:
    """Not every driver takes two columns of the same name."""
    return ", ".join(f"{value} AS v{place}" for place, value in enumerate(values))


class Statements:
    def __init__(self, query: Query, used: frozenset[str] | None) -> None:
        self.query = query
        self.selected = query.selected(used)
        self._sql = sql = query.dialect

        self._keyless = _any(map(self._lacks, query.keys))
        self._cursorless = self._lacks(query.cursor) if query.cursor else "FALSE"
        # Such a row has no place in the order, so a read cannot resume after it.
        self._unplaced = _any([self._keyless, self._cursorless])
        self._id = self._joined([key.text for key in query.keys])
        made_up = sql.concat([f"'{KEYLESS}'", sql.digest(sql.row_text(query.columns))])
        self.any_id = f"CASE WHEN {self._keyless} THEN {made_up} ELSE {self._id} END"
        self._wide = [column for column in dict.fromkeys([*self.selected, *query.keys]) if column.wide]
        self._width = f"({' + '.join(map(sql.size, self._wide)) or '0'})"
        self._garbled = _any(column.garbled for column in self.selected)

    def from_floor(self, floor: str | None) -> str:
        """A scope. Rows without a key or a cursor are in every one, so that they are always reported."""
        cursor = self.query.cursor
        if cursor is None or floor is None:
            return EVERY_ROW
        return f"({cursor.ref} >= {self._sql.typed(cursor, floor)} OR {self._unplaced})"

    def with_twins(self, scope: str) -> str:
        """The scope, and the rows outside it that share a key with one inside."""
        return f"({scope} OR {self._shares_a_key(scope)})"

    def having_ids(self, ids: Sequence[str], *, indexed: bool) -> str:
        """A scope. `indexed` casts the ids to the key's type, which may fail for one that no row can have."""
        sql, keys = self._sql, self.query.keys
        exact = sql.among([sql.exactly(self.any_id)], [[sql.exactly(sql.literal(id))] for id in ids])
        if not indexed or any(id.startswith(KEYLESS) for id in ids):
            return exact
        values = [list(map(sql.typed, keys, texts)) for texts in map(self.key_of, ids) if texts]
        return f"{sql.among([key.ref for key in keys], values)} AND {exact}" if values else exact

    def key_of(self, id: str) -> list[str] | None:
        """The texts of the key's columns. None if no key gives this id."""
        size = len(self.query.keys)
        if size == 1:
            return [id]
        with suppress(ValueError):
            texts = orjson.loads(id)
            if isinstance(texts, list) and list(map(type, texts)) == [str] * size:
                return texts
        return None

    def count(self) -> str:
        return f"SELECT COUNT(*) FROM {self.query.rows}"

    def any_row(self) -> str:
        return f"SELECT 1 FROM {self.query.rows} LIMIT 1"

    def any_twin(self, scope: str) -> str:
        return f"SELECT 1 FROM {self.query.rows} WHERE {self._shares_a_key(scope)} AND NOT {scope} LIMIT 1"

    def highest(self, overlap: int) -> str:
        """A time is held back behind the clock, so that neither skew nor a date in the future hides rows."""
        cursor = self.query.cursor
        assert cursor
        value = self._sql.held_back(cursor, overlap) if self.query.cursor_is_time else cursor.text
        return f"""
            SELECT {value} FROM {self.query.rows}
            WHERE {cursor.ref} IS NOT NULL ORDER BY q.{cursor.ref} DESC LIMIT 1"""

    def census(
        self, scope: str, after: list[str] | None = None, floors: Sequence[str | None] = (None, None)
    ) -> str:
        """Selects a `Census`, which says which select the rows need and how many fit in a page."""
        sql, cursor, width = self._sql, self.query.cursor, self._width
        at = [f"{cursor.ref} = {sql.typed(cursor, each)}" if cursor and each else "FALSE" for each in floors]
        who = [*self.query.keys, *(column for column in self.query.columns if column.name == "email")]
        anchor = sql.digest(sql.concat([f"COALESCE({column.text}, '')" for column in who]))
        anchors = [f"MIN(CASE WHEN {each} THEN {anchor} END)" for each in at]
        sent = f"CASE WHEN width > {MAX_ROW_BYTES} THEN {NARROW_BYTES * len(self._wide)} ELSE width END"
        figures = [
            "COUNT(*)",
            _count(self._after(after)),
            sql.count_distinct([sql.sortable(key, key.ref) for key in self.query.keys]),
            _count(f"{self._unplaced} OR width > {MAX_ROW_BYTES} OR {self._garbled}"),
            f"COALESCE(MAX({sent}), 0)",
            f"COALESCE(SUM(CASE WHEN width > {NARROW_BYTES} THEN {sent} END), 0)",
            *map(_count, at),
            *(anchors if self.query.cursor_is_number else ["NULL", "NULL"]),
        ]
        return f"""
            SELECT {_outputs(figures)}
            FROM (SELECT q.*, {width} AS width FROM {self.query.rows} WHERE {scope}) AS q"""

    def plain_select(self, scope: str, after: list[str] | None) -> str:
        """For sound rows, in an order that an index can give: the values, the id, the cursor and a null."""
        cursor = self.query.cursor
        order = ", ".join(self._sql.sortable(column, f"q.{column.ref}") for column in self.query.order)
        values = [column.value for column in self.selected]
        # The inner ORDER BY keeps a costly column from being computed once for each mention.
        return f"""
            SELECT {_outputs([*values, self._id, cursor.text if cursor else "NULL", "NULL"])}
            FROM (SELECT * FROM {self.query.rows} WHERE {scope} AND {self._after(after)}
                  ORDER BY {order}) AS q
            ORDER BY {order}"""

    def careful_select(self, scope: str, after: list[str] | None) -> str:
        """Like `plain_select`, with a problem's name for the null, and two more columns.

        Those are the places of the values that were left out, and the number of ids in the result. Rows that
        share an id come together, at the place of the one that changed last. Unplaced rows come at the end.
        """
        sql, cursor = self._sql, self.query.cursor
        left_out = [self._left_out(column) for column in self.selected]
        values = [
            f"CASE WHEN {condition} THEN NULL ELSE {column.value} END" if condition else column.value
            for column, condition in zip(self.selected, left_out, strict=True)
        ]
        places = [f"CASE WHEN {each} THEN '{n} ' ELSE '' END" for n, each in enumerate(left_out) if each]
        same_id = f"PARTITION BY {sql.exactly('id')}"
        if cursor:
            newest = (
                f"CASE WHEN {self._cursorless} THEN 0 ELSE 1 END, {sql.sortable(cursor, cursor.ref)} DESC"
            )
            same_id_by_age = f"{same_id} ORDER BY {newest}"
            text = f"CASE WHEN {self._cursorless} THEN NULL ELSE {cursor.text} END"
            leader = f"""FIRST_VALUE({cursor.ref}) OVER ({same_id_by_age}) AS latest,
                         FIRST_VALUE({text}) OVER ({same_id_by_age}) AS place"""
            unplaced = f"({self._keyless} OR place IS NULL)"
        else:
            same_id_by_age, leader, unplaced = f"{same_id} ORDER BY width", "NULL AS place", self._keyless
        problem = f"""
            CASE WHEN {_any(key.garbled for key in self.query.keys)} THEN 'garbled'
                 WHEN {self._keyless} THEN 'keyless' WHEN copies > 1 THEN 'repeated'
                 WHEN {self._garbled} THEN 'garbled' WHEN {self._cursorless} THEN 'cursorless'
                 WHEN width > {MAX_ROW_BYTES} THEN 'oversized' END"""
        order = [sql.sortable(cursor, "latest")] if cursor else []
        order += [*(sql.sortable(key, f"q.{key.ref}") for key in self.query.keys), sql.exactly("q.id")]
        ahead = EVERY_ROW
        if after is not None:
            # Keys that compare as equal can still be spelled apart, as 1.0 and 1.00 are. The id orders those.
            id = self._joined([sql.literal(text) for text in after[-len(self.query.keys) :]])
            ahead = _greater(order, [*self._typed(after), sql.exactly(id)])
        ending = [sql.concat(["''", *places]), f"{_count('nth = 1')} OVER ()"]
        return f"""
            SELECT {_outputs([*values, "id", "place", problem, *ending])}
            FROM (SELECT q.*, COUNT(*) OVER ({same_id}) AS copies, {leader},
                         ROW_NUMBER() OVER ({same_id_by_age}) AS nth
                  FROM (SELECT q.*, {self.any_id} AS id, {self._width} AS width
                        FROM {self.query.rows} WHERE {scope}) AS q) AS q
            WHERE {ahead} OR {unplaced}
            ORDER BY CASE WHEN {unplaced} THEN 1 ELSE 0 END, {", ".join(order)}, nth"""

    def _lacks(self, column: Column) -> str:
        empty = self._sql.is_empty(column.ref) if column.can_be_empty else None
        return _any([self._sql.is_null(column.ref), empty, column.garbled])

    def _left_out(self, column: Column) -> str | None:
        if not column.wide:
            return None
        return _any(
            [f"width > {MAX_ROW_BYTES} AND {self._sql.size(column)} > {NARROW_BYTES}", column.garbled]
        )

    def _joined(self, texts: Sequence[str]) -> str:
        return texts[0] if len(texts) == 1 else self._sql.json_array(texts)

    def _shares_a_key(self, scope: str) -> str:
        keys = ", ".join(key.ref for key in self.query.keys)
        return f"({keys}) IN (SELECT {keys} FROM {self.query.rows} WHERE {scope})"

    def _typed(self, position: list[str]) -> list[str]:
        pairs = zip(self.query.order, position, strict=True)
        return [self._sql.sortable(column, self._sql.typed(column, text)) for column, text in pairs]

    def _after(self, position: list[str] | None) -> str:
        if position is None:
            return EVERY_ROW
        order = [self._sql.sortable(column, column.ref) for column in self.query.order]
        return _greater(order, self._typed(position))


def _greater(left: Sequence[str], right: Sequence[str]) -> str:
    """Compares two rows in a form that every database accepts, and can use an index for."""
    if len(left) == 1:
        return f"{left[0]} > {right[0]}"
    return f"({left[0]} >= {right[0]} AND ({left[0]} > {right[0]} OR {_greater(left[1:], right[1:])}))"
