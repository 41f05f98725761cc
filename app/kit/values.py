"""Mapped values as the types that a destination stores. No error quotes the value."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TypeVar

import phonenumbers
from email_validator import EmailNotValidError, validate_email

from app.contract import Unfit
from app.contract.fields import as_written, trimmed

T = TypeVar("T")

_ATOM = r"[a-z0-9_%+'-]+"
_PLAIN_EMAIL = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@(?:[a-z0-9]+(?:-+[a-z0-9]+)*\.)+[a-z]{{2,}}")
_YES = "1 true t yes y ja j oui sí sì si sim wahr vrai waar vero verdadero verdadeiro"
_NO = "0 false f no n nein nee nej nei non não nao falsch faux onwaar falso"
# How people and their spreadsheets write a boolean, in lower case.
BOOLEAN_WORDS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_TRUTHS = BOOLEAN_WORDS | {"on": True, "1.0": True, "off": False, "0.0": False}
_POINT_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(?:[,\s'’]\d{3})+(?:\.\d+)?")
_COMMA_NUMBER = re.compile(r"[+-]?(?:\d+|[1-9]\d{0,2}(?:[.\s'’]\d{3})+)(?:,\d+)?")
_TIME_OF_DAY = r"(?:[T\s,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_TIME_OF_DAY}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}){_TIME_OF_DAY}")
_NAMED_MONTHS = ("%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def converted(name: str, convert: Callable[[Any], T], value: object) -> T:
    """Converters raise ValueError with the rest of a sentence that starts with the field's name."""
    try:
        return convert(value)
    except ValueError as error:
        raise Unfit(f"{name} {error}.") from None


def email(value: object) -> str:
    if blank(value):
        raise ValueError("is empty")
    address = trimmed(value).lower() if isinstance(value, str) else ""
    if len(address) <= 254:
        if _PLAIN_EMAIL.fullmatch(address):
            return address
        with suppress(EmailNotValidError):
            return validate_email(address, check_deliverability=False).normalized
    raise ValueError("is not a valid email address")


def text(value: object) -> str:
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case Decimal():
            return format(value, "f")
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return ", ".join(text(item) for item in value if not blank(item))
        case dict() | bytes():
            raise ValueError("is an object, where text is needed: map one of its fields")
    return str(value)


def texts(value: object) -> list[str]:
    """A list, or text with commas between its items."""
    items = value if isinstance(value, list | tuple) else text(value).split(",")
    return list(dict.fromkeys(text(item).strip() for item in items if not blank(item)))


def boolean(value: object) -> bool:
    if (truth := _TRUTHS.get(str(value).strip().lower())) is not None:
        return truth
    raise ValueError("is neither true nor false (yes, no, 1 and 0 are understood too)")


def number(value: object) -> int | float:
    """A JSON number. Money of up to 15 digits keeps its exact decimal spelling."""
    if isinstance(value, str):
        value = _spelt_number(value.strip())
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError("is not a number")
    if not isinstance(value, int) and math.isnan(value):
        raise ValueError("is not a number")
    if not -(2**53) <= value <= 2**53:
        raise ValueError("is too large to store exactly as a number: map it to text")
    return int(value) if value == int(value) else float(value)


def _spelt_number(spelling: str) -> Decimal | None:
    if _POINT_NUMBER.fullmatch(spelling):
        return Decimal(spelling)
    readings = set()
    if _GROUPED_NUMBER.fullmatch(spelling):
        readings.add(Decimal(re.sub(r"[,\s'’]", "", spelling)))
    if _COMMA_NUMBER.fullmatch(spelling):
        readings.add(Decimal(re.sub(r"[.\s'’]", "", spelling).replace(",", ".")))
    if len(readings) > 1:
        raise ValueError("has a comma that could mark decimals or thousands: write it with a decimal point")
    return readings.pop() if readings else None


def day(value: object) -> str:
    """YYYY-MM-DD. A time of day is dropped, not moved to another zone."""
    if isinstance(value, date):
        return (as_written(value) if isinstance(value, datetime) else value).isoformat()[:10]
    spelling = value.strip() if isinstance(value, str) else ""
    parts = _numeric_date(spelling)
    with suppress(ValueError):
        return (date(*parts) if parts else date.fromisoformat(spelling)).isoformat()
    words = " ".join(re.split(r"[\s,.-]+", spelling[:40]))
    for pattern in _NAMED_MONTHS:
        with suppress(ValueError):
            return datetime.strptime(words, pattern).replace(tzinfo=UTC).date().isoformat()
    raise ValueError("is not a date: write it as YYYY-MM-DD")


def _numeric_date(spelling: str) -> tuple[int, int, int] | None:
    if found := _YEAR_FIRST.fullmatch(spelling):
        return int(found[1]), int(found[2]), int(found[3])
    if not (found := _YEAR_LAST.fullmatch(spelling)):
        return None
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    # Dates with dots put the day first wherever they are used.
    if found[2] == "." or first > 12 or first == second:
        return year, second, first
    if second > 12:
        return year, first, second
    raise ValueError("is a date whose day and month cannot be told apart: write it as YYYY-MM-DD")


def moment(value: object) -> str:
    """ISO 8601 in UTC. A time with no zone is taken to be in UTC."""
    if not isinstance(value, datetime):
        try:
            value = datetime.fromisoformat(text(value).strip())
        except ValueError:
            value = datetime.fromisoformat(day(value))
    try:
        utc = value.astimezone(UTC) if value.tzinfo else value
    except OverflowError:
        raise ValueError("is out of range") from None
    return utc.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"


def unix_moment(seconds: float) -> str:
    return moment(datetime.fromtimestamp(seconds, UTC))


def phone(value: object) -> str | None:
    """E.164, or None. A country is never guessed: a wrong guess would reach a stranger."""
    spelling = trimmed(str(value))
    international = spelling.startswith(("+", "00"))
    try:
        parsed = phonenumbers.parse("+" + spelling.removeprefix("+").removeprefix("00"))
    except phonenumbers.NumberParseException:
        return None
    e164 = phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.E164)
    if international:
        verdict = phonenumbers.is_possible_number_with_reason(parsed)
        return e164 if verdict == phonenumbers.ValidationResult.IS_POSSIBLE else None
    # Without a prefix, ten digits or fewer could as well be a national number.
    return e164 if len(e164) > 11 and phonenumbers.is_valid_number(parsed) else None
