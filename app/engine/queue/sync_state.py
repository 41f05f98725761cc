"""A sync's state: draft, active, paused. Every function here runs in the caller's transaction."""

from typing import Any
from uuid import UUID

from app.contract import Channel
from app.core.settings import Settings
from app.db.database import Sql
from app.db.outbox import emit
from app.engine.ledger import rechecks
from app.engine.ledger.rows import UNREAD
from app.engine.queue.finish import move
from app.engine.queue.policy import effective_policy
from app.engine.queue.schedule import first_due, next_sweep, parse_schedule
from app.engine.queue.transitions import Transition
from app.engine.stop_reasons import unpublished
from app.engine.tally import Tally

_PLACES = ("source_identity", "source_place", "destination_identity", "destination_place")
# With no schedule there is no first scheduled run to begin at.
_BEGIN_UNSCHEDULED = (
    "began_at = coalesce(began_at, CASE WHEN schedule IS NULL THEN date_trunc('second', clock()) END)"
)
_ACTIVATE = f"""
UPDATE syncs SET state = 'active', state_since = clock(), pause_reason = NULL, version = $2, digest = $3,
    consecutive_failures = 0, last_error = NULL, empty_runs = 0, next_run_at = $4, updated_at = clock(),
    wake_at = CASE WHEN wake_at IS NOT NULL THEN least(wake_at, clock()) END,
    {_BEGIN_UNSCHEDULED}
WHERE id = $1
"""
_START_AFRESH = """
WITH a AS (DELETE FROM rechecks WHERE sync_id = $1), b AS (DELETE FROM reservations WHERE sync_id = $1)
UPDATE syncs SET ledger_id = nextval('ledger_ids'), began_at = NULL, next_sweep_at = NULL, recheck_at = NULL,
    last_read = NULL, last_read_run_id = NULL, last_news_at = NULL
WHERE id = $1
"""
# Only a sync that has begun to send has anything that a new rule could change.
_SWEEP_SOON = """
UPDATE syncs SET next_sweep_at = clock()
WHERE id = $1 AND (next_sweep_at IS NOT NULL OR EXISTS (SELECT FROM cursors WHERE sync_id = $1))
"""
_CONSENT_EXPRESSIONS = {"consent": Channel.EMAIL, "sms_consent": Channel.SMS}
# What another expression makes of a record is no consent seen turning on, so it must lift no block.
_FORGET_REFUSALS = f"""
UPDATE ledger
SET fingerprint = NULL,
    consent = consent | CASE WHEN addresses IS NULL THEN $2::int ELSE $2::int << {UNREAD} END
WHERE ledger_id = (SELECT ledger_id FROM syncs WHERE id = $1) AND consent & $2::int = 0
"""


async def lock_sync(sql: Sql, sync_id: UUID) -> Any:
    """The sync's row and `now`, or None. Always lock a sync before its runs and marks."""
    return await sql.fetchrow("SELECT *, clock() AS now FROM syncs WHERE id = $1 FOR NO KEY UPDATE", sync_id)


def _first_due(sync: Any) -> Any:
    schedule = parse_schedule(sync["schedule"])
    return schedule and first_due(schedule, sync["now"])


async def activate(sql: Sql, settings: Settings, sync_id: UUID, version_number: int) -> None:
    """Make a version the one that runs. Given the current one, this resumes the sync."""
    sync = await lock_sync(sql, sync_id)
    query = "SELECT * FROM versions WHERE sync_id = $1 AND number = $2"
    new = await sql.fetchrow(query, sync_id, version_number)
    assert new
    if version_number != sync["version"]:
        await _end_runs(sql, settings, sync_id, _superseded(), running_too=True)
        await _carry_over(sql, sync_id, await sql.fetchrow(query, sync_id, sync["version"]), new)
    elif sync["state"] == "active":
        return
    await sql.execute(_ACTIVATE, sync_id, version_number, new["digest"], _first_due(sync))
    await rechecks.schedule_next(sql, sync_id)
    resumed = sync["state"] == "paused" and version_number == sync["version"]
    data = {"sync_id": str(sync_id), "version": version_number, "digest": new["digest"]}
    await emit(sql, sync["workspace_id"], "sync.resumed" if resumed else "sync.published", data)


