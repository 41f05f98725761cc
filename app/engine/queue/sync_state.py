"""A sync's state: draft, active, paused. Every function here runs in the caller's transaction."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from uuid import UUID

from app.core.settings import Settings
from app.db.database import Sql
from app.db.outbox import emit
from app.engine.ledger import leftovers, rechecks
from app.engine.queue import finish, opt_outs, sync_rows
from app.engine.queue.kinds import KINDS, SCHEDULED, Kind, names
from app.engine.queue.policy import sweep_after
from app.engine.queue.schedule import first_due, next_due, parse_schedule
from app.engine.queue.standing import Move, earliest
from app.engine.queue.sync_rows import SyncRow, lock_sync
from app.engine.queue.transitions import Transition
from app.engine.stop_reasons import unpublished
from app.engine.tally import Tally
from app.rules.program import Program
from app.rules.rule import Rule

_PLACES = ("source_identity", "source_place", "destination_identity", "destination_place")

_VERSION = "SELECT * FROM versions WHERE sync_id = $1 AND number = $2"
_UNFINISHED_RUNS = "SELECT * FROM runs WHERE sync_id = $1 AND finished_at IS NULL FOR NO KEY UPDATE"
_HAS_CURSOR = "SELECT EXISTS (SELECT FROM cursors WHERE sync_id = $1)"
_FORGET_CURSORS = "DELETE FROM cursors WHERE sync_id = $1"
_NEW_LEDGER = "WITH a AS (DELETE FROM rechecks WHERE sync_id = $1) SELECT nextval('ledger_ids')"
_CUT_SHORT = f"""
SELECT EXISTS (
    SELECT FROM runs WHERE sync_id = $1 AND finished_at IS NULL
        AND kind IN {names(lambda kind: kind.keeps_up and kind.reads == "everything")}
) AS sweeping,
EXISTS (SELECT FROM alerts WHERE sync_id = $1 AND kind = 'sync_silent' AND state = 'open') AS silent
"""
_PUBLISHED_WITH = """
SELECT s.id FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.workspace_id = $1 AND $2 IN (v.source_id, v.destination_id)
ORDER BY s.id FOR NO KEY UPDATE OF s
"""
_LEADS_ELSEWHERE = """
SELECT NOT EXISTS (SELECT FROM connections WHERE id = source_id AND identity = source_identity)
    OR NOT EXISTS (SELECT FROM connections WHERE id = destination_id AND identity = destination_identity)
