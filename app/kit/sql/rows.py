"""The rows of a select, as records.

A row is its values, its id, its cursor's text and its problem. A row with a problem goes on with the places
of the values that were left out, and the other rows of its key.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from app.contract import Record, Unparsed
from app.contract.fields import Cells
from app.kit.sql.dialect import Column
from app.kit.sql.session import Row
from app.kit.sql.statements import KEYLESS, MAX_ROW_BYTES

# Of the rows that share a key, this many different ones are kept, in up to `MAX_ROW_BYTES`.
MOST_RIVALS = 10_000
_PROBLEMS = {
    "keyless": "The row's key is null or empty, so it cannot be told from others. Fill it in.",
    "repeated": "Several rows have this key, so none of them is sent. Make the key unique in the query.",
    "cursorless": "The row's cursor column is null, so its changes cannot be seen. Fill it in.",
    "oversized": "The row is over 16 MB. Leave its large column out of the query or the mapping.",
    "garbled": "The row holds bytes that are not text in the database's encoding. Correct the value.",
}


class Layout:
    def __init__(self, selected: Sequence[Column]) -> None:
        self._names = [column.name for column in selected]
        self._parsed = [(column.name, column.parse) for column in selected if column.parse]
        # Fingerprints are hashed with it: another spelling would have every stored row compared afresh.
        self.spelling = repr([(column.name, column.native) for column in selected])
        self.id, self.cursor, self.problem = range(len(selected), len(selected) + 3)

    def records(self, rows: list[Row]) -> Unparsed:
        return Unparsed(list(map(itemgetter(self.id), rows)), rows, self.spelling, self._record)

    def is_placed(self, row: Row, *, by_cursor: bool) -> bool:
        """Whether a read can resume after it. The others come last, and again after a resumption."""
        if not row[self.problem]:
            return True
        return not row[self.id].startswith(KEYLESS) and not (by_cursor and row[self.cursor] is None)

    def _record(self, row: Row) -> Record:
        if not (problem := row[self.problem]):
            fields = self._fields(row)
            reason = next(iter(fields.unreadable.values())) if type(fields) is Cells else None
            return Record(row[self.id], fields, problem=reason)
        left_out, rivals = row[self.problem + 1 :]
        others = tuple(self._fields(rival, rival[-1]) for rival in rivals)
        return Record(row[self.id], self._fields(row, left_out), problem=_PROBLEMS[problem], rivals=others)

    def _fields(self, values: Row, left_out: str = "") -> dict[str, Any]:
        fields = dict(zip(self._names, values))  # noqa: B905
        for name, parse in self._parsed:
            try:
                if (value := fields[name]) is not None:
                    fields[name] = parse(value)
            except (ValueError, TypeError, ArithmeticError, RecursionError):
                reason = f"The JSON in `{name}` is nested too deeply or holds an invalid value."
                fields = _with_unreadable(fields, name, reason)
        if left_out:
            for name in (self._names[int(place)] for place in left_out.split()):
                fields = _with_unreadable(fields, name, f"`{name}` is too large, or is not text.")
        return fields


def _with_unreadable(fields: dict[str, Any], name: str, reason: str) -> Cells:
    """So that the field passes neither for a null nor for text."""
    cells = fields if isinstance(fields, Cells) else Cells(fields)
    cells.unreadable[name] = reason
    return cells


class Merger:
    """Makes one row for each id from those of the careful select."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._first: Row | None = None
        self._rivals: set[Row] = set()
        self._room = 0

    def add(self, rows: Iterable[Row]) -> list[Row]:
        """The ids that these rows complete. The last one waits, since more of its rows may follow."""
        id, merged = self._layout.id, []
        for row in rows:
            if self._first is None or row[id] != self._first[id]:
                merged += self.finish()
                self._first, self._room = row, MAX_ROW_BYTES
            elif self._room > 0 and len(self._rivals) < MOST_RIVALS:
                rival = (*row[:id], row[-2])
                if rival not in self._rivals:
                    self._rivals.add(rival)
                    self._room -= sum(len(value) for value in rival if isinstance(value, str | bytes))
        return merged

    def finish(self) -> list[Row]:
        first, rivals = self._first, self._rivals
        if first is None:
            return []
        self._first, self._rivals = None, set()
        if not first[self._layout.problem]:
            return [first[:-2]]
        return [(*first[:-1], tuple(sorted(rivals, key=repr)))]
