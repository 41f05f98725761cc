"""Add what runs have done to the `usage` table. Each run remembers how much of it is already there."""

from collections.abc import Sequence
from uuid import UUID

from app.db.database import Sql

_COUNT = """
WITH run AS (
    SELECT id, sync_id, workspace_id, in_usage IS NULL AS is_new,
        coalesce(old.delivered, 0) AS delivered_before, coalesce(old.vendor_calls, 0) AS calls_before,
        greatest(0, old.delivered, new.delivered) AS delivered,
        greatest(0, old.vendor_calls, new.vendor_calls) AS calls
    FROM runs, jsonb_to_record(in_usage) AS old (delivered bigint, vendor_calls bigint),
        jsonb_to_record(tally -> 'counts') AS new (delivered bigint, vendor_calls bigint)
    WHERE id = ANY($1) AND started_at IS NOT NULL FOR NO KEY UPDATE OF runs
), remembered AS (
    UPDATE runs SET in_usage = jsonb_build_object('delivered', run.delivered, 'vendor_calls', run.calls)
    FROM run WHERE runs.id = run.id
)
INSERT INTO usage AS u (day, sync_id, workspace_id, sync_name, runs, delivered, vendor_calls)
SELECT (clock() AT TIME ZONE 'UTC')::date, s.id, s.workspace_id, s.name, count(*) FILTER (WHERE is_new),
    sum(delivered - delivered_before), sum(calls - calls_before)
FROM run JOIN syncs s ON s.id = run.sync_id
WHERE is_new OR delivered > delivered_before OR calls > calls_before GROUP BY s.id
ON CONFLICT (day, sync_id) DO UPDATE SET sync_name = excluded.sync_name, runs = u.runs + excluded.runs,
    delivered = u.delivered + excluded.delivered, vendor_calls = u.vendor_calls + excluded.vendor_calls
"""
# A sync is locked before its run, as everywhere.
_RUNNING = """
SELECT r.id FROM syncs s JOIN runs r ON r.sync_id = s.id
WHERE s.id = ANY($1) AND r.status = 'running' FOR NO KEY UPDATE OF s
"""
_FORGET_NAMES = "UPDATE usage SET sync_name = NULL WHERE workspace_id = $1"


async def count(sql: Sql, run_ids: Sequence[UUID]) -> None:
    """Call it once their tallies are stored. Calling it again adds only what is new."""
    await sql.execute(_COUNT, run_ids)


async def count_running(sql: Sql, sync_ids: Sequence[UUID]) -> None:
    """For syncs that are about to be deleted, whose running runs will never end an attempt."""
    await sql.execute(_COUNT, [run["id"] for run in await sql.fetch(_RUNNING, sync_ids)])


async def forget_names(sql: Sql, workspace_id: UUID) -> None:
    """Of a deleted workspace only ids and numbers stay."""
    await sql.execute(_FORGET_NAMES, workspace_id)
