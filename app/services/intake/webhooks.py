"""Incoming webhooks. What one asks for is committed before it is acknowledged."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import asyncpg

from app.contract import Hook, HookRefused, Json, Notice, to_json
from app.core.crypto import Vault
from app.db.database import Sql, jsonb
from app.engine.connections import StoredConnection, load_connections, open_link
from app.engine.ledger import rechecks
from app.engine.ledger.keys import RowKeys
from app.engine.ledger.upkeep.prune import delete_in_steps
from app.engine.queue import sync_rows
from app.engine.queue.kinds import names
from app.runtime import Runtime
from app.services.intake import tasks
from app.services.privacy import disclosure
from app.services.problems import Problem, not_found

MAX_BODY_BYTES = 8 * 1024 * 1024
# Senders give up retrying within days.
_RECEIPTS_KEPT = "interval '7 days'"
_TASK_PATIENCE_SECONDS = 1.5
_REFUSALS = {401: "invalid_signature", 409: "webhook_id_reused", 413: "body_too_large"}

_TO_ACCOUNT = "SELECT id FROM connections WHERE kind = $1 AND config = $2"
_NEW_RECEIPTS = """
INSERT INTO hook_receipts (connection_id, receipt)
SELECT $1, receipt FROM unnest($2::bytea[]) receipt ORDER BY receipt
ON CONFLICT DO NOTHING RETURNING receipt
"""
# The lock comes first, so that a publication cannot replace the ledger under these rechecks.
_READERS = """
SELECT id FROM syncs s
WHERE workspace_id = $1 AND EXISTS (SELECT FROM versions WHERE sync_id = s.id AND source_id = $2)
ORDER BY id FOR NO KEY UPDATE
"""
_FULL_RUNS = names(lambda kind: kind.keeps_up and kind.reads_on)
# With no schedule, webhooks are what a sync waits for. With one, it has begun at its first tick or full run.
_PUBLICATIONS = f"""
SELECT s.id, s.ledger_id, v.source_place,
    s.began_at IS NOT NULL OR NOT v.events AND (
        s.schedule IS NULL OR s.next_sweep_at IS NOT NULL OR EXISTS (
            SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL
                AND kind IN {_FULL_RUNS} AND record_limit IS NULL
        )
    ) AS begun
FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.id = ANY($1) AND v.source_id = $2
"""


@dataclass
class _Group:
    """Notices of one connection that commit together."""

    notices: list[Notice] = field(default_factory=list)
    open: bool = True
    stored: "asyncio.Task[None]" = field(init=False)


# The latest group of each runtime and connection, while it is being stored.
_groups: dict[tuple[int, UUID], _Group] = {}


async def listener(rt: Runtime, connection_id: UUID) -> StoredConnection:
    connection = (await load_connections(rt, connection_id)).get(connection_id)
    connector = connection and rt.connectors.get(connection.kind)
    if not (connection and connector and connector.receive):
        raise not_found("connection that takes webhooks")
    return connection


async def connections_to(rt: Runtime, kind: str, config: Json) -> list[StoredConnection]:
    """In every workspace."""
    rows = await rt.db.pool.fetch(_TO_ACCOUNT, kind, jsonb(config))
    return list((await load_connections(rt, *(row["id"] for row in rows))).values())


async def receive_for_app(rt: Runtime, kind: str, hook: Hook) -> None:
    """A webhook to the operator's app goes to each connection that would take it at its own address."""
    install = rt.connectors[kind].install
    assert install
    try:
        config = install.verify_hook(rt.settings, hook)
    except HookRefused as refused:
        raise refusal(refused) from None
    connections = await connections_to(rt, kind, config.model_dump(mode="json"))
    answers = await asyncio.gather(*(receive(rt, one, hook) for one in connections), return_exceptions=True)
    for answer in answers:
        # A 401 is from a connection through another app, and a 404 from one that has just been deleted.
        if answer is not None and not (isinstance(answer, Problem) and answer.status in (401, 404)):
            raise answer


def refusal(refused: HookRefused) -> Problem:
    return Problem(refused.status, _REFUSALS.get(refused.status, "invalid_request"), str(refused))


