"""The database: SQLModel sessions for API requests, and plain asyncpg for the engine's batches.

Each has its own pool, so neither a busy API nor a busy worker starves the other. In SQL the time is
`clock()`, which tests replace. In plain SQL a jsonb value goes in through `jsonb()` and comes out decoded.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import asyncpg
import orjson
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core.errors import StartupError
from app.db.by_key import PLAN_ONCE, ByKey

Sql: TypeAlias = "asyncpg.Connection[Any] | asyncpg.pool.PoolConnectionProxy[Any] | asyncpg.Pool[Any]"

# The database is out of reach or the connection broke. Nothing is known to be wrong with the work itself.
OUTAGE = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)

APPLICATION = "syncward"
# Not start-up parameters, which a pooler refuses or drops.
_SESSION = """
SET timezone = 'UTC';
-- A frozen process must not keep its row locks.
SET idle_in_transaction_session_timeout = '15s';
-- A plan cached while the ledger was empty would scan all of it for every batch.
SET plan_cache_mode = force_custom_plan;
SET jit = off
"""
_BY_KEY_CONNECTIONS = 4
_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 3


def jsonb(value: Any) -> str | None:
    return None if value is None else orjson.dumps(value).decode()


async def _connect(dsn: str, name: str, deadline: float | None, **options: Any) -> "asyncpg.Connection[Any]":
    connection: asyncpg.Connection[Any] = await asyncpg.connect(
        dsn,
        server_settings={"application_name": name},
        timeout=_CONNECT_SECONDS,
        command_timeout=deadline,
        **options,
    )
    try:
        await connection.execute(_SESSION, timeout=_CONNECT_SECONDS)
    except BaseException:
        connection.terminate()
        raise
    return connection


async def refuse_shared_sessions(dsn: str) -> None:
    """Two open connections have the same backend only behind a pooler in transaction mode."""
    async with AsyncExitStack() as opened:
        backends = set()
        for _ in range(2):
            connection = await asyncpg.connect(dsn, timeout=_CONNECT_SECONDS, statement_cache_size=0)
            opened.push_async_callback(connection.close, timeout=_CLOSE_SECONDS)
            backends.add(await connection.fetchval("SELECT pg_backend_pid()", timeout=_CONNECT_SECONDS))
    if len(backends) == 1:
        raise StartupError(
            "SYNCWARD_DATABASE_URL leads to a pooler in transaction mode, where prepared statements and "
            "session settings get lost. Nothing was changed. Connect directly, or in session mode."
        )


def sqlalchemy_engine(
    dsn: str, name: str = APPLICATION, deadline: float | None = None, **options: Any
) -> AsyncEngine:
    return create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: _connect(dsn, name, deadline),
        json_serializer=lambda value: orjson.dumps(value).decode(),
        json_deserializer=orjson.loads,
        hide_parameters=True,
        **options,
    )


@dataclass(frozen=True)
class Database:
    engine: AsyncEngine
    pool: "asyncpg.Pool[Any]"
    by_key: ByKey

    def session(self) -> AsyncSession:
        return AsyncSession(self.engine, expire_on_commit=False)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Sql]:
        async with self.pool.acquire() as connection, connection.transaction():
            yield connection


async def plain(session: AsyncSession) -> Sql:
    """The session's own connection, so that plain SQL commits with it. Refresh models that it changes."""
    await session.flush()
    connection = await session.connection()
    driver: asyncpg.Connection[Any] = (await connection.get_raw_connection()).driver_connection  # type: ignore[assignment]
    if not driver.is_in_transaction():
        # SQLAlchemy sends BEGIN only with its first statement.
        await connection.exec_driver_sql("SELECT 1")
    return driver


async def _decode_json(connection: "asyncpg.Connection[Any]") -> None:
    await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=str, decoder=orjson.loads)


async def _plan_once(connection: "asyncpg.Connection[Any]") -> None:
    await _decode_json(connection)
    await connection.execute(PLAN_ONCE, timeout=_CONNECT_SECONDS)


async def _keep_session(_: object) -> None:
    """The pool's reset would be a wasted round trip, and would drop a heartbeat's advisory lock."""


@asynccontextmanager
async def open_database(
    dsn: str, pool_size: int, name: str = APPLICATION, deadline: float | None = None
) -> AsyncIterator[Database]:
    """`deadline` ends a statement whose connection died unnoticed, as in a failover."""
    engine = sqlalchemy_engine(dsn, name, deadline, pool_size=pool_size, max_overflow=0, pool_pre_ping=True)

    async def connect(*_: Any, **options: Any) -> "asyncpg.Connection[Any]":
        return await _connect(dsn, name, deadline, **options)

    create_pool = partial(asyncpg.create_pool, dsn, connect=connect, reset=_keep_session)
    pool = await create_pool(min_size=1, max_size=pool_size, init=_decode_json)
    by_key = await create_pool(min_size=0, max_size=min(pool_size, _BY_KEY_CONNECTIONS), init=_plan_once)
    try:
        yield Database(engine, pool, ByKey(by_key))
    finally:
        # A dead connection never acknowledges its closing, and must not hold up the process's exit.
        for close in (pool.close, by_key.close, engine.dispose):
            with suppress(TimeoutError):
                await asyncio.wait_for(close(), _CLOSE_SECONDS)
