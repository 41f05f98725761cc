"""What operators do with a record's values: exact numbers, real dates, and null that stays null."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import ROUND_FLOOR, Context, Decimal, DecimalException
from typing import Any, NamedTuple
from uuid import UUID

from app.contract import to_json

FUEL = 4_000_000
ITEM_COST = 40
EXACT = Context(prec=76, Emax=100, Emin=-100)
_QUOTIENT = Context(prec=28, Emax=100, Emin=-100)
_EXACT_NUMBERS = (int, Decimal)
_NUMBERS = (*_EXACT_NUMBERS, float)
_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    str: "text",
    list: "a list",
    dict: "an object",
    date: "a date",
    datetime: "a timestamp",
    time: "a time of day",
    UUID: "a UUID",
} | dict.fromkeys(_NUMBERS, "a number")

Binary = Callable[[Any, Any], Any]


class Failure(Exception):
    """The cause in our own words. It may name a value's kind, never the value."""


class Cell(NamedTuple):
    """A file's cell on its way to a comparison or a destination, which decides how it is read."""

    value: Any
    typed: str
    # Why it does not fit its column's type, if it does not.
    unreadable: str | None


class Scope:
    """One record, and the fuel left for it. A character that is handled costs one unit."""

    __slots__ = ("fields", "fuel", "today")

    def __init__(self, fields: dict[str, Any], today: date | None = None) -> None:
        self.fields = fields
        self.fuel = FUEL
        self.today = today

    def day(self) -> date:
        if self.today is None:
            raise Failure("`days_ago` and `days_since` cannot be used here")
        return self.today

    def weigh(self, value: Any) -> None:
        self.fuel -= len(value) + ITEM_COST if isinstance(value, str) else ITEM_COST
        if self.fuel < 0:
            raise Failure("it handles too much data for one record")
        if isinstance(value, list):
            for item in value:
                self.weigh(item)
        elif isinstance(value, dict):
            for key, item in value.items():
                self.fuel -= len(key)
                self.weigh(item)
        elif isinstance(value, Cell):
            self.fuel -= len(value.typed)


def kind(value: Any) -> str:
    return next((_KINDS[base] for base in type(value).__mro__ if base in _KINDS), "a value")


def is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list | dict):
        return to_json(value).decode()
    return to_json(value).decode().strip('"')


def as_number(value: Any) -> Decimal:
    if type(value) not in _EXACT_NUMBERS:
        if not isinstance(value, str) and type(value) is not float:
            raise Failure(f"it needs a number and got {kind(value)}")
        value = str(value).strip()
    try:
        number = EXACT.create_decimal(value)
    except DecimalException:
        number = None
    if number is None or not number.is_finite():
        raise Failure(f"it needs a number such as 12.50 and got {kind(value)} that cannot be used as one")
    return number


def as_whole(number: Decimal) -> int | Decimal:
    """Past 64 bits a whole number stays a Decimal, which JSON can carry."""
    whole = int(number)
    return whole if whole.bit_length() < 64 else Decimal(whole)


def as_moment(value: Any) -> datetime:
    """A date is its midnight, and a time without a zone is in UTC."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise Failure("it needs a date such as 2026-01-31 and got text that is not one") from None
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime.combine(value, time(), UTC)
    raise Failure(f"it needs a date and got {kind(value)}")


def as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise Failure(f"it needs a list and got {kind(value)}")
    return value


def member(value: Any, key: Any) -> Any:
    """`a.b` and `a[0]`. Only data is reached, never a Python attribute, and what is absent is null."""
    if value is None:
        return None
    if isinstance(value, dict) and isinstance(key, str):
        return value.get(key)
    if isinstance(value, list | str) and type(key) is int:
        return value[key] if -len(value) <= key < len(value) else None
    raise Failure(f"it looks for a part that {kind(value)} does not have")


def _arithmetic(apply: Callable[[Decimal, Decimal], Decimal], *, keeps_whole: bool = True) -> Binary:
    def calculate(left: Any, right: Any) -> Any:
        if is_blank(left) or is_blank(right):
            return None
        result = apply(as_number(left), as_number(right))
        if not result.is_finite():
            raise ZeroDivisionError
        if keeps_whole and type(left) is type(right) is int and result == result.to_integral_value():
            return as_whole(result)
        return result

    return calculate


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    return EXACT.divide(left, right).to_integral_value(ROUND_FLOOR)


ARITHMETIC: dict[str, Binary] = {
    "+": _arithmetic(EXACT.add),
    "-": _arithmetic(EXACT.subtract),
    "*": _arithmetic(EXACT.multiply),
    "/": _arithmetic(_QUOTIENT.divide, keeps_whole=False),
    "//": _arithmetic(_floor_divide),
    "%": _arithmetic(lambda a, b: EXACT.subtract(a, EXACT.multiply(b, _floor_divide(a, b)))),
    "**": _arithmetic(EXACT.power),
}
