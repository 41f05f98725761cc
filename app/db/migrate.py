"""Migrations at start, safe when several processes start at once."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, NullPool, text

from app.core.errors import StartupError
from app.db.database import sqlalchemy_engine

# Alembic takes a while to import, and most starts have nothing to migrate.
if TYPE_CHECKING:
    from alembic.config import Config

LOCK = 0x53594E43
_IN_WHEEL = Path(__file__).parents[1] / "migrations"
_SCRIPTS = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "alembic"
# Alembic keeps its context in module globals.
_one_at_a_time = asyncio.Lock()


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    return config


def _is_current(connection: Connection) -> bool:
    """A migration's file name begins with its revision, and revisions count up."""
    newest = max(script.name.partition("_")[0] for script in _SCRIPTS.glob("versions/[0-9]*.py"))
    if not connection.scalar(text("SELECT to_regclass('alembic_version') IS NOT NULL")):
        return False
    return bool(connection.scalar(text("SELECT version_num FROM alembic_version")) == newest)


def upgrade(connection: Connection) -> None:
    # SQL_ASCII converts nothing, so it holds any text too.
    if (encoding := connection.scalar(text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
        raise StartupError(
            f"The database's encoding is {encoding}, which cannot hold every name. Nothing was changed. "
            "Make one with `CREATE DATABASE syncward ENCODING 'UTF8' TEMPLATE template0`."
        )
    connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": LOCK})
    if _is_current(connection):
        return
    from alembic import command
    from alembic.util import CommandError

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
