"""All that alerts are derived from: one row a sync, in one query."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from app.db.database import Sql
from app.engine.queue.kinds import SCHEDULED, SWEEP, names

FEWEST_REJECTED = 5
# Counting stops here, so a large ledger costs no more than a small one. This many is always a lot.
MANY_REJECTED = 5000
# Delivered records are counted up to this many for each rejected one.
_DELIVERED_EACH = 20
FEWEST_DRIFTED = 5
# One contact in this many must have drifted.
DRIFTED_ONE_IN = 100

# Why the opt-outs of a sync `s` are not being carried, where `w` is its workspace. Null if they are.
WHY_OPT_OUTS_WAIT = """CASE
    WHEN NOT s.audience THEN NULL
    WHEN w.suspended_at IS NOT NULL THEN 'suspended'
    WHEN s.access_lost THEN 'access_lost'
    WHEN s.opt_outs_stopped THEN CASE s.pause_reason WHEN 'restore' THEN 'restored' ELSE 'stopped' END
    WHEN s.connection_changed THEN 'connection_changed'
    WHEN s.opt_outs_error IS NOT NULL THEN 'failing'
END"""


@dataclass(slots=True)
class Facts:
    """The columns of `_FACTS`, in its order, since matching so many by name is slow."""

    id: UUID
    workspace_id: UUID
    now: datetime
    suspended: bool
    state: str
    state_since: datetime
    pause_reason: str | None
    schedule: dict[str, Any] | None
    policy: dict[str, Any]
    next_run_at: datetime | None
    last_success_at: datetime | None
    last_error: dict[str, Any] | None
    last_read: str | None
    last_read_run_id: UUID | None
    empty_runs: int
    last_news_at: datetime | None
    audience: bool
    opt_outs_wait: str | None
    opt_outs_as_of: datetime | None
    opt_outs_error: dict[str, Any] | None
    # Of the last day: `run_id`, how many it `blocked`, and how many of its noes are still `standing`.
    mass_withdrawal: dict[str, Any] | None
    drifted: int
    # Counted only as far as is needed to weigh `drifted`.
    at_destination: int
    # None where it was never published.
    events: bool | None
    # The first tick since it last succeeded or became active.
    unmet_tick: datetime | None
    read_error: str | None
    held_run_id: UUID | None
    hold_message: str | None
    rejected: int
    delivered: int
    # Since the last such alert, newest first: `id`, `fresh` and the `counts` of each.
    rejecting_runs: list[dict[str, Any]] | None
    # By kind: `id`, `run_id`, `operator_only`, `clears_at` and `stands`.
    open: dict[str, dict[str, Any]]
    workspace_silent: bool


_REJECTING_RUNS = """
SELECT jsonb_agg(jsonb_build_object('id', id, 'fresh', tally -> 'fresh', 'counts', tally -> 'counts'))
FROM (SELECT id, tally, finished_at FROM runs WHERE sync_id = s.id ORDER BY created_at DESC LIMIT 150) AS r
WHERE (tally -> 'counts' ->> 'rejected')::bigint > 0 AND finished_at > greatest(
    clock() - interval '1 day',
    (SELECT max(resolved_at) FROM alerts WHERE sync_id = s.id AND kind = 'records_rejected')
)
"""
_MASS_WITHDRAWAL = """
SELECT jsonb_build_object('run_id', r.id, 'blocked', r.tally -> 'mass_withdrawal', 'standing', (
    SELECT count(*) FROM noes WHERE sync_id = s.id AND answered_at IS NULL
        AND noted_at BETWEEN r.started_at AND coalesce(r.finished_at, 'infinity')
))
FROM runs r
WHERE r.id = s.mass_withdrawal_run_id AND coalesce(r.finished_at, r.available_at) > clock() - interval '1 day'
"""
_SETTLES_ANY_READ = names(lambda kind: kind.keeps_up and kind.reads_on and not kind.on_schedule)
# Ticks and sweeps ask the source different questions, so one that works says nothing of the other's
# finding. It stands until a run of the same kind, or a person's, reads better.
_STANDS = f"""
SELECT NOT EXISTS (
    SELECT FROM runs r WHERE r.sync_id = s.id AND r.created_at >= opener.created_at
        AND (r.kind = opener.kind OR r.by_person AND r.kind IN {_SETTLES_ANY_READ})
        AND r.tally ->> 'read' NOT IN ('unreadable', CASE a.kind WHEN 'short_read' THEN 'short' ELSE '' END)
)
FROM runs opener
WHERE opener.id = a.run_id AND opener.kind IN ('{SCHEDULED}', '{SWEEP}') AND opener.version = s.version
"""
_FACTS = f"""
SELECT s.id, s.workspace_id, clock() AS now, w.suspended_at IS NOT NULL AS suspended,
    s.state, s.state_since, s.pause_reason, s.schedule, s.policy, s.next_run_at, s.last_success_at,
    s.last_error, s.last_read, s.last_read_run_id, s.empty_runs, s.last_news_at,
    s.audience, {WHY_OPT_OUTS_WAIT} AS opt_outs_wait, s.opt_outs_as_of, s.opt_outs_error,
    CASE WHEN s.mass_withdrawal_run_id IS NOT NULL THEN ({_MASS_WITHDRAWAL}) END AS mass_withdrawal,
    audited.drifted,
    CASE WHEN audited.drifted < {FEWEST_DRIFTED} THEN 0 ELSE (
        SELECT count(*) FROM (
            SELECT FROM ledger WHERE ledger_id = s.ledger_id AND at_destination
            LIMIT audited.drifted * {DRIFTED_ONE_IN} + 1
        ) AS counted
    ) END AS at_destination,
    (SELECT events FROM versions WHERE sync_id = s.id ORDER BY number DESC LIMIT 1) AS events,
    CASE WHEN s.schedule ->> 'cron' IS NOT NULL THEN (
        SELECT min(due_at) FROM runs
        WHERE sync_id = s.id AND kind = '{SCHEDULED}' AND due_at > greatest(s.last_success_at, s.state_since)
    ) END AS unmet_tick,
    CASE WHEN s.last_read = 'unreadable' THEN (
        SELECT coalesce(error ->> 'message', attempts -> -1 -> 'error' ->> 'message')
        FROM runs WHERE id = s.last_read_run_id
    ) END AS read_error,
    held.id AS held_run_id, held.hold ->> 'message' AS hold_message,
    parked.rejected,
    CASE WHEN parked.rejected < {FEWEST_REJECTED // 2} THEN 0 ELSE (
        SELECT count(*) FROM (
            SELECT FROM ledger WHERE ledger_id = s.ledger_id AND state = 'delivered'
            LIMIT parked.rejected * {_DELIVERED_EACH}
        ) AS counted
    ) END AS delivered,
    CASE WHEN parked.rejected >= {FEWEST_REJECTED} THEN ({_REJECTING_RUNS}) END AS rejecting_runs,
    (
        SELECT coalesce(jsonb_object_agg(kind, jsonb_build_object(
            'id', id, 'run_id', run_id, 'operator_only', operator_only, 'clears_at', clears_at,
            'stands', CASE WHEN kind IN ('source_unreadable', 'short_read') THEN ({_STANDS}) END
        )), '{{}}')
        FROM alerts a WHERE sync_id = s.id AND state = 'open'
    ) AS open,
    (
        SELECT count(*) > 0 FROM alerts
        WHERE workspace_id = s.workspace_id AND sync_id IS NULL AND state = 'open'
    ) AS workspace_silent
FROM syncs s
JOIN workspaces w ON w.id = s.workspace_id
LEFT JOIN LATERAL (
    SELECT id, status, hold FROM runs WHERE sync_id = s.id AND finished_at IS NULL
    ORDER BY status <> 'held', created_at LIMIT 1
) AS held ON held.status = 'held'
CROSS JOIN LATERAL (
    SELECT count(*) AS rejected FROM (
        SELECT FROM ledger WHERE ledger_id = s.ledger_id AND state = 'rejected' LIMIT {MANY_REJECTED}
    ) AS counted
) AS parked
CROSS JOIN LATERAL (
    SELECT count(*) AS drifted FROM ledger WHERE ledger_id = s.ledger_id AND drift IS NOT NULL AND s.audience
) AS audited
WHERE s.id = ANY($1::uuid[])
"""


async def load(sql: Sql, sync_ids: Sequence[UUID]) -> list[Facts]:
    return [Facts(*row) for row in await sql.fetch(_FACTS, sync_ids)]
