"""Rule 4: retry what passes, stop what lasts. And rule 2's doubts and rejections."""

import pytest

from tests.support.scenes import EVERY
from tests.support.shops import exact, record, settled, to_receiver


def keys(endpoint, identifier):
    return [each["key"] for each in endpoint.records() if identifier.endswith(f"/{each['id']}")]


async def test_a_failing_run_gets_five_attempts_with_growing_waits(stack):
    sync = await stack.published()
    stack.shop.fault("unavailable", times=None)
    run = await stack.start(sync)
    waits = []
    for _ in range(4):
        await stack.drain()
        query = "SELECT extract(epoch FROM available_at - clock())::float8 FROM runs"
        waits.append(await stack.rt.db.pool.fetchval(query))
        await stack.advance(waits[-1] + 0.1)
    assert [round(wait / 60) for wait in waits] == [1, 2, 4, 8]
    run = await stack.finish(run)
    assert (run["status"], run["attempt"], len(run["attempts"])) == ("failed", 5, 5)
    assert (run["read"], run["error"]["code"]) == ("unreadable", "source_unreadable")


async def test_five_failed_runs_pause_the_sync_and_publishing_restarts_it(stack):
    stack.shop.seed_customers(5)
    sync = await stack.published()
    stack.shop.fault("unauthorized", times=None)
    for _ in range(4):
        run = await stack.run(sync)
        assert (run["attempt"], run["error"]["code"]) == (1, "connection_invalid")
    await stack.run(sync, "test")
    assert (await stack.sync(sync))["state"] == "active"
    await stack.run(sync)
    paused = await stack.sync(sync)
    assert (paused["state"], paused["last_error"]["code"]) == ("paused", "connection_invalid")
    stack.shop.clear_faults()
    assert (await stack.publish(sync))["version"] == 1
    assert (await stack.run(sync))["status"] == "succeeded"
    assert exact(stack)


async def test_one_success_resets_the_count(stack):
    sync = await stack.published()
    stack.shop.fault("unauthorized", times=None)
    await stack.run(sync)
    assert (await stack.sync(sync))["consecutive_failures"] == 1
    stack.shop.clear_faults()
    await stack.run(sync)
    assert (await stack.sync(sync))["consecutive_failures"] == 0


@pytest.mark.parametrize("seconds", [1, 3000])
async def test_a_rate_limit_is_obeyed_and_spends_no_attempt(stack, seconds):
    stack.shop.seed_customers(4, subscribed=1)
    sync = await stack.published()
    stack.brevo.fault("rate_limited", seconds=seconds, match="POST /contacts ")
    before = stack.rt.clock.time()
    run = await stack.run(sync)
    assert (run["status"], run["attempt"], run["counts"]["delivered"]) == ("succeeded", 1, 4)
    assert stack.rt.clock.time() - before >= seconds
    assert exact(stack)


async def test_a_long_wait_frees_the_worker_and_says_why(stack):
    stack.shop.seed_customers(2, subscribed=1)
    sync = await stack.published()
    stack.brevo.fault("rate_limited", seconds=3000, match="POST /contacts ")
    run = await stack.start(sync)
    await stack.drain()
    run = await stack.get(f"/runs/{run['id']}")
    assert run["status"] == "waiting"
    assert "rate limit" in str(run)


async def test_cursor_stays_when_a_write_is_in_doubt_and_the_retry_has_the_same_key(stack):
    customer = stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("drop", when="after")
    run = await stack.start(sync)
    await stack.drain()
    assert (await record(stack, sync, customer))["state"] == "in_doubt"
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM cursors") == 0
    run = await stack.finish(run)
    assert (run["status"], run["attempt"], run["counts"]["delivered"]) == ("succeeded", 2, 1)
    first, second = keys(endpoint, customer)
    assert first == second
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM rechecks") == 0


async def test_a_value_that_goes_a_b_a_is_three_writes_with_three_keys(stack):
    customer = stack.shop.add_customer(first_name="A")
    sync, endpoint = await to_receiver(stack)
    for name in "ABA":
        stack.shop.update_customer(customer, first_name=name)
        await stack.run(sync)
    assert len(set(keys(endpoint, customer))) == 3
    versions = [each["version"] for each in endpoint.records()]
    assert versions == sorted(set(versions))


async def test_a_late_write_on_top_of_a_newer_one_is_repaired_by_the_sweep(stack):
    customer = stack.shop.add_customer(first_name="Old")
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("late", seconds=600)
    await stack.run(sync)
    stack.shop.update_customer(customer, first_name="New")
    await stack.run(sync)
    await stack.advance(600)
    assert [data["name"] for data in endpoint.state().values()] == ["Old"]
    await stack.run(sync, "sweep")
    assert [data["name"] for data in endpoint.state().values()] == ["New"]
    assert (await stack.run(sync, "sweep"))["counts"]["delivered"] == 0


