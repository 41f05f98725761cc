"""The run queue: starting, claiming, ending, cancelling and approving runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import asyncpg

from app.core.settings import Settings
from app.db.database import Sql, jsonb
from app.engine.claim import Claim
from app.engine.ledger import rechecks, waiting
from app.engine.queue import finish, opt_outs, standing, sync_rows
from app.engine.queue.kinds import KINDS, ORDINARY, SCHEDULED, names
from app.engine.queue.lease import Lease
from app.engine.queue.policy import effective_policy
from app.engine.queue.standing import Move
from app.engine.queue.sync_state import pause
from app.engine.queue.transitions import Transition, transition
from app.engine.tally import Tally

TEST_LIMIT = 10
ALREADY_RUNNING = {
    "code": "already_running",
    "message": "Another run of this sync was in progress, so this one did nothing. Nothing is lost.",
}


def unused_tick(moment: str) -> str:
    """SQL for that moment, or the first after the last tick of the sync `s`. No two ticks share one."""
    last = f"SELECT max(due_at) FROM runs WHERE sync_id = s.id AND kind = '{SCHEDULED}'"
    return f"greatest({moment}, ({last}) + interval '1 microsecond')"


# Ordinary runs do not queue up behind each other. A plan waits its turn, and is in nobody's way.
_START = f"""
INSERT INTO runs (
    workspace_id, sync_id, version, kind, by_person, record_limit, from_start, draft, due_at,
    status, error, finished_at
)
SELECT workspace_id, id, coalesce(version, 0), $2, true, $3, $4, CASE WHEN NOT busy THEN $5::jsonb END,
    CASE WHEN $2 = '{SCHEDULED}' THEN {unused_tick("clock()")} ELSE clock() END,
    CASE WHEN busy THEN 'skipped' ELSE 'queued' END, CASE WHEN busy THEN $6::jsonb END,
    CASE WHEN busy THEN clock() END
FROM syncs s, (
    SELECT EXISTS (
        SELECT FROM runs WHERE sync_id = $1 AND finished_at IS NULL
            AND (kind = $2 OR status IN ('running', 'held') AND kind IN {ORDINARY} AND $2 IN {ORDINARY})
    ) AS busy
) others
WHERE id = $1 RETURNING id, workspace_id, sync_id, version, kind, status
"""

# The runs `r` that a worker could take now. One of a sync runs at a time, and a hold stops ordinary ones.
# It has no join: in a sudden backlog the statistics still say that few runs wait, and a join planned for
# those would take the square of the time.
READY = f"""
FROM runs r
WHERE r.status IN ('queued', 'waiting') AND r.available_at <= clock()
    AND (SELECT suspended_at IS NULL FROM workspaces WHERE id = r.workspace_id)
    AND r.sync_id NOT IN (SELECT sync_id FROM runs WHERE status = 'running')
    AND (r.kind NOT IN {ORDINARY} OR r.sync_id NOT IN (
        SELECT sync_id FROM runs WHERE status = 'held' AND kind IN {ORDINARY}
    ))