async def receive(rt: Runtime, connection: StoredConnection, hook: Hook) -> None:
    verify = rt.connectors[connection.kind].receive
    assert verify
    try:
        notice = await verify(await open_link(rt, connection), hook)
        if notice != Notice(notice.id):
            await _commit_with_others(rt, connection, notice)
    except HookRefused as refused:
        raise refusal(refused) from None
    except asyncpg.ForeignKeyViolationError:
        raise not_found("connection that takes webhooks") from None
    if notice.erase or notice.revoked or notice.forget:
        await tasks.run_due(rt, connection.workspace_id, _TASK_PATIENCE_SECONDS)


async def _commit_with_others(rt: Runtime, connection: StoredConnection, notice: Notice) -> None:
    """Whatever arrives during one commit shares the next, so a burst never queues up on a sync's row."""
    place = id(rt), connection.id
    group = _groups.get(place)
    if group is None or not group.open:
        earlier = group.stored if group else None
        group = _Group()
        group.stored = asyncio.create_task(_commit(rt, connection, group, earlier))
        _groups[place] = group
    group.notices.append(notice)
    await asyncio.shield(group.stored)


async def _commit(
    rt: Runtime, connection: StoredConnection, group: _Group, earlier: "asyncio.Task[None] | None"
) -> None:
    try:
        if earlier:
            await asyncio.wait([earlier])
        group.open = False
        vault = await rt.vault(connection.workspace_id)
        async with rt.db.transaction() as sql:
            await _store(sql, vault, connection, group.notices)
    finally:
        if _groups.get((id(rt), connection.id)) is group:
            del _groups[id(rt), connection.id]


async def _store(sql: Sql, vault: Vault, connection: StoredConnection, notices: list[Notice]) -> None:
    fresh = await _without_repeats(sql, vault, connection.id, notices)
    changed: dict[bytes, set[str]] = defaultdict(set)
    for notice in fresh:
        for place, record_id in notice.changed:
            changed[to_json(place)].add(record_id)
        for email in notice.disclose:
            await disclosure.request(sql, vault, connection, email)
        await tasks.leave(sql, vault, connection, notice)
    # A repeat wakes too: the connector may have stored its data just before a crash.
    wake = any(notice.wake for notice in notices)
    if not (changed or wake):
        return
    syncs = await _lock_readers(sql, connection)
    for sync in syncs:
        if sync["begun"] and (ids := changed.get(to_json(sync["source_place"]))):
            await rechecks.ask(
                sql, sync["id"], list(map(RowKeys(vault, sync["ledger_id"]).key, ids)), "changed"
            )
    if wake:
        await sync_rows.wake_for_news(sql, [sync["id"] for sync in syncs])


async def _lock_readers(sql: Sql, connection: StoredConnection) -> list[Any]:
    locked = await sql.fetch(_READERS, connection.workspace_id, connection.id)
    return await sql.fetch(_PUBLICATIONS, [row["id"] for row in locked], connection.id)


async def _without_repeats(
    sql: Sql, vault: Vault, connection_id: UUID, notices: list[Notice]
) -> list[Notice]:
    receipt = vault.hasher("hook-receipt")
    named = {receipt(notice.id.encode()): notice for notice in reversed(notices) if notice.id}
    new = await sql.fetch(_NEW_RECEIPTS, connection_id, list(named))
    return [named[row["receipt"]] for row in new] + [notice for notice in notices if not notice.id]


async def prune(rt: Runtime) -> None:
    await delete_in_steps(rt.db.pool, "hook_receipts", f"created_at < clock() - {_RECEIPTS_KEPT}")
    await delete_in_steps(
        rt.db.pool,
        "disclosure_requests",
        "created_at < clock() - make_interval(days => $1)",
        disclosure.KEPT_DAYS,
    )
    await delete_in_steps(rt.db.pool, "pending_installs", "expires_at < clock()")
    unused = "NOT EXISTS (SELECT FROM connections WHERE installation_id = installations.id)"
    await delete_in_steps(rt.db.pool, "installations", f"kept_until < clock() AND {unused}")
