"""A ledger row, and what an outcome makes of it. Pure."""

from enum import IntEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from app.contract import Channel, Outcome
from app.core.crypto import Vault

# Before consent was ever read, assume it was on: only a change that we saw may lift a block.
UNKNOWN_CONSENT = int(Channel.EMAIL | Channel.SMS)
# A row's consent has, this many bits further up, the channels that its rule has never read.
UNREAD = UNKNOWN_CONSENT.bit_length()
# Above those: a withdrawal of email consent was read and is not confirmed yet.
OWED = 1 << 2 * UNREAD
IN_DOUBT_REASON = "The destination did not confirm the last write. It will be sent again with the same key."
PENDING_REASON = "The destination has accepted it and has not applied it yet."
# A row in such a state needs nothing for as long as its record is the same, unless it is marked or repaired.
AT_REST = ("delivered", "filtered", "refused")
_MOST_TRIES = 30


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
    consent: int = UNKNOWN_CONSENT
    doubt: int = 0
    tries: int = 0
    email_hash: int | None = None
    addresses: bytes | None = None
    deleted: bool = False
    # Never read back, so that no copy of a row keeps that of an older record.
    fingerprint: int | None = None


def reason_of(vault: Vault, stored: Any) -> str | None:
    """The reason of a row as the database returns it, with `reason` and `sealed_reason`."""
    return vault.open(stored["sealed_reason"]).decode() if stored["sealed_reason"] else stored["reason"]


def after(before: Row | None, goal: Row, outcome: Outcome, doubted: bool, addresses: bytes | None) -> Row:
    """The row once its write has an outcome. `goal` is the row if all goes well.

    `doubted`: some call that carried it went unanswered. `addresses`: those before and those of the goal.
    """
    doubt = max(goal.doubt, Doubt.LINGERS) if doubted else goal.doubt
    if outcome.state == "delivered":
        reason = " ".join(filter(None, (goal.reason, outcome.reason))) or None
        return replace(goal, reason=reason, doubt=doubt)
    before = before or Row(goal.key, "unseen")
    if outcome.state == "refused":
        reason = " ".join(filter(None, (goal.reason, outcome.reason)))
        return replace(
            goal,
            state="refused",
            reason=reason,
            at_destination=goal.at_destination and before.at_destination,
            doubt=doubt,
        )
    may_have_landed = goal.at_destination and (doubted or outcome.state != "rejected")
    # A change of consent stays to be acted on until its write is confirmed.
    consent = before.consent
    if goal.at_destination and not before.at_destination:
        # What was never written cannot be lost.
        consent &= goal.consent
        consent |= goal.consent & ~UNKNOWN_CONSENT
    if outcome.state == "rejected":
        # By the time that it is tried again, a renewed consent is no longer fresh.
        consent |= goal.consent
    tries = before.tries if before.digest == goal.digest else 0
    return replace(
        goal,
        state=outcome.state,
        reason=outcome.reason or (PENDING_REASON if outcome.state == "pending" else IN_DOUBT_REASON),
        at_destination=before.at_destination or may_have_landed,
        consent=consent,
        # An upsert in doubt is sent again until it is confirmed, and that is its repair too.
        doubt=doubt if goal.at_destination and outcome.state == "in_doubt" else max(doubt, before.doubt),
        tries=min(tries + (outcome.state == "rejected"), _MOST_TRIES),
        email_hash=before.email_hash if before.at_destination and not may_have_landed else goal.email_hash,
        addresses=addresses if may_have_landed else before.addresses,
        deleted=False,
    )
