"""The consent gate: what may be taken as agreed. It errs on the side of too little."""

from collections.abc import Sequence

from app.contract import Channel, Consent, Record
from app.rules.expressions import Expression, ExpressionError
from app.rules.values import Scope

# A channel, and the path and expression that speak for it.
Condition = tuple[Channel, str, Expression]


def gate(record: Record, conditions: Sequence[Condition], *, has_consent: bool) -> Consent | None:
    """An expression grants only on the boolean true, never withdraws, and never widens a source's proof."""
    own = record.consent
    if own is None and has_consent:
        return Consent()
    scope = Scope(record.fields)
    granted = Channel.NONE if own is None else own.granted
    withdrawn = Channel.NONE if own is None else own.withdrawn
    for channel, path, expression in conditions:
        if own is not None and channel not in granted:
            continue
        try:
            agreed = expression.evaluate(path, scope) is True
        except ExpressionError:
            # A failure on one channel must not hide a withdrawal on the other.
            if not withdrawn:
                raise
            agreed = False
        granted = granted | channel if agreed else granted & ~channel
    return Consent(granted, withdrawn, Channel.NONE if own is None else own.unread)
