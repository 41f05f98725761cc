"""Backing up while the service runs, and restoring in one transaction that ends with the syncs paused."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel import SQLModel
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core.crypto import Keyring, WrongKey
from app.core.errors import StartupError
from app.db import dumps, migrate
from app.db.database import APPLICATION, Sql, plain
from app.engine.ledger.upkeep import restore as ledger
from app.services.operations import after_restore
from app.services.operations.after_restore import Refusals, Rewound

_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
_IN_USE = "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE $1"
_SCHEMA = "SELECT version_num FROM alembic_version"
_NOT_OURS = "This database holds no Syncward data. Check SYNCWARD_DATABASE_URL or SYNCWARD_DATA_DIR."


@asynccontextmanager
async def _transaction(dsn: str) -> AsyncIterator[AsyncSession]:
    """With none of the service's deadlines, since a large ledger takes minutes."""
    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: asyncpg.connect(dsn, timeout=10),
        poolclass=NullPool,
        hide_parameters=True,
    )
    async with AsyncSession(engine) as session, session.begin():
        yield session


async def _tables(sql: Sql) -> set[str]:
    return {row[0] for row in await sql.fetch(_TABLES)}


async def back_up(dsn: str, path: Path) -> None:
    """It migrates nothing, so a newer release can back up before it upgrades."""
    async with _transaction(dsn) as session:
        sql = await plain(session)
        if "key_proof" not in await _tables(sql):
            raise StartupError(_NOT_OURS)
        version = int(await sql.fetchval("SHOW server_version_num")) // 10_000
        schema = await sql.fetchval("SELECT current_schema()")
    try:
        dumps.write(dsn, version, schema, path)
    except OSError as error:
        raise StartupError(f"No backup was made. Cannot write {path}: {error.strerror}.") from None


def check(path: Path, keyring: Keyring) -> None:
    """Raises unless the file is a backup of ours, and the configured keys open all of it."""
    tables = dumps.read_tables(path, "key_proof", "workspaces")
    if len(tables) < 2:
        raise StartupError(f"{path} is not a backup of Syncward. Nothing was changed.")
    try:
        for wrapped in [row["proof"] for row in tables["key_proof"]] + [
            row["key"] for row in tables["workspaces"]
        ]:
            keyring.unwrap(bytes.fromhex(wrapped.removeprefix(r"\\x")))
    except WrongKey:
        raise StartupError(
            f"{path} was made under another secret key. Nothing was changed. Set that key in "
            "SYNCWARD_SECRET_KEY, or list it in SYNCWARD_PREVIOUS_SECRET_KEYS."
        ) from None


async def restore(
    dsn: str, path: Path, keyring: Keyring, *, replace: bool = False, revoke_all_keys: bool = False
) -> Rewound:
    """All or nothing: no process can ever see the restored data with its syncs still active."""
    check(path, keyring)
    async with _transaction(dsn) as session:
        sql: Any = await plain(session)
        # A process that starts meanwhile waits at its migrations.
        await sql.execute("SELECT pg_advisory_xact_lock($1)", migrate.LOCK)
        had_consent = {"noes", "blocks", "consent_events"} <= await _tables(sql)
        if had_consent:
            await ledger.set_consent_aside(sql)
        since, replaced_schema = await _clear(sql, replace)
        await dumps.play(sql, path)
        await (await session.connection()).run_sync(migrate.upgrade)
        if replaced_schema == await sql.fetchval(_SCHEMA):
            await ledger.take_over(sql)
        if had_consent:
            await ledger.take_consent_over(sql)
        rewound = await after_restore.make_safe(session, since, revoke_all_keys=revoke_all_keys)
        await sql.execute(f"ANALYZE {', '.join(SQLModel.metadata.tables)}")
        return rewound


async def _clear(sql: Sql, replace: bool) -> tuple[Refusals, str | None]:
    """Also returns the schema's version, if there was a ledger to set aside."""
    if await sql.fetchval(_IN_USE, f"{APPLICATION} %"):
        raise StartupError(
            "Syncward is running on this database. Nothing was changed. Stop every process first."
        )
    present, ours = await _tables(sql), {"alembic_version", *SQLModel.metadata.tables}
    if not replace and (
        present - ours or ("workspaces" in present and await sql.fetchval("SELECT true FROM workspaces"))
    ):
        raise StartupError(
            "The database is not empty. Nothing was changed. Back it up, then give --replace to overwrite it."
        )
    since = await after_restore.refusals(sql) if {"api_keys", "erasures"} <= present else Refusals()
    schema = await sql.fetchval(_SCHEMA) if {"alembic_version", "ledger", "syncs"} <= present else None
    if schema:
        await ledger.set_aside(sql)
    await sql.execute(f"DROP TABLE IF EXISTS {', '.join(sorted(ours))} CASCADE")
    return since, schema


async def after_outside_restore(dsn: str, *, revoke_all_keys: bool = False) -> Rewound:
    """For a database that was restored or rolled back with other tools."""
    async with _transaction(dsn) as session:
        if "key_proof" not in await _tables(await plain(session)):
            raise StartupError(_NOT_OURS)
        await (await session.connection()).run_sync(migrate.upgrade)
        return await after_restore.make_safe(session, Refusals(), revoke_all_keys=revoke_all_keys)
