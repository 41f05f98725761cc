"""Heartbeats, and taking runs back from processes that have died or gone silent.

A heartbeat also takes a shared advisory lock in its worker's name, which its database connection keeps.
PostgreSQL drops that lock the moment that a killed process's connections close, so such a process need not
be waited for as a silent one is. A wrong guess costs an attempt and no more: the lease fences every write.
"""

from uuid import UUID

from app.engine.ledger.upkeep.prune import delete_in_steps
from app.engine.queue.lease import Lease
from app.engine.queue.runs import Ending, end_attempts
from app.engine.stop_reasons import LeaseLost
from app.runtime import Runtime

BEAT_SECONDS = 1.0
# Time for a live process that lost its connections to beat again.
_GONE_SECONDS = 2.5
_WORKERS = 1_398_362_946


def _lock_key(worker_id: str) -> str:
    return f"('x' || left({worker_id}::uuid::text, 7))::bit(28)::int"


# A gap in our own heartbeat may have been the database's, and then the others have had one too.
_BEAT = f"""
INSERT INTO heartbeats AS h (worker_id) VALUES ($1)
ON CONFLICT (worker_id) DO UPDATE SET seen_at = clock(),
    steady_since = CASE
        WHEN $3 OR h.seen_at < clock() - make_interval(secs => $2::float8 / 2) THEN clock()
        ELSE h.steady_since
    END
RETURNING pg_advisory_lock_shared({_WORKERS}, {_lock_key("$1")})
"""
_ABANDONED = f"""
SELECT r.id, r.lease_token, r.sync_id
FROM runs r LEFT JOIN heartbeats h USING (worker_id)
WHERE r.status = 'running' AND (
    r.lease_until <= clock()
    OR r.worker_id IS NOT NULL
    AND coalesce(h.seen_at, '-infinity') < clock() - make_interval(secs => $2) AND EXISTS (
        SELECT FROM heartbeats
        WHERE worker_id = $1 AND steady_since < clock() - make_interval(secs => $2)
            AND seen_at > clock() - make_interval(secs => $2 / 2)
    )
    OR $3 AND h.seen_at < clock() - make_interval(secs => {_GONE_SECONDS})
        AND {_lock_key("worker_id")} NOT IN (
            SELECT objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND classid = {_WORKERS}
        )
)
"""


async def beat(rt: Runtime, worker_id: UUID, *, after_outage: bool) -> None:
    await rt.db.pool.execute(_BEAT, worker_id, float(rt.settings.worker_timeout_seconds), after_outage)


async def reap(rt: Runtime, worker_id: UUID, *, calm: bool) -> list[UUID]:
    """Revoke the leases that ran out, or whose holder is dead or silent. Returns their syncs.

    `calm`: this process has had no outage of late. After one, the others may have yet to connect again.
    """
    timeout = float(rt.settings.worker_timeout_seconds)
    abandoned = await rt.db.pool.fetch(_ABANDONED, worker_id, timeout, calm)
    for run_id, token, _ in abandoned:
        async with rt.db.transaction() as sql:
            await end_attempts(sql, rt.settings, [Ending(Lease(run_id, token), LeaseLost())])
    return [row["sync_id"] for row in abandoned]


async def prune(rt: Runtime) -> None:
    await delete_in_steps(rt.db.pool, "heartbeats", "seen_at < clock() - interval '1 day'")
