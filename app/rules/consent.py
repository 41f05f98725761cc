"""Reads yes, no or unknown from a record, for each channel."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from app.contract import Channel, Consent
from app.rules.expressions import Expression, ExpressionError
from app.rules.values import Failure, Scope, as_moment

# Yes, no or unknown for each channel that has an expression.
Answers = tuple[tuple[Channel, bool | None], ...]


def answer(path: str, expression: Expression, rows: Sequence[Scope]) -> bool | None:
    """A no in any row is a no, and a yes needs every row."""
    found: bool | None = True
    for row in rows:
        try:
            value = expression.evaluate(path, row)
        except ExpressionError:
            value = None
        if value is False:
            return False
        if value is not True:
            found = None
    return found


# Most records give one of a few results, and arithmetic on flags is slow.
@lru_cache(maxsize=256)
def combined(own: Consent | None, answers: Answers, at: datetime | None) -> Consent:
    """Where the source has its `own` consent, an expression can only narrow it."""
    granted, withdrawn, unread = (own.granted, own.withdrawn, own.unread) if own else (Channel.NONE,) * 3
    declined = Channel.NONE
    for channel, agreed in answers:
        if not agreed:
            granted &= ~channel
        elif own is None:
            granted |= channel
        if agreed is False and channel not in withdrawn:
            declined |= channel
            unread &= ~channel
    return Consent(granted, withdrawn, unread, declined, at or (own.at if own else None))


def given_at(expression: Expression, row: Scope) -> datetime | None:
    try:
        value: Any = expression.evaluate("consent_at", row)
        return as_moment(value)
    except (ExpressionError, Failure):
        return None
