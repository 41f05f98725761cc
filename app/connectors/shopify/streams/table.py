"""A stream's table of fields, and the query and the records that follow from it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias

from app.contract import Consent, FieldType, Json, Record

# How many lines or variants come with a parent in a page. Parents that have more are asked for again.
NESTED_FIRST = 25
COUNT_COST = 10
PAGE_INFO = "pageInfo { hasNextPage endCursor }"

Tree: TypeAlias = dict[str, "Tree"]
Reader: TypeAlias = Callable[[Json], Any]

_CONVERSIONS: dict[FieldType, Reader] = {
    "integer": int,
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
}
_FREE_OBJECTS = ("Set", "shopMoney", "amountSpent", "minVariantPrice")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    type: FieldType
    description: str
    # Dotted paths of the GraphQL fields that `read` needs.
    paths: tuple[str, ...]
    read: Reader
    # A scope that it needs beyond the stream's own.
    scope: str | None = None
    parts: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Stream:
    name: str
    type_name: str
    columns: tuple[Column, ...]
    # Columns that every record has, and paths that every query has, whatever the rule uses.
    always: frozenset[str]
    paths: tuple[str, ...]
    scopes: tuple[str, ...]
    consent: Callable[[Json], Consent] | None = None
    excluded: Callable[[Json], str | None] | None = None
    # The fields that Shopify hides from the app on this record.
    hidden: Callable[[Json], tuple[str, ...]] | None = None
    # For a stream of events: when one took place.
    occurred_at: Callable[[Json], datetime] | None = None
    # One of `paths` that a lean query leaves out, unless the rule uses a field of the same object.
    optional: str | None = None
    # Its inner connection.
    nested: str | None = None
    # Search terms that every query needs.
    terms: str = ""
    # How many seconds before a time filter's bound Shopify may still match.
    filter_slack: int = 60
    sort_key: str = "UPDATED_AT"
    # How many seconds a change may take to appear in Shopify's search.
    overlap: int = 600

    @property
    def root(self) -> str:
        """The connection that lists it, such as `abandonedCheckouts`."""
        return f"{self.type_name[0].lower()}{self.type_name[1:]}s"


def at(path: str, convert: Reader | None = None) -> Reader:
    """Reads a dotted path, which is None if any step is. A step may have arguments."""
    steps = [step.partition("(")[0] for step in path.split(".")]

    def read(node: Json) -> Any:
        for step in steps:
            node = node[step]
            if node is None:
                return None
        return convert(node) if convert else node

    return read


def column(
    name: str, type: FieldType, path: str, description: str = "", convert: Reader | None = None
) -> Column:
    return Column(name, type, description, (path,), at(path, convert or _CONVERSIONS.get(type)))


def choice(
    name: str, path: str, choices: str, description: str = "", spell: Callable[[str], str] = str.lower
) -> Column:
    """Text that is always one of the words in `choices`."""
    return Column(name, "text", description, (path,), at(path, spell), choices=tuple(choices.split()))


def group(
    name: str, path: str, parts: Iterable[Column], description: str, scope: str | None = None
) -> Column:
    """An object made of `parts`, or a list of them where `path` leads to a connection's nodes."""
    parts = tuple(parts)
    paths = tuple(f"{path}.{inner}" for part in parts for inner in part.paths)
    names = tuple(part.name for part in parts)
    description = f"{description}: {', '.join(names)}."

    def one(node: Json) -> dict[str, Any]:
        return {part.name: part.read(node) for part in parts}

    if path.endswith(".nodes"):
        each = at(path, lambda nodes: list(map(one, nodes)))
        return Column(name, "list", description, paths, each, scope, names)
    return Column(name, "object", description, paths, at(path, one), scope, names)


def short_id(gid: str) -> str:
    return gid.rpartition("/")[2]


def next_cursor(connection: Json, previous: str | None) -> str | None:
    """None after the last page. Raises ValueError where paging would never end."""
    if not connection["pageInfo"]["hasNextPage"]:
        return None
    after: str | None = connection["pageInfo"]["endCursor"]
    if not after or after == previous:
        raise ValueError
    return after


def page_cost(node_cost: int, size: int) -> int:
    return 2 + node_cost * int(2 * math.log(max(2, size)))


class Selection:
    """The part of a stream that one rule uses."""

    def __init__(
        self, stream: Stream, used: frozenset[str] | None, *, lean: bool = False, nested: int = NESTED_FIRST
    ) -> None:
        self.stream = stream
        self._nested = nested
        self.columns = [c for c in stream.columns if used is None or c.name in used | stream.always]
        tree: Tree = {}
        wanted = [path for c in self.columns for path in c.paths]
        objects = {path.partition(".")[0] for path in wanted}
        optional = stream.optional or ""
        spared = optional if lean and optional.partition(".")[0] not in objects else None
        for path in (*(path for path in stream.paths if path != spared), *wanted):
            branch = tree
            for step in path.split("."):
                branch = branch.setdefault(step, {})
        self.text = self._render(tree)
        self.cost = 1 + self._cost(tree)
        inner = tree[stream.nested]["nodes"] if stream.nested in tree else {}
        self.nested_text = self._render(inner)
        self.nested_cost = 1 + self._cost(inner)

    def record(self, node: Json) -> Record:
        stream = self.stream
        fields = {column.name: column.read(node) for column in self.columns}
        return Record(
            fields["id"],
            fields,
            consent=stream.consent(node) if stream.consent else None,
            excluded=stream.excluded(node) if stream.excluded else None,
            hidden=stream.hidden(node) if stream.hidden else (),
        )

    def _render(self, tree: Tree) -> str:
        parts = []
        for name, branch in tree.items():
            if name == self.stream.nested:
                parts.append(f"{name}(first: {self._nested}) {{ {self._render(branch)} {PAGE_INFO} }}")
            elif "nodes" in branch:
                parts.append(f"{name}(first: 1) {{ {self._render(branch)} }}")
            else:
                parts.append(f"{name} {{ {self._render(branch)} }}" if branch else name)
        return " ".join(parts)

    def _cost(self, tree: Tree) -> int:
        cost = 0
        for name, branch in tree.items():
            if "nodes" in branch:
                cost += page_cost(self._cost(branch), self._nested if name == self.stream.nested else 1)
            elif branch and not name.endswith(_FREE_OBJECTS):
                cost += 1 + self._cost(branch)
        return cost
