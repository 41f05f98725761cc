"""A short run that its caller executes itself, because somebody is waiting for it."""

from uuid import UUID

from app.db.database import Sql
from app.engine.claim import Claim
from app.engine.queue import sync_rows
from app.engine.queue.runs import claim_of

# It has no worker and so no heartbeat. If its process dies, its lease runs out and a worker takes it over.
_TAKE = """
INSERT INTO runs AS r (
    workspace_id, sync_id, version, kind, status, lease_token, lease_until, started_at, attempt_started_at
)
SELECT workspace_id, id, version, $2, 'running', gen_random_uuid(), clock() + make_interval(secs => $3),
    clock(), clock()
FROM syncs WHERE id = $1 AND NOT EXISTS (SELECT FROM runs WHERE sync_id = $1 AND status = 'running')
ON CONFLICT (sync_id, kind) WHERE finished_at IS NULL DO UPDATE
SET status = 'running', lease_token = excluded.lease_token, lease_until = excluded.lease_until,
    wait_reason = NULL, attempt_started_at = coalesce(r.attempt_started_at, clock())
RETURNING id, lease_token, workspace_id, sync_id, version, kind, by_person, record_limit, from_start,
    approved, cursor, tally
"""


async def take(sql: Sql, sync_id: UUID, kind: str, lease_seconds: float) -> Claim | None:
    """In a transaction: a new run of that kind, or the one that waits. None while the sync runs another."""
    await sync_rows.lock_sync(sql, sync_id)
    row = await sql.fetchrow(_TAKE, sync_id, kind, float(lease_seconds))
    return claim_of(**row) if row else None
