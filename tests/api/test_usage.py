import asyncpg
from alembic import command
from sqlalchemy import NullPool

from app.db.database import sqlalchemy_engine
from app.db.migrate import alembic_config, migrate
from app.engine.queue.history.usage import count
from app.engine.queue.runs import claim
from app.jobs import Timetable
from tests.support.databases import scratch_database
from tests.support.shops import to_receiver
from tests.support.stack import ok, refused

DAY = 86400


def figures(item):
    return item["runs"], item["delivered"], item["vendor_calls"]


def of_runs(*runs):
    return len(runs), *(sum(run["counts"][name] for run in runs) for name in ("delivered", "vendor_calls"))


async def test_usage_is_by_day_and_sync_and_outlives_runs_syncs_and_workspaces(stack):
    stack.shop.seed_customers(5, subscribed=1)
    other = await stack.new_workspace()
    sync, theirs = await stack.published(), await other.published(name="Theirs")
    first = await stack.start(sync)
    assert (await stack.start(sync))["status"] == "skipped"
    first, second, their_run = await stack.finish(first), await stack.run(sync), await other.run(theirs)
    await stack.post(f"/syncs/{sync['id']}/pause")
    await other.post(f"/syncs/{theirs['id']}/pause", everything=True)
    await stack.advance(2 * DAY)
    stack.shop.add_customer()
    later = await stack.run(await stack.publish(sync))

    usage = await stack.get("/usage")
    new, old = usage["items"]
    assert figures(old) == of_runs(first, second) and old["delivered"] == 5
    assert figures(usage["totals"]) == of_runs(*await stack.runs(sync, status="succeeded"))
    assert (new["day"], new["sync_name"]) == (later["finished_at"][:10], "Test sync")
    assert await stack.every("/usage", limit=1) == [new, old]
    assert (await stack.get("/usage", to=old["day"]))["items"] == [old]
    assert figures((await stack.get("/usage", **{"from": new["day"]}))["totals"]) == figures(new)
    refused(await stack.api.get("/usage", params={"from": new["day"], "to": old["day"]}), 422)

    await stack.advance(40 * DAY)
    await Timetable(stack.rt)._prune()
    assert await stack.runs(sync) == []
    ok(await stack.api.delete(f"/syncs/{sync['id']}"))
    assert await stack.get("/usage") == usage

    ok(await stack.operator.delete(other.path))
    everyone = ok(await stack.operator.get("/v1/admin/usage"))["items"]
    (kept,) = ok(await stack.operator.get("/v1/admin/usage", params={"workspace_id": other.workspace_id}))[
        "items"
    ]
    assert kept in everyone and len(everyone) == 3
    assert (figures(kept), kept["sync_name"]) == (of_runs(their_run), None)


async def test_a_run_that_is_held_and_goes_on_counts_once(stack):
    stack.shop.seed_customers(5, subscribed=1)
    sync, _ = await to_receiver(stack, limits={"max_writes": 2})
    held = await stack.run(sync)
    assert held["status"] == "held"
    assert figures((await stack.get("/usage"))["totals"]) == of_runs(held)
    run = await stack.finish(await stack.post(f"/runs/{held['id']}/approve"))
    assert figures((await stack.get("/usage"))["totals"]) == of_runs(run)
    assert run["counts"]["delivered"] == 5


async def test_deleting_a_sync_under_its_run_keeps_what_the_run_had_done(stack):
    sync = await stack.published()
    run = await stack.start(sync)
    pool = stack.rt.db.pool
    assert await claim(pool, run["id"], 4, 60)
    await pool.execute("""UPDATE runs SET tally = '{"counts": {"delivered": 7, "vendor_calls": 3}}'""")
    ok(await stack.api.delete(f"/syncs/{sync['id']}"))
    assert figures((await stack.get("/usage"))["totals"]) == (1, 7, 3)


_RELEASED_RUNS = """
WITH workspace AS (INSERT INTO workspaces (name, key) VALUES ('Old', '') RETURNING id),
sync AS (INSERT INTO syncs (workspace_id, name, rule) SELECT id, 'Old', '{}' FROM workspace RETURNING *)
INSERT INTO runs (workspace_id, sync_id, version, kind, status, started_at, finished_at, tally)
SELECT workspace_id, id, 1, 'manual', status, started::timestamptz, finished::timestamptz,
    '{"counts": {"delivered": 4, "vendor_calls": 2}}'
FROM sync, (VALUES
    ('succeeded', '2026-03-01 10:00Z', '2026-03-01 10:01Z'),
    ('failed', '2026-03-01 11:00Z', '2026-03-01 11:01Z'),
    ('skipped', NULL, '2026-03-01 11:00Z'),
    ('waiting', '2026-03-02 09:00Z', NULL)
) AS kept (status, started, finished)
"""


async def test_an_upgrade_counts_the_runs_that_are_kept(postgres_server):
    async with scratch_database(postgres_server) as dsn:
        async with sqlalchemy_engine(dsn, poolclass=NullPool).begin() as connection:
            await connection.run_sync(lambda plain: command.upgrade(alembic_config(plain), "0001"))
        sql = await asyncpg.connect(dsn)
        try:
            await sql.execute(_RELEASED_RUNS)
            await migrate(dsn)
            await count(sql, [await sql.fetchval("SELECT id FROM runs WHERE status = 'waiting'")])
            rows = await sql.fetch("SELECT day::text, runs, delivered, vendor_calls FROM usage ORDER BY day")
        finally:
            await sql.close()
    assert list(map(tuple, rows)) == [("2026-03-01", 2, 8, 4), ("2026-03-02", 1, 4, 2)]
