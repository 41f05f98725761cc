"""The writing end."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from app.contract.consent import Contact, Memory, Standing
from app.contract.fields import Field, Finding
from app.contract.records import Channel, Consent, Json

Op = Literal["upsert", "withdraw", "remove"]


class Unfit(Exception):
    """This record cannot be shaped. The message names the field and the cause, never the value."""


class Shaped(Struct, gc=False):
    data: dict[str, Any]
    # What the record is known by at the destination, where that is not its id: a contact's email, a
    # product's variants. The ledger keeps them, encrypted, and hands them back as `Write.former`.
    addresses: tuple[str, ...] = ()
    # What the record's page should say although it arrives, such as a phone number left out.
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Former:
    """An address that the record had, or may have had, and no longer has."""

    address: str
    # Another record of the workspace holds it in this account, so it must not be renamed.
    in_account: bool = False
    # Another record holds it in this very place (the list), so it must not be retired either.
    in_place: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    """`refused` is final and no fault, such as nobody there to withdraw. `rejected` is tried again."""

    state: Literal["delivered", "refused", "rejected", "in_doubt", "pending"]
    # In plain words, without personal data. A delivered write may have one too.
    reason: str | None = None
    # For `pending`: what `resolve` needs (one handle for all the writes of a call), and when to ask.
    handle: Json = None
    check_in: float = 0


DELIVERED = Outcome("delivered")
IN_DOUBT = Outcome("in_doubt")


class Write(Struct, gc=False):
    """`upsert` writes `data`. `remove` retires `former`, or the id where there are no addresses.

    `withdraw` blocks the channels in `block` at `addresses` and at `former`. It also takes them off the
    list if email is among those channels or the record is `held`. An address that another record holds
    is not blocked where the write `spares` it, and leaves a shared list only if email is withdrawn.
    """

    # The delivery key, in hexadecimal.
    key: str
    id: str
    version: int
    op: Op
    data: dict[str, Any] | None
    # `to_json(data)`, already made.
    body: bytes
    addresses: tuple[str, ...] = ()
    former: tuple[Former, ...] = ()
    # We wrote this record before, or may have. Such a write can still land late.
    held: bool = False
    # An event from before the sync began. It must set off nothing at the destination.
    history: bool = False
    # Channels that the record says no to, and channels whose yes follows a no.
    block: Channel = Channel.NONE
    renewed: Channel = Channel.NONE
    # The record's `Consent.granted`. It is no part of the payload, so a change of it sends no order again.
    granted: Channel = Channel.NONE
    # Set by the destination: `IN_DOUBT` just before the call that carries it, and then the answer.
    # None means that it was never sent, so a fault halfway loses no confirmation and invents no doubt.
    outcome: Outcome | None = None
    # The rest of the record's `Consent`: the source's own noes, and when the yes was given.
    withdrawn: Channel = Channel.NONE
    consent_at: datetime | None = None
    # For an audience: the `Destination.values` that this sync has written before, as `filled` packs their
    # names. Only those may be cleared. None means all of them.
    filled: bytes | None = None
    # A person asked for this write.
    resend: bool = False
    # This `withdraw` only blocks SMS, for someone who stays on the list.
    stays: bool = False
    # The time of the no that this yes followed, if the yes was read earlier and could not be written then.
    renewed_after: datetime | None = None

    @property
    def consent_since(self) -> datetime | None:
        """The yes is at least this new. Unlike `consent_at`, it is no date to tell a vendor."""
        return max(filter(None, (self.consent_at, self.renewed_after)), default=None)

    def spares(self, former: Former) -> bool:
        """The source's own no is for the person's present address, where another holds a former one."""
        moved_on = bool(self.addresses) and former.address not in self.addresses
        return former.in_account and moved_on and Channel.EMAIL in self.withdrawn


@dataclass(frozen=True, slots=True)
class Inspection:
    """What preview learns of the destination. Publishing pins `mapping` and `schema`."""

    # The rule's mapping with defaults filled in. None passes every field as it is.
    mapping: dict[str, str] | None
    # What `shape` needs to know of the account, such as attribute types.
    schema: Json = None
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ShownRequest:
    """A request as a run would send it, with every secret hidden."""

    op: Literal["upsert", "delete"]
    method: str
    url: str
    headers: dict[str, str]
    body: str | None


class Destination(ABC):
    """Made anew for each attempt and each preview. Making one does no I/O, so a quiet run makes no call."""

    batch_size: int = 1000
    # Batches in flight at once. They never share a record or an address.
    concurrency: int = 1
    # The sizes of a run's first batches, where the destination takes seconds to begin on one.
    first_batches: tuple[int, ...] = ()
    # A marketing audience: the consent gate applies, and the mapped `email` is the record's address.
    audience: bool = False
    # False where nothing can be taken back (orders).
    removes: bool = True
    # It is no audience, yet takes only records that say yes to email.
    needs_consent: bool = False
    # A record that it has, or may have, is never written again.
    once: bool = False
    # A write may be accepted now and applied later. Its rows are then stored until `resolve` has spoken.
    queues: bool = False
    # False where `write` needs only each write's `body`. Its `data` is then None, which saves memory.
    needs_data: bool = True
    # What else decides how a record is written, such as a request's template. A change sends all again.
    framing: bytes = b""
    # `Inspection.schema`. The engine sets it before it calls anything but `describe` and `inspect`.
    schema: Json = None

    # `kit.audience` sets and implements the next three, and `values`, `owes` and `audit`.
    # A no blocks the person for every sync. Otherwise it only takes them out of this one.
    blocks: bool = True
    # What a block covers, where that is less than the account, such as one newsletter.
    block_scope: str = ""
    # The engine sets it before it calls `write`, `resolve` or `audit`.
    memory: Memory
    # Set by the engine: the sync has not yet read its source to the end, so nobody is a new subscriber.
    # Writes should then set off no welcome and no notice that the destination lets us avoid.
    first_load: bool = False

    async def describe(self) -> list[Field]:
        """What can be mapped to. Empty where any name will do."""
        return []

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        """Writes nothing. `fields` describes the source, and `source` is its `Account.details`."""
        return Inspection(None if mapping is None else dict(mapping))

    async def review(self, schema: Json, sample: Sequence[Mapping[str, Any]]) -> tuple[Json, list[Finding]]:
        """Complete `schema` from mapped sample records, such as the types of attributes to create."""
        return schema, []

    async def prepare(self) -> None:
        """On publishing: create what preview said was missing. Safe to repeat."""
        return

    async def probe(self) -> None:
        """Raise a `Fault` if writes would fail now, and write nothing. For when `inspect` cannot tell."""
        return

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        """Convert mapped values to the destination's types, or raise `Unfit`. Pure."""
        return Shaped(data)

    def locate(self, id: str, shaped: Shaped) -> Shaped:
        """After `shape`, for addresses that depend on the record's id. It may raise `Unfit`. Pure."""
        return shaped

    def show(self, writes: Sequence[Write]) -> Iterator[ShownRequest]:
        """For preview: the requests that would carry these writes, where the rule shapes them. Pure."""
        return iter(())

    def values(self, data: Mapping[str, Any]) -> dict[str, Json]:
        """The values of shaped data that are not empty, by name, spelt as `Contact.values` has them. Pure."""
        return {}

    def owes(self, standing: Standing, consent: Consent) -> bool:
        """Whether a write would lift a block, and so is due although the record has not changed. Pure."""
        return False

    def audit(self) -> AsyncIterator[Mapping[str, Contact]] | None:
        """Everyone on the list, by address, a page at a time. None where there is no list to read."""
        return None

    @abstractmethod
    async def write(self, writes: Sequence[Write]) -> None:
        """Set each write's `outcome`. Those left in doubt are passed in again, with the same keys."""

    async def rehearse(self, writes: Sequence[Write]) -> None:
        """For a plan: set `refused` as the outcome of each write that would not be made. Writes nothing."""
        return

    async def resolve(self, handle: Json, writes: Sequence[Write]) -> None:
        """Set the outcome of pending writes by reading, never by writing: their values may be stale.

        One that did not land is `IN_DOUBT`. `handle` is None after a crash that came before it was stored.
        """
        for write in writes:
            write.outcome = IN_DOUBT
