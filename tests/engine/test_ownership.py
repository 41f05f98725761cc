"""Rules 3 and 6: a run proves its lease and its publication before every write."""

import asyncio
from dataclasses import replace
from uuid import uuid4

import pytest

from app.db.database import open_database
from app.engine.queue import reaper, runs
from app.worker import Worker
from tests.support.databases import SESSIONS
from tests.support.shops import to_receiver, until

ONE_BY_ONE = {"batch_size": 2, "concurrency": 1}


@pytest.fixture
async def mid_run(stack):
    """A run of ten records whose second batch is held at the destination."""
    stack.shop.seed_customers(10)
    sync, endpoint = await to_receiver(stack, batching=ONE_BY_ONE)
    endpoint.fault("hang", after=1)
    run = await stack.start(sync)
    worker = Worker(stack.rt)
    await worker.heartbeat()
    await worker.claim()
    await until(endpoint.held)

    async def go_on():
        endpoint.release()
        await until(lambda: not worker.running)
        return await stack.get(f"/runs/{run['id']}")

    yield sync, endpoint, run, go_on, worker
    await worker.close()


async def test_a_run_that_lost_its_lease_writes_nothing_more_and_completes_nothing(stack, mid_run):
    _, endpoint, run, go_on, _ = mid_run
    await until(lambda: stack.rt.db.pool.fetchval("SELECT count(*) = 2 FROM ledger"))
    await stack.advance(901)
    stopped = await go_on()
    assert stopped["error"]["code"] == "lease_lost"
    assert "twice" in stopped["error"]["message"]
    assert len(endpoint.records()) == 4
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger") == 2

    resumed = await stack.finish(run)
    assert (resumed["status"], resumed["attempt"], resumed["counts"]["read"]) == ("succeeded", 2, 10)
    assert resumed["attempts"][0]["error"]["code"] == "lease_lost"
    assert (len(endpoint.records()), len({each["key"] for each in endpoint.records()})) == (12, 10)


async def test_a_run_whose_sync_was_edited_writes_nothing_more(stack, mid_run):
    sync, endpoint, _, go_on, _ = mid_run
    await stack.api.patch(
        f"/syncs/{sync['id']}", json={"rule": sync["rule"] | {"filter": "orders_count > 1"}}
    )
    run = await go_on()
    assert (run["status"], run["attempt"], run["error"]["code"]) == ("failed", 1, "publication_invalid")
    assert len(endpoint.records()) == run["counts"]["delivered"] == 4


async def test_a_run_whose_connection_points_at_another_account_writes_nothing_more(stack, mid_run):
    sync, endpoint, _, go_on, _ = mid_run
    other = {"config": {"shop": "other"}, "secret": {"access_token": "shpat_other"}}
    await stack.api.patch(f"/connections/{sync['rule']['source']['connection_id']}", json=other)
    run = await go_on()
    assert (run["status"], run["attempt"], run["error"]["code"]) == ("failed", 1, "connection_invalid")
    assert len(endpoint.records()) == 4
    assert (await stack.run(sync))["error"]["code"] == "connection_invalid"


async def test_a_new_secret_for_the_same_account_keeps_the_publication(stack):
    stack.shop.seed_customers(3, subscribed=1)
    sync = await stack.published()
    stack.brevo.add_key("second-key")
    connection = await stack.connection_id("brevo")
    await stack.api.patch(f"/connections/{connection}", json={"secret": {"api_key": "second-key"}})
    stack.brevo.revoke_key("sandbox-key")
    assert (await stack.run(sync))["counts"]["delivered"] == 3


@pytest.mark.parametrize("action", ["cancel", "pause"])
async def test_a_run_stops_after_the_batch_in_flight_and_stays_cancelled(stack, mid_run, action):
    sync, endpoint, run, go_on, _ = mid_run
    await stack.post(f"/runs/{run['id']}/cancel" if action == "cancel" else f"/syncs/{sync['id']}/pause")
    run = await go_on()
    assert (run["status"], run["counts"]["delivered"]) == ("cancelled", 4)
    await stack.advance(3600)
    await stack.drain()
    assert len(endpoint.records()) == 4


async def test_a_second_run_is_skipped_and_does_not_queue(stack, mid_run):
    sync, _, _, go_on, _ = mid_run
    second = await stack.start(sync, "sweep")
    assert (second["status"], second["error"]["code"]) == ("skipped", "already_running")
    assert (await go_on())["status"] == "succeeded"


async def test_a_silent_process_loses_its_runs_but_not_straight_after_an_outage(stack, mid_run, clock):
    await clock.stop()
    run = mid_run[2]
    other = Worker(stack.rt)
    await other.heartbeat()
    await stack.advance(120)
    for seconds, status in ((0, "running"), (20, "running"), (20, "running"), (10, "queued")):
        await stack.advance(seconds)
        await other.heartbeat()
        await other.reap()
        assert (await stack.get(f"/runs/{run['id']}"))["status"] == status


