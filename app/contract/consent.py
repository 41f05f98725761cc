"""What Syncward remembers of noes and blocks in one destination account, and what an audience shows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, Protocol
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from app.contract.records import Channel, Json

Event = Literal[
    "said_no",
    "said_yes",
    "listed",
    "unlisted",
    "created",
    "renamed",
    "blocked",
    "unblocked",
    "opted_out_at_destination",
]
# An unanswered call is taken to have landed by then, or never to land.
LANDED_AFTER = timedelta(hours=1)
_HASH_BYTES = 4


class Contact(Struct, gc=False):
    """One address as the audience holds it."""

    listed: bool
    blocked: Channel = Channel.NONE
    # Its values that are not empty, spelt as `Destination.values` spells them. Only `members` must give them.
    values: Mapping[str, Json] | None = None
    # Whatever the vendor's own code wants handed back in a change, such as the contact's id.
    native: Any = None
    # They opted out of this list alone, where that is less than a block. Only `members` must say so.
    left_list: bool = False


class StoredBlock(Struct, frozen=True):
    """`db.tables.Block` explains the fields."""

    ours: bool
    since: datetime
    echo: datetime | None = None
    open_calls: int = 0
    lifted: bool = False
    open_relays: int = 0

    @property
    def may_land(self) -> bool:
        """A call of ours may yet make it again."""
        return bool(self.open_calls or self.open_relays)

    def less_a_call(self) -> "StoredBlock":
        """One has landed. Of several, the next sight of the block would be taken for the next one landing."""
        return replace(self, open_calls=0) if self.open_calls == 1 else self


class Standing(Struct):
    """What is remembered of one address."""

    # Channels with a no that stands and binds every sync, and with one that keeps them out of this sync.
    noes: Channel = Channel.NONE
    kept_out: Channel = Channel.NONE
    blocks: dict[Channel, StoredBlock] = {}
    # One of the workspace's syncs put a contact there, and none has renamed it since.
    written: bool = False
    # This sync has it on its list.
    listed: bool = False
    # When its listing or block last changed.
    changed_at: datetime | None = None
    # The `noes` that follow a person to a new address: all but those to email that this sync's yes answers.
    following: Channel = Channel.NONE


class Note(Struct):
    """Something to remember of one address and channel, with an entry in its history if there is an `event`.

    `set` stores `block`. `add` does so only where none is stored. `drop` forgets `block`, unless a no
    stands or another sync has since stored a newer one. `inherit` copies the noes that follow from `former`.
    `no` and `yes` are the source's own word on the person, as an order carries it. `relay` adds one to
    the `open_relays` of `block`, and `relayed` takes one away if the no still stands.
    """

    address: str
    event: Event | None = None
    channel: Channel = Channel.EMAIL
    action: Literal["set", "add", "drop", "inherit", "no", "yes", "relay", "relayed"] | None = None
    block: StoredBlock | None = None
    former: str | None = None


class Memory(Protocol):
    """Shared by all of a workspace's syncs to one account. It outlives ledgers and contacts."""

    async def recall(self, addresses: Collection[str], *, history: bool = True) -> Mapping[str, Standing]:
        """Addresses of which nothing is known are left out. Without `history`, it reads noes and blocks."""

    async def note(self, notes: Sequence[Note]) -> None:
        """Commit them all, in order. Raises `Halt` if the run has lost its lease."""


@lru_cache(maxsize=1024)
def filled(names: tuple[str, ...]) -> bytes:
    """These fields' names in the short form that the ledger keeps."""
    return join_filled([crc32(name.encode()).to_bytes(_HASH_BYTES) for name in names])


def join_filled(packs: Iterable[bytes]) -> bytes:
    return b"".join(sorted({part for pack in packs for part in _parts(pack)}))


def is_filled(pack: bytes | None, name: str) -> bool:
    return pack is None or filled((name,)) in _parts(pack)


@lru_cache(maxsize=1024)
def _parts(pack: bytes) -> frozenset[bytes]:
    return frozenset(pack[start : start + _HASH_BYTES] for start in range(0, len(pack), _HASH_BYTES))
