"""Heartbeats, and taking runs back from processes that have gone silent."""

from uuid import UUID

from app.engine.queue.lease import Lease
from app.engine.queue.runs import Ending, end_attempts
from app.engine.stop_reasons import LeaseLost
from app.runtime import Runtime

# A gap in our own heartbeat may have been the database's, and then the others have had one too.
_BEAT = """
INSERT INTO heartbeats AS h (worker_id) VALUES ($1)
ON CONFLICT (worker_id) DO UPDATE SET seen_at = clock(),
    steady_since = CASE
        WHEN $3 OR h.seen_at < clock() - make_interval(secs => $2::float8 / 2) THEN clock()
        ELSE h.steady_since
    END
"""
_ABANDONED = """
SELECT r.id, r.lease_token, r.sync_id
FROM runs r LEFT JOIN heartbeats h USING (worker_id)
WHERE r.status = 'running' AND (
    r.lease_until <= clock()
    OR coalesce(h.seen_at, '-infinity') < clock() - make_interval(secs => $2) AND EXISTS (
        SELECT FROM heartbeats
        WHERE worker_id = $1 AND steady_since < clock() - make_interval(secs => $2)
            AND seen_at > clock() - make_interval(secs => $2 / 2)
    )
)
"""


async def beat(rt: Runtime, worker_id: UUID, *, after_outage: bool) -> None:
    await rt.db.pool.execute(_BEAT, worker_id, float(rt.settings.worker_timeout_seconds), after_outage)


async def reap(rt: Runtime, worker_id: UUID) -> list[UUID]:
    """Revoke the leases that ran out or whose holder is silent. Returns their syncs."""
    abandoned = await rt.db.pool.fetch(_ABANDONED, worker_id, float(rt.settings.worker_timeout_seconds))
    for run_id, token, _ in abandoned:
        async with rt.db.transaction() as sql:
            await end_attempts(sql, rt.settings, [Ending(Lease(run_id, token), LeaseLost())])
    return [row["sync_id"] for row in abandoned]
