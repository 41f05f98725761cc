"""A ledger row, and what a write's outcome makes of it. Pure."""

from dataclasses import replace as changed
from enum import IntEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from app.contract import Outcome
from app.contract.consent import join_filled
from app.core.crypto import Vault
from app.engine.ledger.consent_state import NOT_ASKED, ConsentState

IN_DOUBT_REASON = "The destination did not confirm the last write. It will be sent again with the same key."
PENDING_REASON = "The destination has accepted it and has not applied it yet."
# A row in such a state needs nothing while its record is the same, unless it is rechecked or repaired.
AT_REST = ("delivered", "filtered", "refused")
# The state of a row that an erasure has cut down to what deleting its record takes. Nobody is shown it.
ERASED = "erased"
MOST_TRIES = 30


class Doubt(IntEnum):
    NONE = 0
    # A write went unanswered, so it may yet arrive and overwrite a later value.
    LINGERS = 1
    # A newer one has been made since. The next sweep writes it once more.
    REPAIR = 2


class Row(Struct, array_like=True, gc=False):
    """`db.tables.LedgerRow` explains the fields. Reservations store them in this order: only append."""

    key: bytes
    state: str
    reason: str | None = None
    digest: int | None = None
    version: int = 0
    at_destination: bool = False
    consent: int = NOT_ASKED
    doubt: int = 0
    tries: int = 0
    email_hash: int | None = None
    addresses: bytes | None = None
    deleted: bool = False
    # Never read back, so that no copy of a row keeps that of an older record.
    fingerprint: int | None = None
    sealed_reason: bytes | None = None
    consent_version: int | None = None
    consent_inputs: bytes | None = None
    filled: bytes | None = None
    expected: int | None = None
    drift: str | None = None
    address_hash: int | None = None
    history: bool | None = None


def reason_of(vault: Vault, stored: Any) -> str | None:
    """The reason of a row as the database returns it, with `reason` and `sealed_reason`."""
    return vault.open(stored["sealed_reason"]).decode() if stored["sealed_reason"] else stored["reason"]


def either_filled(one: bytes | None, other: bytes | None) -> bytes | None:
    return None if one is None or other is None else join_filled((one, other))


def after(before: Row | None, goal: Row, outcome: Outcome, doubted: bool, addresses: bytes | None) -> Row:
    """The row once its write has an outcome. `goal` is the row if all goes well.

    `doubted`: some call that carried it went unanswered. `addresses`: those before and those of the goal.
    """
    doubt = max(goal.doubt, Doubt.LINGERS) if doubted else goal.doubt
    reason = " ".join(filter(None, (goal.reason, outcome.reason))) or None
    if outcome.state == "delivered":
        return replace(goal, reason=reason, doubt=doubt)
    before = before or Row(goal.key, "unseen", consent=0, filled=b"")
    if outcome.state == "refused":
        still_there = goal.at_destination and (before.at_destination or doubted)
        return replace(
            goal,
            state="refused",
            reason=reason,
            at_destination=still_there,
            doubt=doubt,
            addresses=goal.addresses
            if not goal.at_destination
            else addresses
            if doubted
            else before.addresses,
            address_hash=goal.address_hash if doubted else before.address_hash,
            filled=before.filled,
            fingerprint=None,
        )
    may_have_landed = goal.at_destination and (doubted or outcome.state != "rejected")
    tries = before.tries if before.digest == goal.digest else 0
    return replace(
        goal,
        state=outcome.state,
        reason=outcome.reason or (PENDING_REASON if outcome.state == "pending" else IN_DOUBT_REASON),
        at_destination=before.at_destination or may_have_landed,
        consent=_unconfirmed_consent(before, goal, outcome.state == "rejected"),
        consent_version=before.consent_version,
        # An upsert in doubt is sent again until it is confirmed, and that is its repair too.
        doubt=doubt if goal.at_destination and outcome.state == "in_doubt" else max(doubt, before.doubt),
        tries=min(tries + (outcome.state == "rejected"), MOST_TRIES),
        email_hash=before.email_hash if before.at_destination and not may_have_landed else goal.email_hash,
        addresses=addresses if may_have_landed else before.addresses,
        address_hash=goal.address_hash if may_have_landed else before.address_hash,
        deleted=False,
        filled=either_filled(goal.filled, before.filled if before.addresses else b""),
    )


def _unconfirmed_consent(before: Row, goal: Row, rejected: bool) -> int:
    """A change of consent stays to be acted on until its write is confirmed.

    The write may have landed, so its yes counts as written. By the time that a rejected one is tried
    again, its yes is no longer new.
    """
    old, new = ConsentState.of(before.consent), ConsentState.of(goal.consent)
    no = old.no & ~new.yes if rejected else old.no
    return changed(old, yes=old.yes | new.yes, no=no, false_since_edit=new.false_since_edit).bits
