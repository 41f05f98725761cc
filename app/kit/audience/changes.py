"""What the consent policy asks of a vendor. Each change concerns one address, and is harmless to repeat."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from app.contract import Channel, Contact, Outcome
from app.contract.consent import is_filled


class Change(Struct, kw_only=True, eq=False):
    # Tells one change from another, also across repeats.
    key: str
    address: str
    # As `look_up` gave it. None if there is no such contact, in `confirm`, and after a blind upsert.
    found: Contact | None = None
    # Set by the vendor: `IN_DOUBT` just before the call that carries the change, and then the answer.
    outcome: Outcome | None = None


class Unlist(Change, kw_only=True, eq=False):
    """Take the contact off the list, if it is there. Nothing else about it changes."""


class Block(Change, kw_only=True, eq=False):
    """Stop marketing on these channels. It must work although the list or a mapped field is gone."""

    channels: Channel
    unlist: bool
    # A write of ours could still create the contact, so if it is absent, create it blocked.
    create: bool = False


class Upsert(Change, kw_only=True, eq=False):
    """Create or update the contact, and put it on the list.

    It must lift no block but those in `unblock`, even one that was made since `found` was read. Where the
    vendor's call can lift one, as a rename or a subscription may, look afterwards and restore it.
    """

    # As `shape` made it, and as JSON.
    data: dict[str, Any]
    body: bytes
    # The contact must never be mailable on these channels, not even for a moment.
    block: Channel = Channel.NONE
    unblock: Channel = Channel.NONE
    # A remembered block ends with this write, even one that no longer shows. That needs a prompt read-back.
    ends_block: bool = False
    # The person's own opt-outs that were weighed in deciding to unblock. Any other must not be lifted.
    known_opt_outs: Sequence[datetime] | None = None
    # When the person agreed, where that is known.
    consent_at: datetime | None = None
    # Give this contact the new address, so that it keeps its history. `found` is then that contact.
    # If the vendor will not, write the new address and take this one off the list.
    rename_from: str | None = None
    # Every address that the record has left, for a vendor that must free a phone number there.
    former: tuple[str, ...] = ()
    filled: bytes | None = None
    # Set by the vendor with the outcome: the channels that the contact shows as blocked afterwards.
    blocked_after: Channel = Channel.NONE

    def clears(self, name: str) -> bool:
        """Whether to erase this value if the record has none: only what this sync wrote is its to clear."""
        return is_filled(self.filled, name)
