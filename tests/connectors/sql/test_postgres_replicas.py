"""Behind a real standby, a real logical replica and a real PgBouncer."""

import asyncio
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace
from uuid import uuid4

import asyncpg
import pytest

from app.contract import Invalid, Retry
from tests.support.queries import ids, query_sources, read_all
from tests.support.replicas import dsn, ports  # noqa: F401
from tests.support.shops import until
from tests.support.warehouse import PASSWORD, USER


@pytest.fixture
async def at(ports, settings, clock):  # noqa: F811
    """`await at.db("primary")` is a superuser's connection, and `await at.source(...)` makes sources."""
    async with AsyncExitStack() as stack:

        async def db(server):
            connection = await asyncpg.connect(dsn(getattr(ports, server)))
            stack.push_async_callback(connection.close)
            return connection

        async def source(server, password=PASSWORD, **config):
            place = {
                "host": "127.0.0.1",
                "port": getattr(ports, server),
                "database": "postgres",
                "user": USER,
            }
            tenant = SimpleNamespace(config=place, secret={"password": password})
            return await stack.enter_async_context(query_sources(tenant, settings, clock, **config))

        yield SimpleNamespace(db=db, source=source, ports=ports, table=f"t_{uuid4().hex}")


async def arrival(db, table, rows):
    async def arrived():
        with suppress(asyncpg.UndefinedTableError):
            return await db.fetchval(f"SELECT count(*) FROM {table}") == rows

    await until(arrived)


@pytest.mark.parametrize("server", ["standby", "subscriber"])
async def test_a_replica_is_pointed_out_and_a_late_commit_still_arrives(at, server):
    primary, slow, replica, t = await at.db("primary"), await at.db("primary"), await at.db(server), at.table
    create = f"CREATE TABLE {t} (id int PRIMARY KEY, at timestamptz DEFAULT now())"
    await primary.execute(f"{create}; CREATE PUBLICATION {t} FOR TABLE {t}")
    if server == "subscriber":
        await replica.execute(create)
        await replica.execute(f"CREATE SUBSCRIPTION {t} CONNECTION '{dsn(at.ports.primary)}' PUBLICATION {t}")
    await primary.execute(f"INSERT INTO {t} VALUES (1)")
    await arrival(replica, t, 1)
    reader = (await at.source(server))(f"TABLE {t}", cursor_column="at", overlap_seconds=0)
    assert [finding.code for finding in await reader.check()] == ["replica"]
    _, last = await read_all(reader)

    await slow.execute(f"BEGIN; INSERT INTO {t} VALUES (2)")
    await primary.execute(f"INSERT INTO {t} VALUES (3)")
    await arrival(replica, t, 2)
    _, last = await read_all(reader, last.cursor)
    await slow.execute("COMMIT")
    await arrival(replica, t, 3)
    assert "2" in ids((await read_all(reader, last.cursor))[0])


async def test_a_read_that_the_standby_cancels_says_so(at):
    primary, standby, t = await at.db("primary"), await at.db("standby"), at.table
    await primary.execute(f"CREATE TABLE {t} AS SELECT 1 AS id")
    await arrival(standby, t, 1)
    reading = asyncio.create_task(read_all((await at.source("standby"))(f"SELECT id FROM {t}, pg_sleep(60)")))
    await until(lambda: standby.fetchval("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    await primary.execute(f"TRUNCATE {t}")
    with pytest.raises(Retry, match="hot_standby_feedback"):
        await reading


async def test_reading_through_a_pooler_leaves_nothing_behind_on_its_one_connection(at):
    await (await at.db("primary")).execute(f"CREATE TABLE {at.table} AS SELECT generate_series(1, 5) AS id")
    source = await at.source("pooler")
    first, second = (source(f"TABLE {at.table};", cursor_column="id") for _ in range(2))
    await first.describe()
    results = await asyncio.gather(read_all(second, page_size=2), read_all(first), second.fetch(["x", "3"]))
    assert (len(results[0][0]), len(results[1][0]), ids(results[2])) == (5, 5, ["3"])
    other = await asyncpg.connect(dsn(at.ports.pooler), statement_cache_size=0)
    assert await other.fetchval("SHOW statement_timeout") == "0"
    assert await other.fetchval("SELECT count(*) FROM pg_prepared_statements") == 0
    await other.close()


async def test_what_a_pooler_refuses_is_named(at):
    for wrong, cause in (
        ({"user": "nobody"}, "this user"),
        ({"password": "wrong"}, "the password"),
        ({"database": "nowhere"}, "none of that name"),
    ):
        with pytest.raises(Invalid, match=f"pooler.*{cause}"):
            await at.source("pooler", **wrong)


@pytest.mark.parametrize("server", ["primary", "pooler"])
async def test_a_cancel_ends_the_query_at_the_server(at, server):
    primary = await at.db("primary")
    asleep = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    reading = asyncio.create_task(read_all((await at.source(server))("SELECT 1 AS id FROM pg_sleep(200)")))
    await until(lambda: primary.fetchval(asleep))
    reading.cancel()
    await asyncio.wait([reading])
    await until(lambda: primary.fetchval(f"SELECT ({asleep}) = 0"))
