"""One kind of record: the truth by id, and a search index that may trail it."""

import heapq
import itertools
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Generic

from app.sandbox.shopify.records import Record, number


def sort_key(column: str) -> Callable[[Any], tuple[int, int]]:
    return attrgetter(column, "id")


class Table(Generic[Record]):
    def __init__(self, kind: type[Record], now: Callable[[], float]) -> None:
        self.kind: type[Record] = kind
        self.rows: dict[int, Record] = {}
        self._now = now
        self._sorted: dict[str, list[Record]] = {}
        # For ids on which the index is behind: the version it holds, and when it will have caught up.
        self._behind: dict[int, Record | None] = {}
        self._last_due: dict[int, tuple[float, int]] = {}
        self._pending: list[tuple[float, int, int, Record | None]] = []
        self._writes = itertools.count()

    def find(self, id: str | int) -> Record:
        if (record := self.rows.get(number(id))) is None:
            raise LookupError(f"This shop has no {self.kind.__name__.lower()} {id}.")
        return record

    def write(self, id: int, record: Record | None, lag: float) -> None:
        """Store or (with None) delete. The index follows after `lag` seconds, in order for one id."""
        self._behind.setdefault(id, self.rows.get(id))
        if record is None:
            del self.rows[id]
        else:
            self.rows[id] = record
        due = self._now() + lag
        if id in self._last_due:
            due = max(due, self._last_due[id][0])
        self._last_due[id] = (due, next(self._writes))
        heapq.heappush(self._pending, (*self._last_due[id], id, record))
        self._catch_up()

    def load(self, records: Iterable[Record]) -> None:
        """Store many records, searchable at once."""
        self.rows.update((record.id, record) for record in records)
        self._sorted.clear()
        # Sorted now, so that no timed request pays for it.
        for column in ("id", "created_at", "updated_at"):
            self.index(column)

    def index(self, column: str) -> list[Record]:
        """The versions that search knows, by `column` and then id."""
        self._catch_up()
        if column not in self._sorted:
            known = [record for id, record in self.rows.items() if id not in self._behind]
            known.extend(record for record in self._behind.values() if record is not None)
            known.sort(key=attrgetter("id"))
            known.sort(key=attrgetter(column))
            self._sorted[column] = known
        return self._sorted[column]

    def _catch_up(self) -> None:
        while self._pending and self._pending[0][0] <= self._now():
            due, write, id, new = heapq.heappop(self._pending)
            old = self._behind[id]
            for column, records in self._sorted.items():
                key = sort_key(column)
                if old is not None:
                    del records[bisect_left(records, key(old), key=key)]
                if new is not None:
                    insort(records, new, key=key)
            if self._last_due[id] == (due, write):
                del self._behind[id], self._last_due[id]
            else:
                self._behind[id] = new
