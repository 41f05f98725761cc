"""SQL's logic of true, false and unknown (None), which consent expressions follow."""

from collections.abc import Callable
from typing import Any

from app.rules.values import COMPARISONS, Binary, Failure, Scope, is_blank, spelt_boolean

Step = Callable[[Scope], Any]
_ERRORS = (Failure, ArithmeticError, TypeError, ValueError)


def condition(step: Step) -> Step:
    """Text such as 'false' is not empty, so it would count as true."""

    def checked(scope: Scope) -> Any:
        value = step(scope)
        if isinstance(value, str) and spelt_boolean(value) is not None:
            raise Failure("it takes text for a boolean; compare it, as in `newsletter == 'yes'`")
        return value

    return checked


def negation(operand: Step) -> Step:
    return lambda scope: None if (value := operand(scope)) is None else not value


def both(left: Step, right: Step) -> Step:
    return _junction(left, right, lambda value: value is False, lambda a, b: a and b)


def either(left: Step, right: Step) -> Step:
    return _junction(left, right, bool, lambda a, b: b if a is False else a)


def _junction(left: Step, right: Step, decides: Callable[[Any], bool], otherwise: Binary) -> Step:
    """A side that decides the result does so even if the other is unknown or fails."""

    def junction(scope: Scope) -> Any:
        try:
            first = left(scope)
        except _ERRORS:
            if decides(second := right(scope)):
                return second
            raise
        if decides(first):
            return first
        if decides(second := right(scope)):
            return second
        return None if first is None or second is None else otherwise(first, second)

    return junction


def comparison(operator: str) -> Binary:
    """Unknown where a side is null. `in` is also unknown where it finds nothing in a list with a null."""
    holds = COMPARISONS[operator]
    is_ordering = operator not in ("eq", "ne", "in", "notin")

    def compare(left: Any, right: Any) -> bool | None:
        if left is None or right is None:
            return None
        if is_blank(left) or is_blank(right):
            # Blank text says nothing about a number, a date or a boolean.
            comparable = isinstance(left, str) and isinstance(right, str | list | dict)
            if is_ordering or not comparable:
                return None
        result: bool = holds(left, right)
        found_nothing = (operator, result) in (("in", False), ("notin", True))
        return None if found_nothing and isinstance(right, list) and None in right else result

    return compare
