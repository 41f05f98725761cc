"""What a record's consent means, given what its ledger row and the account's stored noes remember. Pure."""

from collections.abc import Mapping
from dataclasses import replace as changed
from datetime import datetime
from functools import cache
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from app.contract import Channel, Consent, Record
from app.engine.consent.memory import Answer, Known
from app.engine.ledger.consent_state import ConsentState
from app.engine.ledger.keys import Keys
from app.engine.ledger.rows import Row

EMAIL, SMS, NONE = Channel.EMAIL, Channel.SMS, Channel.NONE
_EXPRESSIONS = {EMAIL: "consent", SMS: "sms_consent"}
# `Row.consent_inputs` has, for each channel, a hash of its fields' names and one of their values.
_HALF = 4
_NO_INPUTS = bytes(2 * _HALF)
_SAYS_NOTHING = Consent()
_SAID_NO = ConsentState(no=EMAIL).bits


class Meaning(NamedTuple):
    # The row's next `ConsentState`.
    bits: int
    # Real noes, and those among them that are the source's own.
    no: Channel
    own: Channel
    # The noes that block: the source's own, and any of someone whom the sync wrote.
    block: Channel
    # Those that the row did not know of, and those of them that end a consent which the sync acted on.
    new: Channel
    lost: Channel
    # A yes after a no, and the same where that can be trusted as new consent.
    reversed: Channel
    renewed: Channel
    # The record was seen before, and has never said yes.
    first_yes: bool


class Reading(Struct, gc=False):
    meaning: Meaning
    # For the row.
    version: int | None
    inputs: bytes | None
    # The rule's source or address was edited since the row was last read. And likewise, or its expression.
    source_edited: bool = False
    edited: bool = False
    # The stored noes that its yes answers.
    answers: tuple[Answer, ...] = ()
    # Another record of the sync says no for its address.
    kept_out: bool = False
    # The hash of an address that the record said no for and has left, so that another's yes may count there.
    left: int | None = None
    # This ledger has its present address on the list, perhaps for another record.
    listed: bool = False
    # A renewal that no write has used came after this time, that of its no. A later opt-out outranks it.
    renewed_after: datetime | None = None


@cache
def _mean(
    bits: int,
    consent: tuple[Channel, Channel, Channel],
    doubtful: Channel,
    fresh: Channel,
    wrote: bool,
    seen: bool,
    edited: bool,
) -> Meaning:
    """`doubtful`: the expression was edited. `fresh`: the record's fields that it reads have changed."""
    old, (granted, own, declined) = ConsentState.of(bits), consent
    since_edit = declined & ~old.no & (doubtful | old.false_since_edit) & ~fresh
    no = own | declined & ~since_edit
    acted_on = old.yes | EMAIL if wrote else NONE
    owed = EMAIL if old.withdrawal_owed and EMAIL not in granted else NONE
    block = own | no & acted_on | owed
    reversed_ = granted & (old.no | (EMAIL if old.withdrawal_owed else NONE))
    # What another rule makes of a record is no new consent, so it lifts no block of theirs.
    trusted = NONE if edited else ~old.distrusted
    new = ConsentState(
        yes=granted | old.yes & ~no & ~owed,
        no=no | owed | old.no & ~granted,
        distrusted=old.distrusted & ~(granted | no),
        false_since_edit=since_edit,
        renewal_unused=(old.renewal_unused or EMAIL in reversed_) and EMAIL in trusted & ~no,
    )
    first_yes = seen and EMAIL in granted & trusted & ~(old.yes | old.no)
    lost = no & acted_on & ~old.no | owed
    return Meaning(
        new.bits,
        no | owed,
        own,
        block,
        block & ~old.no | owed,
        lost,
        reversed_,
        reversed_ & trusted,
        first_yes,
    )


