"""Turn what is due into runs. The sync's row lock makes each tick happen once, however many processes."""

from datetime import datetime
from typing import Any

from app.core.settings import Settings
from app.db.database import Sql, jsonb
from app.engine.queue import sync_rows
from app.engine.queue.history.quiet_runs import DATED_ID
from app.engine.queue.kinds import OPT_OUTS, ORDINARY, RECHECK, SCHEDULED, SWEEP
from app.engine.queue.policy import sweep_after
from app.engine.queue.runs import ALREADY_RUNNING, announce_if_skipped, unused_tick
from app.engine.queue.schedule import next_due, parse_schedule
from app.runtime import Runtime

_AT_ONCE = 500
_UNFINISHED = "SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL"
_HELD = f"status = 'held' AND kind IN {ORDINARY}"
_NOT_SUSPENDED = "NOT EXISTS (SELECT FROM workspaces WHERE id = s.workspace_id AND suspended_at IS NOT NULL)"
_TICK_IN_PROGRESS = f"EXISTS ({_UNFINISHED} AND (kind = '{SCHEDULED}' OR {_HELD}))"

# A run on the scheduled cursor may have read past the news already, so a wake waits for it to end.
_WOKEN = f"wake_at <= clock() AND NOT {_TICK_IN_PROGRESS}"
# A recheck waits for the sync's next claimable run, which takes it, unless that run is only a trial.
_RECHECKS_NEED_A_RUN = f"""recheck_at <= clock() AND NOT EXISTS (
    {_UNFINISHED} AND (kind = '{RECHECK}' OR status <> 'waiting' AND kind IN {ORDINARY})
)"""
_DUE = f"""
SELECT id, schedule, policy, uses_today, next_run_at, next_sweep_at, recheck_at, began_at, clock() AS now,
    CASE WHEN {_WOKEN} THEN {unused_tick("wake_at")} END AS woken_at
FROM syncs s
WHERE state = 'active' AND {_NOT_SUSPENDED}
    AND (next_run_at <= clock() OR next_sweep_at <= clock() OR {_RECHECKS_NEED_A_RUN} OR {_WOKEN})
LIMIT {_AT_ONCE} FOR NO KEY UPDATE OF s SKIP LOCKED
"""

# A tick that meets another kind of run stays queued, and that run gives way to it.
_CREATE = f"""
INSERT INTO runs (id, workspace_id, sync_id, version, kind, due_at, available_at, status, error, finished_at)
SELECT {DATED_ID}, s.workspace_id, s.id, s.version, n.kind, n.due_at, least(n.due_at, clock()),
    CASE WHEN busy THEN 'skipped' ELSE 'queued' END, CASE WHEN busy THEN $4::jsonb END,
    CASE WHEN busy THEN clock() END
FROM unnest($1::uuid[], $2::text[], $3::timestamptz[]) n(sync_id, kind, due_at)
JOIN syncs s ON s.id = n.sync_id,
LATERAL (SELECT n.kind = '{SCHEDULED}' AND {_TICK_IN_PROGRESS} AS busy) others
ON CONFLICT DO NOTHING RETURNING id, workspace_id, sync_id, version, kind, status
"""

# An ordinary run that can go on gets its chance first: if it succeeds, no other is needed.
# A sync that was only tried out has nothing but webhooks to go by, so its run has a limit of no records.
_START_OPT_OUTS = f"""
WITH due AS (
    SELECT id, workspace_id, version, next_opt_outs_at,
        coalesce(next_opt_outs_sweep_at <= clock(), false) AS sweeps,
        schedule IS NULL AND next_opt_outs_sweep_at IS NULL AND wake_at IS NULL AND left_undone = '{{}}'
            AND NOT EXISTS ({_UNFINISHED} AND kind IN {ORDINARY} AND record_limit IS NULL) AS tried_out
    FROM syncs s
    WHERE next_opt_outs_at <= clock() AND {_NOT_SUSPENDED}
        AND NOT EXISTS ({_UNFINISHED} AND kind = '{OPT_OUTS}')
        AND (EXISTS ({_UNFINISHED} AND {_HELD}) OR NOT EXISTS (
            {_UNFINISHED} AND status <> 'waiting' AND kind IN {ORDINARY}
        ))
    LIMIT {_AT_ONCE} FOR NO KEY UPDATE OF s SKIP LOCKED
), started AS (
    INSERT INTO runs (workspace_id, sync_id, version, kind, due_at, available_at, from_start, record_limit)
    SELECT workspace_id, id, version, '{OPT_OUTS}', next_opt_outs_at, next_opt_outs_at, sweeps,
        CASE WHEN tried_out THEN 0 END
    FROM due ON CONFLICT DO NOTHING RETURNING sync_id
)
UPDATE syncs SET next_opt_outs_at = NULL WHERE id = ANY(ARRAY(SELECT sync_id FROM started)) RETURNING id
"""
_ANY_OPT_OUTS_DUE = "SELECT EXISTS (SELECT FROM syncs WHERE next_opt_outs_at <= clock())"


async def start_due(rt: Runtime) -> int:
    """Returns how many syncs had something due."""
    async with rt.db.transaction() as sql:
        syncs = await sql.fetch(_DUE)
        if syncs:
            await _start(sql, rt.settings, syncs)
        stalled = await sql.fetch(_START_OPT_OUTS) if await sql.fetchval(_ANY_OPT_OUTS_DUE) else []
    return len(syncs) + len(stalled)


async def _start(sql: Sql, settings: Settings, syncs: list[Any]) -> None:
    runs, changes = [], {}
    for sync in syncs:
        due, changes[sync["id"]] = _due(settings, sync)
        runs += [(sync["id"], kind, at) for kind, at in due.items()]
    for run in await sql.fetch(_CREATE, *zip(*runs, strict=True), jsonb(ALREADY_RUNNING)):
        await announce_if_skipped(sql, run)
    await sync_rows.write(sql, changes)


def _due(settings: Settings, sync: Any) -> tuple[dict[str, datetime], dict[str, Any]]:
    """When each kind of run that is due fell due, and the sync's columns that change."""
    now, run_at, sweep_at = sync["now"], sync["next_run_at"], sync["next_sweep_at"]
    due: dict[str, datetime] = {}
    changes: dict[str, Any] = {}
    if sync["woken_at"]:
        due[SCHEDULED], changes["wake_at"] = sync["woken_at"], None
    if run_at and run_at <= now:
        schedule = parse_schedule(sync["schedule"])
        due[SCHEDULED], changes["next_run_at"] = run_at, schedule and next_due(schedule, run_at, now)
    if due and sync["began_at"] is None:
        changes["began_at"] = now.replace(microsecond=0)
    if sweep_at and sweep_at <= now:
        due[SWEEP] = sweep_at
        changes |= {"next_sweep_at": sweep_after(settings, sync), "last_sweep_at": now}
    return due or {RECHECK: sync["recheck_at"]}, changes