async def _carry_over(sql: Sql, sync_id: UUID, old: Any, new: Any) -> None:
    """A new version keeps the ledger and sweeps once. With another source or destination it starts afresh."""
    afresh = old is None or any(old[name] != new[name] for name in _PLACES)
    await sql.execute(_START_AFRESH if afresh else _SWEEP_SOON, sync_id)
    for name, channel in _CONSENT_EXPRESSIONS.items():
        if not afresh and new["audience"] and old["rule"].get(name) != new["rule"].get(name):
            await sql.execute(_FORGET_REFUSALS, sync_id, int(channel))
    if afresh or _reads(old) != _reads(new):
        await sql.execute("DELETE FROM cursors WHERE sync_id = $1", sync_id)


def _reads(version: Any) -> dict[str, Any]:
    return {name: value for name, value in version["rule"]["source"].items() if name != "connection_id"}


async def pause(sql: Sql, settings: Settings, sync_id: UUID, reason: str = "person") -> None:
    sync = await lock_sync(sql, sync_id)
    if sync["state"] == "draft" or sync["pause_reason"] in ("person", reason):
        return
    await _leave(sql, sync_id, "paused", reason)
    await _end_runs(sql, settings, sync_id, Transition("cancelled"))
    data = {"sync_id": str(sync_id), "reason": reason, "error": sync["last_error"]}
    await emit(sql, sync["workspace_id"], "sync.paused", data)


async def unpublish(sql: Sql, settings: Settings, sync_id: UUID) -> None:
    """The rule was changed. A run in progress finds that out before its next call."""
    if (await lock_sync(sql, sync_id))["state"] != "draft":
        await _leave(sql, sync_id, "draft", None)
        await _end_runs(sql, settings, sync_id, _superseded())


async def reschedule(sql: Sql, settings: Settings, sync_id: UUID, *, new_schedule: bool) -> None:
    """The schedule or the policy was changed."""
    sync = await lock_sync(sql, sync_id)
    if sync["state"] != "active":
        return
    sweep_at = next_sweep(sync_id, effective_policy(settings, sync["policy"]).sweep_seconds, sync["now"])
    await sql.execute(
        f"""UPDATE syncs SET next_run_at = $2, consecutive_failures = 0, {_BEGIN_UNSCHEDULED},
            next_sweep_at = CASE WHEN next_sweep_at > $3 THEN $3 ELSE next_sweep_at END WHERE id = $1""",
        sync_id,
        _first_due(sync) if new_schedule else sync["next_run_at"],
        sweep_at,
    )


async def _leave(sql: Sql, sync_id: UUID, state: str, reason: str | None) -> None:
    # A sweep that this cuts short is owed as soon as the sync runs again.
    await sql.execute(
        """UPDATE syncs SET state = $2, pause_reason = $3, state_since = clock(), next_run_at = NULL,
            updated_at = clock(),
            next_sweep_at = CASE WHEN EXISTS (
                SELECT FROM runs WHERE sync_id = $1 AND kind = 'sweep' AND finished_at IS NULL
            ) THEN clock() ELSE next_sweep_at END
        WHERE id = $1""",
        sync_id,
        state,
        reason,
    )


def _superseded() -> Transition:
    error = unpublished()
    return Transition("failed", {"code": error.code, "message": error.message})


async def _end_runs(
    sql: Sql, settings: Settings, sync_id: UUID, to: Transition, *, running_too: bool = False
) -> None:
    runs = await sql.fetch(
        """SELECT * FROM runs WHERE sync_id = $1 AND finished_at IS NULL AND (status <> 'running' OR $2)
        FOR NO KEY UPDATE""",
        sync_id,
        running_too,
    )
    for run in runs:
        await move(sql, settings, await lock_sync(sql, sync_id), run, to, Tally(**run["tally"]))
