"""Runs on the connection that the service hands in or, from the command line, on the configured database."""

import asyncio

from alembic import context
from sqlalchemy import Connection, NullPool
from sqlmodel import SQLModel

import app.db.tables  # noqa: F401
from app.core.settings import load_settings
from app.db.database import sqlalchemy_engine
from app.db.locate import database_dsn


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=SQLModel.metadata)
    with context.begin_transaction():
        context.run_migrations()


async def run_alone(dsn: str) -> None:
    async with sqlalchemy_engine(dsn, poolclass=NullPool).begin() as connection:
        await connection.run_sync(run)


if handed_in := context.config.attributes.get("connection"):
    run(handed_in)
else:
    with database_dsn(load_settings()) as dsn:
        asyncio.run(run_alone(dsn))
