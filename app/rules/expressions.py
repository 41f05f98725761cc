"""Expressions in Jinja's syntax. Jinja only parses them; each node becomes a function of ours.

There is no loop, no call and no way to a Python attribute, and every step that makes or scans data
spends the record's fuel. Template engines are not used to evaluate: they round money or let memory grow.
"""

import inspect
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from app.rules import logic
from app.rules.filters import FILTERS, TESTS, NullCheck
from app.rules.logic import Step
from app.rules.values import ARITHMETIC, COMPARISONS, Failure, Scope, as_number, as_text, member

MAX_LENGTH = 4000
MAX_DEPTH = 64
MAX_BRACKETS = 16
_JINJA = Environment()
_TOO_DEEP = "it is nested too deeply"
# These ask whether a field is there, so for them a missing one is null.
_LENIENT = ("default", "defined", "undefined")
# In three-valued logic, only these make something definite of a null.
_SETTLE_NULL = (*_LENIENT, "null", "none", "blank")


class ExpressionError(Exception):
    """`path` is the expression's place in the rule. The message never holds a record's value."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"The expression in {path} failed: {cause}.")
        self.path = path
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Expression:
    step: Step
    names: frozenset[str]
    # The field's name, where the expression is nothing else.
    bare: str | None
    # The names that lead to each part of a field that it reads, as ("lines", "sku") for `lines[0].sku`.
    parts: frozenset[tuple[str, ...]]

    def evaluate(self, path: str, scope: Scope) -> Any:
        try:
            return self.step(scope)
        except Failure as failure:
            cause = str(failure)
        except ZeroDivisionError:
            cause = "it divides by zero"
        except ArithmeticError:
            cause = "a number or date is out of range, or the calculation has no result"
        except RecursionError:
            cause = "a value is nested too deeply"
        except (TypeError, ValueError):
            cause = "a filter or operator got a value of the wrong kind"
        # Raised out here so that Python's own message, which may quote a value, is not chained to it.
        raise ExpressionError(path, cause)


@lru_cache(maxsize=1024)
def compile_expression(source: str, *, three_valued: bool = False) -> Expression:
    """Raises ValueError with the cause. With `three_valued`, what depends on a null is null, as in SQL."""
    if len(source) > MAX_LENGTH:
        raise ValueError(f"An expression may have at most {MAX_LENGTH:,} characters.")
    compiler = _ThreeValuedCompiler() if three_valued else _Compiler()
    try:
        tree = _parse(source)
        step = compiler.build(tree)
    except (TemplateSyntaxError, Failure) as error:
        raise ValueError(f"The expression is not valid: {str(error.args[0]).rstrip('.')}.") from None
    except RecursionError:
        raise ValueError(f"The expression is not valid: {_TOO_DEEP}.") from None
    return Expression(step, frozenset(compiler.names), _field_name(tree), frozenset(compiler.parts))


def _parse(source: str) -> nodes.Expr:
    if not source.strip():
        raise Failure("it is empty; write '' for empty text")
    if source.lstrip().startswith("{{"):
        raise Failure("write it without {{ and }}")
    depth = 0
    for token in Parser(_JINJA, source, state="variable").stream:
        depth += token.test_any("lparen", "lbracket", "lbrace")
        depth -= token.test_any("rparen", "rbracket", "rbrace")
        if depth > MAX_BRACKETS:
            raise Failure(_TOO_DEEP)
        if token.type == "variable_end":
            raise Failure("unexpected '}}'")
    parser = Parser(_JINJA, source, state="variable")
    try:
        tree = parser.parse_expression()
    except TemplateSyntaxError as error:
        raise Failure(str(error.message).replace("end of template", "end of expression")) from None
    if not parser.stream.eos:
        hint = "; compare with ==" if parser.stream.current.type == "assign" else ""
        raise Failure(f"unexpected {parser.stream.current.value!r}{hint}")
    return tree


def _field_name(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Name(name=name) if name != "null":
            return name
        case nodes.Call(node=nodes.Name(name="field"), args=[nodes.Const(value=str(name))], kwargs=[]):
            return name
    return None


def _trail(node: nodes.Node | None) -> tuple[str, ...]:
    """The field and its parts that a valid node stands for, or nothing where only a record can tell."""
    names: list[str] = []
    match node:
        case nodes.Getattr(attr=name) | nodes.Getitem(arg=nodes.Const(value=str(name))):
            names = [name]
        case nodes.Filter(name="map" | "join" | "sum"):
            named = {str(keyword.key): keyword.value for keyword in node.kwargs}
            given = inspect.signature(FILTERS[node.name][0]).bind(node.node, *node.args, **named).arguments
            if not isinstance(attribute := given.get("attribute"), nodes.Const) or not attribute.value:
                return ()
            names = str(attribute.value).split(".")
        case nodes.Getitem(arg=nodes.Const() | nodes.Neg()) | nodes.Filter(name="first" | "last"):
            pass
        case _:
            return () if (field := _field_name(node)) is None else (field,)
    return (whole := _trail(node.node)) and (*whole, *names)


def _is_null(node: nodes.Node) -> bool:
    match node:
        case nodes.Name(name="null") | nodes.Const(value=None):
            return True
    return False


def _constant(value: Any) -> Step:
    if isinstance(value, float) or (type(value) is int and value.bit_length() >= 64):
        value = as_number(value)
    if isinstance(value, str) and ("\x00" in value or value.encode(errors="ignore").decode() != value):
        raise Failure("text cannot hold a NUL or half a character")
    return lambda scope: value


def _weighed(step: Step) -> Step:
    def weighed(scope: Scope) -> Any:
        value = step(scope)
        scope.weigh(value)
        return value

    return weighed


class _Compiler:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.parts: set[tuple[str, ...]] = set()
        self._depth = 0

    def build(self, node: nodes.Node | None, *, lenient: bool = False) -> Step:
        if (name := _field_name(node)) is not None:
            return self._field(name, lenient)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Failure(_TOO_DEEP)
        step = self._operator(node) or self._value(node, lenient)
        self._depth -= 1
        trail = _trail(node)
        self.parts.update(trail[:end] for end in range(2, len(trail) + 1))
        return step

    def _paid(self, node: nodes.Node | None, *, lenient: bool = False) -> Step:
        """A constant is as small as the expression, and a filter has paid for its result."""
        step = self.build(node, lenient=lenient)
        return step if isinstance(node, nodes.Const | nodes.Filter) else _weighed(step)

    def _field(self, name: str, lenient: bool) -> Step:
        self.names.add(name)

        def field(scope: Scope) -> Any:
            value = scope.fields.get(name)
            if value is None and not lenient and name not in scope.fields:
                raise Failure(f"the record has no field `{name}`")
            return value

        return field

    def _operator(self, node: nodes.Node | None) -> Step | None:
        match node:
            case nodes.And() | nodes.Or():
                left, right = self.build(node.left), self.build(node.right)
                if isinstance(node, nodes.And):
                    return lambda scope: left(scope) and right(scope)
                return lambda scope: left(scope) or right(scope)
            case nodes.Not():
                operand = self.build(node.node)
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
                parts = [self._paid(part) for part in node.nodes]
                return lambda scope: "".join([as_text(part(scope)) for part in parts])
            case nodes.CondExpr():
                test, then, otherwise = self.build(node.test), self.build(node.expr1), self.build(node.expr2)
                return lambda scope: then(scope) if test(scope) else otherwise(scope)
            case nodes.Compare():
                return self._comparison(node)
            case nodes.Filter() | nodes.Test():
                return self._filter(node)
        return None

    def _value(self, node: nodes.Node | None, lenient: bool) -> Step:
        match node:
            case None | nodes.Name(name="null"):
                return _constant(None)
            case nodes.Const():
                return _constant(node.value)
            case nodes.List() | nodes.Tuple():
                items = [self._paid(item) for item in node.items]
                return lambda scope: [item(scope) for item in items]
            case nodes.Dict():
                pairs = [(self._paid(pair.key), self._paid(pair.value)) for pair in node.items]
                return lambda scope: {as_text(key(scope)): value(scope) for key, value in pairs}
            case nodes.Getattr():
                whole, name = self.build(node.node, lenient=lenient), node.attr
                return lambda scope: member(whole(scope), name)
            case nodes.Getitem(arg=nodes.Slice(step=None) as cut):
                whole, start, stop = self._paid(node.node), self.build(cut.start), self.build(cut.stop)
                return lambda scope: (value := whole(scope)) and value[start(scope) : stop(scope)]
            case nodes.Getitem():
                whole, index = self.build(node.node, lenient=lenient), self.build(node.arg)
                return lambda scope: member(whole(scope), index(scope))
            case nodes.Call():
                raise Failure("functions and methods cannot be called; use a filter, as in `email | lower`")
        raise Failure("a slice cannot have a step")

    def _comparison(self, node: nodes.Compare) -> Step:
        first = self._paid(node.expr)
        links = [(COMPARISONS[operand.op], self._paid(operand.expr)) for operand in node.ops]

        def compare(scope: Scope) -> bool:
            left = first(scope)
            for holds, step in links:
                right = step(scope)
                if not holds(left, right):
                    return False
                left = right
            return True

        return compare

    def _gives_null(self, node: nodes.Filter | nodes.Test, usually: NullCheck) -> NullCheck:
        return usually

    def _filter(self, node: nodes.Filter | nodes.Test) -> Step:
        noun, known = ("filter", FILTERS) if isinstance(node, nodes.Filter) else ("test", TESTS)
        if node.name not in known:
            raise Failure(f"there is no {noun} `{node.name}`; there are {', '.join(sorted(known))}")
        apply, gives_null = known[node.name]
        gives_null = self._gives_null(node, gives_null)
        subject = self._paid(node.node, lenient=node.name in _LENIENT)
        positional = [self._paid(argument) for argument in node.args]
        named = {str(keyword.key): self._paid(keyword.value) for keyword in node.kwargs}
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
                options = {name: step(scope) for name, step in named.items()}
                value = apply(value, *[step(scope) for step in positional], **options)
            else:
                value = apply(value, positional[0](scope)) if positional else apply(value)
            scope.weigh(value)
            return value

        return call


class _ThreeValuedCompiler(_Compiler):
    def _condition(self, node: nodes.Node) -> Step:
        return logic.condition(self.build(node))

    def _operator(self, node: nodes.Node | None) -> Step | None:
        match node:
            case nodes.And():
                return logic.both(self._condition(node.left), self._condition(node.right))
            case nodes.Or():
                return logic.either(self._condition(node.left), self._condition(node.right))
            case nodes.Not():
                return logic.negation(self._condition(node.node))
            case nodes.CondExpr():
                test, then, other = self._condition(node.test), self.build(node.expr1), self.build(node.expr2)
                return lambda scope: (
                    None if (held := test(scope)) is None else (then if held else other)(scope)
                )
            case nodes.Concat():
                parts = [self._paid(part) for part in node.nodes]
                return lambda scope: (
                    None
                    if None in (values := [part(scope) for part in parts])
                    else "".join(map(as_text, values))
                )
        return super()._operator(node)

    def _comparison(self, node: nodes.Compare) -> Step:
        sides = [node.expr, *(operand.expr for operand in node.ops)]
        links = zip(sides, (operand.op for operand in node.ops), sides[1:], strict=False)
        return reduce(logic.both, [self._link(*link) for link in links])

    def _link(self, left: nodes.Node, operator: str, right: nodes.Node) -> Step:
        listed = right.items if isinstance(right, nodes.List | nodes.Tuple) else []
        tests_for_null = any(map(_is_null, [left, right, *listed]))
        holds = COMPARISONS[operator] if tests_for_null else logic.comparison(operator)
        first, second = self._paid(left), self._paid(right)
        return lambda scope: holds(first(scope), second(scope))

    def _gives_null(self, node: nodes.Filter | nodes.Test, usually: NullCheck) -> NullCheck:
        if node.name in _SETTLE_NULL:
            return usually
        if isinstance(node.node, nodes.List | nodes.Tuple):
            return lambda items: None in items
        return lambda value: value is None or usually(value)