"""
# Workspaces take turns, and one takes a slot only while it would hold no more than are left free.
# So however many of its runs hang, there is room for a tenant who has none.
_CLAIM = f"""
WITH ready AS (
    SELECT DISTINCT ON (r.sync_id) r.id, r.workspace_id, r.available_at {READY}
    ORDER BY r.sync_id, r.kind <> '{SCHEDULED}', r.kind IN {names(lambda kind: kind.writes == "nothing")},
        r.available_at
), busy AS (
    SELECT workspace_id, count(*) AS slots FROM runs WHERE status = 'running' AND worker_id = $1 GROUP BY 1
), turns AS (
    SELECT id, available_at, row_number() OVER (PARTITION BY workspace_id ORDER BY available_at) + coalesce(
        ((SELECT jsonb_object_agg(workspace_id, slots) FROM busy) -> workspace_id::text)::int, 0
    ) AS turn
    FROM ready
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
    approved, cursor, tally, draft,
    CASE WHEN started_at = clock() THEN extract(epoch FROM clock() - due_at)::float8 END AS start_lag
"""

_SYNCS_OF = "SELECT sync_id FROM runs WHERE id = ANY($1)"
_LOCK_RUNS = "SELECT * FROM runs WHERE id = ANY($1) AND sync_id = ANY($2) FOR NO KEY UPDATE"
_ASK_TO_CANCEL = "UPDATE runs SET cancel_requested = true WHERE id = $1"
_APPROVE = """
UPDATE runs
SET status = 'queued', available_at = clock(), approved = approved || (hold -> 'kind'), hold = NULL
WHERE id = $1
"""
_FORGET_CURSOR = """
WITH stored AS (DELETE FROM cursors WHERE position = $1)
UPDATE runs SET cursor = NULL WHERE finished_at IS NULL AND cursor = $1
"""


@dataclass(frozen=True)
class Ending:
    """Why an attempt stopped: None if the run reached its end. Without `tally`, the stored one stands."""

    lease: Lease
    stop: BaseException | None
    tally: Tally | None = None


async def start_run(
    sql: Sql,
    sync_id: UUID,
    kind: str,
    limit: int | None = None,
    from_start: bool = False,
    draft: dict[str, Any] | None = None,
) -> UUID:
    """A person's run, in a transaction. On a collision it is `skipped`. A plan needs a `draft`."""
    sync = await sync_rows.lock_sync(sql, sync_id)
    limit = limit or (TEST_LIMIT if KINDS[kind].reads == "sample" else None)
    run = await sql.fetchrow(_START, sync_id, kind, limit, from_start, jsonb(draft), jsonb(ALREADY_RUNNING))
    assert run
    await announce_if_skipped(sql, run)
    if KINDS[kind].rechecks_first and not limit and run["status"] == "queued":
        await rechecks.hurry(sql, sync_id)
    if KINDS[kind].on_schedule and sync["began_at"] is None:
        await sync_rows.write(sql, {sync_id: {"began_at": sync["now"].replace(microsecond=0)}})
    return run["id"]  # type: ignore[no-any-return]


async def announce_if_skipped(sql: Sql, run: Any) -> None:
    """Such a run is born finished, so no worker will announce its end."""
    if run["status"] == "skipped":
        await finish.announce_end(sql, run, Transition("skipped", ALREADY_RUNNING), Tally())


async def claim(sql: Sql, worker_id: UUID, free_slots: int, lease_seconds: float) -> list[Claim]:
    try:
        rows = await sql.fetch(_CLAIM, worker_id, free_slots, float(lease_seconds))
    except asyncpg.UniqueViolationError:
        # Another process has just taken another run of one of these syncs. The next round sees that.
        return []
    return [claim_of(**row) for row in rows]


def claim_of(id: UUID, lease_token: UUID, tally: dict[str, Any], **columns: Any) -> Claim:
    return Claim(lease=Lease(id, lease_token), tally=Tally(**tally), **columns)


async def _lock(
    sql: Sql, run_ids: Sequence[UUID], *, wait: bool = True
) -> dict[UUID, tuple[sync_rows.SyncRow, Any]]:
    """The sync and the run, by the id of each run that still exists."""
    syncs = await sync_rows.lock_syncs(
        sql, [row[0] for row in await sql.fetch(_SYNCS_OF, run_ids)], wait=wait
    )
    return {
        run["id"]: (syncs[run["sync_id"]], run) for run in await sql.fetch(_LOCK_RUNS, run_ids, list(syncs))
    }


async def end_attempts(
    sql: Sql, settings: Settings, endings: Sequence[Ending], *, wait: bool = True
) -> dict[UUID, Transition]:
    """In a transaction. Returns the new states by lease token, without the leases that have passed on.

    Without `wait` it also leaves out the runs whose sync somebody else has locked.
    """
    locked = await _lock(sql, [ending.lease.run_id for ending in endings], wait=wait)
    moves = {}
    for ending in endings:
        sync, run = locked.get(ending.lease.run_id, ({}, None))
        if run is not None and run["lease_token"] == ending.lease.token:
            tally = ending.tally or Tally(**run["tally"])
            cancelled = run["cancel_requested"] or (ending.stop is not None and _is_stopped(sync, run))
            to = transition(ending.stop, tally, run["attempt"], settings.retry_waits, cancelled=cancelled)
            moves[ending.lease.token] = Move(sync, run, to, tally)
    if moves:
        await finish.store(sql, settings, list(moves.values()))
    for move in moves.values():
        if move.stopped_short and standing.counts_for_streak(move):
            limit = effective_policy(settings, move.sync["policy"]).pause_after_failures
            if move.sync["consecutive_failures"] + 1 >= limit:
                await pause(sql, settings, move.sync["id"], "failures")
    return {token: move.to for token, move in moves.items()}


def _is_stopped(sync: sync_rows.SyncRow, run: Any) -> bool:
    stopped = {"everything": sync["state"] == "paused", "opt_outs": sync["opt_outs_stopped"]}
    return bool(stopped.get(KINDS[run["kind"]].writes))


async def cancel_run(sql: Sql, settings: Settings, run_id: UUID) -> bool:
    """In a transaction. A running run stops after the batches in flight."""
    sync, run = (await _lock(sql, [run_id])).get(run_id, ({}, None))
    if run is None or run["finished_at"]:
        return False
    await sql.execute(_ASK_TO_CANCEL, run_id)
    if run["status"] == "held":
        await rechecks.drop_missing(sql, run["sync_id"])
        await waiting.decline(sql, run_id)
    if run["status"] != "running":
        await finish.store(sql, settings, [Move(sync, run, Transition("cancelled"), Tally(**run["tally"]))])
    return True


async def approve_run(sql: Sql, settings: Settings, run_id: UUID) -> bool:
    """In a transaction. Lift the limit that the run is held for, for this run only."""
    _, run = (await _lock(sql, [run_id])).get(run_id, ({}, None))
    if run is None or run["status"] != "held":
        return False
    if run["hold"]["kind"] == "mass_change":
        await waiting.approve(sql, run_id)
    await sql.execute(_APPROVE, run_id)
    await opt_outs.review(sql, settings, run["sync_id"])
    return True


async def forget_cursor(sql: Sql, sealed: bytes) -> None:
    """Whichever cursor or unfinished run stands at this position loses it, and reads from earlier."""
    await sql.execute(_FORGET_CURSOR, sealed)
