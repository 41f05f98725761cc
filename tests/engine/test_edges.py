"""Where two rules meet, or a source or a setting is unusual."""

import pytest

from app.engine.ledger import rechecks
from app.engine.pace import SharedPace
from app.engine.queue import ticks
from app.sandbox.shopify import routes
from app.worker import Worker
from tests.support.hooks import push, push_connection
from tests.support.scenes import EVERY, from_csv, succeeds, upload
from tests.support.shops import settled, to_receiver, until

EMAIL = {"email": "email"}


async def open_alerts(stack):
    return [alert["kind"] for alert in (await stack.get("/alerts", state="open"))["items"]]


async def tick(stack, sync):
    await stack.advance(900)
    await stack.drain()
    return (await stack.runs(sync, kind="scheduled"))[0]


def quick_retries(stack, monkeypatch):
    monkeypatch.setattr(stack.rt.settings, "retry_waits", (0.1,) * 4)


@pytest.mark.parametrize("stream", ["customers", "orders"])
async def test_a_sweep_does_not_call_a_shop_empty_whose_records_answer_by_id(stack, stream):
    sync, endpoint = await to_receiver(stack, stream=stream, mapping=EMAIL)
    (stack.shop.add_order if stream == "orders" else stack.shop.add_customer)(email="a@example.com")
    await stack.run(sync)
    stack.shop.fault("empty_all", times=None)
    run = await stack.run(sync, "sweep")
    assert (run["status"], run["read"], len(endpoint.state())) == ("failed", "unreadable", 1)


async def test_recent_orders_that_all_vanish_are_not_believed_until_a_person_sweeps(stack):
    order = stack.shop.add_order(email="a@example.com")
    sync, _ = await to_receiver(stack, stream="orders", mapping=EMAIL, schedule=EVERY)
    await stack.drain()
    stack.shop.delete_order(order)
    assert (await tick(stack, sync))["read"] == "unreadable"
    await stack.advance(2 * 86400)
    await stack.drain()
    assert (await stack.runs(sync, kind="sweep"))[0]["read"] == "unreadable"
    assert await open_alerts(stack) == ["source_unreadable"]

    await stack.post(f"/runs/{(await stack.runs(sync, kind='sweep'))[0]['id']}/cancel")
    assert (await stack.run(sync, "sweep"))["status"] == "succeeded"
    await settled(stack)
    assert [(await tick(stack, sync))["read"] for _ in range(2)] == ["quiet", "quiet"]
    assert await open_alerts(stack) == []


async def test_orders_that_age_out_of_sight_leave_a_quiet_shop(stack):
    stack.shop.configure(scopes=["read_orders", "read_customers"])
    sync, _ = await to_receiver(stack, stream="orders", mapping=EMAIL, schedule=EVERY)
    await stack.drain()
    stack.shop.add_order(email="a@example.com")
    await tick(stack, sync)
    await stack.advance(61 * 86400)
    assert (await tick(stack, sync))["read"] == "quiet"
    assert await open_alerts(stack) == []


async def test_a_change_that_takes_half_an_hour_to_reach_search_arrives_in_a_calm_shop(stack):
    stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack, schedule=EVERY)
    await tick(stack, sync)
    stack.shop.add_customer(lag=1900)
    for _ in range(3):
        await tick(stack, sync)
    assert len(endpoint.state()) == 2


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_an_orders_sync_begins_by_the_shops_clock(stack, monkeypatch, skew):
    format_date = routes.formatdate
    monkeypatch.setattr(routes, "formatdate", lambda now, **how: format_date(now + skew, **how))
    stack.brevo.activate_ecommerce("USD")

    def order(ago):
        at = stack.rt.clock.time() + skew - ago
        return stack.shop.add_order(email="a@example.com", created_at=at, updated_at=at).rpartition("/")[2]

    order(ago=60)
    sync = await stack.published("orders", schedule=EVERY)
    await stack.drain()
    new = order(ago=0)
    await tick(stack, sync)
    records = (await stack.get(f"/syncs/{sync['id']}/records"))["items"]
    assert [(each["id"], each["state"]) for each in records] == [(new, "delivered")]
    assert "/orders/status/batch" not in str(stack.brevo.calls())


async def test_a_steady_stream_of_marks_does_not_keep_a_run_from_ending(stack, monkeypatch):
    customer = stack.shop.add_customer().rpartition("/")[2]
    sync, _ = await to_receiver(stack)
    due, rounds = rechecks.due, iter(range(30))

    async def never_empty(*arguments, **options):
        if next(rounds, None) is not None:
            await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[customer])
        return await due(*arguments, **options)

    monkeypatch.setattr(rechecks, "due", never_empty)
    run = await stack.run(sync)
    assert (run["status"], run["counts"]["delivered"] < 15) == ("succeeded", True)


