"""What a webhook or an erasure asks that can outlast its request. Each task is safe to repeat."""

import asyncio
from typing import Any
from uuid import UUID

import structlog

from app.contract import Fault, Halt, Notice, Wait
from app.core.crypto import Vault
from app.db.database import Sql
from app.db.erased import email_hasher
from app.db.tables import Connection
from app.engine.connections import StoredConnection
from app.runtime import Runtime
from app.services.audit import WEBHOOK, Actor
from app.services.intake import revocation
from app.services.privacy import erasure, unlisting
from app.services.privacy.find_person import Person

log = structlog.get_logger()

_LONGEST_SECONDS = 600
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 15, 3600
# A vendor's webhook can come before its tokens stop working, so working access is tried again.
_CHECKS_OF_ACCESS = 4

# Being claimed only puts it off, so the task of a process that dies comes due again.
_CLAIM = """
UPDATE errands SET due_at = clock() + make_interval(secs => $2), attempts = attempts + 1
WHERE id = (
    SELECT id FROM errands WHERE due_at <= clock() AND ($1::uuid IS NULL OR workspace_id = $1)
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
)
RETURNING *
"""
_LEAVE = """
INSERT INTO errands (workspace_id, connection_id, kind, email_hash, details) VALUES ($1, $2, $3, $4, $5)
"""


async def leave(sql: Sql, vault: Vault, connection: StoredConnection, notice: Notice) -> None:
    """In the transaction that stores the notice."""
    whose = connection.workspace_id, connection.id
    for email in notice.erase:
        details = vault.seal_json([email, [(connection.identity, *record) for record in notice.theirs]])
        await sql.execute(_LEAVE, *whose, "erase", email_hasher(vault)(email), details)
    if notice.revoked or notice.forget:
        await sql.execute(_LEAVE, *whose, "forget" if notice.forget else "revoke", None, None)


async def run_due(rt: Runtime, workspace_id: UUID | None = None, seconds: float = _LONGEST_SECONDS) -> None:
    """Of one workspace, or of all. One that is cut short after `seconds` is taken up again later."""
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            while task := await rt.db.pool.fetchrow(_CLAIM, workspace_id, seconds + 1.0):
                await _attempt(rt, task)
    except TimeoutError:
        if not deadline.expired():
            raise


async def _attempt(rt: Runtime, task: Any) -> None:
    done = False
    try:
        done = await _carry_out(rt, task)
    except (Fault, Halt, Wait) as fault:
        log.warning("task put off", kind=task["kind"], task_id=task["id"], error=type(fault).__name__)
    except Exception:
        log.exception("task failed", kind=task["kind"], task_id=task["id"])
    if done:
        await rt.db.pool.execute("DELETE FROM errands WHERE id = $1", task["id"])
    else:
        wait = min(_FIRST_WAIT_SECONDS * 2 ** (task["attempts"] - 1), _LONGEST_WAIT_SECONDS)
        query = "UPDATE errands SET due_at = clock() + make_interval(secs => $2) WHERE id = $1"
        await rt.db.pool.execute(query, task["id"], float(wait))


async def _carry_out(rt: Runtime, task: Any) -> bool:
    actor = Actor(task["workspace_id"], WEBHOOK)
    vault = await rt.vault(actor.workspace_id)
    if task["kind"] == "erase":
        await erasure.erase(rt, actor, *vault.open_json(task["details"]))
        return True
    if task["kind"] == "erase_again":
        person = Person.unsealed(vault, task["details"])
        return await erasure.repeat(rt, actor.workspace_id, person, task["created_at"])
    if task["kind"] == "unlist":
        return await unlisting.carry_out(rt, vault, task)
    async with rt.db.session() as session:
        connection = task["connection_id"] and await session.get(Connection, task["connection_id"])
    if not connection:
        return True
    cause = await revocation.why_access_is_gone(rt, connection)
    if cause is None:
        return bool(task["attempts"] >= _CHECKS_OF_ACCESS)
    if not await revocation.pause_syncs(rt, actor, connection, cause):
        return False
    return task["kind"] == "revoke" or await revocation.forget(rt, actor, connection)
