"""Migrations at start, safe when several processes start at once."""

import asyncio
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, text

from app.core.errors import StartupError
from app.db.database import sqlalchemy_engine

LOCK = 0x53594E43
_PACKAGE = Path(__file__).parents[1]
# Alembic keeps its context in module globals.
_one_at_a_time = asyncio.Lock()


def alembic_config(connection: Connection) -> Config:
    in_wheel = _PACKAGE / "migrations"
    scripts = in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "alembic"
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def upgrade(connection: Connection) -> None:
    # SQL_ASCII converts nothing, so it holds any text too.
    if (encoding := connection.scalar(text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
        raise StartupError(
            f"The database's encoding is {encoding}, which cannot hold every name. Nothing was changed. "
            "Make one with `CREATE DATABASE syncward ENCODING 'UTF8' TEMPLATE template0`."
        )
    connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": LOCK})
    try:
        command.upgrade(alembic_config(connection), "head")
    except CommandError as error:
        raise StartupError(
            f"The database was migrated by a newer Syncward ({error}). Nothing was changed. Run that release."
        ) from error


async def migrate(dsn: str) -> None:
    engine = sqlalchemy_engine(dsn, poolclass=NullPool)
    async with _one_at_a_time, engine.begin() as connection:
        await connection.run_sync(upgrade)
