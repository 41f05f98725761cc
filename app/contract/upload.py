"""How an uploaded table is to be read, and how it was."""

from dataclasses import dataclass, field
from typing import Literal

from app.contract.fields import FieldType

DeclaredType = Literal["auto", "text", "boolean", "number", "date"]


@dataclass(frozen=True, slots=True)
class UploadOptions:
    """What is left out is worked out from the file."""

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


@dataclass(frozen=True, slots=True)
class Upload:
    rows: int
    columns: list[UploadedColumn]
    encoding: str
    delimiter: str
    header_line: int
    timezone: str
    notes: list[str]
