"""When a sync carries its opt-outs in runs of their own.

A sync that writes to an audience is *stalled* while its ordinary runs cannot be relied on: it is in draft
after an edit, paused, held or failing. `next_opt_outs_at` is then the one moment that starts such a run.
"""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from asyncpg import Record

from app.core.settings import Settings
from app.db.database import Sql
from app.engine.queue import sync_rows
from app.engine.queue.kinds import OPT_OUTS, ORDINARY, names
from app.engine.queue.policy import sweep_after
from app.engine.queue.schedule import next_due, parse_schedule
from app.engine.queue.standing import Move, earliest, rest_seconds
from app.engine.queue.sync_rows import SyncRow

_WHILE_FAILING = timedelta(hours=1)
_BETWEEN_RUNS_SECONDS = 3

AT_REST = {"stalled": False, "next_opt_outs_at": None, "next_opt_outs_sweep_at": None, "opt_outs_error": None}

_SITUATION = f"""
SELECT EXISTS (
    SELECT FROM runs WHERE sync_id = $1 AND finished_at IS NULL AND (
        status = 'held' AND kind IN {ORDINARY}
        OR error IS NOT NULL AND kind IN {names(lambda kind: kind.keeps_up)}
    )
) AS stuck,
(SELECT min(due_at) FROM rechecks WHERE sync_id = $1 AND NOT opt_outs_seen) AS unseen_at
"""
_FORGET_CURSOR = f"DELETE FROM cursors WHERE sync_id = $1 AND lane = '{OPT_OUTS}'"


def carried(move: Move) -> dict[str, Any]:
    """The sync's columns that change because this run has carried every opt-out that the source had."""
    if not (move.sync["audience"] and move.kind.writes != "nothing" and move.read_to_the_end):
        return {}
    as_of = max(move.run["started_at"], move.sync["opt_outs_as_of"] or move.run["started_at"])
    return {"opt_outs_as_of": as_of}


def concerns(move: Move) -> bool:
    """False for the commonest case, a sync that runs as it should, which needs no `review`."""
    sync = move.sync
    smooth = move.reached_its_end and move.kind.writes != "opt_outs" and not sync["stalled"]
    return sync["audience"] and not smooth


async def review(
    sql: Sql, settings: Settings, sync_id: UUID, *, tick: datetime | None = None, after: Move | None = None
) -> None:
    """Call it after changing a sync's state, or a run's. `tick` is the one that the change has cancelled."""
    sync = await sync_rows.lock_sync(sql, sync_id)
    if not sync["audience"]:
        return
    situation = await sql.fetchrow(_SITUATION, sync_id)
    assert situation
    behind = sync["state"] != "active" or sync["last_error"] or sync["left_undone"] or situation["stuck"]
    if sync["opt_outs_stopped"] or not behind:
        # The next stall starts from the scheduled cursor again.
        await sql.execute(_FORGET_CURSOR, sync_id)
        await sync_rows.write(sql, {sync_id: AT_REST if sync["stalled"] else {}})
        return
    changes = {} if sync["stalled"] else _begin(sync, tick, situation["unseen_at"])
    if after and after.kind.writes == "opt_outs":
        changes |= _after_own_run(settings, {**sync, **changes}, after, situation)
    elif after and after.kind.keeps_up:
        changes |= _after_ordinary_run({**sync, **changes}, after)
    await sync_rows.write(sql, {sync_id: changes})


def _next_tick(sync: SyncRow, last: datetime) -> datetime | None:
    schedule = parse_schedule(sync["schedule"])
    return sync["next_run_at"] or (next_due(schedule, last, sync["now"]) if schedule else None)


def _begin(sync: SyncRow, tick: datetime | None, unseen_at: datetime | None) -> dict[str, Any]:
    # A sync that was only tried out has no sweep due, and gets none here.
    sweep_at = sync["next_sweep_at"]
    due = earliest(tick or _next_tick(sync, sync["now"]), sweep_at, sync["wake_at"], unseen_at)
    return {"stalled": True, "next_opt_outs_at": due, "next_opt_outs_sweep_at": sweep_at}


def _after_own_run(settings: Settings, sync: SyncRow, move: Move, situation: Record) -> dict[str, Any]:
    if not move.to.final:
        return {}
    now, sweep_at = sync["now"], sync["next_opt_outs_sweep_at"]
    if move.to.status == "failed":
        return {"opt_outs_error": move.to.error, "next_opt_outs_at": _retry(settings, sync, move, situation)}
    error = sync["opt_outs_error"] if move.stopped_short else None
    if move.reached_its_end and (move.run["from_start"] or (sweep_at is None and sync["schedule"])):
        sweep_at = sweep_after(settings, sync)
    rest = rest_seconds(settings, move.to) if move.stopped_short else _BETWEEN_RUNS_SECONDS
    left_over = earliest(sweep_at, situation["unseen_at"], error and now + _WHILE_FAILING)
    due = earliest(
        sync["next_opt_outs_at"],
        _next_tick(sync, move.run["due_at"]),
        left_over and max(left_over, now + timedelta(seconds=rest)),
    )
    return {"opt_outs_error": error, "next_opt_outs_at": due, "next_opt_outs_sweep_at": sweep_at}


def _retry(settings: Settings, sync: SyncRow, move: Move, situation: Record) -> datetime:
    """At the next tick, or sooner for news that waits."""
    now = sync["now"]
    due: datetime = now + _WHILE_FAILING
    # Trying a refused secret often can lock its account.
    refused = move.to.error is not None and move.to.error["code"] == "connection_invalid"
    # The sync's own ticks find out when such a source is back.
    asked_anyway = move.tally.read == "unreadable" and sync["state"] == "active" and not situation["stuck"]
    if not (refused or asked_anyway):
        due = earliest(due, _next_tick(sync, move.run["due_at"]), situation["unseen_at"], sync["wake_at"])
    return max(due, now + timedelta(seconds=rest_seconds(settings, move.to)))


def _after_ordinary_run(sync: SyncRow, move: Move) -> dict[str, Any]:
    now, sweep_at = sync["now"], sync["next_opt_outs_sweep_at"]
    if move.read_to_the_end and sync["state"] == "active":
        due = earliest(sync["next_run_at"], sweep_at, sync["wake_at"], sync["recheck_at"])
        return {"opt_outs_error": None, "next_opt_outs_at": due}
    changes = {}
    capped = move.to.hold is not None and move.to.hold["kind"] == "spend_cap"
    if move.kind.reads == "everything" and (move.stopped_short or capped):
        changes["next_opt_outs_sweep_at"] = earliest(sweep_at, now)
    if _missed_its_turn(sync, move) and not sync["opt_outs_error"]:
        # A source that has just failed would only fail again.
        soon = now + _WHILE_FAILING if move.tally.read == "unreadable" else now
        changes["next_opt_outs_at"] = earliest(sync["next_opt_outs_at"], soon)
    return changes


def _missed_its_turn(sync: SyncRow, move: Move) -> bool:
    """A tick, a sweep or a webhook was due, and the run for it has failed."""
    if move.to.status != "failed" or move.run["by_person"] or sync["state"] != "active":
        return False
    as_of = sync["opt_outs_as_of"]
    return move.kind.reads == "everything" or as_of is None or as_of <= move.run["created_at"]
