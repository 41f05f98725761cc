"""What a restore from a backup does to every sync and run."""

from app.db.database import Sql
from app.db.outbox import emit
from app.engine.queue.kinds import names

_PAUSE = """
UPDATE syncs SET state = 'paused', pause_reason = 'restore', state_since = clock(), next_run_at = NULL,
    updated_at = clock()
WHERE state = 'active' OR pause_reason = 'failures' RETURNING id, workspace_id
"""
# A sync that was only tried out still does not sweep, which would send all the rest.
_SWEEP_FIRST = f"""
UPDATE syncs s SET restored_at = clock(), opt_outs_stopped = version IS NOT NULL, access_lost = false,
    stalled = false, next_opt_outs_at = NULL, next_opt_outs_sweep_at = NULL, opt_outs_error = NULL,
    next_sweep_at = CASE WHEN next_sweep_at IS NOT NULL OR EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND record_limit IS NULL
            AND kind IN {names(lambda kind: kind.keeps_up and kind.reads == "changes")}
    ) THEN clock() END
"""
_END_RUNS = """
UPDATE runs SET status = 'cancelled', finished_at = clock(), cursor = NULL, hold = NULL, wait_reason = NULL,
    draft = NULL, attempt_started_at = NULL, lease_token = NULL, lease_until = NULL, worker_id = NULL
WHERE finished_at IS NULL
"""


async def stop_everything(sql: Sql) -> int:
    """Nothing runs until a person publishes it again, not even opt-outs. Returns how many were paused."""
    paused = await sql.fetch(_PAUSE)
    await sql.execute(_SWEEP_FIRST)
    await sql.execute(_END_RUNS)
    for sync_id, workspace_id in paused:
        await emit(sql, workspace_id, "sync.paused", {"sync_id": sync_id, "reason": "restore", "error": None})
    return len(paused)
