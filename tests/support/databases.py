"""One migrated template a session, and a fresh copy of it for each test."""

import os
import shutil
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from uuid import uuid4

import asyncpg

from app.db.migrate import migrate
from tests.support.shops import until

MOVABLE_CLOCK = """
CREATE UNLOGGED TABLE test_clock AS SELECT 0::float8 AS seconds, NULL::timestamptz AS stopped_at;
CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE
AS 'SELECT coalesce(stopped_at, now()) + make_interval(secs => seconds) FROM test_clock';
"""
# Tests that run side by side may share a server, and its views show them all.
SESSIONS = "FROM pg_stat_activity WHERE datname = current_database()"
WAITING_FOR_A_LOCK = f"SELECT pid {SESSIONS} AND wait_event_type = 'Lock'"
_MEMORY, _ROOM = "/dev/shm", 2 * 2**30


def quick_folder():
    """In memory if there is room: each copy of the template would write 9 MB to disk and wait for it."""
    roomy = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > _ROOM
    return TemporaryDirectory(prefix="syncward-tests-", dir=_MEMORY if roomy else None)


async def execute(dsn, sql):
    connection = await asyncpg.connect(dsn)
    try:
        await connection.execute(sql)
    finally:
        await connection.close()


async def statements_ended(pool):
    """What a killed process had sent, such as a heartbeat, still runs after its death."""
    busy = "state <> 'idle' AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    await until(lambda: pool.fetchval(f"SELECT count(*) = 0 {SESSIONS} AND {busy}"))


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
