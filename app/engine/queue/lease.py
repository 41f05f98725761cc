"""The lease: a run's sole right to write for its sync. Every statement that moves a run on proves it."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from app.db.by_key import ByKey
from app.db.database import Sql
from app.engine.queue.kinds import SCHEDULED, names
from app.engine.stop_reasons import Cancelled, LeaseLost, other_account, unpublished

_DRY = f"r.kind IN {names(lambda kind: kind.writes == 'nothing')}"
_ONLY_OPT_OUTS = f"r.kind IN {names(lambda kind: kind.writes == 'opt_outs')}"

# In every statement that uses these, $1 is the run and $2 its token.
HOLDS_LEASE = "r.id = $1 AND r.lease_token = $2 AND r.lease_until > clock()"
LEASED = f"EXISTS (SELECT FROM runs r WHERE {HOLDS_LEASE})"
STATUS = f"""
SELECT w.suspended_at IS NOT NULL OR CASE
        WHEN {_DRY} THEN false WHEN {_ONLY_OPT_OUTS} THEN s.opt_outs_stopped ELSE s.state = 'paused'
    END AS stopped,
    {_DRY} OR (s.state = 'active' OR {_ONLY_OPT_OUTS}) AND s.version = r.version AS published,
    {_DRY} OR EXISTS (SELECT FROM connections WHERE id = v.source_id AND identity = v.source_identity)
        AS source,
    {_DRY}
        OR EXISTS (SELECT FROM connections WHERE id = v.destination_id AND identity = v.destination_identity)
        AS destination,
    r.cancel_requested,
    s.recheck_at <= clock() AS rechecks_due,
    r.kind <> '{SCHEDULED}' AND EXISTS (
        SELECT FROM runs o WHERE o.sync_id = s.id AND o.finished_at IS NULL
            AND o.status IN ('queued', 'waiting') AND o.available_at <= clock()
            AND (o.kind = '{SCHEDULED}' OR {_DRY})
    ) AS other_run_due,
    EXISTS (SELECT FROM erasures WHERE workspace_id = w.id) AS any_erased,
    (extract(epoch FROM clock()) * 1000)::bigint AS milliseconds
FROM runs r
JOIN syncs s ON s.id = r.sync_id
JOIN workspaces w ON w.id = r.workspace_id
LEFT JOIN versions v ON v.sync_id = r.sync_id AND v.number = r.version
WHERE {HOLDS_LEASE}
"""
MAY_WRITE = "published AND source AND destination AND NOT stopped AND NOT cancel_requested"
# Stores a run's tally ($3) and position ($4), and renews its lease for $5 seconds.
ADVANCE = f"""
UPDATE runs r SET tally = $3, cursor = coalesce($4, cursor), lease_until = clock() + make_interval(secs => $5)
WHERE {HOLDS_LEASE} RETURNING sync_id
"""
_SHOW_PROGRESS = f"""
UPDATE runs r SET tally = tally || jsonb_build_object('seen', $3::int8, 'total', $4::int8)
WHERE {HOLDS_LEASE} AND set_config('synchronous_commit', 'off', true) = 'off'
"""
_RENEW = """
WITH renewed AS (
    UPDATE runs SET lease_until = clock() + make_interval(secs => $2)
    WHERE id IN (
        SELECT id FROM runs
        WHERE status = 'running' AND lease_token = ANY($1)
            AND lease_until BETWEEN clock() AND clock() + make_interval(secs => $2::float8 * 2 / 3)
        FOR NO KEY UPDATE SKIP LOCKED
    )
)
SELECT lease_token FROM runs WHERE status = 'running' AND lease_token = ANY($1)
"""


@dataclass(frozen=True)
class Status:
    """What the database said when the lease was proven."""

    cancel_requested: bool
    rechecks_due: bool
    # One that this run gives way to.
    other_run_due: bool
    any_erased: bool
    milliseconds: int


def accept(row: Any) -> Status:
    """Raises unless this row of `STATUS` lets the run go on."""
    if row is None:
        raise LeaseLost
    if row["stopped"]:
        raise Cancelled
    if not row["published"]:
        raise unpublished()
    for end in ("source", "destination"):
        if not row[end]:
            raise other_account(end)
    return Status(*(row[name] for name in Status.__dataclass_fields__))


@dataclass(frozen=True)
class Lease:
    run_id: UUID
    token: UUID

    async def prove(self, by_key: ByKey) -> Status:
        return accept(await by_key.fetchrow(STATUS, self.run_id, self.token))

    async def show_progress(self, sql: Sql, seen: int, total: int | None) -> None:
        await sql.execute(_SHOW_PROGRESS, self.run_id, self.token, seen, total)


async def renew(sql: Sql, tokens: list[UUID], seconds: float) -> set[UUID]:
    """Renew those that are a third used. Returns the tokens that have not been revoked."""
    return {row[0] for row in await sql.fetch(_RENEW, tokens, float(seconds))}
