"""Where the next run may begin without missing a row that commits late.

A row can only appear below the highest cursor value if its transaction was open when that value was
seen. So the value becomes the floor only for a read that began after all those transactions had ended.
"""

from typing import TypedDict

from app.connectors.postgres.columns import Column
from app.connectors.postgres.connect import APPLICATION
from app.connectors.postgres.query import Query
from app.connectors.postgres.session import Session
from app.core.clock import Clock

_PREPARED = "prepared"
_PAUSES = (0.02, 0.2)
# Any role can see these. A transaction holds its virtual id from BEGIN on, before it writes.
_OPEN = f"""
SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND pid <> pg_backend_pid()
  AND datname = current_database() AND usesysid IS NOT NULL AND application_name <> '{APPLICATION}'
UNION ALL
SELECT '{_PREPARED}' FROM pg_prepared_xacts WHERE database = current_database()
"""
# Where the clock stands for a cursor of this type. A time without a zone may be local or UTC.
_WALL = "least(localtimestamp, now() AT TIME ZONE 'UTC')"
_NOW = {
    "timestamp with time zone": "now()",
    "timestamp without time zone": _WALL,
    "date": f"{_WALL} - interval '1 day'",
}


class Mark(TypedDict):
    """A cursor value that waits for these transactions to end."""

    value: str
    open: list[str]


async def next_floor(
    session: Session, query: Query, floor: str | None, waiting: Mark | None, overlap: int, clock: Clock
) -> tuple[str | None, Mark | None]:
    """The floor and the mark that hold once a read from `floor`, begun after this call, is complete."""
    assert query.cursor
    highest, replica = await _highest(session, query.rows, query.cursor, overlap)
    running = blocking = await _open_transactions(session)
    for pause in _PAUSES:
        if blocking:
            await clock.sleep(pause)
            running = await _open_transactions(session)
            blocking = _still_open(blocking, running)
    # A replica cannot see the primary's transactions, so there a mark always waits for the next run.
    if highest is not None and not blocking and not replica:
        return highest, None
    if waiting is not None:
        if _still_open(waiting["open"], running):
            return floor, waiting
        floor = waiting["value"]
    return floor, None if highest is None else Mark(value=highest, open=blocking)


async def _highest(session: Session, rows: str, cursor: Column, overlap: int) -> tuple[str | None, bool]:
    """A time is held back behind the clock, so that neither skew nor a date in the future hides rows."""
    ref = value = cursor.ref
    if now := _NOW.get(cursor.cast):
        value = f"least({ref}, ({now} - interval '{overlap} seconds')::{cursor.cast})"
    top = f"SELECT ({value})::text FROM {rows} WHERE {ref} IS NOT NULL ORDER BY q.{ref} DESC LIMIT 1"
    ((highest, replica),) = await session.connection.fetch(f"SELECT ({top}), pg_is_in_recovery()")
    return highest, replica


async def _open_transactions(session: Session) -> list[str]:
    await session.begin()
    return [name for (name,) in await session.connection.fetch(_OPEN)]


def _still_open(earlier: list[str], running: list[str]) -> list[str]:
    """A transaction that is prepared loses its virtual id, so any prepared one may be ours."""
    if not earlier:
        return []
    return sorted(set(running) & {*earlier, _PREPARED})
