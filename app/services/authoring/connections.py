"""Connections. Nothing is stored that has not passed a live check."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import ColumnElement
from sqlmodel import col, or_, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Account, Connector, Invalid, Json, Stop
from app.db.database import plain
from app.db.tables import Connection, Sync
from app.engine.connections import OpenInstallation, identify, open_link
from app.engine.queue import sync_state
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.problems import Problem, invalid, not_found, parse
from app.services.tenancy.ownership import claim_quota, owned
from app.services.vendor_errors import calling_vendor
from app.watch import alerts

_AFFECTED = """
SELECT s.id, s.name FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.workspace_id = $1
    AND (source_id = $2 AND source_identity <> $3 OR destination_id = $2 AND destination_identity <> $3)
ORDER BY s.name, s.id
"""


def connector_of(rt: Runtime, kind: str) -> Connector:
    if kind not in rt.connectors:
        raise invalid("kind", f"No such connector is installed. Choose from: {', '.join(rt.connectors)}.")
    return rt.connectors[kind]


async def get(rt: Runtime, workspace_id: UUID, connection_id: UUID) -> Connection:
    async with rt.db.session() as session:
        return await owned(session, Connection, workspace_id, connection_id)


@asynccontextmanager
async def _live_check() -> AsyncIterator[None]:
    """Every failure is a 422. A refusal that names no setting is reported on `secret`."""
    async with calling_vendor(status=422):
        try:
            yield
        except Invalid:
            raise
        except Stop as fault:
            raise invalid("secret", fault.message, fault.code) from None


def _account_columns(account: Account) -> dict[str, Any]:
    return {"identity": account.identity, "label": account.label, "details": account.details}


async def checked_columns(
    rt: Runtime,
    connection: Connection,
    raw_config: Mapping[str, Json],
    raw_secret: Mapping[str, Json],
    installation: OpenInstallation | None,
) -> dict[str, Any]:
    connector = connector_of(rt, connection.kind)
    config = parse(connector.config, raw_config, "config")
    secret = parse(connector.secret, raw_secret, "secret")
    async with _live_check():
        account, state = await identify(
            rt,
            connector,
            config,
            secret,
            connection.workspace_id,
            connection.id,
            installation.state if installation else None,
        )
    vault = await rt.vault(connection.workspace_id)
    return _account_columns(account) | {
        "config": config.model_dump(mode="json"),
        "secret": vault.seal_json(secret.revealed()),
        "state": None if state is None else vault.seal_json(state),
        "installation_id": installation.id if installation else None,
    }


async def create(
    rt: Runtime,
    actor: Actor,
    kind: str,
    name: str,
    config: Mapping[str, Json],
    secret: Mapping[str, Json],
    installation: OpenInstallation | None = None,
) -> Connection:
    connection = Connection(id=uuid4(), workspace_id=actor.workspace_id, kind=kind, name=name)
    connection.sqlmodel_update(await checked_columns(rt, connection, config, secret, installation))
    async with rt.db.session() as session, session.begin():
        await claim_quota(session, actor.workspace_id, Connection)
        session.add(connection)
        audit.record(session, actor, "connection.created", connection.id, kind=kind)
    return connection


async def _store(rt: Runtime, actor: Actor, seen: Connection, columns: Mapping[str, Any]) -> Connection:
    """What was checked against `seen` is stored only over `seen`."""
    async with _changing(rt, actor, seen.id) as (session, connection):
        if connection.revision != seen.revision:
            raise Problem(409, "concurrent_change", "The connection was changed meanwhile. Try again.")
        changed = sorted(name for name, value in columns.items() if getattr(connection, name) != value)
        if changed:
            connection.sqlmodel_update(dict(columns))
            connection.revision += 1
            connection.updated_at = rt.clock.now()
            shown = [name for name in changed if name not in ("state", "installation_id")]
            audit.record(session, actor, "connection.changed", connection.id, fields=shown)
        if "identity" in columns:
            await _tell_syncs(rt, session, connection)
    return connection


@asynccontextmanager
async def _changing(
    rt: Runtime, actor: Actor, connection_id: UUID
) -> AsyncIterator[tuple[AsyncSession, Connection]]:
    """A transaction that has locked the connection and the syncs that were published with it."""
    async with rt.db.session() as session, session.begin():
        users = await sync_state.lock_published_with(await plain(session), actor.workspace_id, connection_id)
        yield session, await owned(session, Connection, actor.workspace_id, connection_id, lock=True)
    await alerts.review(rt, users)


async def _tell_syncs(rt: Runtime, session: AsyncSession, connection: Connection) -> None:
    sql = await plain(session)
    for sync_id in await sync_state.lock_published_with(sql, connection.workspace_id, connection.id):
        await sync_state.follow_connection(sql, rt.settings, sync_id)


async def affected_syncs(rt: Runtime, connection: Connection) -> list[Any]:
    """The `id` and `name` of each sync that was published for another account than it now leads to."""
    return await rt.db.pool.fetch(_AFFECTED, connection.workspace_id, connection.id, connection.identity)


async def stored_secret(rt: Runtime, seen: Connection, config: Mapping[str, Json]) -> dict[str, Json]:
    """Whoever may edit a connection may not read its secret, so they may not have it sent elsewhere."""
    connector = connector_of(rt, seen.kind)
    stored: dict[str, Json] = (await rt.vault(seen.workspace_id)).open_json(seen.secret)
    secret = connector.secret.model_validate(stored)
    old, new = (connector.config.model_validate(one) for one in (seen.config, config))
    if connector.recipient is None or connector.recipient(old, secret) != connector.recipient(new, secret):
        message = "The new config would send the stored secret somewhere else. Give the secret again with it."
        raise invalid("secret", message, "secret_required")
    return stored


async def update(
    rt: Runtime,
    actor: Actor,
    connection_id: UUID,
    *,
    name: str | None = None,
    config: Mapping[str, Json] | None = None,
    secret: Mapping[str, Json] | None = None,
    installation: OpenInstallation | None = None,
) -> Connection:
    """None leaves a value as it is. `config` and `secret` are each replaced whole."""
    seen = await get(rt, actor.workspace_id, connection_id)
    columns: dict[str, Any] = {} if name is None else {"name": name}
    model = connector_of(rt, seen.kind).config
    config = seen.config if config is None else parse(model, config, "config").model_dump(mode="json")
    if secret is None and config != seen.config:
        secret = await stored_secret(rt, seen, config)
    if secret is not None:
        columns |= await checked_columns(rt, seen, config, secret, installation)
    return await _store(rt, actor, seen, columns)


async def check(rt: Runtime, actor: Actor, connection_id: UUID) -> Connection:
    """Repeat the live check, and keep what it says of the account."""
    seen = await get(rt, actor.workspace_id, connection_id)
    connector = connector_of(rt, seen.kind)
    async with _live_check():
        link = replace(await open_link(rt, seen), details={})
        account = await connector.identify(link)
        if connector.examine:
            account = replace(account, details=account.details | await connector.examine(link))
    return await _store(rt, actor, seen, _account_columns(account))


async def catalog(rt: Runtime, connection: Connection, name: str) -> list[dict[str, Json]]:
    read = connector_of(rt, connection.kind).catalogs.get(name)
    if read is None:
        raise not_found(f"catalog in a {connection.kind} connection")
    async with calling_vendor():
        return await read(await open_link(rt, connection))


def used_by_sync(connection_id: UUID) -> ColumnElement[bool]:
    ends = (col(Sync.rule)[side]["connection_id"].astext for side in ("source", "destination"))
    return or_(*(end == str(connection_id) for end in ends))


async def delete(rt: Runtime, actor: Actor, connection_id: UUID) -> None:
    users = select(Sync.name).where(Sync.workspace_id == actor.workspace_id, used_by_sync(connection_id))
    # Saving a rule share-locks its connections, so no sync can come to use this one meanwhile.
    async with _changing(rt, actor, connection_id) as (session, connection):
        if name := (await session.exec(users.limit(1))).first():
            detail = f"The sync `{name}` uses this connection. Delete it or change its rule first."
            raise Problem(409, "connection_in_use", detail)
        await session.delete(connection)
        await _tell_syncs(rt, session, connection)
        audit.record(session, actor, "connection.deleted", connection_id, kind=connection.kind)
