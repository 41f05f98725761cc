"""What a rule makes of one record: consent, filter, map. Pure, and shared by preview and runs."""

from dataclasses import replace
from itertools import repeat
from typing import Any, Literal

from msgspec import Struct

from app.contract import Channel, Consent, Destination, Record, Unfit, to_json
from app.engine.ledger.keys import LONGEST_ID
from app.rules.expressions import ExpressionError
from app.rules.program import Program

NO_CONSENT = "There is no proof that this person agreed to marketing email."
DECLINED = "This person's consent to marketing email is false at the source."
UNSUBSCRIBED = "This person unsubscribed from marketing email at the source."
OTHER_ADDRESS = "The mapped email is not the address that this person's consent was given for."
FILTERED = "The record does not pass the sync's filter."
DELETED = "The record was deleted at the source."
_UNKNOWN = Consent()


class Plan(Struct, gc=False):
    record: Record
    outcome: Literal["delivered", "filtered", "refused", "rejected", "withdrawn", "removed"]
    reason: str | None = None
    data: dict[str, Any] | None = None
    addresses: tuple[str, ...] = ()
    # `data` as it is hashed and sent.
    body: bytes = b"null"
    # Only for an audience. None for a record that was deleted.
    consent: Consent | None = None
    # Whom a record without `data` is about, even if the destination would not take that address.
    email: Any = None
    # Where the record has hidden fields: the mapped names that do not depend on them.
    clearable: tuple[str, ...] | None = None


class Planner:
    """With `only_noes` it reads a record's address and consent, and neither filters nor maps."""

    def __init__(
        self,
        program: Program,
        destination: Destination,
        *,
        only_noes: bool = False,
        unreadable: Channel = Channel.NONE,
    ) -> None:
        self._program = program
        self._destination = destination
        self._audience = destination.audience
        self._gated = destination.audience or destination.needs_consent or "consent" in program.uses
        self._only_noes = only_noes
        self._unreadable = unreadable
        kind = type(destination)
        shapes = kind.shape is not Destination.shape or kind.locate is not Destination.locate
        # The rule only copies fields, and the destination takes them as they are.
        self.only_copies = program.only_copies and not (self._gated or only_noes or shapes)

    def copy(self, records: list[Record]) -> list[Plan] | None:
        """What `plan` makes of records where it `only_copies`, in less time. None if one is not sound."""
        if any(r.problem or r.deleted or r.excluded or len(r.id) > LONGEST_ID for r in records):
            return None
        try:
            data = list(map(self._program.map, [record.fields for record in records]))
            bodies = list(map(to_json, data))
        except (ExpressionError, TypeError):
            return None
        return list(map(Plan, records, repeat("delivered"), repeat(None), data, repeat(()), bodies))

    def plan(self, record: Record) -> Plan:
        if len(record.id) > LONGEST_ID:
            record.problem = f"Its key is longer than {LONGEST_ID} characters."
        if record.deleted:
            return Plan(record, "removed", DELETED)
        consent = self._program.consent(record)
        if consent and self._unreadable:
            consent = replace(consent, declined=consent.declined & ~self._unreadable)
        try:
            if record.problem:
                plan = Plan(record, "rejected", record.problem)
            elif self._only_noes or (self._gated and not (consent and Channel.EMAIL in consent.granted)):
                plan = self._without_a_yes(record, consent or _UNKNOWN)
            else:
                plan = self._filter_and_map(record, consent)
        except (ExpressionError, Unfit) as error:
            plan = Plan(record, "rejected", str(error))
        if self._audience:
            plan.consent = consent or _UNKNOWN
            if record.hidden:
                plan.clearable = self._program.mapped_without(record.hidden)
        if plan.data is None:
            # Read apart from the filter and the rest of the mapping, so that neither can hide a no.
            plan.email = (
                record.fields.get("email") if record.consent else self._program.address(record.fields)
            )
            plan.addresses = self._as_address(plan.email) if self._audience else ()
        return plan

    def _without_a_yes(self, record: Record, consent: Consent) -> Plan:
        if Channel.EMAIL in consent.withdrawn:
            return Plan(record, "withdrawn" if self._audience else "refused", UNSUBSCRIBED)
        if Channel.EMAIL in consent.declined:
            return Plan(record, "refused", DECLINED)
        error = self._program.consent_error(record)
        return Plan(record, "rejected", error) if error else Plan(record, "refused", NO_CONSENT)

    def _filter_and_map(self, record: Record, consent: Consent | None) -> Plan:
        if record.excluded or not self._program.passes(record.fields):
            return Plan(record, "filtered", record.excluded or FILTERED)
        shaped = self._destination.shape(self._program.map(record.fields), consent)
        shaped = self._destination.locate(record.id, shaped)
        if (
            (self._audience or self._destination.needs_consent)
            and record.consent
            and not self._is_own(shaped.addresses, record.fields.get("email"))
        ):
            return Plan(record, "refused", OTHER_ADDRESS)
        try:
            return Plan(record, "delivered", shaped.note, shaped.data, shaped.addresses, to_json(shaped.data))
        except TypeError:
            return Plan(record, "rejected", "It holds a value that cannot be written as JSON.")

    def _is_own(self, addresses: tuple[str, ...], email: Any) -> bool:
        return addresses == (email,) or addresses == self._as_address(email)

    def _as_address(self, email: Any) -> tuple[str, ...]:
        try:
            return self._destination.shape({"email": email}, None).addresses
        except Unfit:
            return ()
