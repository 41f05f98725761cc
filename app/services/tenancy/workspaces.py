"""Tenants."""

from typing import Any

import structlog

from app.db.database import plain
from app.db.tables import Workspace
from app.engine.ledger.upkeep import forget
from app.engine.ledger.upkeep.prune import prune_abandoned_ledgers
from app.engine.queue.history import usage
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.authoring import syncs
from app.services.tenancy import keys
from app.services.tenancy.ownership import lock_workspace
from app.watch import alerts

log = structlog.get_logger()


async def create(rt: Runtime, name: str, quotas: dict[str, Any]) -> tuple[Workspace, str]:
    """The workspace and its first owner key."""
    async with rt.db.session() as session, session.begin():
        workspace = Workspace(name=name, key=await rt.new_wrapped_key(await plain(session)), quotas=quotas)
        session.add(workspace)
        await session.flush()
        _, token = keys.issue(session, workspace.id, "First owner key", "owner")
        audit.record(session, Actor(workspace.id, keys.OPERATOR), "workspace.created", workspace.id)
    return workspace, token


async def update(
    rt: Runtime, actor: Actor, *, name: str | None, suspended: bool | None, quotas: dict[str, Any] | None
) -> Workspace:
    """None leaves a value as it is. `quotas` changes only those that it names."""
    async with rt.db.session() as session, session.begin():
        workspace = await lock_workspace(session, actor.workspace_id)
        if name is not None and name != workspace.name:
            workspace.name = name
            audit.record(session, actor, "workspace.renamed", workspace.id)
        if suspended is not None and suspended != (workspace.suspended_at is not None):
            workspace.suspended_at = rt.clock.now() if suspended else None
            action = "workspace.suspended" if suspended else "workspace.reinstated"
            audit.record(session, actor, action, workspace.id)
        if quotas and workspace.quotas | quotas != workspace.quotas:
            workspace.quotas = workspace.quotas | quotas
            audit.record(session, actor, "workspace.quotas_changed", workspace.id, quotas=quotas)
    if suspended is not None:
        await alerts.review_workspace(rt, workspace.id)
    return workspace


async def delete(rt: Runtime, actor: Actor) -> None:
    async with rt.db.session() as session, session.begin():
        await lock_workspace(session, actor.workspace_id)
        sql = await plain(session)
        rows = await sql.fetch("SELECT id FROM syncs WHERE workspace_id = $1", actor.workspace_id)
        await syncs.purge(sql, [row["id"] for row in rows])
        await forget.workspace(sql, actor.workspace_id)
        await usage.forget_names(sql, actor.workspace_id)
        await sql.execute("DELETE FROM workspaces WHERE id = $1", actor.workspace_id)
    await prune_abandoned_ledgers(rt.db.pool)
    # The audit log went with the workspace.
    log.info("workspace deleted", workspace_id=str(actor.workspace_id), key_id=actor.key_id)
