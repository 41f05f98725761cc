"""How two values are compared. Values of unlike types are an error, and never just unequal."""

import operator
from datetime import date, datetime, time
from typing import Any
from uuid import UUID

from app.contract.fields import Tags
from app.kit.values import BOOLEAN_WORDS
from app.rules.values import Binary, Cell, Failure, as_moment, as_number, as_text, is_blank, is_number, kind

_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}


def _is_long_text(value: Any) -> bool:
    """`in` would otherwise parse such text once for each item of a list, which fuel does not cover."""
    return isinstance(value, str) and len(value) > 200


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Both as one type. Text is read as the other side's type."""
    if type(left) is type(right) and type(left) in (str, int, bool):
        return left, right
    if _is_long_text(left) or _is_long_text(right):
        raise Failure("it cannot compare long text with anything but text")
    if (is_number(left) or type(left) is str) and (is_number(right) or type(right) is str):
        return as_number(left), as_number(right)
    if isinstance(left, date | str) and isinstance(right, date | str):
        return as_moment(left), as_moment(right)
    if all(isinstance(side, UUID | time | str) for side in (left, right)):
        return as_text(left).lower(), as_text(right).lower()
    if all(isinstance(side, bool | str) for side in (left, right)):
        first, second = (_BOOLEANS.get(as_text(side).lower()) for side in (left, right))
        if first is None or second is None:
            raise Failure("it compares a boolean with text other than 'yes', 'no', 'true' or 'false'")
        return first, second
    if {kind(left), kind(right)} == {"a list", "text"}:
        raise Failure("it compares a list with text; test a list with `in`, as in `'vip' in tags`")
    raise Failure(f"it cannot compare {kind(left)} with {kind(right)}")


def _value(side: Any) -> Any:
    if type(side) is not Cell:
        return side
    if side.unreadable:
        raise Failure(side.unreadable)
    return side.value


def _cell_equals(cell: Cell, other: Any) -> bool:
    """Text equals what was typed, and any other spelling of the cell's value."""
    if other is None:
        return False
    if not isinstance(other, str):
        is_bit = isinstance(cell.value, bool) and is_number(other) and other in (0, 1)
        return bool(cell.value == other) if is_bit else equal(_value(cell), _value(other))
    if other == cell.typed or cell.unreadable:
        return other == cell.typed
    if isinstance(cell.value, bool):
        return len(other) < 20 and BOOLEAN_WORDS.get(other.lower()) is cell.value
    try:
        return equal(cell.value, other)
    except Failure:
        return False


def equal(left: Any, right: Any) -> bool:
    if type(left) is type(right) is str:
        return bool(left == right)
    if type(left) is Cell:
        return _cell_equals(left, right)
    if type(right) is Cell:
        return _cell_equals(right, left)
    if left is None or right is None:
        return left is right
    if isinstance(left, list) and isinstance(right, list):
        return list(map(_value, left)) == list(map(_value, right))
    if type(left) is type(right) and not isinstance(left, datetime):
        return bool(left == right)
    if (is_blank(left) or is_blank(right)) and not (isinstance(left, list) or isinstance(right, list)):
        return False
    return bool(operator.eq(*_alike(left, right)))


def _listed(item: Any, items: list[Any]) -> bool:
    """A list may mix types, so it is an error only if nothing in it can be compared with the item."""
    failure, compared = None, False
    for other in items:
        try:
            if equal(item, other):
                return True
            compared = compared or other is not None
        except Failure as error:
            failure = error
    if failure and not compared:
        raise failure
    return False


def contained(item: Any, whole: Any) -> bool:
    if type(item) is type(whole) is str:
        return item in whole
    if isinstance(whole, Tags) and isinstance(item, str) and not _is_long_text(item):
        return item.casefold() in map(str.casefold, whole)
    if isinstance(whole, list):
        return _listed(item, whole)
    if whole is None or item is None:
        return False
    item, whole = (side.typed if type(side) is Cell else side for side in (item, whole))
    if isinstance(item, list | dict) or not isinstance(whole, str | dict):
        raise Failure(f"`in` cannot look for {kind(item)} in {kind(whole)}")
    return as_text(item) in whole


def _ordering(holds: Binary) -> Binary:
    def ordered(left: Any, right: Any) -> bool:
        if type(left) is Cell or type(right) is Cell:
            left, right = _value(left), _value(right)
        if type(left) is type(right) is int:
            return bool(holds(left, right))
        return not (is_blank(left) or is_blank(right)) and holds(*_alike(left, right))

    return ordered


COMPARISONS: dict[str, Binary] = {
    "eq": equal,
    "ne": lambda left, right: not equal(left, right),
    "gt": _ordering(operator.gt),
    "gteq": _ordering(operator.ge),
    "lt": _ordering(operator.lt),
    "lteq": _ordering(operator.le),
    "in": contained,
    "notin": lambda item, whole: not contained(item, whole),
}
