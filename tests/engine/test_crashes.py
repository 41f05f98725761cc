"""A real process is killed at each step of a write's way, and the list ends up exact."""

import asyncio
import signal

import pytest

from app.sandbox.service import ServiceProcess
from app.worker import Worker
from tests.support.databases import WAITING_FOR_A_LOCK, statements_ended
from tests.support.links import ADMIN_TOKEN, SECRET_KEY
from tests.support.shops import exact, settled, subscribed, until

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


async def at_the_vendor(stack, service, route, when):
    stack.brevo.fault("hang", match=route, when=when)
    await asyncio.to_thread(service.start)
    await until(stack.brevo.held)
    service.stop(signal.SIGKILL)
    stack.brevo.release()
    await statements_ended(stack.rt.db.pool)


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

    await stack.advance(901)
    await Worker(stack.rt).reap()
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
    await stack.advance(901)
    await Worker(stack.rt).reap()
    await settled(stack)
    assert exact(stack)
    assert len(stack.brevo.writes()) == stack.brevo.count_contacts() == len(subscribed(stack.shop))
    assert stack.brevo.calls()["routes"].get("GET /contacts/{identifier}", 0) < 10
