"""How a database spells the parts of a statement that are not the same everywhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from app.contract import FieldType


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    # Its name in our statements, which no name of the tenant's can clash with or break out of.
    ref: str
    # The database's name for its type. Stored cursors and fingerprints are hashed with it.
    native: str
    type: FieldType
    # SQL that selects it as text, bytes, a number or a boolean.
    value: str
    # SQL that spells it for a record's id or a cursor, in a way that `Dialect.typed` reads back.
    text: str
    # Turns what was selected into the field's value.
    parse: Callable[[Any], Any] | None = None
    # Its size has no small bound.
    wide: bool = False
    can_be_empty: bool = False
    # Its `text` tells any two values apart, so it can be a key or a cursor.
    exact: bool = True
    # SQL that is true where it holds bytes that are not text, if the database lets it hold any.
    garbled: str | None = None


class Dialect(ABC):
    """Every method takes and returns SQL, except where an argument is named `text`."""

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def typed(self, column: Column, text: str) -> str:
        """The value of this column that has this `Column.text`."""

    @abstractmethod
    def exactly(self, sql: str) -> str:
        """Text that compares and sorts by its bytes, whatever its collation."""

    @abstractmethod
    def json_array(self, parts: Sequence[str]) -> str:
        """Texts as a JSON array without spaces."""

    @abstractmethod
    def digest(self, sql: str) -> str:
        """32 hex digits of a text's SHA-256."""

    @abstractmethod
    def held_back(self, cursor: Column, seconds: int) -> str:
        """The text of a time cursor's value, or of the time that long ago if that is earlier."""

    def row_text(self, columns: Sequence[Column]) -> str:
        return self.json_array([f"COALESCE({column.text}, '')" for column in columns])

    def concat(self, parts: Sequence[str]) -> str:
        return f"({' || '.join(parts)})"

    def is_null(self, sql: str) -> str:
        return f"{sql} IS NULL"

    def is_empty(self, sql: str) -> str:
        return f"{sql} = ''"

    def sortable(self, column: Column, sql: str) -> str:
        """A value of this column in a form that sorts just as it compares."""
        return sql

    def size(self, column: Column) -> str:
        return f"COALESCE(OCTET_LENGTH({column.value}), 0)"

    def count_distinct(self, parts: Sequence[str]) -> str:
        return f"COUNT(DISTINCT {', '.join(parts)})"

    def among(self, parts: Sequence[str], choices: Sequence[Sequence[str]]) -> str:
        listed = ", ".join(f"({', '.join(choice)})" for choice in choices)
        return f"({', '.join(parts)}) IN ({listed})"
