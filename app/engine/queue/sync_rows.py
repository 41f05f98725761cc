"""The statements that write `syncs`. Each runs in the caller's transaction.

What a change of state does to a sync is worked out in Python, from its locked row, and stored by `write`.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from app.db.database import Sql, jsonb
from app.db.tables import Sync

# A sync's columns, and `now`.
SyncRow = Mapping[str, Any]

_AUTHORED = ("name", "rule", "schedule", "policy")
# The rule is left out because it can be large, and `recheck_at` because it has statements of its own.
_STATE = [name for name in Sync.model_fields if name not in ("id", "workspace_id", "recheck_at", *_AUTHORED)]
_COLUMNS = ", ".join(_STATE)

_LOCK = f"""
SELECT id, workspace_id, schedule, policy, recheck_at, {_COLUMNS}, clock() AS now
FROM syncs WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE
"""
_LOCK_IF_FREE = f"{_LOCK} SKIP LOCKED"
_WRITE = f"""
UPDATE syncs s SET ({_COLUMNS}) = (SELECT {_COLUMNS} FROM jsonb_populate_record(s, $2::jsonb -> s.id::text))
WHERE id = ANY($1)
"""
_INSERT = "INSERT INTO syncs (id, workspace_id, name, rule, schedule, policy) VALUES ($1, $2, $3, $4, $5, $6)"
_EDIT = f"""
UPDATE syncs s SET revision = revision + 1, updated_at = clock(),
    ({", ".join(_AUTHORED)}) = (SELECT {", ".join(_AUTHORED)} FROM jsonb_populate_record(s, $2::jsonb))
WHERE id = $1
"""
_DELETE = """
WITH gone AS (DELETE FROM syncs WHERE id = ANY($1) RETURNING ledger_id)
SELECT ledger_id FROM gone UNION SELECT ledger_id FROM former_ledgers WHERE sync_id = ANY($1)
"""

# While opt-outs fail they keep to the turn that their last run set.
_WAKE_OPT_OUTS = """
next_opt_outs_at = least(next_opt_outs_at, CASE WHEN stalled AND opt_outs_error IS NULL THEN clock() END)
"""
_WAKE_FOR_NEWS = f"UPDATE syncs SET wake_at = least(wake_at, clock()), {_WAKE_OPT_OUTS} WHERE id = ANY($1)"
WAKE_FOR_RECHECKS = f"""
UPDATE syncs SET recheck_at = least(recheck_at, clock()), {_WAKE_OPT_OUTS} WHERE id = ANY($1)
"""
_SCHEDULE_RECHECKS = """
UPDATE syncs s
SET recheck_at = greatest(due, CASE WHEN due IS NOT NULL THEN clock() + make_interval(secs => $2) END)
FROM least(
    (SELECT min(due_at) FROM rechecks WHERE sync_id = $1),
    (SELECT min(coalesce(check_at, created_at)) FROM reservations p
     WHERE sync_id = $1 AND NOT EXISTS (SELECT FROM runs WHERE id = p.run_id AND finished_at IS NULL))
) due
WHERE s.id = $1 AND (due IS NOT NULL OR s.recheck_at IS NOT NULL)
"""
_FORGET_PROGRESS = """
UPDATE syncs SET began_at = NULL, next_sweep_at = NULL, recheck_at = NULL, wake_at = NULL,
    next_opt_outs_sweep_at = NULL, known_faults = '{}'
WHERE id = ANY($1)
"""


async def lock_syncs(sql: Sql, sync_ids: Sequence[UUID], *, wait: bool = True) -> dict[UUID, SyncRow]:
    """Always lock a sync before its runs, its rechecks and its connections. `wait=False` skips busy ones."""
    return {row["id"]: dict(row) for row in await sql.fetch(_LOCK if wait else _LOCK_IF_FREE, sync_ids)}


async def lock_sync(sql: Sql, sync_id: UUID) -> SyncRow:
    """Empty if the sync was deleted."""
    return (await lock_syncs(sql, [sync_id])).get(sync_id, {})


async def write(sql: Sql, changes: Mapping[UUID, Mapping[str, Any]]) -> None:
    """Store new values for some columns of each of these locked syncs."""
    if changed := {str(sync_id): values for sync_id, values in changes.items() if values}:
        await sql.execute(_WRITE, list(changed), jsonb(changed))


async def insert(sql: Sql, sync: Sync) -> None:
    documents = map(jsonb, (sync.rule, sync.schedule, sync.policy))
    await sql.execute(_INSERT, sync.id, sync.workspace_id, sync.name, *documents)


async def edit(sql: Sql, sync_id: UUID, changes: Mapping[str, Any]) -> None:
    """Store a new name, rule, schedule or policy."""
    await sql.execute(_EDIT, sync_id, jsonb(changes))


async def delete(sql: Sql, sync_ids: Sequence[UUID]) -> list[int]:
    """Returns the ids of their ledgers, which have no foreign key."""
    return [row[0] for row in await sql.fetch(_DELETE, sync_ids) if row[0]]


async def wake_for_news(sql: Sql, sync_ids: Sequence[UUID]) -> None:
    """Their source has new data, which a run on the cursor will find."""
    await sql.execute(_WAKE_FOR_NEWS, sync_ids)


async def wake_for_rechecks(sql: Sql, *sync_ids: UUID) -> None:
    """Call it before asking for rechecks: it locks the sync, so `schedule_rechecks` cannot miss them."""
    await sql.execute(WAKE_FOR_RECHECKS, sync_ids)


async def schedule_rechecks(sql: Sql, sync_id: UUID, not_before: float = 0) -> None:
    """Note when the rechecks or pending writes of a locked sync next need a run."""
    await sql.execute(_SCHEDULE_RECHECKS, sync_id, float(not_before))


async def forget_progress(sql: Sql, sync_ids: Sequence[UUID]) -> None:
    """Their ledgers were emptied. Published again, they begin anew."""
    await sql.execute(_FORGET_PROGRESS, sync_ids)
