"""How either end describes its fields, and what a field's value may carry with it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

FieldType = Literal["text", "integer", "decimal", "boolean", "date", "datetime", "list", "object", "any"]

# White space, and the invisible characters that come along when text is copied from a page.
_UNSEEN = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\xad\u180e\ufeff"
_UNSEEN += "".join(map(chr, [*range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A)]))


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: FieldType
    description: str = ""
    # The names in an object, or in each object of a list, where they are the same for every record.
    parts: tuple[str, ...] = ()
    # Every value that it can have, where those are few and known.
    choices: tuple[str, ...] = ()
    # Its type was guessed from text, which its records keep (see `Cells`). Then `any` means no value so far.
    guessed: bool = False


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that would go wrong, or that publishing will do. A blocking one prevents publishing."""

    code: str
    message: str
    field: str | None = None
    blocking: bool = False


class Cells(dict[str, Any]):
    """Fields that were read from text, such as a file's row, together with that text."""

    __slots__ = ("rewritten", "typed", "unreadable")

    def __init__(self, values: Mapping[str, Any] | None = None, rewritten: Container[str] = ()) -> None:
        if values:
            self.update(values)
        # What was typed, for each field whose value is not that text: 'Y' for true, '1.234,50' for 1234.50.
        self.typed: dict[str, str] = {}
        # For each field that does not fit its column's type, why. Its value is what was typed.
        self.unreadable: dict[str, str] = {}
        # Fields whose text has always been made from their value. Changing that would send them again.
        self.rewritten = rewritten


def as_typed(fields: Mapping[str, Any], name: str) -> Any:
    """A field for a use that wants text: what a person typed, where that is known, or else its value."""
    if isinstance(fields, Cells) and name in fields.typed:
        return fields[name] if name in fields.rewritten else fields.typed[name]
    return fields.get(name)


class Tags(list[str]):
    """A list whose source takes `VIP` and `vip` for the same item."""


class Moment(datetime):
    """A time in UTC that was written in another zone, where it may have been another day."""

    written: datetime | None = None


def as_written(moment: datetime) -> datetime:
    return (moment.written if isinstance(moment, Moment) else None) or moment


def trimmed(text: str) -> str:
    """Without the white space and invisible characters around it."""
    return text.strip(_UNSEEN)
