"""SQL sources in whole runs."""

import asyncio

from tests.support.databases import SESSIONS
from tests.support.mariadb import PASSWORD, mariadb  # noqa: F401
from tests.support.scenes import succeeds
from tests.support.shops import to_receiver, until


async def postgres(stack, warehouse, query):
    connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    return {"connection_id": connection["id"], "query": query, "key": "id"}


async def test_cancelling_a_run_ends_its_query(stack, warehouse, db):
    await db.execute("CREATE TABLE t AS SELECT 1 AS id, 0 AS seconds")
    source = await postgres(stack, warehouse, "SELECT id FROM t, pg_sleep(seconds)")
    sync, _ = await to_receiver(stack, source=source, mapping={"id": "id"})
    await db.execute("UPDATE t SET seconds = 280")
    run = await stack.start(sync)
    finishing = asyncio.create_task(stack.finish(run))
    asleep = f"SELECT count(*) {SESSIONS} AND wait_event = 'PgSleep'"
    await until(lambda: db.fetchval(asleep))
    await stack.post(f"/runs/{run['id']}/cancel")
    await until(lambda: db.fetchval(f"SELECT ({asleep}) = 0"), seconds=30)
    assert (await finishing)["status"] == "cancelled"


async def test_a_join_that_gives_one_key_a_yes_and_a_no_blocks(stack, warehouse, db):
    await db.execute("CREATE TABLE t AS SELECT 1 AS id, 'ann@example.com' AS email, true AS ok")
    source = await postgres(stack, warehouse, "SELECT * FROM t")
    sync = await stack.published(source=source, mapping={"email": "email"}, consent="ok")
    await succeeds(stack, sync)
    assert not stack.brevo.contact("ann@example.com")["emailBlacklisted"]
    await db.execute("INSERT INTO t SELECT id, email, false FROM t UNION ALL TABLE t")
    await succeeds(stack, sync)
    assert stack.brevo.contact("ann@example.com")["emailBlacklisted"]


async def test_a_mariadb_table_is_kept_exact_through_changes_and_deletions(stack, mariadb):  # noqa: F811
    name = mariadb.create_database()
    mariadb.run(
        "CREATE TABLE t (id varchar(9), n serial); INSERT INTO t (id) VALUES ('a'), ('A'), ('b')", name
    )
    connection = await stack.connect("mysql", config=mariadb.config(name), secret={"password": PASSWORD})
    source = {
        "connection_id": connection["id"],
        "query": "SELECT * FROM t",
        "key": "id",
        "cursor_column": "n",
    }
    sync, endpoint = await to_receiver(stack, source=source, mapping={"n": "n"})
    await succeeds(stack, sync)
    mariadb.run(f"DELETE FROM t WHERE n = 1; UPDATE t SET n = {2**64 - 2} WHERE id = 'b'", name)
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 1
    await succeeds(stack, sync, "sweep")
    assert endpoint.state() == {"A": {"n": 2}, "b": {"n": 2**64 - 2}}
