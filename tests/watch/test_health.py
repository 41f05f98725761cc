"""`healthy` means that nothing is known to be wrong, and nothing falls between two runs."""

import pytest

from tests.support.scenes import EVERY, add_people, listed, orders, short, succeeds
from tests.support.shops import settled, to_receiver
from tests.support.stack import ok, refused

YEARLY = {"cron": "0 0 29 2 *"}
no_retries = pytest.mark.settings(retry_waits=())


async def status(watch, sync):
    return (await watch.health(sync))["status"]


async def edit(stack, sync, **changes):
    return ok(await stack.api.patch(f"/syncs/{sync['id']}", json=changes))


async def change_interval(stack, sync):
    await edit(stack, sync, schedule=YEARLY)


async def change_policy(stack, sync):
    await edit(stack, sync, policy={"pause_after_failures": 50})


async def pause_and_resume(stack, sync):
    await stack.post(f"/syncs/{sync['id']}/pause")
    await stack.publish(sync)


async def publish_another_rule(stack, sync):
    await edit(stack, sync, rule=sync["rule"] | {"mapping": {"surname": "last_name"}})
    await stack.publish(sync)


async def pass_a_test(stack, sync):
    await succeeds(stack, sync, "test")


async def pass_with_a_limit(stack, sync):
    await succeeds(stack, sync, limit=1)


@no_retries
@pytest.mark.parametrize(
    "act",
    [change_interval, change_policy, pause_and_resume, publish_another_rule, pass_a_test, pass_with_a_limit],
)
async def test_only_a_whole_run_turns_a_failing_sync_green(stack, watch, act):
    add_people(stack.shop, "person", 2)
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("status", times=None, status=503)
    assert (await stack.run(sync))["status"] == "failed"
    endpoint.clear_faults()

    await act(stack, sync)
    assert await status(watch, sync) in ("failing", "warning")
    await succeeds(stack, sync)
    assert await status(watch, sync) == "healthy"


async def test_a_failed_first_attempt_shows_and_cancelling_it_hides_nothing(stack, watch):
    stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("status", times=None, status=503)
    run = await stack.start(sync)
    await stack.drain()
    assert (await stack.get(f"/runs/{run['id']}"))["status"] == "waiting"
    assert await status(watch, sync) == "failing"

    await stack.post(f"/runs/{run['id']}/cancel")
    health = await watch.health(sync)
    assert health["status"] == "warning" and "A manual run stopped before its end" in health["summary"]


async def test_a_cancelled_hold_is_owed_until_a_run_gets_through(stack, watch):
    add_people(stack.shop, "person", 3)
    sync, _ = await to_receiver(stack, limits={"max_writes": 2})
    held = await stack.run(sync)
    assert await status(watch, sync) == "held"
    await stack.post(f"/runs/{held['id']}/cancel")
    assert (await status(watch, sync), await watch.alerts()) == ("warning", [])

    await succeeds(stack, sync)
    assert await status(watch, sync) == "healthy"


@no_retries
async def test_a_tick_does_not_make_up_for_a_failed_sweep(stack, watch):
    stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack, schedule=EVERY)
    await stack.drain()
    stack.shop.add_customer()
    await stack.advance(2)
    endpoint.fault("status", times=None, status=503)
    assert (await stack.run(sync, "sweep"))["status"] == "failed"
    endpoint.clear_faults()

    await succeeds(stack, sync, "scheduled")
    assert await status(watch, sync) == "warning"
    await stack.advance(3601)
    await settled(stack)
    assert await status(watch, sync) == "healthy"


async def test_one_rejected_record_is_a_warning_and_no_alert(stack, watch):
    add_people(stack.shop, "person", 3)
    unfit = stack.shop.add_customer(email="not an address")
    sync = await stack.published()
    await stack.run(sync)
    health = await watch.health(sync)
    assert (health["status"], health["open_alerts"]) == ("warning", []) and "rejected" in health["summary"]

    await stack.advance(2)
    stack.shop.update_customer(unfit, email="mended@example.com")
    await stack.advance(2)
    await succeeds(stack, sync)
    assert await status(watch, sync) == "healthy"


