"""What is handed to a connector for one connection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Protocol, cast
from uuid import UUID

from app.contract import Account, Connector, Json, Link, Model, State
from app.core.crypto import Vault
from app.db.store import DatabaseStore
from app.engine.pace import SharedPace
from app.runtime import Runtime

Permit = Callable[[], Awaitable[None]]

_CONNECTIONS = """
SELECT id, workspace_id, kind, config, secret, identity, details FROM connections WHERE id = ANY($1)
"""
_LOCK = """
UPDATE connections SET locked_until = clock() + make_interval(secs => $2)
WHERE id = $1 AND (locked_until IS NULL OR locked_until < clock()) RETURNING locked_until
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


async def load_connections(rt: Runtime, *ids: UUID) -> dict[UUID, StoredConnection]:
    rows = await rt.db.pool.fetch(_CONNECTIONS, ids)
    return {row["id"]: cast(StoredConnection, SimpleNamespace(**row)) for row in rows}


@dataclass(frozen=True)
class _StoredState:
    """Bound to the secret that it was opened with: a token of one secret never serves another."""

    rt: Runtime
    vault: Vault
    connection: StoredConnection
    # Where the state lives on once the secret has been replaced under us.
    _orphaned: list[Json] = field(default_factory=list)

    async def load(self) -> Json:
        if self._orphaned:
            return self._orphaned[-1]
        sealed = await self.rt.db.pool.fetchval(
            "SELECT state FROM connections WHERE id = $1 AND secret = $2",
            self.connection.id,
            self.connection.secret,
        )
        return sealed and self.vault.open_json(sealed)

    async def save(self, value: Json) -> None:
        saved = await self.rt.db.pool.fetchval(
            "UPDATE connections SET state = $3 WHERE id = $1 AND secret = $2 RETURNING true",
            self.connection.id,
            self.connection.secret,
            self.vault.seal_json(value),
        )
        if not saved:
            self._orphaned[:] = [value]

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        pool, identifier = self.rt.db.pool, self.connection.id
        seconds = self.rt.settings.request_timeout_seconds * 1.5
        while (until := await pool.fetchval(_LOCK, identifier, seconds)) is None:
            if not await pool.fetchval("SELECT true FROM connections WHERE id = $1", identifier):
                break
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            await pool.execute(
                "UPDATE connections SET locked_until = NULL WHERE id = $1 AND locked_until = $2",
                identifier,
                until,
            )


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
    return Link(
        config=config,
        secret=secret,
        details=details,
        pace=pace,
        state=state,
        store=store,
        outbound=rt.outbound,
        settings=rt.settings,
        clock=rt.clock,
    )


async def open_link(
    rt: Runtime, connection: StoredConnection, permit: Permit | None = None
) -> Link[Any, Any]:
    connector = rt.connectors[connection.kind]
    vault = await rt.vault(connection.workspace_id)
    return _link(
        rt,
        connector.config.model_validate(connection.config),
        connector.secret.model_validate(vault.open_json(connection.secret)),
        connection.details,
        SharedPace(rt, connection.workspace_id, f"{connection.kind}/{connection.identity}", permit),
        _StoredState(rt, vault, connection),
        DatabaseStore(rt.db, vault, connection.id),
    )


async def identify(
    rt: Runtime, connector: Connector, config: Model, secret: Model, workspace_id: UUID, connection_id: UUID
) -> tuple[Account, Json]:
    """The live check of a secret that is not stored yet, and the state that the check left."""
    state = _UnsavedState()
    store = DatabaseStore(rt.db, await rt.vault(workspace_id), connection_id)
    pace = SharedPace(rt, workspace_id, f"unidentified/{connection_id}")
    return await connector.identify(_link(rt, config, secret, {}, pace, state, store)), state.value
