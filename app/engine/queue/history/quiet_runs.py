"""Most runs find nothing new. Once they are a little old they are packed, 32 to a row, and stay readable.

A packed run has no index entry of its own. Its id ends in the second when it was created, and that leads
to the few packs that can hold it.
"""

from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from app.db.database import Database, Sql
from app.db.tables import Run
from app.db.tables.runs import QUIET
from app.engine.ledger.upkeep.prune import delete_in_steps
from app.engine.queue.kinds import SCHEDULED

IN_A_PACK = 32
KIND, STATUS = SCHEDULED, "succeeded"
_SYNCS_AT_ONCE = 100

# A UUID of version 8, which leaves the layout to its maker.
DATED_ID = """encode(overlay(
    set_bit(set_bit(uuid_send(gen_random_uuid()), 54, 0), 55, 1)
    PLACING substring(int8send(floor(extract(epoch FROM clock()))::int8) FROM 5) FROM 13
), 'hex')::uuid"""

_OLD_ENOUGH = f"{QUIET} AND created_at < clock() - interval '2 hours'"
# One more than a pack takes, so that a sync's latest run is always a row of `runs`.
_CROWDED = f"SELECT sync_id FROM runs WHERE {_OLD_ENOUGH} GROUP BY 1 HAVING count(*) > {IN_A_PACK}"
_LOCK = "SELECT ARRAY(SELECT id FROM syncs WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)"
_PACK = f"""
WITH oldest AS (
    SELECT ARRAY(
        SELECT id FROM runs WHERE sync_id = s.id AND {_OLD_ENOUGH} ORDER BY created_at LIMIT {IN_A_PACK + 1}
    ) AS ids FROM unnest($1::uuid[]) AS s (id)
), packed AS (
    DELETE FROM runs WHERE id = ANY(ARRAY(
        SELECT unnest(ids[:{IN_A_PACK}]) FROM oldest WHERE cardinality(ids) > {IN_A_PACK}
    )) RETURNING *
)
INSERT INTO quiet_runs (
    sync_id, workspace_id, first_at, last_at, ids, versions, due, created, started, finished, tallies
)
SELECT sync_id, workspace_id, min(created_at), max(created_at), array_agg(id), array_agg(version),
    array_agg(due_at), array_agg(created_at), array_agg(started_at), array_agg(finished_at), array_agg(tally)
FROM packed GROUP BY sync_id, workspace_id RETURNING sync_id
"""

# Joined to packs `p`, their runs as `q`.
UNPACKED = """unnest(p.ids, p.versions, p.due, p.created, p.started, p.finished, p.tallies)
    AS q (id, version, due_at, created_at, started_at, finished_at, tally)"""
_BY_ID = f"""
SELECT p.workspace_id, p.sync_id, q.* FROM quiet_runs p, {UNPACKED}
WHERE workspace_id = $1 AND last_at >= $3 AND first_at < $3::timestamptz + interval '1 second'
    AND $2 = ANY(ids) AND q.id = $2
"""
_IN_SCOPE = "($1::uuid IS NULL OR workspace_id = $1) AND ($2::uuid IS NULL OR sync_id = $2)"
# Each pack that ended before the page begins holds a run for it, which bounds how far back the page reaches.
_NEWEST = f"""
SELECT p.workspace_id, p.sync_id, q.* FROM quiet_runs p, {UNPACKED}
WHERE {_IN_SCOPE} AND first_at <= $4 AND last_at >= greatest($3, (
    SELECT last_at FROM quiet_runs WHERE {_IN_SCOPE} AND last_at < $4 AND last_at >= $3
    ORDER BY last_at DESC OFFSET $6 LIMIT 1
)) AND q.created_at >= $3 AND (q.created_at, q.id) < ($4, $5)
ORDER BY q.created_at DESC, q.id DESC LIMIT $6
"""


async def prune(db: Database, retention_days: int) -> None:
    """Forget the runs that are past keeping, and pack the quiet ones."""
    too_old = "clock() - make_interval(days => $1)"
    ended = f"created_at < {too_old} AND finished_at < clock() - interval '1 day'"
    await delete_in_steps(db.pool, "runs", ended, retention_days)
    await delete_in_steps(db.pool, "quiet_runs", f"last_at < {too_old}", retention_days)
    crowded = [row[0] for row in await db.pool.fetch(_CROWDED)]
    for start in range(0, len(crowded), _SYNCS_AT_ONCE):
        sync_ids = crowded[start : start + _SYNCS_AT_ONCE]
        while sync_ids:
            async with db.transaction() as sql:
                sync_ids = [row[0] for row in await sql.fetch(_PACK, await sql.fetchval(_LOCK, sync_ids))]


async def find(sql: Sql, workspace_id: UUID, run_id: UUID) -> Run | None:
    created = datetime.fromtimestamp(int.from_bytes(run_id.bytes[-4:]), UTC)
    row = await sql.fetchrow(_BY_ID, workspace_id, run_id, created)
    return _as_run(row) if row else None


async def newest(
    sql: Sql,
    workspace_id: UUID | None,
    sync_id: UUID | None,
    since: datetime,
    before: tuple[datetime, UUID],
    limit: int,
) -> list[Run]:
    """The packed runs that were created from `since` on, and before that time and id. None is any."""
    return [_as_run(row) for row in await sql.fetch(_NEWEST, workspace_id, sync_id, since, *before, limit)]


def _as_run(row: Any) -> Run:
    attempt = {"attempt": 1, "started_at": row["started_at"], "finished_at": row["finished_at"]}
    flags: dict[str, Any] = dict.fromkeys(("by_person", "from_start", "cancel_requested"), False)
    return Run(**row, **flags, kind=KIND, status=STATUS, attempt=1, attempts=[attempt])