async def test_a_recheck_reports_its_read_and_leaves_the_schedules_verdict_alone(stack):
    customer = stack.shop.add_customer().rpartition("/")[2]
    sync, _ = await to_receiver(stack)
    await stack.run(sync)

    async def recheck():
        await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[customer])
        await settled(stack)
        return (await stack.runs(sync, kind="recheck"))[0]["read"]

    stack.shop.fault("redacted", times=None)
    assert await recheck() == "unreadable"
    await stack.run(sync)
    stack.shop.clear_faults()
    assert (await recheck(), await open_alerts(stack)) == ("complete", ["source_unreadable"])


async def test_one_tenants_retry_after_does_not_stall_another_on_the_same_url(stack):
    stack.shop.add_customer()
    ours, endpoint = await to_receiver(stack)
    other = await stack.new_workspace()
    theirs, _ = await to_receiver(other)
    endpoint.fault("rate_limited", seconds=3600)
    for tenant, sync, status in ((stack, ours, "waiting"), (other, theirs, "succeeded")):
        await tenant.start(sync)
        await tenant.drain()
        assert (await tenant.runs(sync))[0]["status"] == status


@pytest.mark.parametrize("end", ["shop", "brevo"])
async def test_short_retry_waits_shorten_the_pauses_inside_an_attempt(stack, monkeypatch, clock, end):
    quick_retries(stack, monkeypatch)
    stack.shop.add_customer()
    sync = await stack.published()
    getattr(stack, end).fault("status", status=503, times=None)
    # Without quotas, every pause is a retry's.
    monkeypatch.setattr(SharedPace, "call", lambda pace, *_, call=SharedPace.call: call(pace))
    clock.pauses.clear()
    run = await stack.run(sync)
    assert (run["status"], run["attempt"]) == ("failed", 5)
    assert set(clock.pauses) == {0.1}


async def test_what_a_failed_run_left_is_taken_up_at_the_pace_of_the_retry_waits(stack, monkeypatch):
    quick_retries(stack, monkeypatch)
    connection = await push_connection(stack)
    _, endpoint = await to_receiver(
        stack, source={"connection_id": connection, "key": "id"}, mapping={"id": "id"}
    )
    endpoint.fault("status", status=503, times=None)
    await push(stack, connection, [{"id": "1"}])
    await settled(stack)
    endpoint.clear_faults()
    await stack.advance(6)
    await stack.drain()
    assert list(endpoint.state()) == ["1"]


async def test_marks_go_as_soon_as_a_paused_sync_is_published_again(stack):
    customer = stack.shop.add_customer().rpartition("/")[2]
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("status", status=401)
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[customer])
    await stack.drain()
    await stack.post(f"/syncs/{sync['id']}/pause")
    await stack.publish(sync)
    await stack.drain()
    assert list(endpoint.state()) == [customer]


async def test_changing_the_policy_does_not_move_the_next_run(stack):
    sync = await stack.published(schedule=EVERY)
    await stack.drain()
    due = (await stack.sync(sync))["next_run_at"]
    await stack.api.patch(f"/syncs/{sync['id']}", json={"policy": {"empty_runs": 3}})
    assert (await stack.sync(sync))["next_run_at"] == due


async def test_a_drain_starts_what_became_due_by_a_run_that_ended_while_it_looked(stack, monkeypatch):
    stack.shop.seed_customers(5)
    sync, endpoint = await to_receiver(stack)
    stack.shop.fault("missing_record", times=None)
    endpoint.fault("hang")
    await stack.start(sync)
    worker, start_due = Worker(stack.rt), ticks.start_due

    async def outlasts_the_run(rt):
        started = await start_due(rt)
        if endpoint.held():
            endpoint.release()
            await until(lambda: not worker.running)
        return started

    monkeypatch.setattr(ticks, "start_due", outlasts_the_run)
    await worker.drain()
    assert [run["kind"] for run in await stack.runs(sync)] == ["sweep", "manual"]


async def test_a_whole_read_finds_a_deletion_whose_last_write_it_took_over_from_a_dead_run(stack):
    source = await from_csv(stack, "id,name\n1,Kept\n2,Deleted\n")
    sync, endpoint = await to_receiver(stack, source=source, mapping={"name": "name"})
    endpoint.fault("hang", when="after")
    dead = await stack.start(sync)
    worker = Worker(stack.rt)
    await worker.claim()
    await until(endpoint.held)
    await stack.advance(901)
    await Worker(stack.rt).reap()
    await worker.close()
    await stack.post(f"/runs/{dead['id']}/cancel")
    await upload(stack, source, "id,name\n1,Kept\n")
    await succeeds(stack, sync)
    assert list(endpoint.state()) == ["1"]
