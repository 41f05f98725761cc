"""What a ledger row remembers of its record's consent."""

from dataclasses import dataclass
from functools import cache

from app.contract import Channel

NONE, BOTH = Channel.NONE, Channel.EMAIL | Channel.SMS
# Where each part lies in the stored number.
_DISTRUSTED, _OWED, _NO, _FALSE_SINCE_EDIT, _RENEWAL = 2, 4, 5, 7, 9


@dataclass(frozen=True)
class ConsentState:
    # The last definite word on each channel. An unknown changes neither.
    yes: Channel = NONE
    no: Channel = NONE
    # The row may be older than the world, as after a restore, so its next yes is not new consent.
    distrusted: Channel = NONE
    # A no to email was read, and the destination has not confirmed it yet.
    withdrawal_owed: bool = False
    # The expression has given false ever since it was edited, which counts as unknown.
    false_since_edit: Channel = NONE
    # A yes to email followed a no, and the record has not been written since, as when it is filtered out.
    renewal_unused: bool = False

    @staticmethod
    @cache
    def of(bits: int) -> "ConsentState":
        def part(shift: int) -> Channel:
            return Channel(bits >> shift & BOTH)

        owed, renewal = bool(bits >> _OWED & 1), bool(bits >> _RENEWAL & 1)
        return ConsentState(part(0), part(_NO), part(_DISTRUSTED), owed, part(_FALSE_SINCE_EDIT), renewal)

    @property
    def bits(self) -> int:
        return (
            self.yes.value
            | self.distrusted.value << _DISTRUSTED
            | self.withdrawal_owed << _OWED
            | self.no.value << _NO
            | self.false_since_edit.value << _FALSE_SINCE_EDIT
            | self.renewal_unused << _RENEWAL
        )


# That of a record whose consent nothing asks for.
NOT_ASKED = ConsentState(yes=BOTH).bits
# To set with `|` in SQL.
DISTRUST = ConsentState(distrusted=BOTH).bits


def says_yes(channel: str) -> str:
    """SQL on a ledger row `l`. `channel` is SQL too."""
    return f"l.consent & {channel} <> 0"


def says_no(channel: str) -> str:
    """SQL on a ledger row `l`. A row that revision 0001 withdrew has only its state to say so."""
    withdrawn = f"l.state = 'withdrawn' OR l.consent >> {_OWED} & 1 = 1"
    return f"(l.consent >> {_NO} & {channel} <> 0 OR {channel} = {Channel.EMAIL:d} AND ({withdrawn}))"