FROM versions WHERE sync_id = $1 AND number = $2
"""


async def activate(
    sql: Sql, settings: Settings, sync_id: UUID, number: int, choice: leftovers.Choice | None = None
) -> None:
    """Make a version the one that runs. Given the current one, this resumes the sync."""
    before = await lock_sync(sql, sync_id)
    is_new = number != before["version"]
    if not is_new and before["state"] == "active":
        return
    new = await sql.fetchrow(_VERSION, sync_id, number)
    assert new
    changes: dict[str, Any] = {}
    if is_new:
        await _end_runs(sql, settings, sync_id, _superseded(), lambda _: True, running_too=True)
        changes = await _carry_over(sql, await lock_sync(sql, sync_id), new, choice)
    sync = {**await lock_sync(sql, sync_id), **changes}
    now = sync["now"]
    changes |= {
        "state": "active",
        "state_since": now,
        "pause_reason": None,
        "opt_outs_stopped": False,
        "access_lost": False,
        "connection_changed": False,
        "consecutive_failures": 0,
        "last_error": None,
        "empty_runs": 0,
        "next_run_at": _first_tick(before),
        "wake_at": sync["wake_at"] and min(sync["wake_at"], now),
        "began_at": _beginning(sync, events=new["events"]),
        "next_opt_outs_at": now if sync["opt_outs_error"] else sync["next_opt_outs_at"],
        "updated_at": now,
    }
    await sync_rows.write(sql, {sync_id: changes})
    await rechecks.schedule_next(sql, sync_id)
    await opt_outs.review(sql, settings, sync_id)
    data = {"sync_id": str(sync_id), "version": number, "digest": new["digest"]}
    resumed = before["state"] == "paused" and not is_new
    await emit(sql, sync["workspace_id"], "sync.resumed" if resumed else "sync.published", data)


def _first_tick(sync: SyncRow) -> datetime | None:
    """A sync that was stopped catches up at once, unless it was still waiting for its very first tick."""
    schedule, now, since = parse_schedule(sync["schedule"]), sync["now"], sync["state_since"]
    if schedule is None:
        return None
    has_run = sync["next_sweep_at"] or sync["left_undone"]
    missed = sync["version"] and (sync["state"] == "paused" or next_due(schedule, since, since) <= now)
    return now if has_run or missed else first_due(schedule, now)


def _beginning(sync: SyncRow, *, events: bool) -> datetime | None:
    """Events count from the moment of publishing. Other syncs begin with their first tick, if any comes."""
    begins = events or sync["schedule"] is None
    return sync["began_at"] or (sync["now"].replace(microsecond=0) if begins else None)


async def _carry_over(sql: Sql, sync: SyncRow, new: Any, choice: leftovers.Choice | None) -> dict[str, Any]:
    """A new version sweeps once. With another source or destination it also begins a new ledger."""
    sync_id = sync["id"]
    old = await sql.fetchrow(_VERSION, sync_id, sync["version"])
    # Only a sync that has begun to send has anything that a new rule could change.
    has_begun = sync["next_sweep_at"] or await sql.fetchval(_HAS_CURSOR, sync_id)
    changes = opt_outs.AT_REST | {
        "version": new["number"],
        "digest": new["digest"],
        "audience": new["audience"],
        "uses_today": Program(Rule.model_validate(new["rule"])).uses_today,
        "next_sweep_at": sync["now"] if has_begun else None,
    }
    same_ledger = old is not None and all(old[name] == new[name] for name in _PLACES)
    if not same_ledger:
        if old:
            await leftovers.keep(sql, sync_id, old, new, choice)
        changes |= dict.fromkeys(("began_at", "last_read", "last_read_run_id", "last_news_at"))
        changes["ledger_id"] = await sql.fetchval(_NEW_LEDGER, sync_id)
    if not same_ledger or _reads(old) != _reads(new):
        await sql.execute(_FORGET_CURSORS, sync_id)
    return changes


def _reads(version: Any) -> dict[str, Any]:
    return {name: value for name, value in version["rule"]["source"].items() if name != "connection_id"}


async def pause(
    sql: Sql, settings: Settings, sync_id: UUID, reason: str = "person", *, everything: bool = False
) -> None:
    """With `everything` it carries no opt-outs either. A draft stays a draft."""
    if everything:
        await _stop_opt_outs(sql, settings, sync_id, access_lost=False)
    sync = await lock_sync(sql, sync_id)
    if sync["state"] == "draft" or sync["pause_reason"] in ("person", reason):
        return
    await _leave(sql, settings, sync, "paused", reason, Transition("cancelled"))
    data = {"sync_id": str(sync_id), "reason": reason, "error": sync["last_error"]}
    await emit(sql, sync["workspace_id"], "sync.paused", data)


async def lose_access(sql: Sql, settings: Settings, sync_id: UUID, error: dict[str, str]) -> None:
    """A vendor took away the access of a connection that the sync was published with."""
    sync = await lock_sync(sql, sync_id)
    if not sync["opt_outs_stopped"]:
        await _stop_opt_outs(sql, settings, sync_id, access_lost=True)
    if sync["state"] == "active":
        await sync_rows.write(sql, {sync_id: {"last_error": error}})
        await pause(sql, settings, sync_id, "failures")


async def _stop_opt_outs(sql: Sql, settings: Settings, sync_id: UUID, *, access_lost: bool) -> None:
    stopped = {"opt_outs_stopped": True, "access_lost": access_lost}
    await sync_rows.write(sql, {sync_id: opt_outs.AT_REST | stopped})
    await _end_runs(sql, settings, sync_id, Transition("cancelled"), lambda kind: kind.writes == "opt_outs")


async def unpublish(sql: Sql, settings: Settings, sync_id: UUID) -> None:
    """The rule was changed. A run in progress finds that out before its next call."""
    sync = await lock_sync(sql, sync_id)
    if sync["state"] != "draft":
        await _leave(sql, settings, sync, "draft", None, _superseded())


async def reschedule(sql: Sql, settings: Settings, sync_id: UUID, *, new_schedule: bool) -> None:
    """The schedule or the policy was changed. That restarts the streak of failures, and mends nothing."""
    sync = await lock_sync(sql, sync_id)
    schedule, latest_sweep = parse_schedule(sync["schedule"]), sweep_after(settings, sync)
    tick = schedule and first_due(schedule, sync["now"]) if new_schedule else None
    changes = {
        name: min(sync[name], latest_sweep)
        for name in ("next_sweep_at", "next_opt_outs_sweep_at")
        if sync[name]
    }
    if sync["stalled"] and not sync["opt_outs_error"]:
        sweep_at = changes.get("next_opt_outs_sweep_at")
        changes["next_opt_outs_at"] = earliest(sync["next_opt_outs_at"], tick, sweep_at)
    if sync["state"] == "active":
        changes |= {
            "next_run_at": tick if new_schedule else sync["next_run_at"],
            "consecutive_failures": 0,
            "began_at": _beginning(sync, events=False),
        }
    await sync_rows.write(sql, {sync_id: changes})


async def lock_published_with(sql: Sql, workspace_id: UUID, connection_id: UUID) -> list[UUID]:
    """The syncs whose last published version uses a connection. Lock them before the connection."""
    return [row[0] for row in await sql.fetch(_PUBLISHED_WITH, workspace_id, connection_id)]


async def follow_connection(sql: Sql, settings: Settings, sync_id: UUID) -> None:
    """One of its connections was checked anew or deleted."""
    sync = await lock_sync(sql, sync_id)
    elsewhere: bool = await sql.fetchval(_LEADS_ELSEWHERE, sync_id, sync["version"])
    changes: dict[str, Any] = {"connection_changed": elsewhere}
    if not elsewhere and sync["access_lost"]:
        changes |= {"opt_outs_stopped": False, "access_lost": False}
    if not elsewhere and sync["opt_outs_error"]:
        changes["next_opt_outs_at"] = sync["now"]
    await sync_rows.write(sql, {sync_id: changes})
    await opt_outs.review(sql, settings, sync_id, tick=sync["now"] if sync["access_lost"] else None)


async def _leave(
    sql: Sql, settings: Settings, sync: SyncRow, state: str, reason: str | None, runs_end: Transition
) -> None:
    sync_id, now = sync["id"], sync["now"]
    cut_short = await sql.fetchrow(_CUT_SHORT, sync_id)
    assert cut_short
    changes = {
        "state": state,
        "pause_reason": reason,
        "state_since": now,
        "next_run_at": None,
        "updated_at": now,
    }
    if cut_short["silent"]:
        # Silence is counted afresh once it is active again, and must not be forgotten meanwhile.
        changes["left_undone"] = sorted({*sync["left_undone"], SCHEDULED})
    await sync_rows.write(sql, {sync_id: changes})
    await opt_outs.review(sql, settings, sync_id, tick=sync["next_run_at"])
    if cut_short["sweeping"]:
        # It is owed as soon as the sync runs again.
        await sync_rows.write(sql, {sync_id: {"next_sweep_at": now}})
    await _end_runs(sql, settings, sync_id, runs_end, lambda kind: kind.writes == "everything")


def _superseded() -> Transition:
    error = unpublished()
    return Transition("failed", {"code": error.code, "message": error.message})


async def _end_runs(
    sql: Sql,
    settings: Settings,
    sync_id: UUID,
    to: Transition,
    ends: Callable[[Kind], bool],
    *,
    running_too: bool = False,
) -> None:
    for run in await sql.fetch(_UNFINISHED_RUNS, sync_id):
        if ends(KINDS[run["kind"]]) and (running_too or run["status"] != "running"):
            move = Move(await lock_sync(sql, sync_id), run, to, Tally(**run["tally"]))
            await finish.store(sql, settings, [move])
