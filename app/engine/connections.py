"""What is handed to a connector for one connection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Literal, Protocol, cast
from uuid import UUID

from app.contract import Account, Connector, Json, Link, Model, State
from app.core.crypto import Vault
from app.core.shares import Share
from app.db.store import DatabaseStore
from app.engine.pace import SharedPace
from app.runtime import Runtime

Permit = Callable[[], Awaitable[None]]

_CONNECTIONS = """
SELECT id, workspace_id, kind, config, secret, identity, details, installation_id
FROM connections WHERE id = ANY($1)
"""
_INSTALLATION = "SELECT key, secret FROM installations WHERE id = $1"
_LOAD = "SELECT state FROM {table} WHERE id = $1 AND secret = coalesce($2, secret)"
_SAVE = "UPDATE {table} SET state = $3 WHERE id = $1 AND secret = coalesce($2, secret) RETURNING true"
_EXISTS = "SELECT true FROM {table} WHERE id = $1"
_UNLOCK = "UPDATE {table} SET locked_until = NULL WHERE id = $1 AND locked_until = $2"
_LOCK = """
UPDATE {table} SET locked_until = clock() + make_interval(secs => $2)
WHERE id = $1 AND (locked_until IS NULL OR locked_until < clock()) RETURNING locked_until
"""
# Connections to one account share the lock of the first, since they write the same things.
_LOCK_HOLDER = """
SELECT o.id FROM connections c JOIN connections o USING (workspace_id, kind, identity)
WHERE c.id = $1 ORDER BY o.created_at, o.id LIMIT 1
"""
_LOCK_POLL_SECONDS = 0.05


class StoredConnection(Protocol):
    """A row of `connections`."""

    id: UUID
    workspace_id: UUID
    kind: str
    config: dict[str, Any]
    secret: bytes
    identity: str
    details: dict[str, Any]
    installation_id: UUID | None


async def load_connections(rt: Runtime, *ids: UUID) -> dict[UUID, StoredConnection]:
    rows = await rt.db.by_key.fetch(_CONNECTIONS, ids)
    return {row["id"]: cast(StoredConnection, SimpleNamespace(**row)) for row in rows}


@dataclass(frozen=True)
class _StoredState:
    rt: Runtime
    vault: Vault
    table: Literal["connections", "installations"]
    id: UUID
    # A connection's state is bound to the secret that it was opened with, so that a token of one secret
    # never serves another. Every secret of an installation is for the same account.
    secret: bytes | None = None
    # Where the state lives on once the secret has been replaced under us.
    _orphaned: list[Json] = field(default_factory=list)

    async def _run(self, statement: str, *arguments: object) -> Any:
        return await self.rt.db.pool.fetchval(statement.format(table=self.table), self.id, *arguments)

    async def load(self) -> Json:
        if self._orphaned:
            return self._orphaned[-1]
        sealed = await self._run(_LOAD, self.secret)
        return sealed and self.vault.open_json(sealed)

    async def save(self, value: Json) -> None:
        if not await self._run(_SAVE, self.secret, self.vault.seal_json(value)):
            self._orphaned[:] = [value]

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        seconds = self.rt.settings.request_timeout_seconds * 1.5
        first = await self._run(_LOCK_HOLDER) if self.table == "connections" else None
        holder = replace(self, id=first or self.id)
        while (until := await holder._run(_LOCK, seconds)) is None:
            if not await holder._run(_EXISTS):
                break
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            await holder._run(_UNLOCK, until)


@dataclass(frozen=True)
class OpenInstallation:
    id: UUID
    vault: Vault
    # None until the first approval has been exchanged for one.
    secret: Json
    state: State


async def open_installation(rt: Runtime, installation_id: UUID) -> OpenInstallation:
    row = await rt.db.pool.fetchrow(_INSTALLATION, installation_id)
    if row is None:
        raise LookupError("The installation was deleted.")
    vault = Vault(rt.keyring.unwrap(row["key"]))
    state = _StoredState(rt, vault, "installations", installation_id)
    return OpenInstallation(installation_id, vault, row["secret"] and vault.open_json(row["secret"]), state)


@dataclass
class _UnsavedState:
    value: Json = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def load(self) -> Json:
        return self.value

    async def save(self, value: Json) -> None:
        self.value = value

    def lock(self) -> AbstractAsyncContextManager[None]:
        return self._lock


def _link(
    rt: Runtime,
    config: Model,
    secret: Model,
    details: dict[str, Json],
    pace: SharedPace,
    state: State,
    store: DatabaseStore,
) -> Link[Any, Any]:
    share = Share(pace.workspace_id)
    outbound = rt.network.outbound(share)
    return Link(config, secret, details, pace, state, store, outbound, share, rt.settings, rt.clock)


async def open_link(
    rt: Runtime, connection: StoredConnection, permit: Permit | None = None
) -> Link[Any, Any]:
    connector = rt.connectors[connection.kind]
    vault = await rt.vault(connection.workspace_id)
    if connection.installation_id:
        installation = await open_installation(rt, connection.installation_id)
        secret, state = installation.secret, installation.state
    else:
        secret = vault.open_json(connection.secret)
        state = _StoredState(rt, vault, "connections", connection.id, connection.secret)
    return _link(
        rt,
        connector.config.model_validate(connection.config),
        connector.secret.model_validate(secret),
        connection.details,
        SharedPace(rt, connection.workspace_id, f"{connection.kind}/{connection.identity}", permit),
        state,
        DatabaseStore(rt.db, vault, connection.workspace_id, connection.id),
    )


async def identify(
    rt: Runtime,
    connector: Connector,
    config: Model,
    secret: Model,
    workspace_id: UUID,
    connection_id: UUID,
    shared: State | None = None,
) -> tuple[Account, Json]:
    """The live check of a secret that is not stored yet, and the state that it left if none is `shared`."""
    state = _UnsavedState()
    store = DatabaseStore(rt.db, await rt.vault(workspace_id), workspace_id, connection_id)
    pace = SharedPace(rt, workspace_id, f"unidentified/{connection_id}")
    return await connector.identify(_link(rt, config, secret, {}, pace, shared or state, store)), state.value
