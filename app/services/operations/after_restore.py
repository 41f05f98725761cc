"""A restored database is older than the world. Make it distrust all that may have changed since."""

from dataclasses import dataclass, field
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.database import Sql, plain
from app.engine.ledger.upkeep import restore as ledger
from app.engine.queue.restore import stop_everything
from app.services import audit
from app.services.audit import Actor
from app.services.tenancy import keys

_FORGET_PROCESSES = """
WITH a AS (DELETE FROM heartbeats), b AS (DELETE FROM pending_installs)
UPDATE connections SET locked_until = NULL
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


async def make_safe(session: AsyncSession, since: Refusals, *, revoke_all_keys: bool) -> Rewound:
    """In the session's transaction. Safe to repeat."""
    sql = await plain(session)
    paused = await stop_everything(sql)
    await sql.execute(_FORGET_PROCESSES)
    await ledger.distrust(sql)
    erased = await ledger.erase_again(sql, since.erasures)
    revoked = await sql.fetch(_REVOKE, revoke_all_keys, since.revoked_keys)
    for (workspace_id,) in await sql.fetch("SELECT id FROM workspaces"):
        audit.record(session, Actor(workspace_id, keys.OPERATOR), "workspace.restored", workspace_id)
    return Rewound(paused, len(revoked), erased)