async def test_a_closing_worker_hands_its_runs_back_and_spends_no_attempt(stack, mid_run):
    _, endpoint, run, _, worker = mid_run
    await worker.close()
    assert (await stack.get(f"/runs/{run['id']}"))["status"] == "queued"
    run = await stack.finish(run)
    assert (run["status"], run["attempt"], len(endpoint.state())) == ("succeeded", 1, 10)


async def test_a_persons_run_gives_way_to_a_tick_and_goes_on_afterwards(stack, monkeypatch):
    monkeypatch.setattr("app.engine.run.runner._LOOK_UP_SECONDS", 0)
    stack.shop.seed_customers(2000)
    schedule = {"cron": "0 9 1 7 *"}
    sync, endpoint = await to_receiver(
        stack, batching={"batch_size": 250, "concurrency": 1}, schedule=schedule
    )
    endpoint.fault("hang", after=1)
    manual = await stack.start(sync)
    draining = asyncio.create_task(stack.drain())
    await until(endpoint.held)
    await stack.api.patch(f"/syncs/{sync['id']}", json={"schedule": {"every_seconds": 900}})
    await until(lambda: stack.runs(sync, kind="scheduled"))
    endpoint.release()
    await draining
    (tick,) = await stack.runs(sync, kind="scheduled")
    manual = await stack.get(f"/runs/{manual['id']}")
    assert (tick["status"], manual["status"], manual["attempt"]) == ("succeeded", "succeeded", 1)
    assert tick["finished_at"] < manual["finished_at"]
    assert len(endpoint.records()) == 2000


async def test_many_workers_make_one_run_of_each_tick(stack):
    syncs = [await stack.published(schedule={"every_seconds": 900}) for _ in range(3)]
    await asyncio.gather(*(stack.drain() for _ in range(4)))
    for sync in syncs:
        assert [run["status"] for run in await stack.runs(sync)] == ["succeeded"]


@pytest.mark.settings(max_runs=4)
async def test_a_tenant_whose_vendor_hangs_leaves_room_for_another(stack):
    stack.shop.add_customer()
    for _ in range(4):
        sync, endpoint = await to_receiver(stack)
        await stack.start(sync)
    endpoint.fault("hang", times=None)
    worker = Worker(stack.rt)
    while await worker.claim():
        pass
    other = await stack.new_workspace()
    run = await other.start((await to_receiver(other, "healthy"))[0])
    assert await worker.claim() == 1

    async def succeeded():
        return (await other.get(f"/runs/{run['id']}"))["status"] == "succeeded"

    await until(succeeded)
    await worker.close()


async def test_a_dead_process_loses_its_runs_within_seconds_and_a_frozen_one_does_not(stack, database, clock):
    await clock.stop()
    run = await stack.start(await stack.published())
    heir, holder = Worker(stack.rt), uuid4()

    async def status_after(seconds):
        await stack.advance(seconds)
        await heir.heartbeat()
        await heir.reap()
        return (await stack.get(f"/runs/{run['id']}"))["status"]

    async with open_database(database, pool_size=1, name="holder") as db:
        await reaper.beat(replace(stack.rt, db=db), holder, after_outage=False)
        await runs.claim(db.pool, holder, 1, 900)
        assert await status_after(10) == "running"
        await reaper.beat(replace(stack.rt, db=db), holder, after_outage=False)
    gone = f"SELECT NOT EXISTS (SELECT {SESSIONS} AND application_name = 'holder')"
    await until(lambda: stack.rt.db.pool.fetchval(gone))
    assert await status_after(2) == "running", "it may only have lost its connections"
    await stack.advance(1)
    assert await reaper.reap(stack.rt, heir.id, calm=False) == []
    assert await status_after(0) == "queued"


async def test_a_locked_sync_does_not_hold_up_the_runs_that_end_with_its_own(stack):
    (locked, _), (free, _) = await to_receiver(stack), await to_receiver(stack)
    stack.shop.fault("hang", times=2)
    started = [await stack.start(sync) for sync in (locked, free)]
    draining = asyncio.create_task(stack.drain())
    await until(lambda: stack.shop.held() == 2)
    async with stack.rt.db.transaction() as sql:
        await sql.execute("SELECT FROM syncs WHERE id = $1 FOR NO KEY UPDATE", locked["id"])
        stack.shop.release()
        await until(lambda: stack.runs(free, status="succeeded"))
        assert (await stack.get(f"/runs/{started[0]['id']}"))["status"] == "running"
    await draining
    assert await stack.runs(locked, status="succeeded")
