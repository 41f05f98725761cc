"""Expressions in Jinja's syntax. Jinja only parses them; each node becomes a function of ours."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError

from app.rules.compiler import Comparison, Compiler, ThreeValuedCompiler
from app.rules.logic import Evaluator
from app.rules.tree import TOO_DEEP, field_name, parse
from app.rules.values import Cell, Failure, Scope

MAX_LENGTH = 4000


class ExpressionError(Exception):
    """`path` is the expression's place in the rule. The message never holds a record's value."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"The expression in {path} failed: {cause}.")
        self.path = path
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Expression:
    evaluator: Evaluator
    names: frozenset[str]
    # The field's name, where the expression is nothing else.
    bare: str | None
    # The names that lead to each part of a field that it reads, as ("lines", "sku") for `lines[0].sku`.
    parts: frozenset[tuple[str, ...]]
    comparisons: tuple[Comparison, ...]
    # The fields that stand alone as a condition, as both do in `active and not deleted`.
    conditions: frozenset[str]
    uses_today: bool

    def evaluate(self, path: str, scope: Scope) -> Any:
        value = self.result(path, scope)
        return value.value if type(value) is Cell else value

    def result(self, path: str, scope: Scope) -> Any:
        """A file's cell that is only passed on, as by `default`, comes as a `Cell`."""
        try:
            return self.evaluator(scope)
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
def compile_expression(source: str, *, condition: bool = False, three_valued: bool = False) -> Expression:
    """Raises ValueError with the cause.

    A `condition` is taken as true or false. With `three_valued`, what depends on a null is null.
    """
    if len(source) > MAX_LENGTH:
        raise ValueError(f"An expression may have at most {MAX_LENGTH:,} characters.")
    compiler = ThreeValuedCompiler() if three_valued else Compiler()
    try:
        tree = parse(source)
        evaluator = compiler.decision(tree) if condition else compiler.build(tree, "result")
    except (TemplateSyntaxError, Failure) as error:
        raise ValueError(f"The expression is not valid: {str(error.args[0]).rstrip('.')}.") from None
    except RecursionError:
        raise ValueError(f"The expression is not valid: {TOO_DEEP}.") from None
    return Expression(
        evaluator,
        frozenset(compiler.names),
        field_name(tree),
        frozenset(compiler.parts),
        tuple(compiler.comparisons),
        frozenset(compiler.conditions),
        compiler.uses_today,
    )
