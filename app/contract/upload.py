"""How an uploaded table is to be read, and how it was."""

from dataclasses import dataclass, field
from typing import Literal

from app.contract.fields import FieldType

DeclaredType = Literal["auto", "text", "boolean", "number", "date"]


@dataclass(frozen=True, slots=True)
class UploadOptions:
    """What is left out is worked out from the file."""

    # The file's own name, for people.
    name: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    # Of times that name none.
    timezone: str = "UTC"
    types: dict[str, DeclaredType] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class UploadedColumn:
    name: str
    header: str
    type: FieldType
    # `point` or `comma` for numbers, `dmy` or `mdy` for dates.
    spelling: str | None
    # Cells that are not empty, and how many of them are not of the column's type.
    filled: int
    unfit: int
    # An upload named its type. A cell that does not fit then rejects its row, instead of staying as typed.
    declared: bool = False
    # No file has had a value in it yet, so the first that does decides its type.
    undecided: bool = False


@dataclass(frozen=True, slots=True)
class Upload:
    rows: int
    columns: list[UploadedColumn]
    encoding: str
    delimiter: str
    header_line: int
    timezone: str
    notes: list[str]
    name: str | None = None
    # ISO 8601. A file from version 0.1 has none.
    uploaded_at: str | None = None
