"""One migrated template a session, and a fresh copy of it for each test."""

from contextlib import asynccontextmanager
from urllib.parse import urlsplit
from uuid import uuid4

import asyncpg

from app.db.migrate import migrate

MOVABLE_CLOCK = """
CREATE UNLOGGED TABLE test_clock AS SELECT 0::float8 AS seconds;
CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE
AS 'SELECT now() + make_interval(secs => seconds) FROM test_clock';
"""


async def execute(dsn, sql):
    connection = await asyncpg.connect(dsn)
    try:
        await connection.execute(sql)
    finally:
        await connection.close()


def name_of(dsn):
    return urlsplit(dsn).path[1:]


async def create_database(server, template="template0"):
    name = f"test_{uuid4().hex}"
    await execute(server, f"CREATE DATABASE {name} TEMPLATE {template}")
    parts = urlsplit(server)
    return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".rstrip("?")


async def drop_database(server, dsn):
    await execute(server, f"DROP DATABASE {name_of(dsn)} WITH (FORCE)")


async def create_template(server):
    dsn = await create_database(server)
    await migrate(dsn)
    await execute(dsn, MOVABLE_CLOCK)
    return dsn


@asynccontextmanager
async def scratch_database(server, template=None):
    dsn = await create_database(server, name_of(template) if template else "template0")
    try:
        yield dsn
    finally:
        await drop_database(server, dsn)
