"""A run fetches only what a checksum cannot vouch for, and no checksum hides anything that is owed."""

import random

import pytest

from app.kit.sql.rows import Layout
from tests.support.scenes import republish
from tests.support.shops import to_receiver
from tests.support.warehouse import warehouse  # noqa: F401

ROWS = 200


@pytest.fixture
def fetched(monkeypatch):
    """The ids of the rows that have left the database."""
    ids, records = [], Layout.records

    def watched(layout, rows):
        ids.extend(row[layout.id] for row in rows)
        return records(layout, rows)

    monkeypatch.setattr(Layout, "records", watched)
    return ids


@pytest.fixture
async def scene(stack, warehouse, fetched):  # noqa: F811
    """A loaded sync, its endpoint, its table, and a function that runs it and returns its counts."""
    connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    await warehouse.db.execute(
        f"CREATE TABLE t AS SELECT id, 0 AS n, id > 10 AS wanted FROM generate_series(1, {ROWS}) id"
    )
    source = {"connection_id": connection["id"], "query": "SELECT * FROM t", "key": "id"}
    sync, endpoint = await to_receiver(stack, source=source, mapping={"n": "n"}, filter="wanted")

    async def run(kind="manual"):
        fetched.clear()
        done = await stack.run(sync, kind)
        assert done["status"] == ("partial" if done["counts"]["rejected"] else "succeeded")
        return {name: n for name, n in done["counts"].items() if n and name != "vendor_calls"}

    await run()
    return sync, endpoint, warehouse.db, run


QUIET = {"read": ROWS, "unchanged": ROWS - 10, "filtered": 10}


async def test_a_quiet_run_fetches_no_row_and_a_sweep_fetches_all(scene, fetched):
    _, _, db, run = scene
    assert (await run(), fetched) == (QUIET, [])
    await db.execute("UPDATE t SET n = 1 WHERE id = 50")
    assert await run() == QUIET | {"unchanged": ROWS - 11, "delivered": 1}
    assert "50" in fetched and len(fetched) < 30
    assert (await run(), fetched) == (QUIET, [])
    assert (await run("sweep"), len(fetched)) == (QUIET, ROWS)


async def test_a_deletion_is_found_though_an_insertion_keeps_the_count(scene, fetched):
    _, endpoint, db, run = scene
    await db.execute("UPDATE t SET id = 999 WHERE id = 50")
    assert await run() == QUIET | {"unchanged": ROWS - 11, "delivered": 1, "removed": 1}
    assert "999" in endpoint.state() and "50" not in endpoint.state()
    assert (await run(), fetched) == (QUIET, [])


async def test_a_rejected_row_is_looked_at_each_time_and_spoils_nothing_for_the_others(scene, fetched):
    _, _, db, run = scene
    await db.execute("INSERT INTO t VALUES (50, 1, true)")
    rejected = QUIET | {"unchanged": ROWS - 11, "rejected": 1}
    assert await run() == rejected
    assert (await run(), fetched) == (rejected, ["50"])


async def test_a_write_that_failed_is_made_though_the_source_is_quiet_since(stack, scene):
    sync, endpoint, db, run = scene
    await db.execute("UPDATE t SET n = 1 WHERE id = 50")
    endpoint.fault("status", status=401, times=1)
    assert (await stack.run(sync))["status"] == "failed"
    await run()
    assert endpoint.state()["50"]["n"] == 1


async def test_a_value_that_a_recheck_wrote_is_undone_when_the_row_goes_back(stack, scene):
    sync, endpoint, db, run = scene
    await db.execute("UPDATE t SET n = 1 WHERE id = 50")
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=["50"])
    await stack.drain()
    assert endpoint.state()["50"]["n"] == 1
    await db.execute("UPDATE t SET n = 0 WHERE id = 50")
    await run()
    assert endpoint.state()["50"]["n"] == 0


async def test_a_new_rule_is_applied_to_rows_that_are_the_same(stack, scene):
    sync, endpoint, _, run = scene
    await republish(stack, sync, mapping={"n": "n + 1"})
    await run()
    assert list(endpoint.state().values()) == [{"n": 1}] * (ROWS - 10)


async def test_an_upgrade_trusts_no_older_checksum(scene, fetched, monkeypatch):
    *_, run = scene
    monkeypatch.setattr("app.engine.run.unchanged.__version__", "a later one")
    assert (await run(), len(fetched)) == (QUIET, ROWS)


async def test_the_endpoint_follows_any_edits(scene):
    _, endpoint, db, run = scene
    for _ in range(12):
        for _ in range(random.randrange(4)):
            id = random.randrange(5, 25)
            edits = [
                f"UPDATE t SET n = {random.randrange(3)} WHERE id = {id}",
                f"UPDATE t SET wanted = NOT wanted WHERE id = {id}",
                f"DELETE FROM t WHERE id = {id}",
                f"INSERT INTO t SELECT {id}, 0, true WHERE {id} NOT IN (SELECT id FROM t)",
            ]
            await db.execute(random.choice(edits))
        assert (await run())["read"] == await db.fetchval("SELECT count(*) FROM t")
        wanted = {str(id): {"n": n} for id, n in await db.fetch("SELECT id, n FROM t WHERE wanted")}
        assert endpoint.state() == wanted
