"""Conditions, and SQL's logic of true, false and unknown (None), which consent expressions follow."""

from collections.abc import Callable
from typing import Any

from app.rules.comparing import COMPARISONS
from app.rules.values import Binary, Cell, Failure, Scope, is_blank

Evaluator = Callable[[Scope], Any]
ERRORS = (Failure, ArithmeticError, TypeError, ValueError)
TEXT_AS_BOOLEAN = "it takes text for a boolean; compare it, as in `newsletter == 'yes'`"


def condition(evaluator: Evaluator, is_mistaken: Callable[[str], bool]) -> Evaluator:
    """Text such as 'false' is not empty, so it would count as true."""

    def checked(scope: Scope) -> Any:
        value = evaluator(scope)
        if isinstance(value, str) and is_mistaken(value):
            raise Failure(TEXT_AS_BOOLEAN)
        return value

    return checked


def negation(operand: Evaluator) -> Evaluator:
    return lambda scope: None if (value := operand(scope)) is None else not value


def both(left: Evaluator, right: Evaluator) -> Evaluator:
    return _junction(left, right, lambda value: value is False, lambda a, b: a and b)


def either(left: Evaluator, right: Evaluator) -> Evaluator:
    return _junction(left, right, bool, lambda a, b: b if a is False else a)


def _junction(
    left: Evaluator, right: Evaluator, decides: Callable[[Any], bool], otherwise: Binary
) -> Evaluator:
    """A side that decides the result does so even if the other is unknown or fails."""

    def junction(scope: Scope) -> Any:
        try:
            first = left(scope)
        except ERRORS:
            if decides(second := right(scope)):
                return second
            raise
        if decides(first):
            return first
        if decides(second := right(scope)):
            return second
        return None if first is None or second is None else otherwise(first, second)

    return junction


def _compare_as_text(left: Any, right: Any) -> bool:
    return isinstance(left, str | Cell) and isinstance(right, str | Cell | list | dict)


def comparison(operator: str, *, tests_for_null: bool) -> Binary:
    """Unknown where a side is null. `in` is also unknown where it finds nothing in a list with a null."""
    holds = COMPARISONS[operator]
    when_found = operator in ("eq", "in")
    is_ordering = operator not in ("eq", "ne", "in", "notin")

    def compare(left: Any, right: Any) -> bool | None:
        if not tests_for_null:
            if left is None or right is None:
                return None
            # Blank text says nothing about a number, a date or a boolean.
            if (is_blank(left) or is_blank(right)) and (is_ordering or not _compare_as_text(left, right)):
                return None
        result: bool = holds(left, right)
        if result == when_found:
            return result
        # That an unreadable cell is not 'no' does not make it a yes.
        for side in (left, right, *(right if isinstance(right, list) else ())):
            if isinstance(side, Cell) and side.unreadable:
                raise Failure(side.unreadable)
        return None if isinstance(right, list) and None in right and not tests_for_null else result

    return compare
