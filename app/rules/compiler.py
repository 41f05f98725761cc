"""Turns an expression's tree into a function of a record.

There is no loop, no call and no way to a Python attribute, and every step that makes or scans data
spends the record's fuel. Template engines are not used to evaluate: they round money or let memory grow.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

from jinja2 import nodes

from app.contract.fields import Cells, as_typed, trimmed
from app.kit.values import BOOLEAN_WORDS
from app.rules import logic
from app.rules.comparing import COMPARISONS
from app.rules.filters import FILTERS, TESTS, TEXT_FILTERS, NullCheck, days_ago
from app.rules.logic import Evaluator
from app.rules.tree import TOO_DEEP, dotted_name, field_name, is_null, literals, trail_of
from app.rules.values import ARITHMETIC, Cell, Failure, Scope, as_number, as_text, member

MAX_DEPTH = 64
# These ask whether a field is there, so for them a missing one is null.
_LENIENT = ("default", "defined", "undefined")
# In three-valued logic, only these make something definite of a null.
_SETTLE_NULL = (*_LENIENT, "null", "none", "blank")

# What a field is read for. It matters for a file's cell, which has both a value and the text that was typed.
Use = Literal["value", "text", "comparison", "result"]


@dataclass(frozen=True, slots=True)
class Side:
    """One side of a comparison, as far as it is known without a record."""

    evaluator: Evaluator
    # The field's name, where the side is nothing else.
    name: str | None
    # The field and the parts of it that the side leads to, if any.
    trail: tuple[str, ...]
    literals: list[object]
    is_list: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    left: Side
    operator: str
    right: Side


def _constant(value: Any) -> Evaluator:
    if isinstance(value, float) or (type(value) is int and value.bit_length() >= 64):
        value = as_number(value)
    if isinstance(value, str) and ("\x00" in value or value.encode(errors="ignore").decode() != value):
        raise Failure("text cannot hold a NUL or half a character")
    return lambda scope: value


def weighed(evaluator: Evaluator) -> Evaluator:
    """Spends fuel for the value that the evaluator gives."""

    def weigh(scope: Scope) -> Any:
        value = evaluator(scope)
        scope.weigh(value)
        return value

    return weigh


class Compiler:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.parts: set[tuple[str, ...]] = set()
        self.comparisons: list[Comparison] = []
        self.conditions: set[str] = set()
        self.uses_today = False
        self._depth = 0

    def decision(self, tree: nodes.Node) -> Evaluator:
        """A whole expression that decides something, as a filter does."""
        return self.condition(tree)

    def condition(self, node: nodes.Node) -> Evaluator:
        if isinstance(node, nodes.And | nodes.Or):
            return self._deeper(lambda: self._junction(node, self.condition))
        if (name := field_name(node)) is not None:
            self.conditions.add(name)
        return logic.condition(self.build(node), self._is_mistaken_for_true)

    def build(self, node: nodes.Node | None, use: Use = "value", *, lenient: bool = False) -> Evaluator:
        if (name := field_name(node)) is not None:
            return self._field(name, use, lenient)
        evaluator = self._deeper(lambda: self._operator(node, use) or self._value(node, use, lenient))
        trail = trail_of(node)
        self.parts.update(trail[:end] for end in range(2, len(trail) + 1))
        return evaluator

    def _deeper(self, build: Callable[[], Evaluator]) -> Evaluator:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Failure(TOO_DEEP)
        evaluator = build()
        self._depth -= 1
        return evaluator

    def _is_mistaken_for_true(self, text: str) -> bool:
        """Not 'NO', which is also a country."""
        return len(text) == 5 and text.lower() == "false"

    def _paid(self, node: nodes.Node | None, use: Use = "value", *, lenient: bool = False) -> Evaluator:
        """A constant is as small as the expression, and a filter has paid for its result."""
        evaluator = self.build(node, use, lenient=lenient)
        return evaluator if isinstance(node, nodes.Const | nodes.Filter) else weighed(evaluator)

    def _field(self, name: str, use: Use, lenient: bool) -> Evaluator:
        self.names.add(name)

        def field(scope: Scope) -> Any:
            fields = scope.fields
            if type(fields) is Cells and name in fields.typed:
                return self._cell(fields, name, use)
            value = fields.get(name)
            if value is None and not lenient and name not in fields:
                raise Failure(f"the record has no field `{name}`")
            return value

        return field

    def _cell(self, fields: Cells, name: str, use: Use) -> Any:
        if use == "text":
            return as_typed(fields, name)
        if use == "comparison":
            return Cell(fields[name], fields.typed[name], fields.unreadable.get(name))
        if use == "result":
            return fields[name] if name in fields.rewritten else Cell(fields[name], fields.typed[name], None)
        if name in fields.unreadable:
            raise Failure(fields.unreadable[name])
        return fields[name]

    def _junction(self, node: nodes.And | nodes.Or, build: Callable[[nodes.Node], Evaluator]) -> Evaluator:
        left, right = build(node.left), build(node.right)
        if isinstance(node, nodes.And):
            return lambda scope: left(scope) and right(scope)
        return lambda scope: left(scope) or right(scope)

    def _operator(self, node: nodes.Node | None, use: Use) -> Evaluator | None:
        match node:
            case nodes.And() | nodes.Or():
                return self._junction(node, self.build)
            case nodes.Not():
                operand = self.condition(node.node)
                return lambda scope: not operand(scope)
            case nodes.Neg() | nodes.Pos():
                operand, signed = self._paid(node.node), ARITHMETIC[node.operator]
                return lambda scope: signed(0, operand(scope))
            case nodes.BinExpr():
                for side in (node.left, node.right):
                    if isinstance(side, nodes.Const) and isinstance(side.value, str):
                        raise Failure(f"{node.operator} is for numbers; join text with ~")
                left, right, apply = self._paid(node.left), self._paid(node.right), ARITHMETIC[node.operator]
                return lambda scope: apply(left(scope), right(scope))
            case nodes.Concat():
                parts = [self._paid(part, "text") for part in node.nodes]
                return lambda scope: "".join([as_text(part(scope)) for part in parts])
            case nodes.CondExpr():
                test = self.condition(node.test)
                then, otherwise = self.build(node.expr1, use), self.build(node.expr2, use)
                return lambda scope: then(scope) if test(scope) else otherwise(scope)
            case nodes.Compare():
                return self._comparison(node)
            case nodes.Filter() | nodes.Test():
                return self._filter(node, use)
        return None

    def _value(self, node: nodes.Node | None, use: Use, lenient: bool) -> Evaluator:
        match node:
            case None | nodes.Name(name="null"):
                return _constant(None)
            case nodes.Const():
                return _constant(node.value)
            case nodes.List() | nodes.Tuple():
                items = [self._paid(item, "value" if use == "result" else use) for item in node.items]
                return lambda scope: [item(scope) for item in items]
            case nodes.Dict():
                pairs = [(self._paid(pair.key), self._paid(pair.value)) for pair in node.items]
                return lambda scope: {as_text(key(scope)): value(scope) for key, value in pairs}
            case nodes.Getattr():
                whole, name = self.build(node.node, lenient=lenient), node.attr
                return lambda scope: member(whole(scope), name)
            case nodes.Getitem(arg=nodes.Slice(step=None) as cut):
                whole = self._paid(node.node, "text")
                start, stop = self.build(cut.start), self.build(cut.stop)
                return lambda scope: (value := whole(scope)) and value[start(scope) : stop(scope)]
            case nodes.Getitem():
                whole = self.build(node.node, lenient=lenient)
                index = self.build(node.arg, "text" if isinstance(node.node, nodes.Dict) else "value")
                return lambda scope: member(whole(scope), index(scope))
            case nodes.Call(node=nodes.Name(name="days_ago")):
                if len(node.args) != 1 or node.kwargs or node.dyn_args or node.dyn_kwargs:
                    raise Failure("`days_ago` takes a number of days, as in `days_ago(90)`")
                self.uses_today, days = True, self._paid(node.args[0])
                return lambda scope: days_ago(days(scope), scope.day())
            case nodes.Call():
                raise Failure("functions and methods cannot be called; use a filter, as in `email | lower`")
        raise Failure("a slice cannot have a step")

    def _sides(self, node: nodes.Compare) -> list[Comparison]:
        sides = [
            Side(
                self._paid(side, "comparison"),
                dotted_name(side),
                trail_of(side),
                literals(side),
                isinstance(side, nodes.List | nodes.Tuple),
            )
            for side in (node.expr, *(operand.expr for operand in node.ops))
        ]
        links = [Comparison(sides[at], operand.op, sides[at + 1]) for at, operand in enumerate(node.ops)]
        self.comparisons += links
        return links

    def _comparison(self, node: nodes.Compare) -> Evaluator:
        sides = self._sides(node)
        first = sides[0].left.evaluator
        links = [(COMPARISONS[link.operator], link.right.evaluator) for link in sides]

        def compare(scope: Scope) -> bool:
            left = first(scope)
            for holds, evaluator in links:
                right = evaluator(scope)
                if not holds(left, right):
                    return False
                left = right
            return True

        return compare

    def _gives_null(self, node: nodes.Filter | nodes.Test, usually: NullCheck) -> NullCheck:
        return usually

    def _filter(self, node: nodes.Filter | nodes.Test, use: Use) -> Evaluator:
        noun, known = ("filter", FILTERS) if isinstance(node, nodes.Filter) else ("test", TESTS)
        if node.name not in known:
            raise Failure(f"there is no {noun} `{node.name}`; there are {', '.join(sorted(known))}")
        apply, gives_null = known[node.name]
        gives_null = self._gives_null(node, gives_null)
        if node.name != "default" or len(node.args) > 1 or node.kwargs:
            use = "text" if apply in TEXT_FILTERS else "value"
        subject = self._paid(node.node, use, lenient=node.name in _LENIENT)
        positional = [self._paid(argument) for argument in node.args]
        named = {str(keyword.key): self._paid(keyword.value) for keyword in node.kwargs}
        if node.name == "days_since":
            self.uses_today = True
            positional.append(Scope.day)
        try:
            inspect.signature(apply).bind(subject, *positional, **named)
        except TypeError as error:
            raise Failure(f"wrong arguments for `{node.name}`: {error}") from None
        if node.dyn_args or node.dyn_kwargs:
            raise Failure("arguments cannot be unpacked with * or **")

        def call(scope: Scope) -> Any:
            value = subject(scope)
            if gives_null(value):
                return None
            if named or len(positional) > 1:
                options = {name: evaluator(scope) for name, evaluator in named.items()}
                value = apply(value, *[evaluator(scope) for evaluator in positional], **options)
            else:
                value = apply(value, positional[0](scope)) if positional else apply(value)
            scope.weigh(value)
            return value

        return call


class ThreeValuedCompiler(Compiler):
    """For consent, where a wrong yes and a wrong no both do harm: what is in doubt is null."""

    def decision(self, tree: nodes.Node) -> Evaluator:
        """Text alone is unknown, so it needs no check."""
        return self.condition(tree) if isinstance(tree, nodes.And | nodes.Or) else self.build(tree)

    def _is_mistaken_for_true(self, text: str) -> bool:
        return trimmed(text).lower() in BOOLEAN_WORDS

    def _cell(self, fields: Cells, name: str, use: Use) -> Any:
        return super()._cell(fields, name, "value" if use == "text" and name in fields.unreadable else use)

    def _junction(self, node: nodes.And | nodes.Or, build: Callable[[nodes.Node], Evaluator]) -> Evaluator:
        join = logic.both if isinstance(node, nodes.And) else logic.either
        return join(build(node.left), build(node.right))

    def _operator(self, node: nodes.Node | None, use: Use) -> Evaluator | None:
        match node:
            case nodes.Not():
                return logic.negation(self.condition(node.node))
            case nodes.CondExpr():
                test = self.condition(node.test)
                then, other = self.build(node.expr1, use), self.build(node.expr2, use)
                return lambda scope: (
                    None if (held := test(scope)) is None else (then if held else other)(scope)
                )
            case nodes.Concat():
                parts = [self._paid(part, "text") for part in node.nodes]
                return lambda scope: (
                    None
                    if None in (values := [part(scope) for part in parts])
                    else "".join(map(as_text, values))
                )
        return super()._operator(node, use)

    def _comparison(self, node: nodes.Compare) -> Evaluator:
        written = [node.expr, *(operand.expr for operand in node.ops)]
        return reduce(logic.both, map(self._link, self._sides(node), written, written[1:]))

    def _link(self, link: Comparison, left: nodes.Node, right: nodes.Node) -> Evaluator:
        listed = right.items if isinstance(right, nodes.List | nodes.Tuple) else []
        holds = logic.comparison(link.operator, tests_for_null=any(map(is_null, [left, right, *listed])))
        first, second = link.left.evaluator, link.right.evaluator
        return lambda scope: holds(first(scope), second(scope))

    def _gives_null(self, node: nodes.Filter | nodes.Test, usually: NullCheck) -> NullCheck:
        if node.name in _SETTLE_NULL:
            return usually
        if isinstance(node.node, nodes.List | nodes.Tuple):
            return lambda items: None in items
        return lambda value: value is None or usually(value)
