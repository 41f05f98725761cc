"""A vendor says that it has taken a connection's access away."""

from dataclasses import replace

from app.contract import Stop
from app.db.database import plain
from app.db.tables import Connection
from app.engine.connections import StoredConnection, open_link
from app.engine.ledger.upkeep import forget as forgetting
from app.engine.ledger.upkeep.prune import prune_abandoned_ledgers
from app.engine.queue import sync_rows, sync_state
from app.engine.queue.history import examples
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.tenancy.ownership import owned
from app.watch.alerts import reconcile

_INVALID = "connection_invalid"

_USERS = """
SELECT s.id, s.state, v.source_id
FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.workspace_id = $1 AND $2 IN (v.source_id, v.destination_id)
ORDER BY s.id FOR NO KEY UPDATE OF s
"""
_UNFINISHED = "SELECT EXISTS (SELECT FROM runs WHERE sync_id = ANY($1) AND finished_at IS NULL)"
# Published again, such a sync begins anew: what it had sent is then history, and sets nothing off.
_FORGET = """
WITH a AS (DELETE FROM cursors WHERE sync_id = ANY($1)),
b AS (DELETE FROM disclosure_requests WHERE connection_id = $2),
c AS (DELETE FROM files WHERE connection_id = $2),
d AS (DELETE FROM journal_entries WHERE connection_id = $2),
e AS (DELETE FROM journal_views WHERE connection_id = $2)
UPDATE connections SET state = NULL WHERE id = $2
"""


async def why_access_is_gone(rt: Runtime, connection: StoredConnection) -> str | None:
    """None if it still works. A webhook can be replayed or late, so only a live check is believed."""
    try:
        await rt.connectors[connection.kind].identify(replace(await open_link(rt, connection), details={}))
    except Stop as fault:
        if fault.code != _INVALID:
            raise
        return fault.message
    return None


async def pause_syncs(rt: Runtime, actor: Actor, seen: Connection, cause: str) -> bool:
    """False, with nothing changed, if the connection has been given a new secret since it was `seen`."""
    error = {"code": _INVALID, "message": f"Access through this sync's connection was taken away. {cause}"}
    async with rt.db.session() as session, session.begin():
        sql = await plain(session)
        users = await sql.fetch(_USERS, seen.workspace_id, seen.id)
        if (await owned(session, Connection, seen.workspace_id, seen.id, lock=True)).secret != seen.secret:
            return False
        active = [sync["id"] for sync in users if sync["state"] == "active"]
        for sync in users:
            await sync_state.lose_access(sql, rt.settings, sync["id"], error)
        if active:
            audit.record(session, actor, "connection.revoked", seen.id, paused_syncs=active)
    for sync in users:
        await reconcile(rt, sync["id"])
    return True


async def forget(rt: Runtime, actor: Actor, connection: Connection) -> bool:
    """Delete what was read through it. False, with nothing changed, while a run could still add to that."""
    async with rt.db.session() as session, session.begin():
        sql = await plain(session)
        users = await sql.fetch(_USERS, connection.workspace_id, connection.id)
        readers = [sync for sync in users if sync["source_id"] == connection.id]
        ids = [sync["id"] for sync in readers]
        if any(sync["state"] == "active" for sync in readers) or await sql.fetchval(_UNFINISHED, ids):
            return False
        await forgetting.source(sql, connection.workspace_id, connection.id)
        await sql.execute(_FORGET, ids, connection.id)
        await examples.forget_all(sql, ids)
        await sync_rows.forget_progress(sql, ids)
        audit.record(session, actor, "connection.forgotten", connection.id, syncs=ids)
    await prune_abandoned_ledgers(rt.db.pool)
    return True
