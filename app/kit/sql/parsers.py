"""From a database's text to an exact value. What Python cannot hold, such as `NaN` or a year 0, stays text.

Values are fetched as text because that is several times cheaper, and most rows are never parsed.
"""

import json
from datetime import date, datetime, time
from decimal import Decimal

from app.contract import Json, to_json


def decimal(text: str) -> Decimal | str:
    return Decimal(text) if text[-1] <= "9" else text


def floating(text: str) -> float | str:
    return float(text) if text[-1] <= "9" else text


def whole(text: str) -> int | Decimal:
    """A payload holds integers of up to 64 bits."""
    return int(text) if len(text) < 21 and -(2**63) <= int(text) < 2**64 else Decimal(text)


def day(text: str) -> date | str:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return text


def time_of_day(text: str) -> time | str:
    try:
        return time.fromisoformat(text) if text < "24" else text
    except ValueError:
        return text


def local_time(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return text


def utc_time(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text + "Z")
    except ValueError:
        return text


def _fraction(text: str) -> float | Decimal | str:
    """A float where that loses nothing, so that it is still a number in the JSON that we send."""
    exact = Decimal(text)
    if Decimal(repr(float(text))) == exact:
        return float(text)
    return exact if abs(exact.adjusted()) < 1000 else text


_JSON = json.JSONDecoder(parse_int=whole, parse_float=_fraction)
decimals = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode


def document(text: str) -> Json:
    value = _JSON.decode(text)
    to_json([[[value]]])  # raises for what no payload can hold: half a character, or very deep nesting
    return value
