"""Makes the open alerts match stored state, and queues an event for each change in the same transaction."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from app.core.settings import Settings
from app.db.database import Sql
from app.engine.queue.policy import effective_policy
from app.runtime import Runtime
from app.watch import facts
from app.watch.facts import Facts
from app.watch.findings import RULES, Kind, NewAlert, resolution
from app.watch.operator import register_channels

# Whether this caller may open this kind. Any caller resolves any kind.
Opens = Callable[[Kind, Facts], bool]

# Syncs locked by one transaction. Their runs wait for it.
_STEP = 500
_LOCK_FREE = "SELECT ARRAY(SELECT id FROM syncs WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)"


@dataclass
class Changes:
    opened: int = 0
    resolved: int = 0

    def add(self, other: "Changes") -> None:
        self.opened += other.opened
        self.resolved += other.resolved


@dataclass
class _Difference:
    to_open: list[tuple[Facts, Kind, NewAlert]] = field(default_factory=list)
    to_resolve: list[tuple[str, str]] = field(default_factory=list)


def _with_event(change: str, event: str) -> str:
    """`change`, which returns alerts, as one statement that also queues their event and counts them."""
    return f"""
    WITH changed AS ({change}),
    routes AS (
        SELECT a.*, c.id AS channel_id FROM changed a, LATERAL (
            SELECT id FROM channels
            WHERE workspace_id = a.workspace_id AND enabled AND '{event}' = ANY(events) FOR KEY SHARE
        ) AS c
        WHERE NOT a.operator_only
        UNION ALL
        SELECT a.*, unnest(ARRAY(SELECT id FROM channels WHERE workspace_id IS NULL)) FROM changed a
    ),
    queued AS (
        INSERT INTO deliveries (channel_id, type, subject, data)
        SELECT a.channel_id, '{event}', a.kind || '/' || coalesce(a.sync_id, a.workspace_id),
            jsonb_build_object(
                'id', a.id, 'kind', a.kind, 'state', a.state, 'message', a.message,
                'resolution', a.resolution, 'opened_at', a.opened_at, 'resolved_at', a.resolved_at,
                'workspace_id', a.workspace_id, 'sync_id', a.sync_id, 'run_id', a.run_id,
                'workspace_name', (SELECT name FROM workspaces WHERE id = a.workspace_id),
                'sync_name', (SELECT name FROM syncs WHERE id = a.sync_id)
            )
        FROM routes a
    )
    SELECT count(*) FROM changed
    """


_OPEN = _with_event(
    """
    INSERT INTO alerts (workspace_id, sync_id, kind, message, run_id, operator_only, clears_at)
    SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::text[], $4::text[], $5::uuid[], $6::bool[], $7::int[])
    ON CONFLICT DO NOTHING RETURNING *
    """,
    "alert.opened",
)
_RESOLVE = _with_event(
    """
    UPDATE alerts SET state = 'resolved', resolved_at = clock(),
        resolution = ($2::text[])[array_position($1::uuid[], id)]
    WHERE id = ANY($1::uuid[]) AND state = 'open' RETURNING *
    """,
    "alert.resolved",
)

_OPEN_WORKSPACES = _with_event(
    """
    INSERT INTO alerts (workspace_id, kind, message)
    SELECT id, 'workspace_silent', $2 FROM workspaces
    WHERE suspended_at IS NULL AND id = ANY(ARRAY(
        SELECT workspace_id FROM (
            SELECT workspace_id, min(coalesce(
                (SELECT (policy ->> 'silence_seconds')::float8 FROM syncs WHERE id = a.sync_id), $1
            )) AS seconds
            FROM alerts a WHERE kind = 'sync_silent' AND state = 'open' GROUP BY workspace_id
        ) AS silent
        WHERE clock() - make_interval(secs => seconds) > (
            SELECT coalesce(max(last_success_at), '-infinity') FROM syncs
            WHERE workspace_id = silent.workspace_id
        )
    ))
    ORDER BY id FOR KEY SHARE
    ON CONFLICT DO NOTHING RETURNING *
    """,
    "alert.opened",
)
_WORKSPACE_SILENT = (
    "No run has succeeded in this workspace for too long, although it has syncs that are due. "
    "Every destination may be falling behind, opt-outs included. Look at the silent syncs' latest runs. "
    "If they have none, ask the operator whether a worker is running."
)
_RESOLVE_WORKSPACES = _with_event(
    """
    UPDATE alerts a SET state = 'resolved', resolved_at = clock(),
        resolution = 'A run has succeeded in this workspace, or none of its active syncs is overdue any more.'
    WHERE a.kind = 'workspace_silent' AND a.sync_id IS NULL AND a.state = 'open'
        AND ($1::uuid IS NULL OR a.workspace_id = $1)
        AND (
            (SELECT max(last_success_at) FROM syncs WHERE workspace_id = a.workspace_id) > a.opened_at
            OR a.workspace_id NOT IN (
                SELECT DISTINCT workspace_id FROM alerts
                WHERE kind = 'sync_silent' AND state = 'open' AND ($1 IS NULL OR workspace_id = $1)
            )
        )
    RETURNING a.*
    """,
    "alert.resolved",
)


def at_once(kind: Kind, sync: Facts) -> bool:
    """What a person has just done, and what only time can show, wait for the hourly jobs."""
    if kind == "sync_paused":
        return sync.pause_reason != "person"
    return kind not in ("sync_silent", "sync_left_in_draft")


def _replaces(kind: Kind, finding: NewAlert, sync: Facts) -> str | None:
    """Why the open alert of this kind no longer stands for this finding."""
    alert = sync.open[kind]
    if alert["operator_only"] and not finding.operator_only:
        return "The emptiness is no longer proven, so the customer is being told."
    if kind == "mass_withdrawal" and alert["run_id"] != str(finding.run_id):
        return "Another run has blocked many more."
    if kind == "run_held" and alert["run_id"] != str(finding.run_id):
        return resolution(kind, sync)
    return None


def _compare(syncs: Sequence[Facts], settings: Settings, opens: Opens) -> _Difference:
    difference = _Difference()
    for sync in syncs:
        policy = effective_policy(settings, sync.policy)
        for kind, rule in RULES.items():
            is_open = kind in sync.open
            may_open = (kind == "opt_outs_waiting" or not sync.suspended) and opens(kind, sync)
            finding = rule(sync, policy) if is_open or may_open else None
            if is_open and (why := _replaces(kind, finding, sync) if finding else resolution(kind, sync)):
                difference.to_resolve.append((sync.open[kind]["id"], why))
                is_open = False
            if finding and may_open and not is_open:
                difference.to_open.append((sync, kind, finding))
    return difference


async def _store(sql: Sql, difference: _Difference) -> Changes:
    changes = Changes()
    if difference.to_resolve:
        changes.resolved = await sql.fetchval(_RESOLVE, *zip(*difference.to_resolve, strict=True))
    if difference.to_open:
        rows = (
            (sync.workspace_id, sync.id, kind, new.message, new.run_id, new.operator_only, new.clears_at)
            for sync, kind, new in difference.to_open
        )
        changes.opened = await sql.fetchval(_OPEN, *zip(*rows, strict=True))
    return changes


async def _update_alerts(sql: Sql, settings: Settings, locked: Sequence[UUID], opens: Opens) -> Changes:
    """The syncs are read under their locks, so no alert comes from stale state."""
    difference = _compare(await facts.load(sql, locked), settings, opens)
    # Otherwise the check of a foreign key is planned anew for every row.
    await sql.execute("SET LOCAL plan_cache_mode = auto")
    return await _store(sql, difference)


async def _review_one(rt: Runtime, sync_id: UUID, opens: Opens) -> Changes:
    await register_channels(rt)
    async with rt.db.transaction() as sql:
        await sql.execute("SELECT FROM syncs WHERE id = $1 FOR NO KEY UPDATE", sync_id)
        return await _update_alerts(sql, rt.settings, [sync_id], opens)


async def reconcile(rt: Runtime, *sync_ids: UUID) -> None:
    """Call it after committing any change to syncs or their runs. If nothing differs it is one query."""
    for sync in await facts.load(rt.db.pool, sync_ids):
        difference = _compare([sync], rt.settings, at_once)
        if difference.to_open or difference.to_resolve:
            await _review_one(rt, sync.id, at_once)
        if sync.workspace_silent:
            await resolve_workspaces(rt, sync.workspace_id)


async def review(rt: Runtime, sync_ids: Sequence[UUID], opens: Opens = at_once) -> Changes:
    """Many syncs, a step at a time. Busy ones are taken singly, so it never waits while holding others."""
    changes = Changes()
    steps = (sync_ids[start : start + _STEP] for start in range(0, len(sync_ids), _STEP))

    async def work() -> None:
        for step in steps:
            async with rt.db.transaction() as sql:
                locked = await sql.fetchval(_LOCK_FREE, step)
                changes.add(await _update_alerts(sql, rt.settings, locked, opens))
            for sync_id in set(step).difference(locked):
                changes.add(await _review_one(rt, sync_id, opens))

    await register_channels(rt)
    # Two at once: the database works on one step while this process works on the other.
    for outcome in await asyncio.gather(work(), work(), return_exceptions=True):
        if outcome is not None:
            raise outcome
    return changes


async def review_workspace(rt: Runtime, workspace_id: UUID) -> None:
    rows = await rt.db.pool.fetch("SELECT id FROM syncs WHERE workspace_id = $1 ORDER BY id", workspace_id)
    await review(rt, [row["id"] for row in rows])


async def resolve_workspaces(rt: Runtime, workspace_id: UUID | None = None) -> int:
    resolved: int = await rt.db.pool.fetchval(_RESOLVE_WORKSPACES, workspace_id)
    return resolved


async def open_workspaces(rt: Runtime) -> int:
    """A workspace is silent when it has a silent sync, and nothing else in it has succeeded for as long."""
    await register_channels(rt)
    opened: int = await rt.db.pool.fetchval(_OPEN_WORKSPACES, rt.settings.silence_seconds, _WORKSPACE_SILENT)
    return opened
