"""How syncs are doing, worst first, in a fixed number of queries however many there are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args
from uuid import UUID

from app.db.database import Sql
from app.engine.queue.history.quiet_runs import IN_A_PACK, KIND, STATUS, UNPACKED
from app.engine.queue.kinds import ORDINARY, names
from app.watch.facts import WHY_OPT_OUTS_WAIT

# Worst first.
Status = Literal["broken", "held", "failing", "warning", "stopped", "draft", "healthy"]
STATUSES: tuple[Status, ...] = get_args(Status)
# The error that a run shows for as long as it is held. It is not stored, so an approval ends it.
LIMIT_REACHED = "limit_reached"


@dataclass(frozen=True, slots=True)
class Scope:
    """With no workspace it is the operator's view, which includes the alerts that only they see."""

    workspace_id: UUID | None = None
    sync_id: UUID | None = None
    # Part of the name, in any case.
    search: str | None = None


# Only what is known to be wrong or owed counts, and only a run that does better clears it.
_GRADED = f"""
SELECT s.id, CASE
    WHEN s.state = 'paused' AND s.pause_reason = 'failures' THEN 'broken'
    WHEN s.version IS NULL THEN 'draft'
    WHEN s.state <> 'active' OR w.id IS NOT NULL THEN 'stopped'
    WHEN r.held THEN 'held'
    WHEN s.last_error IS NOT NULL OR r.retrying OR s.connection_changed OR s.opt_outs_error IS NOT NULL
        OR a.kinds && '{{source_unreadable,sync_silent}}' THEN 'failing'
    WHEN a.kinds IS NOT NULL OR s.left_undone <> '{{}}' OR s.known_faults <> '{{}}' THEN 'warning'
    ELSE 'healthy'
END AS status
FROM syncs s
LEFT JOIN workspaces w ON w.id = s.workspace_id AND w.suspended_at IS NOT NULL
LEFT JOIN (
    SELECT sync_id, array_agg(kind) AS kinds FROM alerts
    WHERE state = 'open' AND NOT operator_only AND ($1::uuid IS NULL OR workspace_id = $1)
    GROUP BY sync_id
) AS a ON a.sync_id = s.id
LEFT JOIN (
    SELECT sync_id, bool_or(status = 'held' AND kind IN {ORDINARY}) AS held,
        bool_or(error IS NOT NULL AND kind IN {names(lambda kind: kind.keeps_up)}) AS retrying
    FROM runs WHERE finished_at IS NULL AND ($2::uuid IS NULL OR sync_id = $2) GROUP BY sync_id
) AS r ON r.sync_id = s.id
WHERE ($1::uuid IS NULL OR s.workspace_id = $1) AND ($2::uuid IS NULL OR s.id = $2)
    AND ($8::text IS NULL OR strpos(lower(s.name), lower($8)) > 0)
"""
# One pass over the syncs gives the totals and the page. An empty page is one row, with only the totals.
_PAGE = f"""
WITH grades AS (
    SELECT status, array_position($3::text[], status) AS rank, array_agg(id) AS ids
    FROM ({_GRADED}) AS graded GROUP BY status
), page AS (
    SELECT rank, status, id FROM grades, LATERAL (
        SELECT id FROM (SELECT unnest(ids) AS id) AS members
        WHERE $5::bigint IS NULL OR (rank, id) > ($5, $6::uuid) ORDER BY id LIMIT $7
    ) AS earliest
    WHERE $4::text IS NULL OR status = $4 ORDER BY rank, id LIMIT $7
)
SELECT totals, g.rank, g.status, s.id AS sync_id, s.name, s.workspace_id, w.name AS workspace_name,
    w.suspended_at IS NOT NULL AS suspended, s.state, s.state_since, s.pause_reason, s.version,
    s.last_success_at, s.last_error, s.consecutive_failures, s.last_read, s.empty_runs,
    s.audience, s.connection_changed, s.left_undone, s.known_faults, {WHY_OPT_OUTS_WAIT} AS opt_outs_wait,
    CASE WHEN s.audience THEN s.opt_outs_as_of END AS opt_outs_as_of,
    CASE WHEN s.state = 'active' THEN s.next_run_at END AS next_run_at
FROM (SELECT coalesce(jsonb_object_agg(status, cardinality(ids)), '{{}}') AS totals FROM grades) AS counted
LEFT JOIN (page g JOIN syncs s USING (id) JOIN workspaces w ON w.id = s.workspace_id) ON true
ORDER BY g.rank, g.id
"""
_ALERTS = """
SELECT a.*, s.name AS sync_name, w.name AS workspace_name
FROM alerts a JOIN syncs s ON s.id = a.sync_id JOIN workspaces w ON w.id = a.workspace_id
WHERE sync_id = ANY($1) AND a.state = 'open' AND ($2 OR NOT operator_only)
ORDER BY opened_at DESC
"""
_RUNS = f"""
SELECT r.* FROM unnest($1::uuid[]) AS wanted (id), LATERAL (
    SELECT wanted.id AS sync_id, id, kind, status, tally ->> 'read' AS read, created_at, finished_at,
        coalesce(tally -> 'counts', '{{}}') AS counts,
        CASE WHEN status = 'held' THEN '{LIMIT_REACHED}' ELSE error ->> 'code' END AS error_code
    FROM (
        (SELECT id, kind, status, tally, error, created_at, finished_at FROM runs
         WHERE sync_id = wanted.id AND status <> 'skipped' ORDER BY created_at DESC, id DESC LIMIT $2)
        UNION ALL
        SELECT q.id, '{KIND}', '{STATUS}', tally, NULL, created_at, finished_at FROM (
            SELECT * FROM quiet_runs WHERE sync_id = wanted.id
            ORDER BY last_at DESC LIMIT ($2 + {IN_A_PACK - 1}) / {IN_A_PACK}
        ) AS p, {UNPACKED}
    ) AS latest
    ORDER BY created_at DESC, id DESC LIMIT $2
) AS r
ORDER BY r.created_at DESC
"""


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
) -> tuple[list[dict[str, Any]], dict[Status, int]]:
    """A page, and the whole scope's totals. `after` is the `rank` and `sync_id` of the last one seen."""
    found = await sql.fetch(
        _PAGE,
        scope.workspace_id,
        scope.sync_id,
        STATUSES,
        status,
        *(after or (None, None)),
        limit,
        scope.search,
    )
    totals = {grade: found[0]["totals"].get(grade, 0) for grade in STATUSES}
    rows = [row for row in found if row["sync_id"]]
    sync_ids = [row["sync_id"] for row in rows]
    alerts = await _by_sync(sql, _ALERTS, sync_ids, scope.workspace_id is None)
    recent = await _by_sync(sql, _RUNS, sync_ids, runs)
    page = [dict(row, open_alerts=alerts[row["sync_id"]], recent_runs=recent[row["sync_id"]]) for row in rows]
    return page, totals
