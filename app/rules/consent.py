"""Reads yes, no or unknown from a record, for each channel."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from app.contract import Channel, Consent
from app.rules.expressions import Expression, ExpressionError
from app.rules.values import Failure, Scope, as_moment

# A channel, and the path and expression that speak for it.
Condition = tuple[Channel, str, Expression]


def _answer(path: str, expression: Expression, row: Scope) -> bool | None:
    try:
        value = expression.evaluate(path, row)
    except ExpressionError:
        return None
    return value if isinstance(value, bool) else None


def read_consent(
    own: Consent | None, rows: Sequence[Scope], conditions: Sequence[Condition], at: datetime | None
) -> Consent:
    """A no in any row is a no. A yes needs every row, and the source's `own` yes where it has consent."""
    granted, withdrawn, unread = (own.granted, own.withdrawn, own.unread) if own else (Channel.NONE,) * 3
    declined = Channel.NONE
    for channel, path, expression in conditions:
        answers = [_answer(path, expression, row) for row in rows]
        if all(answers):
            if own is None:
                granted |= channel
            continue
        granted &= ~channel
        if False in answers and channel not in withdrawn:
            declined |= channel
            unread &= ~channel
    return Consent(granted, withdrawn, unread, declined, at or (own.at if own else None))


def given_at(expression: Expression, row: Scope) -> datetime | None:
    try:
        value: Any = expression.evaluate("consent_at", row)
        return as_moment(value)
    except (ExpressionError, Failure):
        return None
