"""The tenant's query, as the database has described it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from app.contract import Field, Invalid
from app.core.redact import scrub
from app.kit.sql.dialect import Column, Dialect
from app.kit.sql.options import QueryOptions, bad_query

_ENDING = re.compile(r"(?:[\s;]|(?:--|#|//)[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_SEMICOLONS_TRIED = 10
NOT_A_SELECT = "The query must be one SELECT. A source never writes."


@dataclass(frozen=True, slots=True)
class Query:
    dialect: Dialect
    # The query as a FROM item named q, whose columns are named by their `ref`.
    rows: str
    columns: Sequence[Column]
    keys: list[Column]
    cursor: Column | None

    @classmethod
    def of(cls, dialect: Dialect, rows: str, columns: Sequence[Column], options: QueryOptions) -> Self:
        named: dict[str, Column] = {}
        for column in columns:
            if named.setdefault(column.name, column) is not column:
                raise bad_query(f"The query returns two columns named `{column.name}`. Rename one with AS.")
        keys = [_ordering_column(named, name, "key") for name in options.keys]
        name = options.cursor_column
        return cls(
            dialect, rows, columns, keys, _ordering_column(named, name, "cursor_column") if name else None
        )

    @property
    def order(self) -> list[Column]:
        return [self.cursor, *self.keys] if self.cursor else self.keys

    @property
    def cursor_is_time(self) -> bool:
        return self.cursor is not None and self.cursor.type in ("date", "datetime")

    @property
    def cursor_is_number(self) -> bool:
        return self.cursor is not None and self.cursor.type in ("integer", "decimal")

    @property
    def fields(self) -> list[Field]:
        return [Field(column.name, column.type, column.native) for column in self.columns]

    def selected(self, used: frozenset[str] | None) -> list[Column]:
        """`email` always comes along, since it says whom a record is about."""
        if missing := sorted((used or frozenset()) - {column.name for column in self.columns}):
            raise bad_query(
                f"The rule uses `{missing[0]}`, which the query does not return, so nothing was read. "
                "Bring the column back, or change the rule."
            )
        return [c for c in self.columns if used is None or c.name in used or c.name == "email"]


def without_ending(query: str) -> Iterator[str]:
    """The query up to each semicolon that may be its closing one, and at last the whole of it.

    Only the database can tell a closing semicolon from one in a string, so take the first that it accepts.
    """
    for semicolon in list(re.finditer(";", query))[-_SEMICOLONS_TRIED:]:
        if _ENDING.fullmatch(query, semicolon.start()):
            yield query[: semicolon.start()]
    yield query


def refused(compile_error: str) -> Invalid:
    """Only for an error from before the query ran, which can quote the query but no row."""
    return bad_query(f"The database refused the query: {scrub(' '.join(compile_error.split())).rstrip('.')}.")


def _ordering_column(columns: dict[str, Column], name: str, option: str) -> Column:
    if name not in columns:
        raise bad_query(f"The query returns no column `{name}`. It has: {', '.join(columns)}.", option)
    if columns[name].type in ("any", "list", "object"):
        raise bad_query(f"`{name}` is JSON, an array or a row. Choose a column of single values.", option)
    if not columns[name].exact:
        raise bad_query(f"`{name}` is a float, which cannot be spelled exactly. Cast it to a number.", option)
    return columns[name]
