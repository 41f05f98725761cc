"""Events are queued in the same transaction as the change that they report, and `watch.notify` sends them."""

from collections.abc import Mapping
from typing import Any, Literal
from uuid import UUID

from app.db.database import Sql, jsonb

Event = Literal[
    "alert.opened", "alert.resolved", "run.finished", "sync.published", "sync.paused", "sync.resumed"
]
ALERT_EVENTS: tuple[Event, ...] = ("alert.opened", "alert.resolved")

# The lock skips a channel that is being deleted, which would otherwise fail the caller's transaction.
_EMIT = """
INSERT INTO deliveries (channel_id, type, data, subject)
SELECT id, $2, $3::jsonb, $4 FROM channels
WHERE workspace_id = $1 AND enabled AND $2 = ANY(events)
FOR KEY SHARE
"""


async def emit(sql: Sql, workspace_id: UUID, type: Event, data: Mapping[str, Any]) -> None:
    """`data` holds `sync_id`, and no secret or personal data. A sync's own events keep their order."""
    subject = f"sync/{data.get('sync_id')}" if type.startswith("sync.") else None
    # asyncpg's own UUID type is not one that orjson writes.
    body = {
        name: str(value) if isinstance(value, UUID) else value
        for name, value in {"workspace_id": workspace_id, **data}.items()
    }
    await sql.execute(_EMIT, workspace_id, type, jsonb(body), subject)
