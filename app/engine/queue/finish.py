"""Store a run's next state, and what its end means for its sync."""

from typing import Any
from uuid import UUID

from app.core.settings import Settings
from app.db.database import Sql, jsonb
from app.db.outbox import emit
from app.engine.ledger import rechecks
from app.engine.queue import usage
from app.engine.queue.policy import effective_policy
from app.engine.queue.schedule import next_sweep
from app.engine.queue.transitions import Transition
from app.engine.tally import Tally

_MOVE = """
UPDATE runs SET status = $2, tally = $3, wait_reason = $5, hold = $6,
    error = CASE WHEN $7 THEN $8::jsonb ELSE error END,
    available_at = clock() + make_interval(secs => $4),
    attempts = CASE WHEN $7 AND attempt_started_at IS NOT NULL THEN attempts || jsonb_build_object(
        'attempt', attempt, 'started_at', attempt_started_at, 'finished_at', clock(), 'error', $8::jsonb
    ) ELSE attempts END,
    attempt = attempt + ($7 AND NOT $9)::int,
    attempt_started_at = CASE WHEN NOT $7 THEN attempt_started_at END,
    finished_at = CASE WHEN $9 THEN clock() END,
    cursor = CASE WHEN NOT $9 THEN cursor END,
    lease_token = NULL, lease_until = NULL, worker_id = NULL
WHERE id = $1
"""
_SHORTEST_REST, _LONGEST_REST = 3.0, 300.0
_BETWEEN_SWEEPS = "interval '1 hour'"


def _rest(settings: Settings, to: Transition) -> float:
    """Work that a run could not or may not see to must not start another run at once."""
    if to.status == "cancelled":
        return _LONGEST_REST
    return min(max(sum(settings.retry_waits), _SHORTEST_REST), _LONGEST_REST)


async def move(sql: Sql, settings: Settings, sync: Any, run: Any, to: Transition, tally: Tally) -> int:
    """In a transaction that has locked both rows. Returns the sync's failures in a row, if this added one."""
    await sql.execute(
        _MOVE,
        run["id"],
        to.status,
        jsonb(tally.stored()),
        float(to.wait),
        to.wait_reason,
        jsonb(to.hold),
        to.ends_attempt,
        jsonb(to.error),
        to.final,
    )
    await usage.count(sql, run["id"])
    if tally.read and tally.read != sync["last_read"] and run["kind"] not in ("test", "recheck"):
        query = "UPDATE syncs SET last_read = $2, last_read_run_id = $3 WHERE id = $1"
        await sql.execute(query, sync["id"], tally.read, run["id"])
    stopped_short = to.status in ("failed", "cancelled") and run["started_at"] is not None
    await rechecks.schedule_next(sql, sync["id"], _rest(settings, to) if stopped_short else 0)
    if not to.final:
        return 0
    await sql.execute("DELETE FROM sightings WHERE run_id = $1", run["id"])
    if to.status in ("failed", "cancelled") and run["kind"] == "scheduled" and sync["schedule"] is None:
        # New data woke it, and no tick will come for that data.
        query = "UPDATE syncs SET wake_at = least(wake_at, clock() + make_interval(secs => $2)) WHERE id = $1"
        await sql.execute(query, sync["id"], _rest(settings, to))
    await announce_end(sql, run, to, tally)
    if to.status == "cancelled" or not _counts(sync, run):
        return 0
    if to.status == "failed":
        return await _failed(sql, sync["id"], run["kind"], to)
    await _succeeded(sql, settings, sync, run, tally)
    return 0


def _counts(sync: Any, run: Any) -> bool:
    """Tests say nothing of a sync's health, and rechecks must not hide a schedule that fails."""
    if run["kind"] == "test" or (run["kind"] == "recheck" and sync["schedule"] is not None):
        return False
    return bool(sync["state"] == "active" and sync["version"] == run["version"])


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


async def _failed(sql: Sql, sync_id: UUID, kind: str, to: Transition) -> int:
    query = f"""
    UPDATE syncs SET consecutive_failures = consecutive_failures + 1, last_error = $2,
        next_sweep_at = least(next_sweep_at, CASE WHEN $3 THEN clock() + {_BETWEEN_SWEEPS} END)
    WHERE id = $1 RETURNING consecutive_failures
    """
    return int(await sql.fetchval(query, sync_id, jsonb(to.error), kind == "sweep"))


async def _succeeded(sql: Sql, settings: Settings, sync: Any, run: Any, tally: Tally) -> None:
    sweep_at = sync["next_sweep_at"]
    if sweep_at is None and run["kind"] != "recheck" and not run["record_limit"]:
        # Sweeps begin once a whole run has been wanted: a sync that was only tried out stays put.
        sweep_at = next_sweep(
            sync["id"], effective_policy(settings, sync["policy"]).sweep_seconds, sync["now"]
        )
    query = f"""
    UPDATE syncs SET consecutive_failures = 0, last_error = NULL, last_success_at = clock(),
        last_news_at = CASE WHEN $2 THEN clock() ELSE last_news_at END,
        empty_runs = CASE WHEN $2 THEN 0 ELSE empty_runs + $3 END,
        next_sweep_at = least($4, CASE WHEN $5 THEN greatest(clock(), last_sweep_at + {_BETWEEN_SWEEPS}) END)
    WHERE id = $1
    """
    empty = run["kind"] in ("scheduled", "manual")
    short = tally.read == "short" and run["kind"] != "sweep" and sweep_at is not None
    await sql.execute(query, sync["id"], tally.fresh > 0, int(empty), sweep_at, short)
