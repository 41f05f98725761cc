"""Where a read stands, and where the next run may begin without missing a row.

The floor is the cursor value that a run reads from. A row can only appear below the highest value if its
transaction was open when that value was seen. So the value becomes the floor only for a read that began
after all those transactions had ended.
"""

from dataclasses import asdict, dataclass
from datetime import datetime
from decimal import Decimal
from hashlib import sha256
from typing import Self, TypedDict

from app.contract import Json
from app.core.clock import Clock
from app.kit.sql.query import Query
from app.kit.sql.session import UNNAMED, Session
from app.kit.sql.statements import Statements

_PAUSES = (0.02, 0.2)


class Renumbered(Exception):
    """The rows below the floor are not those that were read. Read them all afresh."""


class Waiting(TypedDict):
    """A cursor value that becomes the floor once these transactions have ended."""

    value: str
    open: list[str]


@dataclass(frozen=True, slots=True)
class Start:
    """Where a window begins. `ties` rows had exactly the floor's value when it was last read."""

    floor: str | None = None
    ties: int | None = None
    waiting: Waiting | None = None
    # `Session.storage` and `Census.anchor` at that time, which show whether the table was rebuilt since.
    storage: str | None = None
    anchor: str | None = None


@dataclass(frozen=True, slots=True)
class Position:
    """A cursor. It holds only for the query, key and cursor column that `query` is the hash of."""

    query: str
    start: Start
    # Inside a window: the last row's cursor and key, the rows so far, and the next window's start.
    after: list[str] | None = None
    read: int = 0
    then: Start | None = None

    @classmethod
    def load(cls, stored: Json, text: str, query: Query, since: datetime | None) -> Self:
        order = [(column.name, column.native) for column in query.order]
        name = sha256(repr((text, query.cursor is not None, order)).encode()).hexdigest()[:16]
        if stored and stored["query"] == name:
            then = stored["then"] and Start(**stored["then"])
            return cls(name, Start(**stored["start"]), stored["after"], stored["read"], then)
        return cls(name, Start(since.isoformat() if since and query.cursor_is_time else None))

    def dump(self) -> Json:
        stored = asdict(self)
        for start in filter(None, (stored["start"], stored["then"])):
            for name in ("storage", "anchor"):
                if start[name] is None:
                    del start[name]
        return stored


async def next_start(
    session: Session, statements: Statements, start: Start, overlap: int, clock: Clock
) -> Start:
    """The start that holds once a read from `start`, in a transaction begun after this call, is complete."""
    query = statements.query
    if not (query.cursor_is_time or query.cursor_is_number):
        # Text need not grow as it sorts: '10' comes before '9'. No value of it is a safe floor.
        if start.floor is not None:
            raise Renumbered
        return Start()

    top = await session.rows(statements.highest(overlap))
    highest: str | None = top[0][0] if top else None
    storage = await session.storage()
    if highest is None:
        return Start(start.floor, None, start.waiting, start.storage, start.anchor)
    if start.storage not in (None, storage) or (query.cursor_is_number and _went_back(start, highest)):
        raise Renumbered

    hidden = await session.hidden_writers()
    running = blocking = await session.open_transactions()
    for pause in _PAUSES:
        if blocking:
            await clock.sleep(pause)
            running = await session.open_transactions()
            blocking = _still_open(blocking, running)
    # Where some writers cannot be seen, a value always waits for the next run.
    if not blocking and not hidden:
        return Start(highest, storage=storage)
    if start.waiting and _still_open(start.waiting["open"], running):
        return Start(start.floor, None, start.waiting, storage)
    floor = start.waiting["value"] if start.waiting else start.floor
    return Start(floor, None, Waiting(value=highest, open=blocking), storage)


def _went_back(start: Start, highest: str) -> bool:
    seen = start.waiting["value"] if start.waiting else start.floor
    return seen is not None and Decimal(highest).compare(Decimal(seen)) == -1


def _still_open(earlier: list[str], running: list[str]) -> list[str]:
    """A transaction can lose its name, as a prepared one does, so any unnamed one may be an earlier one."""
    if not earlier:
        return []
    return sorted(set(running) & {*earlier, UNNAMED})