class ConsentReader:
    def __init__(
        self, keys: Keys, fields: Mapping[Channel, frozenset[str]], edits: Mapping[str, int]
    ) -> None:
        """`fields` are those that each expression reads, and `edits` is `Version.consent_edits`."""
        self._keys = keys
        self._names = {channel: sorted(names) for channel, names in fields.items()}
        self._name_hashes = {
            channel: crc32(repr(names).encode()).to_bytes(_HALF) for channel, names in self._names.items()
        }
        self._edits = edits
        self._last_edit = max(edits.values(), default=None)

    def read(
        self, record: Record, consent: Consent | None, key: bytes, row: Row | None, known: Known | None
    ) -> Reading:
        """`consent` is None for a deleted record, which says nothing. `known` is of its present address."""
        said = consent or _SAYS_NOTHING
        bits, read_under = 0, None
        if row:
            bits, read_under = (
                row.consent | (_SAID_NO if row.state == "withdrawn" else 0),
                row.consent_version or 0,
            )
            if bits & _ANY_NO:
                bits &= ~ConsentState(no=_taken_back(row, key, known) & (said.withdrawn | said.declined)).bits
        elif known and known.listed_under is not None:
            # They said yes before, so their next one is not their first.
            bits = _NOT_NEW
            # Beside a record that is listed, this is a new one, and not an old one in a new ledger.
            read_under = None if known.standing.listed else known.listed_under
        wrote = bool((row and row.addresses) or (known and known.listed_under is not None))
        inputs = self._inputs(record) if consent and self._names else None
        edited = self._edited(read_under) if self._last_edit else ()
        doubtful = (
            Channel(sum(each for each, name in _EXPRESSIONS.items() if name in edited)) if edited else NONE
        )
        fresh = _changed(row.consent_inputs, inputs) if row and said.declined else NONE
        words = (said.granted, said.withdrawn, said.declined)
        meaning = _mean(bits, words, doubtful, fresh, wrote, row is not None, bool(edited))
        if consent is None and row:
            left = row.email_hash if bits & _SAID_NO and not row.deleted else None
            return Reading(meaning, row.consent_version, row.consent_inputs, left=left)
        reading = Reading(
            meaning, self._last_edit, inputs, "source" in edited or "address" in edited, bool(edited)
        )
        noes, reading.listed = (known.noes, known.standing.listed) if known else ((), False)
        if (
            row
            and bits & _SAID_NO
            and all((no.record, no.email_hash) != (key, row.email_hash) for no in noes)
        ):
            reading.left = row.email_hash
        if noes and ConsentState.of(meaning.bits).renewal_unused:
            times = [no.noted_at for no in noes if no.record == key and no.channel is EMAIL]
            reading.renewed_after = max(times, default=None)
        if meaning.reversed or noes or (known and known.elsewhere):
            self._answer(reading, record, said.granted, key, row, known)
        return reading

    def _edited(self, read_under: int | None) -> tuple[str, ...]:
        return (
            () if read_under is None else tuple(name for name, at in self._edits.items() if at > read_under)
        )

    def _inputs(self, record: Record) -> bytes:
        packed = b""
        for channel in _EXPRESSIONS:
            if (names := self._names.get(channel)) is None:
                packed += _NO_INPUTS
                continue
            values = [fields.get(name) for fields in (record.fields, *record.rivals) for name in names]
            digest = self._keys.digest(repr(values).encode(errors="replace"))
            packed += self._name_hashes[channel] + (digest % 256**_HALF).to_bytes(_HALF)
        return packed

    def _answer(
        self,
        reading: Reading,
        record: Record,
        granted: Channel,
        key: bytes,
        row: Row | None,
        known: Known | None,
    ) -> None:
        """A no stands until its source says yes: its own record, or another once that no longer says it."""
        answers = set()
        # The source's own yes takes back its own no, also where the expression keeps the person out.
        own_yes = record.consent.granted & ~reading.meaning.block if record.consent else NONE
        for no in known.noes + known.elsewhere if known else ():
            if no.answered_at or no.channel not in (
                granted | own_yes if no.own and no.same_source else granted
            ):
                continue
            if no.this_sync and no.record != key and no.still_said:
                reading.kept_out |= no.channel is EMAIL
            elif no.this_sync or (no.same_source and (no.sync_deleted or (no.own and record.consent))):
                answers.add(Answer(no.email_hash, no.channel.value, no.sync_id, no.record, key))
                # A no of an earlier ledger came with an edit, unless this one has heard it too.
                earlier = no.this_sync and bool(no.record) and not self._keys.is_own(no.record)
                reading.edited |= earlier and no.channel not in reading.meaning.reversed
        if row and row.email_hash is not None:
            sync_id = self._keys.sync_id
            answers |= {
                Answer(row.email_hash, each.value, sync_id, key, key) for each in reading.meaning.reversed
            }
        if reading.kept_out:
            answers = {answer for answer in answers if answer.record == key}
        reading.answers = tuple(answers)


_ANY_NO = ConsentState(no=EMAIL | SMS).bits
_NOT_NEW = ConsentState(distrusted=EMAIL).bits


def _taken_back(row: Row, key: bytes, known: Known | None) -> Channel:
    """The row's noes that a yes has ended without a confirmed write. Said again, such a no is a new one."""
    state = ConsentState.of(row.consent)
    answered = {no.channel for no in known.noes if no.record == key and no.answered_at} if known else ()
    return state.yes & state.no | Channel(sum(answered))


def noted(row: Row | None, reading: Reading, consent: Consent | None) -> Row | None:
    """For a record that is not acted on yet: its row, with what the expression read. None if that is no news.

    A later change of those fields is then a real no. A yes that comes with an edit is not noted, since the
    guard must still see the edit when it counts that record.
    """
    if (
        row is None
        or consent is None
        or (row.consent_version, row.consent_inputs) == (reading.version, reading.inputs)
    ):
        return None
    if reading.answers or (reading.source_edited and EMAIL in consent.granted):
        return None
    since_edit = ConsentState.of(reading.meaning.bits).false_since_edit
    bits = changed(ConsentState.of(row.consent), false_since_edit=since_edit).bits
    return replace(row, consent=bits, consent_version=reading.version, consent_inputs=reading.inputs)


def _changed(before: bytes | None, now: bytes | None) -> Channel:
    """The channels whose expression reads the same fields as before, and finds other values there."""
    channels = NONE
    for number, channel in enumerate(_EXPRESSIONS if before and now else ()):
        assert before and now
        old, new = (packed[2 * _HALF * number :][: 2 * _HALF] for packed in (before, now))
        if old != new and old[:_HALF] == new[:_HALF]:
            channels |= channel
    return channels
