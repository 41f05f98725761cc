"""A GraphQL query, compiled to plain functions from a record to its JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import graphql as gql
from graphql.execution import get_argument_values, get_directive_values, get_variable_values

from app.sandbox.shopify.api.fields import Getter, getter
from app.sandbox.shopify.api.paging import page_size
from app.sandbox.shopify.api.read import Denied, Read
from app.sandbox.shopify.records import Json, shown
from app.sandbox.shopify.schema import schema

MAX_TOKENS = 20_000
SCALARS: dict[str, Getter] = {"DateTime": shown, "UnsignedInt64": str}


class InvalidQuery(Exception):
    def __init__(self, errors: Iterable[gql.GraphQLError]) -> None:
        self.errors = [error.formatted for error in errors]


@dataclass(frozen=True)
class Operation:
    definition: gql.OperationDefinitionNode
    fragments: dict[str, gql.FragmentDefinitionNode]


@dataclass
class Field:
    key: str
    type: Any
    type_name: str
    args: Json
    get: Getter
    # The selection for each concrete type that the field can yield.
    branches: dict[str, list["Field"]] = field(default_factory=dict)
    # For a connection: the most nodes that it has served.
    served: int = 0


@lru_cache(maxsize=512)
def prepare(text: str, name: str | None) -> Operation:
    """Raises GraphQLSyntaxError or InvalidQuery."""
    document = gql.parse(text, max_tokens=MAX_TOKENS)
    definition = gql.get_operation_ast(document, name)
    if definition is None or definition.operation == gql.OperationType.SUBSCRIPTION:
        raise InvalidQuery([gql.GraphQLError("The sandbox runs exactly one query or mutation.")])
    if errors := gql.validate(schema(), document):
        raise InvalidQuery(errors)
    fragments = [node for node in document.definitions if isinstance(node, gql.FragmentDefinitionNode)]
    return Operation(definition, {fragment.name.value: fragment for fragment in fragments})


class Query:
    def __init__(self, operation: Operation, variables: Json, read: Read) -> None:
        values = get_variable_values(schema(), operation.definition.variable_definitions or (), variables)
        if isinstance(values, list):
            raise InvalidQuery(values)
        self._variables = values
        self._fragments = operation.fragments
        self._read = read
        self._denies = False
        root = schema().get_root_type(operation.definition.operation)
        self.fields = self._select(root, [operation.definition.selection_set])

    def run(self) -> tuple[Json | None, list[Json]]:
        """The data and its errors."""
        data = _projector(self.fields)(None)
        errors: list[Json] = []
        return (_nullify_object(self.fields, data, [], errors) if self._denies else data), errors

    def _select(self, parent: Any, selections: list[gql.SelectionSetNode]) -> list[Field]:
        merged: dict[str, list[gql.FieldNode]] = {}
        for selection in selections:
            for node in self._flatten(parent, selection):
                merged.setdefault((node.alias or node.name).value, []).append(node)
        return [self._field(parent, key, nodes) for key, nodes in merged.items()]

    def _flatten(self, parent: Any, selection: gql.SelectionSetNode) -> Iterator[gql.FieldNode]:
        node: Any
        for node in selection.selections:
            if node.directives and not self._included(node):
                continue
            if isinstance(node, gql.FieldNode):
                yield node
                continue
            fragment = self._fragments[node.name.value] if isinstance(node, gql.FragmentSpreadNode) else node
            names = [kind.name for kind in (parent, *parent.interfaces)]
            if fragment.type_condition is None or fragment.type_condition.name.value in names:
                yield from self._flatten(parent, fragment.selection_set)

    def _included(self, node: Any) -> bool:
        skip = get_directive_values(gql.GraphQLSkipDirective, node, self._variables)
        include = get_directive_values(gql.GraphQLIncludeDirective, node, self._variables)
        return not (skip and skip["if"]) and not (include and not include["if"])

    def _field(self, parent: Any, key: str, nodes: list[gql.FieldNode]) -> Field:
        name = nodes[0].name.value
        if name == "__typename":
            return Field(key, gql.GraphQLString, "String", {}, lambda _: parent.name)
        if name not in parent.fields:
            raise InvalidQuery([gql.GraphQLError("The sandbox does not answer introspection.", nodes)])
        definition = parent.fields[name]
        named: Any = gql.get_named_type(definition.type)
        args = get_argument_values(definition, nodes[0], self._variables) if definition.args else {}
        compiled = Field(key, definition.type, named.name, args, getter(self._read, parent.name, name, args))
        if named.name.endswith("Connection"):
            page_size(args)
            compiled.get = _measured(compiled, compiled.get)
        if selections := [node.selection_set for node in nodes if node.selection_set]:
            kinds = schema().get_possible_types(named) if gql.is_abstract_type(named) else [named]
            compiled.branches = {kind.name: self._select(kind, selections) for kind in kinds}
            compiled.get = _then(compiled.get, self._shape(compiled, name))
        elif named.name in SCALARS:
            compiled.get = _then(compiled.get, SCALARS[named.name])
        if denied := self._denial(parent.name, name, named.name.removesuffix("Connection")):
            compiled.get = denied
        elif name == "lastOrder" and self._read.settings.hidden_last_order == "error":
            compiled.get = self._unless_hidden(compiled.get)
        return compiled

    def _unless_hidden(self, get: Getter) -> Getter:
        self._denies = True
        denied = Denied("Access denied for lastOrder field.", {"code": "ACCESS_DENIED"})
        return lambda customer: denied if self._read.hides_last_order(customer) else get(customer)

    def _shape(self, compiled: Field, name: str) -> Getter:
        projectors = {kind: _projector(fields) for kind, fields in compiled.branches.items()}
        if len(projectors) == 1:
            (project,) = projectors.values()
        else:
            project = _by_type(
                {kind: self._denial("", name, kind) or projectors[kind] for kind in projectors}
            )
        if gql.is_list_type(gql.get_nullable_type(compiled.type)):
            return lambda items: [None if item is None else project(item) for item in items]
        return project

    def _denial(self, parent: str, name: str, subject: str) -> Getter | None:
        denied = self._read.denial(parent, name, subject)
        if denied is None:
            return None
        self._denies = True
        return lambda _: denied


def _projector(fields: list[Field]) -> Getter:
    getters = [(field.key, field.get) for field in fields]
    return lambda record: {key: get(record) for key, get in getters}


def _by_type(projectors: dict[str, Getter]) -> Getter:
    return lambda record: projectors[type(record).__name__](record)


def _then(get: Getter, shape: Getter) -> Getter:
    return lambda record: None if (value := get(record)) is None else shape(value)


def _measured(connection: Field, get: Getter) -> Getter:
    def measure(record: Any) -> Any:
        page = get(record)
        connection.served = max(connection.served, len(page.nodes))
        return page

    return measure


def _nullify_object(fields: list[Field], data: Json, path: list[Any], errors: list[Json]) -> Json | None:
    """Turn refusals into errors and nulls. A null in a non-null field takes its parent with it."""
    intact = True
    for selected in fields:
        key = selected.key
        data[key] = _nullify(selected, selected.type, data[key], [*path, key], errors)
        intact = intact and not (data[key] is None and gql.is_non_null_type(selected.type))
    return data if intact else None


def _nullify(selected: Field, kind: Any, value: Any, path: list[Any], errors: list[Json]) -> Any:
    if isinstance(value, Denied):
        extensions = {"extensions": value.extensions} if value.extensions else {}
        errors.append({"message": value.message, "path": path, **extensions})
        return None
    if value is None or not selected.branches:
        return value
    if isinstance(value, list):
        item_type = gql.get_nullable_type(kind).of_type
        items = [_nullify(selected, item_type, item, [*path, at], errors) for at, item in enumerate(value)]
        return None if gql.is_non_null_type(item_type) and None in items else items
    branches = selected.branches.values()
    fields = next(branch for branch in branches if [field.key for field in branch] == list(value))
    return _nullify_object(fields, value, path, errors)
