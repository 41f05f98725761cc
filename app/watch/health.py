"""How syncs are doing, worst first, in a fixed number of queries however many there are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args
from uuid import UUID

from app.db.database import Sql

# Worst first.
Status = Literal["broken", "held", "failing", "warning", "stopped", "draft", "healthy"]
STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass(frozen=True, slots=True)
class Scope:
    """With no workspace it is the operator's view, which includes the alerts that only they see."""

    workspace_id: UUID | None = None
    sync_id: UUID | None = None


_GRADED = """
SELECT s.id, CASE
    WHEN s.state = 'paused' AND s.pause_reason = 'failures' THEN 'broken'
    WHEN s.version IS NULL THEN 'draft'
    WHEN s.state <> 'active' OR w.suspended_at IS NOT NULL THEN 'stopped'
    WHEN 'run_held' = ANY(a.kinds) THEN 'held'
    WHEN s.consecutive_failures > 0 OR a.kinds && '{source_unreadable,sync_silent}' THEN 'failing'
    WHEN a.kinds IS NOT NULL THEN 'warning'
    ELSE 'healthy'
END AS status
FROM syncs s
JOIN workspaces w ON w.id = s.workspace_id
LEFT JOIN (
    SELECT sync_id, array_agg(kind) AS kinds FROM alerts
    WHERE state = 'open' AND NOT operator_only AND ($1::uuid IS NULL OR workspace_id = $1)
    GROUP BY sync_id
) AS a ON a.sync_id = s.id
WHERE ($1::uuid IS NULL OR s.workspace_id = $1) AND ($2::uuid IS NULL OR s.id = $2)
"""
_TOTALS = f"SELECT status, count(*) FROM ({_GRADED}) AS graded GROUP BY status"
_PAGE = f"""
WITH graded AS MATERIALIZED (SELECT *, array_position($3::text[], status) AS rank FROM ({_GRADED}) AS g)
SELECT g.rank, g.status, s.id AS sync_id, s.name, s.workspace_id, w.name AS workspace_name,
    w.suspended_at IS NOT NULL AS suspended, s.state, s.state_since, s.pause_reason, s.version,
    s.last_success_at, s.last_error, s.consecutive_failures, s.last_read, s.empty_runs,
    CASE WHEN s.state = 'active' THEN s.next_run_at END AS next_run_at
FROM (
    SELECT * FROM graded
    WHERE ($4::text IS NULL OR status = $4) AND ($5::bigint IS NULL OR (rank, id) > ($5, $6::uuid))
    ORDER BY rank, id LIMIT $7
) AS g
JOIN syncs s USING (id)
JOIN workspaces w ON w.id = s.workspace_id
ORDER BY g.rank, g.id
"""
_ALERTS = """
SELECT * FROM alerts WHERE sync_id = ANY($1) AND state = 'open' AND ($2 OR NOT operator_only)
ORDER BY opened_at DESC
"""
_RUNS = """
SELECT r.* FROM unnest($1::uuid[]) AS wanted (id), LATERAL (
    SELECT sync_id, id, kind, status, tally ->> 'read' AS read, coalesce(tally -> 'counts', '{}') AS counts,
        error ->> 'code' AS error_code, created_at, finished_at
    FROM runs WHERE sync_id = wanted.id AND status <> 'skipped' ORDER BY created_at DESC, id DESC LIMIT $2
) AS r
ORDER BY r.created_at DESC
"""


async def totals(sql: Sql, scope: Scope) -> dict[Status, int]:
    found = Counter(dict(map(tuple, await sql.fetch(_TOTALS, scope.workspace_id, scope.sync_id))))
    return {status: found[status] for status in STATUSES}


async def _by_sync(sql: Sql, query: str, *arguments: object) -> dict[UUID, list[dict[str, Any]]]:
    grouped = defaultdict(list)
    for row in await sql.fetch(query, *arguments):
        grouped[row["sync_id"]].append(dict(row))
    return grouped


async def worst_first(
    sql: Sql,
    scope: Scope,
    *,
    limit: int,
    runs: int,
    status: Status | None = None,
    after: Sequence[Any] | None = None,
) -> list[dict[str, Any]]:
    """`after` is the `rank` and `sync_id` of the last one seen."""
    rows = await sql.fetch(
        _PAGE, scope.workspace_id, scope.sync_id, STATUSES, status, *(after or (None, None)), limit
    )
    sync_ids = [row["sync_id"] for row in rows]
    alerts = await _by_sync(sql, _ALERTS, sync_ids, scope.workspace_id is None)
    recent = await _by_sync(sql, _RUNS, sync_ids, runs)
    return [dict(row, open_alerts=alerts[row["sync_id"]], recent_runs=recent[row["sync_id"]]) for row in rows]
