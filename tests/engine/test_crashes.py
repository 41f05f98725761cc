"""A real process is killed at each step of a write's way, and the list ends up exact."""

import asyncio
import signal
from functools import partial

import pytest

from app.sandbox.service import ServiceProcess
from app.worker import Worker
from tests.support.databases import WAITING_FOR_A_LOCK, statements_ended
from tests.support.links import ADMIN_TOKEN, SECRET_KEY
from tests.support.scenes import EVERY, fired, short, written
from tests.support.shops import exact, settled, subscribed, to_receiver, until

BLOCKED = f"{WAITING_FOR_A_LOCK} AND query LIKE '%WITH proof%'"


@pytest.fixture
async def service(sandbox, database, tmp_path):
    process = ServiceProcess(
        sandbox,
        tmp_path / "log",
        database_url=database,
        secret_key=SECRET_KEY,
        admin_token=ADMIN_TOKEN,
        role="worker",
    )
    yield process
    process.stop(signal.SIGKILL)


async def at_the_vendor(stack, service, route, when, after=0):
    stack.brevo.fault("hang", match=route, when=when, after=after)
    await asyncio.to_thread(service.start)
    await until(stack.brevo.held)
    service.stop(signal.SIGKILL)
    stack.brevo.release()
    await statements_ended(stack.rt.db.pool)


async def lease_runs_out(stack):
    await stack.advance(901)
    await Worker(stack.rt).reap()


async def at_the_database(stack, service, table, commits):
    """Its statement waits for our lock. Left alone it still commits, as one sent just before a crash does."""
    pool = stack.rt.db.pool
    async with stack.rt.db.transaction() as sql:
        await sql.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        await sql.execute(f"LOCK {table} IN SHARE MODE")
        await asyncio.to_thread(service.start)
        pid = await until(lambda: pool.fetchval(BLOCKED))
        service.stop(signal.SIGKILL)
        if not commits:
            await pool.execute("SELECT pg_terminate_backend($1, 60000)", pid)
    await statements_ended(pool)


@pytest.mark.parametrize(
    ("customers", "kill", "where", "repeats"),
    [
        pytest.param(5, at_the_database, ("reservations", True), False, id="reserved, not written"),
        pytest.param(5, at_the_vendor, ("POST /contacts ", "after"), True, id="written, no answer"),
        pytest.param(400, at_the_vendor, ("POST /contacts/import", "after"), False, id="imported, no handle"),
        pytest.param(400, at_the_vendor, ("GET /contacts ", "before"), False, id="reading Brevo"),
        pytest.param(5, at_the_database, ("cursors", False), True, id="confirmed, not completed"),
        pytest.param(400, at_the_database, ("ledger", True), False, id="completed with its cursor"),
    ],
)
async def test_the_list_is_exact_after_a_kill(stack, service, customers, kill, where, repeats):
    stack.shop.seed_customers(customers, subscribed=1)
    sync = await stack.published(schedule={"every_seconds": 3600})
    await kill(stack, service, *where)

    await lease_runs_out(stack)
    await settled(stack)
    (run,) = await stack.runs(sync, kind="scheduled")
    assert (run["status"], run["attempts"][0]["error"]["code"]) == ("succeeded", "lease_lost")
    assert run["counts"]["delivered"] == customers
    assert exact(stack)
    writes = len(stack.brevo.writes())
    assert writes <= 2 * customers if repeats else writes == customers

    await stack.run(sync, from_start=True)
    assert len(stack.brevo.writes()) == writes


async def test_sigterm_hands_the_run_back_at_once(stack, service):
    stack.shop.seed_customers(5, subscribed=1)
    run = await stack.start(await stack.published())
    stack.brevo.fault("hang", match="POST /contacts ")
    await asyncio.to_thread(service.start)
    await until(stack.brevo.held)
    assert await asyncio.to_thread(service.stop) == 0
    assert (await stack.get(f"/runs/{run['id']}"))["status"] == "queued"
    run = await stack.finish(run)
    assert (run["status"], run["attempt"], exact(stack)) == ("succeeded", 1, True)


async def test_a_crash_creates_no_contact_for_people_who_had_unsubscribed(stack, service):
    stack.shop.seed_customers(1000)
    await stack.published(schedule={"every_seconds": 3600})
    await at_the_vendor(stack, service, "POST /contacts/import", "after")
    await lease_runs_out(stack)
    await settled(stack)
    assert exact(stack)
    assert len(stack.brevo.writes()) == stack.brevo.count_contacts() == len(subscribed(stack.shop))
    assert stack.brevo.calls()["routes"].get("GET /contacts/{identifier}", 0) < 10


async def test_600_records_with_one_timestamp_all_arrive_with_a_kill_after_every_page(stack, service):
    moment = stack.rt.clock.time() - 7200
    ids = {short(stack.shop.add_customer(updated_at=moment)) for _ in range(600)}
    sync, endpoint = await to_receiver(stack, batching={"batch_size": 250, "concurrency": 1})
    run = await stack.start(sync)

    async def has_landed(count):
        return (await stack.get(f"/runs/{run['id']}"))["counts"]["delivered"] == count

    for count in (250, 500):
        endpoint.fault("hang", when="after", after=1)
        await asyncio.to_thread(service.start)
        await until(endpoint.held)
        # A page is sent while the one before it is still being settled.
        await until(partial(has_landed, count))
        service.stop(signal.SIGKILL)
        endpoint.release()
        await statements_ended(stack.rt.db.pool)
        await lease_runs_out(stack)
    run = await stack.finish(run)
    assert (run["status"], run["attempt"], run["read"]) == ("succeeded", 3, "complete")
    arrived = endpoint.records()
    assert {each["id"] for each in arrived} == ids
    # The two pages whose answers died with their process came again, under their keys.
    assert (len(arrived), len({each["key"] for each in arrived})) == (600 + 250 + 100, 600)


async def test_order_history_survives_a_kill_in_its_read_back_and_an_hour_without_quota(stack, service):
    stack.brevo.activate_ecommerce("USD")
    first = stack.rt.clock.time() - 30 * 86_400
    past = [stack.shop.add_order(email="past@example.com", created_at=first + 60 * n) for n in range(150)]
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    history = await stack.start(sync)
    await at_the_vendor(stack, service, "GET /orders", "before", after=1)

    stack.brevo.configure(unlimited=False)
    stack.brevo.exhaust("other", seconds=3500)
    live = short(stack.shop.add_order(email="live@example.com"))
    await lease_runs_out(stack)
    await stack.drain()
    assert fired(stack) == [live]
    assert (await stack.get(f"/runs/{history['id']}"))["status"] == "waiting"

    history = await stack.finish(history)
    assert (history["status"], history["attempt"], history["counts"]["delivered"]) == ("succeeded", 2, 150)
    assert sorted(write["id"] for write in written(stack, "order")) == sorted([*map(short, past), live])
    assert fired(stack) == [live]
