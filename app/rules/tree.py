"""Parses an expression with Jinja, and says what a node of its tree stands for."""

import inspect

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from app.rules.filters import FILTERS
from app.rules.values import Failure

MAX_BRACKETS = 16
TOO_DEEP = "it is nested too deeply"
_JINJA = Environment()


def parse(source: str) -> nodes.Expr:
    if not source.strip():
        raise Failure("it is empty; write '' for empty text")
    if source.lstrip().startswith("{{"):
        raise Failure("write it without {{ and }}")
    depth = 0
    for token in Parser(_JINJA, source, state="variable").stream:
        depth += token.test_any("lparen", "lbracket", "lbrace")
        depth -= token.test_any("rparen", "rbracket", "rbrace")
        if depth > MAX_BRACKETS:
            raise Failure(TOO_DEEP)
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


def field_name(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Name(name=name) if name != "null":
            return name
        case nodes.Call(node=nodes.Name(name="field"), args=[nodes.Const(value=str(name))], kwargs=[]):
            return name
    return None


def dotted_name(node: nodes.Node) -> str | None:
    """The name of the field, or of the part as in `billing.city`, that a node stands for."""
    if isinstance(node, nodes.Getattr):
        whole = dotted_name(node.node)
        return whole and f"{whole}.{node.attr}"
    return field_name(node)


def trail_of(node: nodes.Node | None) -> tuple[str, ...]:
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
            return () if (field := field_name(node)) is None else (field,)
    return (whole := trail_of(node.node)) and (*whole, *names)


def is_null(node: nodes.Node) -> bool:
    match node:
        case nodes.Name(name="null") | nodes.Const(value=None):
            return True
    return False


def literals(node: nodes.Node) -> list[object]:
    """The constant that a node is, or those of the list that it is."""
    items = node.items if isinstance(node, nodes.List | nodes.Tuple) else [node]
    return [item.value for item in items if isinstance(item, nodes.Const) and item.value is not None]
