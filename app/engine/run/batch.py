"""What each record needs, and the batch in which such steps are reserved, delivered and settled together."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct

from app.contract import Channel, Json, Write
from app.engine.consent.memory import Answer
from app.engine.ledger.rechecks import Recheck
from app.engine.ledger.rows import Row

# A batch goes once its payloads are this large, however few they are.
BATCH_BYTES = 7 * 1024 * 1024


class Guarded(NamedTuple):
    """A change that waits for the guard's count, as `db.tables.WaitingChange` has it."""

    kind: str
    edited: bool = False


class Heard(Struct, gc=False):
    """What a record said that the account's stored noes must learn."""

    # Its present address, if it has a valid one.
    email_hash: int | None
    # Its noes that are not stored yet, and all that are the source's own.
    no: Channel
    own: Channel
    answers: tuple[Answer, ...]
    # An address that it said no for, and has left.
    left: int | None = None
    # A block that goes at once although the record itself is not written, or not yet. It changes no row.
    block: Write | None = None


class Skip(Struct, gc=False):
    """A record that needs no write: nothing at all, or a new ledger row (`goal`)."""

    key: bytes
    # The run's count that it adds to, if all goes well.
    count: str | None
    before: Row | None = None
    goal: Row | None = None
    # Its last write is still pending, so it is fetched again when that ends.
    deferred: bool = False
    # The record's fingerprint, where the row needs nothing else.
    fingerprint: int | None = None
    guarded: Guarded | None = None
    heard: Heard | None = None
    # The change that `guarded` names is put off until the guard has counted it.
    waits: bool = False
    # Without a `goal`: its row as it is, with only the fields of its consent noted as read.
    noted: Row | None = None


class Send(Struct, gc=False):
    """A record that needs a write, which leads from its row `before` to the row `goal`."""

    key: bytes
    count: str
    before: Row | None
    goal: Row
    write: Write
    # No cap holds it back. An upsert can be one too, for someone who keeps email and gives up SMS.
    withdrawal: bool = False
    # Why a payload that was confirmed is written again, as `db.tables.Repair` records it.
    repair: str | None = None
    # A call that carried the write went unanswered.
    doubted: bool = False
    guarded: Guarded | None = None
    heard: Heard | None = None
    # As for `Skip`, in case the write is put off.
    noted: Row | None = None


Step = Skip | Send


class Position(NamedTuple):
    """How far a run has read. Stored as a list: only append."""

    cursor: Json = None
    # After a short read the lane's cursor stays at `restart` while the run reads on.
    short: bool = False
    restart: Json = None
    # The source's other answers have agreed with the read.
    proven: bool = False
    ended: bool = False
    # Records read, for a run with a limit.
    taken: int = 0
    # The ledger was empty when the run began.
    first_load: bool = False
    # Checksums have shown that no record of the ledger is missing, so the read left no sightings.
    none_missing: bool = False
    # The read goes by a cursor, and had none to begin from.
    from_the_start: bool = False


@dataclass
class Fetched:
    """Why some records were fetched by id."""

    rechecks: dict[bytes, Recheck] = field(default_factory=dict)
    # The kind of change that the guard has let through for each, and whether a person approved it.
    released: dict[bytes, str] = field(default_factory=dict)
    approved: bool = False


@dataclass
class Batch:
    sends: list[Send] = field(default_factory=list)
    # Steps that write nothing of the record, and leave something to store.
    skips: list[Skip] = field(default_factory=list)
    # Records that need nothing. They count only if the position moves, or they would count twice.
    idle: Counter[str] = field(default_factory=Counter)
    # New fingerprints for rows that need nothing else.
    fingerprints: dict[bytes, int] = field(default_factory=dict)
    # Of every row that it may change.
    keys: set[bytes] = field(default_factory=set)
    # The records that were fetched by id, each with the recheck that asked for it, if any.
    fetched: dict[bytes, Recheck | None] = field(default_factory=dict)
    # Those of its guarded changes that a person approved.
    approved: set[bytes] = field(default_factory=set)
    # Where the run stands once all of this is settled. None if no page ends here.
    position: Position | None = None
    # Records read, and the size of the writes' payloads.
    size: int = 0
    payload_bytes: int = 0

    reservation: UUID | None = None
    handle: Json = None
    check_in: float = 0
    # Pending writes whose rows a withdrawal has moved on. It is repeated when they end.
    overtaken: list[Send] = field(default_factory=list)
    # Seconds until a later run takes over the writes that are still open.
    postponed: float | None = None
    # What ended its delivery early.
    fault: BaseException | None = None

    def writes(self) -> list[Write]:
        return [send.write for send in self.sends]

    def lone_blocks(self) -> list[Write]:
        """The blocks of records that are not written themselves."""
        return [skip.heard.block for skip in self.skips if skip.heard and skip.heard.block]
