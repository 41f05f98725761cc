"""Store the next state of runs, and what that means for their syncs, in a fixed number of statements."""

from collections.abc import Sequence
from typing import Any

from app.core.settings import Settings
from app.db.database import Sql, jsonb
from app.db.outbox import emit
from app.engine.ledger import leftovers, rechecks
from app.engine.queue import opt_outs, standing, sync_rows
from app.engine.queue.history import usage
from app.engine.queue.standing import Move
from app.engine.queue.transitions import Transition
from app.engine.tally import Tally

_MOVE = """
WITH sightings_gone AS (DELETE FROM sightings WHERE run_id = ANY($3))
UPDATE runs r SET status = n.status, tally = n.tally, wait_reason = n.wait_reason, hold = n.hold,
    error = CASE WHEN ends_attempt THEN n.error ELSE r.error END,
    available_at = clock() + make_interval(secs => wait),
    attempts = CASE WHEN ends_attempt AND attempt_started_at IS NOT NULL THEN attempts || jsonb_build_object(
        'attempt', attempt, 'started_at', attempt_started_at, 'finished_at', clock(), 'error', n.error
    ) ELSE attempts END,
    attempt = attempt + (ends_attempt AND NOT final)::int,
    attempt_started_at = CASE WHEN NOT ends_attempt THEN attempt_started_at END,
    finished_at = CASE WHEN final THEN clock() END,
    cursor = CASE WHEN NOT final THEN cursor END,
    draft = CASE WHEN NOT final THEN draft END,
    lease_token = NULL, lease_until = NULL, worker_id = NULL
FROM jsonb_to_recordset($2) AS n (
    id uuid, status text, tally jsonb, wait float8, wait_reason text, hold jsonb, error jsonb,
    ends_attempt bool, final bool
)
WHERE r.id = ANY($1) AND r.id = n.id
"""
_SURVEY = f"""
SELECT id,
    recheck_at IS NOT NULL OR EXISTS (SELECT FROM rechecks WHERE sync_id = s.id OFFSET 0)
        OR EXISTS (SELECT FROM reservations WHERE sync_id = s.id OFFSET 0) AS has_rechecks,
    EXISTS (
        SELECT FROM channels WHERE workspace_id = s.workspace_id AND 'run.finished' = ANY(events) OFFSET 0
    ) AS has_listeners,
    array_remove(ARRAY[
        (SELECT 'changes_waiting' FROM waiting_changes WHERE sync_id = s.id LIMIT 1),
        (SELECT 'leftovers' WHERE {leftovers.FAILING}),
        (SELECT 'rejected' FROM ledger WHERE ledger_id = s.ledger_id AND state = 'rejected' LIMIT 1),
        (SELECT 'drifted' FROM ledger WHERE ledger_id = s.ledger_id AND drift IS NOT NULL LIMIT 1)
    ], NULL) AS known_faults
FROM syncs s WHERE id = ANY($1)
"""


async def store(sql: Sql, settings: Settings, moves: Sequence[Move]) -> None:
    """In a transaction that has locked the syncs and the runs. No two moves may be of one sync."""
    rows = [
        vars(move.to) | {"id": str(move.run["id"]), "tally": move.tally.stored(), "final": move.to.final}
        for move in moves
    ]
    ended = [move.run["id"] for move in moves if move.to.final]
    run_ids = [move.run["id"] for move in moves]
    await sql.execute(_MOVE, run_ids, jsonb(rows), ended)
    await usage.count(sql, run_ids)
    surveys = {row["id"]: row for row in await sql.fetch(_SURVEY, [move.sync["id"] for move in moves])}
    changes = {}
    for move in moves:
        sync_id = move.sync["id"]
        survey = surveys[sync_id]
        changes[sync_id] = standing.changes(settings, move) | opt_outs.carried(move)
        if move.to.final and move.kind.writes == "everything":
            changes[sync_id]["known_faults"] = survey["known_faults"]
        if survey["has_rechecks"]:
            rests = move.stopped_short and move.run["started_at"] and move.kind.writes == "everything"
            await rechecks.schedule_next(
                sql, sync_id, standing.rest_seconds(settings, move.to) if rests else 0
            )
        if move.to.final and survey["has_listeners"]:
            await announce_end(sql, move.run, move.to, move.tally)
    await sync_rows.write(sql, changes)
    for move in filter(opt_outs.concerns, moves):
        await opt_outs.review(sql, settings, move.sync["id"], after=move)


async def announce_end(sql: Sql, run: Any, to: Transition, tally: Tally) -> None:
    event = {
        "run_id": str(run["id"]),
        "sync_id": str(run["sync_id"]),
        "kind": run["kind"],
        "version": run["version"],
        "status": to.status,
        "read": tally.read,
        "counts": tally.counts,
        "error": to.error,
    }
    await emit(sql, run["workspace_id"], "run.finished", event)
