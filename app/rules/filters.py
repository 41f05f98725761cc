"""The filters (`a | lower`) and tests (`a is none`) that expressions may use.

The caller pays fuel for what goes in and comes out. A filter that can multiply its input checks first.
"""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce
from typing import Any
from zoneinfo import ZoneInfo

from app.contract.fields import as_written
from app.rules.values import (
    ARITHMETIC,
    EXACT,
    FUEL,
    ITEM_COST,
    Failure,
    as_list,
    as_moment,
    as_number,
    as_text,
    as_whole,
    is_blank,
    is_number,
    kind,
    member,
)

_DATE_FORMAT = re.compile(r"(?:[^%\x00]|%-?[aAbBdfFGHIjmMpSTuVwyYzZ%]){0,100}")
_TIME_OF_DAY = re.compile(r"%-?[HIMpTzZ]")


def _fits(size: int) -> None:
    if size > FUEL:
        raise Failure("its result would be too large")


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if is_blank(value) or (boolean and not value) else value


def _length(value: Any) -> int:
    if not isinstance(value, str | list | dict | None):
        raise Failure(f"{kind(value)} has no length")
    return len(value or "")


def _replace(value: Any, old: Any, new: Any) -> str:
    text, old, new = as_text(value), as_text(old), as_text(new)
    _fits(text.count(old) * len(new))
    return text.replace(old, new)


def _trim(value: Any, chars: str | None = None) -> str:
    if chars is not None and len(chars) > 100:
        raise Failure("`trim` takes at most 100 characters to remove")
    return as_text(value).strip(chars)


def _split(value: Any, separator: str | None = None) -> list[str]:
    text = as_text(value)
    return text.split(separator, FUEL // ITEM_COST) if text else []


def _pluck(value: Any, attribute: str | None = None) -> list[Any]:
    items = as_list(value)
    for key in as_text(attribute).split(".") if attribute else ():
        items = [member(item, key) for item in items]
        if all(item is None for item in items):
            break
    return items


def _present(value: Any, attribute: str | None = None) -> list[Any]:
    return [item for item in _pluck(value, attribute) if not is_blank(item)]


def _join(value: Any, separator: Any = "", attribute: str | None = None) -> str:
    items, between = _present(value, attribute), as_text(separator)
    _fits(len(items) * len(between))
    return between.join(map(as_text, items))


def _round(value: Any, precision: int = 0) -> int | Decimal:
    rounded = as_number(value).quantize(EXACT.scaleb(1, -precision), ROUND_HALF_UP, EXACT)
    return rounded if precision > 0 else as_whole(rounded)


def _date(value: Any, format: str | None = None, timezone: str | None = None) -> date | str:
    moment = as_moment(value)
    if timezone is not None:
        try:
            zone = ZoneInfo(timezone)
        except (KeyError, ValueError, OSError):
            raise Failure("`date` needs a time zone such as Europe/Rome") from None
        moment = moment.astimezone(zone)
    elif format is None or not _TIME_OF_DAY.search(format):
        moment = as_written(moment)
    if format is None:
        return moment.date()
    if "%" not in format or not _DATE_FORMAT.fullmatch(format):
        raise Failure("`date` needs a format such as %d/%m/%Y")
    return moment.strftime(format)


def days_ago(days: Any, today: date) -> datetime | None:
    """Midnight in UTC, so that it moves once a day."""
    if is_blank(days):
        return None
    if (number := as_number(days)) != number.to_integral_value():
        raise Failure("`days_ago` needs a whole number of days")
    return as_moment(today) - timedelta(int(number))


def _days_since(value: Any, today: date) -> int:
    return (today - as_moment(value).astimezone(UTC).date()).days


def _unless_null(apply: Callable[..., Any]) -> "Filter":
    return apply, lambda value: value is None


def _unless_blank(apply: Callable[..., Any]) -> "Filter":
    return apply, is_blank


def _always(apply: Callable[..., Any]) -> "Filter":
    return apply, lambda value: False


NullCheck = Callable[[Any], bool]
# The function, and the inputs for which it is not called because the result is null.
Filter = tuple[Callable[..., Any], NullCheck]

FILTERS: dict[str, Filter] = {
    "default": _always(_default),
    "length": _always(_length),
    "string": _unless_null(as_text),
    "lower": _unless_null(lambda value: as_text(value).lower()),
    "upper": _unless_null(lambda value: as_text(value).upper()),
    "title": _unless_null(lambda value: as_text(value).title()),
    "capitalize": _unless_null(lambda value: as_text(value).capitalize()),
    "trim": _unless_null(_trim),
    "replace": _unless_null(_replace),
    "split": _unless_null(_split),
    "int": _unless_blank(lambda value: as_whole(as_number(value))),
    "decimal": _unless_blank(as_number),
    "float": _unless_blank(lambda value: float(as_number(value))),
    "round": _unless_blank(_round),
    "abs": _unless_blank(lambda value: abs(value) if type(value) is int else as_number(value).copy_abs()),
    "date": _unless_blank(_date),
    "datetime": _unless_blank(as_moment),
    "days_since": _unless_blank(_days_since),
    "join": _unless_null(_join),
    "map": _unless_null(lambda value, *, attribute: _pluck(value, attribute)),
    "list": _unless_null(as_list),
    "first": _unless_null(lambda value: member(value, 0)),
    "last": _unless_null(lambda value: member(value, -1)),
    "sort": _unless_null(lambda value: sorted(_present(value))),
    "unique": _unless_null(lambda value: list({as_text(item): item for item in as_list(value)}.values())),
    "min": _unless_null(lambda value: min(_present(value), default=None)),
    "max": _unless_null(lambda value: max(_present(value), default=None)),
    "sum": _unless_null(lambda value, attribute=None: reduce(ARITHMETIC["+"], _present(value, attribute), 0)),
}

TESTS: dict[str, Filter] = {
    "defined": _always(lambda value: value is not None),
    "undefined": _always(lambda value: value is None),
    "none": _always(lambda value: value is None),
    "null": _always(lambda value: value is None),
    "blank": _always(lambda value: is_blank(value) or value in ([], {})),
    "true": _always(lambda value: value is True),
    "false": _always(lambda value: value is False),
    "number": _always(is_number),
    "string": _always(lambda value: isinstance(value, str)),
    "startingwith": _always(lambda value, prefix: as_text(value).startswith(prefix)),
    "endingwith": _always(lambda value, suffix: as_text(value).endswith(suffix)),
}

# These read a file's cell as it was typed.
TEXT_FILTERS = {
    *(
        FILTERS[name][0]
        for name in (
            "string",
            "length",
            "lower",
            "upper",
            "title",
            "capitalize",
            "trim",
            "replace",
            "split",
            "join",
        )
    ),
    *(TESTS[name][0] for name in ("startingwith", "endingwith")),
}
