"""The run queue: starting, claiming, ending, cancelling and approving runs."""

from typing import Any
from uuid import UUID

import asyncpg

from app.core.settings import Settings
from app.db.database import Sql, jsonb
from app.engine.ledger import rechecks
from app.engine.queue.finish import announce_end, move
from app.engine.queue.lease import Lease
from app.engine.queue.policy import effective_policy
from app.engine.queue.sync_state import lock_sync, pause
from app.engine.queue.transitions import Transition, transition
from app.engine.run.context import Claim
from app.engine.tally import Tally

TEST_LIMIT = 10
ALREADY_RUNNING = {
    "code": "already_running",
    "message": "Another run of this sync was in progress, so this one did nothing. Nothing is lost.",
}

_START = """
INSERT INTO runs (
    workspace_id, sync_id, version, kind, by_person, record_limit, from_start, status, error, finished_at
)
SELECT workspace_id, id, version, $2, true, $3, $4,
    CASE WHEN busy THEN 'skipped' ELSE 'queued' END, CASE WHEN busy THEN $5::jsonb END,
    CASE WHEN busy THEN clock() END
FROM syncs, (
    SELECT EXISTS (
        SELECT FROM runs WHERE sync_id = $1 AND finished_at IS NULL
            AND (status IN ('running', 'held') OR kind = $2)
    ) AS busy
) others
WHERE id = $1 RETURNING id, workspace_id, sync_id, version, kind, status
"""

# Workspaces take turns, and one takes a slot only while it would hold no more than are left free.
# So however many of its runs hang, there is room for a tenant who has none.
_CLAIM = """
WITH ready AS (
    SELECT DISTINCT ON (r.sync_id) r.id, r.workspace_id, r.available_at
    FROM runs r JOIN workspaces w ON w.id = r.workspace_id
    WHERE r.status IN ('queued', 'waiting') AND r.available_at <= clock() AND w.suspended_at IS NULL
        AND NOT EXISTS (
            SELECT FROM runs o
            WHERE o.sync_id = r.sync_id AND o.finished_at IS NULL AND o.status IN ('running', 'held')
        )
    ORDER BY r.sync_id, r.kind <> 'scheduled', r.available_at
), busy AS (
    SELECT workspace_id, count(*) AS slots FROM runs WHERE status = 'running' AND worker_id = $1 GROUP BY 1
), turns AS (
    SELECT id, available_at,
        coalesce(slots, 0) + row_number() OVER (PARTITION BY workspace_id ORDER BY available_at) AS turn
    FROM ready LEFT JOIN busy USING (workspace_id)
), fair AS (
    SELECT id FROM (SELECT id, turn, row_number() OVER (ORDER BY turn, available_at) AS place FROM turns) t
    WHERE turn <= $2 - place + 1
), locked AS (
    SELECT r.id FROM runs r JOIN syncs s ON s.id = r.sync_id
    WHERE r.id = ANY(ARRAY(SELECT id FROM fair)) AND r.status IN ('queued', 'waiting')
        AND r.available_at <= clock()
    FOR NO KEY UPDATE SKIP LOCKED
)
UPDATE runs SET status = 'running', worker_id = $1, lease_token = gen_random_uuid(), wait_reason = NULL,
    lease_until = clock() + make_interval(secs => $3), started_at = coalesce(started_at, clock()),
    attempt_started_at = coalesce(attempt_started_at, clock())
WHERE id = ANY(ARRAY(SELECT id FROM locked))
RETURNING id, lease_token, workspace_id, sync_id, version, kind, by_person, record_limit, from_start,
    approved, cursor, tally,
    CASE WHEN started_at = clock() THEN extract(epoch FROM clock() - due_at)::float8 END AS start_lag
"""


async def start_run(sql: Sql, sync_id: UUID, kind: str, limit: int | None, from_start: bool) -> UUID:
    """A person's run of an active sync, in a transaction. On a collision it is `skipped`."""
    await lock_sync(sql, sync_id)
    limit = limit or (TEST_LIMIT if kind == "test" else None)
    run = await sql.fetchrow(_START, sync_id, kind, limit, from_start, jsonb(ALREADY_RUNNING))
    assert run
    await announce_if_skipped(sql, run)
    if kind == "manual" and not limit and run["status"] == "queued":
        await rechecks.hurry(sql, sync_id)
    return run["id"]  # type: ignore[no-any-return]


async def announce_if_skipped(sql: Sql, run: Any) -> None:
    """Such a run is born finished, so no worker will announce its end."""
    if run["status"] == "skipped":
        await announce_end(sql, run, Transition("skipped", ALREADY_RUNNING), Tally())


async def claim(sql: Sql, worker_id: UUID, free_slots: int, lease_seconds: float) -> list[Claim]:
    try:
        rows = await sql.fetch(_CLAIM, worker_id, free_slots, float(lease_seconds))
    except asyncpg.UniqueViolationError:
        # Another process has just taken another run of one of these syncs. The next round sees that.
        return []
    return [_claim_of(**row) for row in rows]


def _claim_of(id: UUID, lease_token: UUID, tally: dict[str, Any], **columns: Any) -> Claim:
    return Claim(lease=Lease(id, lease_token), tally=Tally(**tally), **columns)


async def _lock(sql: Sql, run_id: UUID) -> tuple[Any, Any]:
    sync = await lock_sync(sql, await sql.fetchval("SELECT sync_id FROM runs WHERE id = $1", run_id))
    return sync, await sql.fetchrow("SELECT * FROM runs WHERE id = $1 FOR NO KEY UPDATE", run_id)


async def end_attempt(
    sql: Sql, settings: Settings, lease: Lease, stop: BaseException | None, tally: Tally | None = None
) -> Transition | None:
    """In a transaction. Does nothing if the lease has passed on. Without `tally`, the stored one stands."""
    sync, run = await _lock(sql, lease.run_id)
    if run is None or run["lease_token"] != lease.token:
        return None
    tally = tally or Tally(**run["tally"])
    cancelled = run["cancel_requested"] or (sync["state"] == "paused" and stop is not None)
    to = transition(stop, tally, run["attempt"], settings.retry_waits, cancelled=cancelled)
    failures = await move(sql, settings, sync, run, to, tally)
    if failures and failures >= effective_policy(settings, sync["policy"]).pause_after_failures:
        await pause(sql, settings, sync["id"], "failures")
    return to


async def cancel_run(sql: Sql, settings: Settings, run_id: UUID) -> bool:
    """In a transaction. A running run stops after the batches in flight."""
    sync, run = await _lock(sql, run_id)
    if run is None or run["finished_at"]:
        return False
    await sql.execute("UPDATE runs SET cancel_requested = true WHERE id = $1", run_id)
    if run["status"] == "held":
        await rechecks.drop_missing(sql, run["sync_id"])
    if run["status"] != "running":
        await move(sql, settings, sync, run, Transition("cancelled"), Tally(**run["tally"]))
    return True


async def approve_run(sql: Sql, run_id: UUID) -> bool:
    """Lift the limit that the run is held for, for this run only."""
    approved = await sql.fetchval(
        """UPDATE runs SET status = 'queued', available_at = clock(), approved = approved || (hold -> 'kind'),
            hold = NULL WHERE id = $1 AND status = 'held' RETURNING true""",
        run_id,
    )
    return bool(approved)
