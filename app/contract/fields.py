"""How either end describes itself to preview and to a frontend."""

from dataclasses import dataclass
from typing import Literal

FieldType = Literal["text", "integer", "decimal", "boolean", "date", "datetime", "list", "object", "any"]


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: FieldType
    description: str = ""
    # The names in an object, or in each object of a list, where they are the same for every record.
    parts: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that would go wrong, or that publishing will do. A blocking one prevents publishing."""

    code: str
    message: str
    field: str | None = None
    blocking: bool = False
