"""Turn what is due into runs. The sync's row lock makes each tick happen once, however many processes."""

from typing import Any

from app.db.database import Sql, jsonb
from app.engine.queue.policy import effective_policy
from app.engine.queue.runs import ALREADY_RUNNING, announce_if_skipped
from app.engine.queue.schedule import next_due, next_sweep, parse_schedule
from app.runtime import Runtime

_AT_ONCE = 500

# A run on the scheduled cursor may have read past the news already, so a wake waits for it to end.
_WOKEN = """wake_at <= clock() AND NOT EXISTS (
    SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL AND (kind = 'scheduled' OR status = 'held')
)"""
# No two ticks of a sync have the same moment.
_WAKE_TICK = """greatest(wake_at, (
    SELECT max(due_at) + interval '1 microsecond' FROM runs WHERE sync_id = s.id AND kind = 'scheduled'
))"""

# A mark waits for the sync's next claimable run, which takes it, unless that run is only a trial.
_DUE = f"""
SELECT id, schedule, policy, next_run_at, next_sweep_at, recheck_at, clock() AS now,
    CASE WHEN {_WOKEN} THEN {_WAKE_TICK} END AS woken_at
FROM syncs s
WHERE state = 'active'
    AND (next_run_at <= clock() OR next_sweep_at <= clock() OR recheck_at <= clock() AND NOT EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL
            AND (kind = 'recheck' OR status <> 'waiting')
    ) OR {_WOKEN})
    AND NOT EXISTS (SELECT FROM workspaces WHERE id = s.workspace_id AND suspended_at IS NOT NULL)
LIMIT {_AT_ONCE} FOR NO KEY UPDATE OF s SKIP LOCKED
"""

# A tick that meets another kind of run stays queued, and that run gives way to it.
_CREATE = """
INSERT INTO runs (workspace_id, sync_id, version, kind, due_at, status, error, finished_at)
SELECT s.workspace_id, s.id, s.version, n.kind, n.due_at,
    CASE WHEN busy THEN 'skipped' ELSE 'queued' END, CASE WHEN busy THEN $4::jsonb END,
    CASE WHEN busy THEN clock() END
FROM unnest($1::uuid[], $2::text[], $3::timestamptz[]) n(sync_id, kind, due_at)
JOIN syncs s ON s.id = n.sync_id,
LATERAL (
    SELECT n.kind = 'scheduled' AND EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL
            AND (kind = 'scheduled' OR status = 'held')
    ) AS busy
) others
ON CONFLICT DO NOTHING RETURNING id, workspace_id, sync_id, version, kind, status
"""

_ADVANCE = """
UPDATE syncs s SET next_run_at = n.run_at, next_sweep_at = n.sweep_at,
    last_sweep_at = CASE WHEN s.next_sweep_at <= clock() THEN clock() ELSE s.last_sweep_at END,
    wake_at = CASE WHEN NOT n.woken THEN s.wake_at END,
    began_at = coalesce(
        s.began_at, CASE WHEN s.next_run_at <= clock() OR n.woken THEN date_trunc('second', clock()) END
    )
FROM unnest($1::uuid[], $2::timestamptz[], $3::timestamptz[], $4::bool[]) n(id, run_at, sweep_at, woken)
WHERE s.id = ANY($1) AND s.id = n.id
"""


async def start_due(rt: Runtime) -> int:
    """Returns how many syncs had something due."""
    async with rt.db.transaction() as sql:
        syncs = await sql.fetch(_DUE)
        if syncs:
            await _start(rt, sql, syncs)
    return len(syncs)


async def _start(rt: Runtime, sql: Sql, syncs: list[Any]) -> None:
    runs, advances = [], []
    for sync in syncs:
        now, run_at, sweep_at = sync["now"], sync["next_run_at"], sync["next_sweep_at"]
        due = []
        if run_at and run_at <= now:
            due.append(("scheduled", run_at))
            schedule = parse_schedule(sync["schedule"])
            run_at = schedule and next_due(schedule, run_at, now)
        elif sync["woken_at"]:
            due.append(("scheduled", sync["woken_at"]))
        if sweep_at and sweep_at <= now:
            due.append(("sweep", sweep_at))
            sweep_at = next_sweep(
                sync["id"], effective_policy(rt.settings, sync["policy"]).sweep_seconds, now
            )
        runs += [(sync["id"], kind, at) for kind, at in due or [("recheck", sync["recheck_at"])]]
        advances.append((sync["id"], run_at, sweep_at, sync["woken_at"] is not None))
    for run in await sql.fetch(_CREATE, *zip(*runs, strict=True), jsonb(ALREADY_RUNNING)):
        await announce_if_skipped(sql, run)
    await sql.execute(_ADVANCE, *zip(*advances, strict=True))
