"""A source's record, and the consent that comes with it."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import IntFlag
from typing import Any, TypeAlias

import orjson
from msgspec import Struct

Json: TypeAlias = Any


class Channel(IntFlag):
    """The values are stored in the ledger."""

    NONE = 0
    EMAIL = 1
    SMS = 2

    def __contains__(self, other: "Channel") -> bool:
        """Asked several times of every contact, and `Flag`'s own takes three times as long."""
        return other._value_ & self._value_ == other._value_


@dataclass(frozen=True, slots=True)
class Consent:
    """Yes, no or unknown for each channel. A channel in none of these sets is unknown."""

    granted: Channel = Channel.NONE
    # The source's own no: the person unsubscribed there.
    withdrawn: Channel = Channel.NONE
    # Not asked for (see `Source.first_load`), so nothing follows from it either way.
    unread: Channel = Channel.NONE
    # The no of a rule's expression, which gave false. A source never sets it.
    declined: Channel = Channel.NONE
    # When consent to email was given, where that is known.
    at: datetime | None = None


class Record(Struct, gc=False):
    id: str
    # JSON values, Decimal, date, time, datetime and UUID. The field `email` says whom the record is about.
    fields: dict[str, Any]
    # The source's own proof, where it has one. On an order it is the buyer's, for the order's address.
    consent: Consent | None = None
    # When an event took place. One from before the sync began is history.
    occurred_at: datetime | None = None
    # The source itself says that the record is gone.
    deleted: bool = False
    # Why the source leaves it out (a test order, a draft). It is treated as filtered out.
    excluded: str | None = None
    # Why it cannot be used (a repeated key). It is parked as rejected.
    problem: str | None = None
    # When an event last changed. Writing it again for any other reason is history too.
    changed_at: datetime | None = None
    # With a repeated key: the fields of the other rows that have it, so that a no among them is carried.
    rivals: tuple[dict[str, Any], ...] = ()
    # An event that is history whenever it took place, such as one that was imported.
    history: bool = False
    # Fields that are None only because the source cannot see them now. An audience keeps what they filled.
    hidden: tuple[str, ...] = ()


_SPELLING = orjson.OPT_SORT_KEYS | orjson.OPT_UTC_Z


def _exact(value: object) -> str | datetime:
    if isinstance(value, Decimal):
        text = str(value)
        return format(value, "f") if "E" in text else text
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())  # orjson takes no subclass
    raise TypeError


def to_json(data: Json) -> bytes:
    """The one spelling of a payload, which digests are taken of. Decimals become strings, to stay exact."""
    # orjson's result keeps its whole 4 KB buffer, and a run holds tens of thousands of them. This copies it.
    return b"%b" % orjson.dumps(data, _exact, _SPELLING)
