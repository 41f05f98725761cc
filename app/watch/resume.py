"""Resuming what failures paused, under the digest that was published. A person's pause is never lifted."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from app.core.settings import Settings
from app.db.database import Sql
from app.engine.queue import sync_state


@dataclass(frozen=True, slots=True)
class Pause:
    sync_id: UUID
    workspace_id: UUID
    version: int
    since: datetime


# Syncs `s` of workspaces `w`, as the fields of a `Pause`.
PAUSED_BY_FAILURES = """
SELECT s.id, s.workspace_id, s.version, s.state_since FROM syncs s JOIN workspaces w ON w.id = s.workspace_id
WHERE s.state = 'paused' AND s.pause_reason = 'failures' AND w.suspended_at IS NULL
"""
_UNCHANGED = f"""
{PAUSED_BY_FAILURES} AND s.id = $1 AND s.version = $2 AND s.state_since = $3 AND EXISTS (
    SELECT FROM versions v
    JOIN connections source ON source.id = v.source_id AND source.identity = v.source_identity
    JOIN connections target ON target.id = v.destination_id AND target.identity = v.destination_identity
    WHERE v.sync_id = s.id AND v.number = s.version AND v.digest = s.digest
)
FOR NO KEY UPDATE OF s
"""
_MATCHING = f"""
{PAUSED_BY_FAILURES}
    AND ($1::text IS NULL OR s.last_error ->> 'code' = $1)
    AND ($2::timestamptz IS NULL OR s.state_since >= $2)
    AND ($3::timestamptz IS NULL OR s.state_since < $3)
    AND ($4::uuid IS NULL OR s.workspace_id = $4)
ORDER BY s.state_since
"""


async def find(
    sql: Sql,
    error_code: str | None,
    paused_after: datetime | None,
    paused_before: datetime | None,
    workspace_id: UUID | None,
) -> list[Pause]:
    return [
        Pause(*row)
        for row in await sql.fetch(_MATCHING, error_code, paused_after, paused_before, workspace_id)
    ]


async def lift(sql: Sql, settings: Settings, pause: Pause) -> bool:
    """In the caller's transaction. False if the pause, the rule or an account is no longer the same."""
    if await sql.fetchrow(_UNCHANGED, pause.sync_id, pause.version, pause.since) is None:
        return False
    await sync_state.activate(sql, settings, pause.sync_id, pause.version)
    return True