async def test_a_rejected_record_blocks_nobody_and_arrives_once_the_cause_is_fixed(stack):
    bad, _ = stack.shop.add_customer(), stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack, schedule=EVERY)
    endpoint.reject([bad.rpartition("/")[2]], "unknown region")
    await stack.drain()
    (run,) = await stack.runs(sync)
    assert (run["status"], run["counts"]["delivered"], run["counts"]["rejected"]) == ("partial", 1, 1)
    assert "unknown region" not in run["error"]["message"]
    (parked,) = await stack.every(f"/syncs/{sync['id']}/records", state="rejected")
    assert "unknown region" in parked["reason"]

    tries = []
    for _ in range(8):
        await stack.advance(61)
        await stack.drain()
        tries.append(endpoint.stats()["rejected"])
    assert tries == [2, 2, 3, 3, 3, 3, 4, 4]

    endpoint.accept_all()
    await stack.advance(600)
    await stack.drain()
    assert (await record(stack, sync, bad))["state"] == "delivered"


async def test_a_persons_run_tries_rejected_records_at_once(stack):
    bad = stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    endpoint.reject([bad.rpartition("/")[2]])
    assert (await stack.run(sync))["status"] == "partial"
    endpoint.accept_all()
    run = await stack.run(sync)
    assert (run["status"], run["counts"]["delivered"], run["counts"]["read"]) == ("succeeded", 1, 1)


async def test_a_large_batch_rejected_for_one_reason_fails_the_run_and_blames_no_record(stack):
    stack.shop.seed_customers(120)
    sync, endpoint = await to_receiver(stack)
    endpoint.reject([each["id"].rpartition("/")[2] for each in stack.shop.customers()], "table is locked")
    run = await stack.run(sync)
    assert (run["status"], run["error"]["code"]) == ("failed", "destination_unavailable")
    assert "for one reason" in run["error"]["message"] and "locked" not in run["error"]["message"]
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger") == 0
    endpoint.accept_all()
    assert (await stack.run(sync))["counts"]["delivered"] == 120


async def test_a_401_mid_run_keeps_what_was_confirmed_and_blames_no_record(stack):
    stack.shop.seed_customers(3, subscribed=1)
    sync = await stack.published()
    stack.brevo.fault("unrecognised_ip", times=None, match="POST /contacts ", after=1)
    run = await stack.run(sync)
    assert (run["status"], run["error"]["code"]) == ("failed", "connection_invalid")
    assert (run["counts"]["delivered"], run["counts"]["rejected"]) == (1, 0)
    assert "IP" in run["error"]["message"]
    stack.brevo.clear_faults()
    assert (await stack.run(sync))["counts"]["delivered"] == 2


async def test_rows_that_an_import_drops_are_sent_again(stack):
    stack.shop.seed_customers(400, subscribed=1)
    sync = await stack.published()
    stack.brevo.fault("dropped_rows", every=50)
    run = await stack.run(sync)
    assert (run["status"], run["counts"]["delivered"]) == ("succeeded", 400)
    assert exact(stack)


async def test_a_newer_value_waits_for_a_pending_import_and_a_withdrawal_does_not(stack):
    stack.shop.seed_customers(400, subscribed=1)
    edited, leaving = stack.shop.customers()[:2]
    sync = await stack.published()
    stack.brevo.fault("slow_import", seconds=3600)
    run = await stack.start(sync)
    await stack.drain()
    assert (await record(stack, sync, edited["id"]))["state"] == "pending"

    stack.shop.update_customer(edited["id"], first_name="Newer")
    stack.shop.update_customer(leaving["id"], email_state="UNSUBSCRIBED")
    ids = [each["id"].rpartition("/")[2] for each in (edited, leaving)]
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=ids)
    await stack.drain()
    assert stack.brevo.contact(edited["email"]) is None
    assert not stack.brevo.contact(leaving["email"])["mailable"]

    await stack.advance(3600)
    assert (await stack.finish(run))["status"] == "succeeded"
    await settled(stack)
    assert stack.brevo.contact(edited["email"])["attributes"]["FIRSTNAME"] == "Newer"
    assert not stack.brevo.contact(leaving["email"])["mailable"]
    assert exact(stack)


async def test_a_pending_import_is_resolved_after_its_run_is_cancelled(stack):
    stack.shop.seed_customers(400, subscribed=1)
    sync = await stack.published()
    stack.brevo.fault("slow_import", seconds=3600)
    run = await stack.start(sync)
    await stack.drain()
    await stack.post(f"/runs/{run['id']}/cancel")
    await stack.advance(4000)
    await settled(stack)
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger WHERE state = 'delivered'") == 400
    assert len(stack.brevo.processes()) == 1