async def test_changing_a_url_names_its_syncs_and_their_health_says_so_at_once(stack, watch):
    sync, _ = await to_receiver(stack)
    untouched, _ = await to_receiver(stack, "other")
    path = f"/connections/{sync['rule']['destination']['connection_id']}"

    async def point_at(name):
        body = {"config": {"url": stack.sandbox.receiver_url(name)}, "secret": {}}
        return ok(await stack.api.patch(path, json=body))["affected_syncs"]

    assert await point_at("elsewhere") == [{"id": sync["id"], "name": sync["name"]}]
    health = await watch.health(sync)
    assert health["status"] == "failing" and "another account" in health["summary"]
    assert await status(watch, untouched) == "healthy"
    assert await point_at("hook") == []
    assert await status(watch, sync) == "healthy"


async def test_another_account_stops_opt_outs_until_the_sync_is_published_for_it(stack, watch):
    sync = await stack.published()
    stack.sandbox.brevo.get("another-key").create_list()
    path = f"/connections/{await stack.connection_id('brevo')}"
    changed = ok(await stack.api.patch(path, json={"secret": {"api_key": "another-key"}}))
    assert [each["id"] for each in changed["affected_syncs"]] == [sync["id"]]
    assert await watch.kinds() == ["opt_outs_waiting"]

    await stack.publish(sync)
    assert (await status(watch, sync), await watch.alerts()) == ("healthy", [])


@pytest.mark.parametrize("stop", ["pause", "edit"])
async def test_a_cron_sync_that_is_published_again_catches_up_at_once(stack, watch, stop):
    sync = await stack.published(schedule=YEARLY)
    await succeeds(stack, sync, "scheduled")
    if stop == "pause":
        await stack.post(f"/syncs/{sync['id']}/pause")
    else:
        await edit(stack, sync, rule=sync["rule"] | {"filter": "orders_count > 9"})
        await edit(stack, sync, rule=sync["rule"])
    stack.shop.add_customer(email="meanwhile@example.com")
    await stack.advance(60)

    await stack.publish(sync)
    await settled(stack)
    assert listed(stack) == {"meanwhile@example.com"}
    assert await status(watch, sync) == "healthy"
    assert (await stack.sync(sync))["next_run_at"][5:10] == "02-29"


async def test_a_cron_sync_that_is_edited_before_its_first_tick_still_waits_for_it(stack):
    stack.shop.add_customer()
    sync = await stack.published(schedule=YEARLY)
    await edit(stack, sync, rule=sync["rule"] | {"filter": "orders_count >= 0"})
    await stack.publish(sync)
    await stack.drain()
    assert await stack.runs(sync) == []


async def test_orders_count_from_publishing_and_running_now_sends_no_history(stack):
    stack.brevo.activate_ecommerce("USD")
    stack.shop.add_order(email="earlier@example.com")
    await stack.advance(60)
    sync = await stack.published("orders", schedule=YEARLY)
    await stack.advance(60)
    between = stack.shop.add_order(email="later@example.com")
    await stack.advance(3600)

    await succeeds(stack, sync, "scheduled")
    assert list(orders(stack)) == [short(between)]
    assert (await stack.sync(sync))["next_run_at"] == sync["next_run_at"]
    for option in ({"limit": 5}, {"from_start": True}):
        refused(await stack.api.post(f"/syncs/{sync['id']}/runs", json={"kind": "scheduled"} | option), 422)


async def test_running_now_twice_in_one_instant_makes_two_runs(stack, clock):
    sync = await stack.published()
    await clock.stop()
    first, second = [await succeeds(stack, sync, "scheduled") for _ in range(2)]
    assert first["due_at"] < second["due_at"]


async def test_health_is_searched_by_name_and_keeps_the_worst_first(stack):
    syncs = [await stack.published(name=name) for name in ("Store 1", "store 100%", "Other")]
    await stack.post(f"/syncs/{syncs[1]['id']}/pause")
    page = await stack.get("/health", search="STORE")
    assert [each["name"] for each in page["items"]] == ["store 100%", "Store 1"]
    assert sum(page["totals"].values()) == 2
    assert len((await stack.get("/health", search="%"))["items"]) == 1
