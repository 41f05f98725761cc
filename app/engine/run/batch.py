"""A batch: the steps that are reserved, delivered and settled together, and the cursor behind them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from app.contract import Json, Write
from app.engine.run.decide import Send, Step

# A batch goes once its payloads are this large, however few they are.
BATCH_BYTES = 7 * 1024 * 1024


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


class Mark(NamedTuple):
    cause: str
    asked: int


@dataclass
class Batch:
    sends: list[Send] = field(default_factory=list)
    # Steps that only change or defer a row.
    parks: list[Step] = field(default_factory=list)
    # Records that need nothing. They count only if the position moves, or they would count twice.
    idle: Counter[str] = field(default_factory=Counter)
    # New fingerprints for rows that need nothing else.
    fingerprints: dict[bytes, int] = field(default_factory=dict)
    # Of every row that it may change.
    keys: set[bytes] = field(default_factory=set)
    # The marks that these records were fetched for.
    marks: dict[bytes, Mark] = field(default_factory=dict)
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
