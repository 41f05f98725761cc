"""What a rule makes of one record: consent, filter, map. Pure, and shared by preview and runs."""

from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from app.contract import Channel, Consent, Destination, Record, Unfit, to_json
from app.engine.ledger.keys import LONGEST_ID
from app.rules.expressions import ExpressionError
from app.rules.program import Program

NO_CONSENT = "There is no proof that this person agreed to marketing email."
UNSUBSCRIBED = "This person unsubscribed from marketing email at the source."
OTHER_ADDRESS = "The mapped email is not the address that this person's consent was given for."
FILTERED = "The record does not pass the sync's filter."
DELETED = "The record was deleted at the source."


class Plan(Struct, gc=False):
    record: Record
    outcome: Literal["delivered", "filtered", "refused", "rejected", "withdrawn", "removed"]
    reason: str | None = None
    data: dict[str, Any] | None = None
    addresses: tuple[str, ...] = ()
    # `data` as it is hashed and sent.
    body: bytes = b"null"
    # Only for an audience, and only where it could be read.
    consent: Consent | None = None


class Planner:
    def __init__(self, program: Program, destination: Destination) -> None:
        self._program = program
        self._shape = destination.shape
        self._audience = destination.audience
        self._gated = destination.audience or "consent" in program.uses

    def plan(self, record: Record) -> Plan:
        if len(record.id) > LONGEST_ID:
            record.problem = f"Its key is longer than {LONGEST_ID} characters."
        if record.deleted:
            return Plan(record, "removed", DELETED)
        if record.problem:
            return self._unusable(record, record.problem)
        consent = None
        try:
            consent = self._program.consent(record)
            plan = self._gate(record, consent) if self._gated else None
            plan = plan or self._filter_and_map(record, consent)
        except (ExpressionError, Unfit) as error:
            plan = Plan(record, "rejected", str(error))
        if self._audience:
            plan.consent = consent
            if plan.data is None:
                plan.addresses = self._own_address(record)
        return plan

    def _unusable(self, record: Record, problem: str) -> Plan:
        """It is parked, but a "no" that can be read from it is still carried."""
        plan = Plan(record, "rejected", problem)
        uses = self._program.uses
        names = uses.get("consent", frozenset()) | uses.get("sms_consent", frozenset())
        if self._audience and all(record.fields.get(name) is not None for name in names):
            with suppress(ExpressionError):
                plan.consent, plan.addresses = self._program.consent(record), self._own_address(record)
        return plan

    def _gate(self, record: Record, consent: Consent | None) -> Plan | None:
        if consent and Channel.EMAIL in consent.granted:
            return None
        if consent and Channel.EMAIL in consent.withdrawn:
            return Plan(record, "withdrawn" if self._audience else "refused", UNSUBSCRIBED)
        return Plan(record, "refused", NO_CONSENT)

    def _filter_and_map(self, record: Record, consent: Consent | None) -> Plan:
        if record.excluded or not self._program.passes(record.fields):
            return Plan(record, "filtered", record.excluded or FILTERED)
        shaped = self._shape(self._program.map(record.fields), consent)
        if self._audience and record.consent and shaped.addresses != self._own_address(record):
            return Plan(record, "refused", OTHER_ADDRESS)
        try:
            return Plan(record, "delivered", shaped.note, shaped.data, shaped.addresses, to_json(shaped.data))
        except TypeError:
            return Plan(record, "rejected", "It holds a value that cannot be written as JSON.")

    def _own_address(self, record: Record) -> tuple[str, ...]:
        """Whatever the filter and the mapping make of the record, so that neither can hide a withdrawal."""
        try:
            return self._shape({"email": record.fields.get("email")}, None).addresses
        except Unfit:
            return ()
