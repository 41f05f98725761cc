"""A restored database is older than the world. Make it distrust all that may have changed since."""

from dataclasses import dataclass, field
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.database import Sql, plain
from app.db.outbox import emit
from app.db.tables import LedgerRow
from app.engine.ledger.rows import UNKNOWN_CONSENT, UNREAD, Doubt
from app.services import audit
from app.services.audit import Actor
from app.services.tenancy import keys

# With no consent counted as read, none is seen to turn on, so no block is lifted.
_NEVER_READ = UNKNOWN_CONSENT << UNREAD
_UNCONFIRMED = (
    "The service was restored from a backup before this write was confirmed. It will be sent again."
)

_PAUSE = """
UPDATE syncs SET state = 'paused', pause_reason = 'restore', state_since = clock(), next_run_at = NULL,
    updated_at = clock()
WHERE state = 'active' OR pause_reason = 'failures' RETURNING id, workspace_id
"""
# A sync that was only tried out still does not sweep, which would send all the rest.
_SWEEP_FIRST = """
UPDATE syncs s SET restored_at = clock(), next_sweep_at = CASE WHEN next_sweep_at IS NOT NULL OR EXISTS (
    SELECT FROM runs WHERE sync_id = s.id AND kind IN ('scheduled', 'manual') AND record_limit IS NULL
) THEN clock() END
"""
_END_RUNS = """
UPDATE runs SET status = 'cancelled', finished_at = clock(), cursor = NULL, hold = NULL, wait_reason = NULL,
    attempt_started_at = NULL, lease_token = NULL, lease_until = NULL, worker_id = NULL
WHERE finished_at IS NULL
"""
_DOUBT_PENDING = f"""
WITH doubted AS (
    UPDATE ledger SET state = 'in_doubt', reason = $1, doubt = greatest(doubt, {Doubt.LINGERS:d})
    WHERE state = 'pending' RETURNING key, ledger_id
), marked AS (
    INSERT INTO rechecks (key, sync_id, cause, due_at, asked)
    SELECT key, s.id, 'retry', clock(), 1 FROM doubted JOIN syncs s USING (ledger_id)
    ON CONFLICT (key) DO UPDATE SET due_at = clock() RETURNING sync_id
)
UPDATE syncs SET recheck_at = clock() WHERE id IN (SELECT sync_id FROM marked)
"""
# Without a digest a row's next write is certain and takes a new version. What was taken off the
# destination has no next write, so it is repaired instead.
_DISTRUST = f"""
UPDATE ledger SET fingerprint = NULL, consent = consent | {_NEVER_READ},
    digest = CASE WHEN state IN ('removed', 'withdrawn') THEN digest END,
    doubt = CASE WHEN state IN ('removed', 'withdrawn') THEN {Doubt.REPAIR:d} ELSE doubt END
"""
_ERASE_AGAIN = """
WITH erased AS (
    INSERT INTO erasures (workspace_id, email_hash, via)
    SELECT n.* FROM unnest($1::uuid[], $2::bigint[], $3::bigint[]) n(workspace_id, email_hash, via)
    JOIN workspaces w ON w.id = n.workspace_id
    ON CONFLICT DO NOTHING RETURNING workspace_id, email_hash
), forgotten AS (
    DELETE FROM ledger l USING erased e JOIN syncs s USING (workspace_id)
    WHERE l.ledger_id = s.ledger_id AND l.email_hash = e.email_hash
)
SELECT count(*) FROM erased
"""
_SET_ASIDE = """
CREATE TEMPORARY TABLE later_ledger ON COMMIT DROP AS
SELECT s.id AS sync_id, l.* FROM ledger l JOIN syncs s USING (ledger_id) WHERE l.at_destination
"""
_COLUMNS = ", ".join(LedgerRow.model_fields)
_LATER_VALUES = ", ".join(f"excluded.{name}" for name in LedgerRow.model_fields)
# Where the backup knows of a write too, its own row is enough for the sweep to act on.
_TAKE_OVER = f"""
INSERT INTO ledger AS backed_up ({_COLUMNS})
SELECT {_COLUMNS} FROM later_ledger l
WHERE EXISTS (SELECT FROM syncs s WHERE s.id = l.sync_id AND s.ledger_id = l.ledger_id)
ON CONFLICT (key) DO UPDATE SET ({_COLUMNS}) = ({_LATER_VALUES}) WHERE NOT backed_up.at_destination
"""
_REVOKE = (
    "UPDATE api_keys SET revoked_at = clock() WHERE revoked_at IS NULL AND ($1 OR id = ANY($2)) RETURNING 1"
)


@dataclass(frozen=True)
class Refusals:
    """What people have said no to. It is carried over from a database that a restore replaces."""

    revoked_keys: list[UUID] = field(default_factory=list)
    erasures: list[tuple[UUID, int, int | None]] = field(default_factory=list)


@dataclass(frozen=True)
class Rewound:
    paused_syncs: int
    revoked_keys: int
    erasures: int


async def refusals(sql: Sql) -> Refusals:
    revoked = await sql.fetch("SELECT id FROM api_keys WHERE revoked_at IS NOT NULL")
    erasures = await sql.fetch("SELECT workspace_id, email_hash, via FROM erasures")
    return Refusals([row[0] for row in revoked], [(row[0], row[1], row[2]) for row in erasures])


async def set_aside_ledger(sql: Sql) -> None:
    """Keeps, until the transaction ends, which records a database that is being replaced had sent."""
    await sql.execute(_SET_ASIDE)


async def take_over_ledger(sql: Sql) -> None:
    """So that a sweep can take back what was first sent after the backup. `make_safe` must follow."""
    await sql.execute(_TAKE_OVER)


async def make_safe(session: AsyncSession, since: Refusals, *, revoke_all_keys: bool) -> Rewound:
    """In the session's transaction. Safe to repeat."""
    sql = await plain(session)
    paused = await sql.fetch(_PAUSE)
    await sql.execute(_SWEEP_FIRST)
    await sql.execute(_END_RUNS)
    # A queued write's handle is stale, and its payload may be older than what has landed since.
    for table in ("reservations", "sightings", "heartbeats", "pending_installs"):
        await sql.execute(f"DELETE FROM {table}")
    await sql.execute("UPDATE connections SET locked_until = NULL")
    await sql.execute(_DOUBT_PENDING, _UNCONFIRMED)
    await sql.execute(_DISTRUST)
    erased = await sql.fetchval(_ERASE_AGAIN, *zip(*since.erasures, strict=True)) if since.erasures else 0
    revoked = await sql.fetch(_REVOKE, revoke_all_keys, since.revoked_keys)
    for sync_id, workspace_id in paused:
        await emit(sql, workspace_id, "sync.paused", {"sync_id": sync_id, "reason": "restore", "error": None})
    for (workspace_id,) in await sql.fetch("SELECT id FROM workspaces"):
        audit.record(session, Actor(workspace_id, keys.OPERATOR), "workspace.restored", workspace_id)
    return Rewound(len(paused), len(revoked), erased)
