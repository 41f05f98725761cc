"""A statement put together from the parts that one batch needs, with its values in their cheapest form."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson

_PLAIN = ("bool", "int2", "int8")


def bytea_array(values: Collection[bytes]) -> str:
    """As the text of an array. The driver takes several times longer to encode the array itself."""
    return "{\\\\x" + ",\\\\x".join(map(bytes.hex, values)) + "}" if values else "{}"


class Statement:
    """Only SQL of our own goes into the text. A method that takes values returns their placeholder."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = list(arguments)
        self._parts: list[str] = []

    def value(self, value: Any, kind: str) -> str:
        self.arguments.append(value)
        return f"${len(self.arguments)}::{kind}"

    def array(self, values: Sequence[Any], kind: str) -> str:
        if kind in _PLAIN:
            text = "{" + orjson.dumps(values)[1:-1].decode() + "}"
        elif kind == "bytea" and None not in values:
            text = bytea_array(values)
        else:
            return self.value(values, f"{kind}[]")
        # In a subquery, or the planner would parse it too.
        return f"(SELECT {self.value(text, 'text')}::{kind}[])"

    def rows(self, kinds: Mapping[str, str], rows: Sequence[Sequence[Any]]) -> str:
        """A subquery of at least one row. A column that holds one value throughout is sent once."""
        columns: list[str] = []
        for (name, kind), values in zip(kinds.items(), zip(*rows, strict=True), strict=True):
            if columns and values[0] == values[-1] and values.count(values[0]) == len(values):
                columns.append(f"{self.value(values[0], kind)} AS {name}")
            else:
                columns.append(f"unnest({self.array(values, kind)}) AS {name}")
        return f"(SELECT {', '.join(columns)})"

    def add(self, name: str, sql: str) -> None:
        self._parts.append(f"{name} AS ({sql})")

    def ending(self, select: str) -> str:
        return f"WITH {', '.join(self._parts)} {select}"
