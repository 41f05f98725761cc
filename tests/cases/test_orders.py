"""The past goes only when a person asks, and only what is news sets off automations."""

import pytest

from tests.support.scenes import EVERY, fired, orders, republish, short, succeeds, tick, written
from tests.support.shops import record, settled

DAY = 86_400


@pytest.fixture(autouse=True)
def _ecommerce(stack):
    stack.brevo.activate_ecommerce("USD")


def add_past(stack, count):
    first = stack.rt.clock.time() - 30 * DAY
    return [stack.shop.add_order(email="past@example.com", created_at=first + 60 * n) for n in range(count)]


async def scheduled_cursor(stack):
    return await stack.rt.db.pool.fetchval("SELECT position FROM cursors WHERE lane = 'scheduled'")


async def test_no_other_run_moves_the_scheduled_cursor_or_sends_a_past_order_unasked(stack):
    past = [short(order) for order in add_past(stack, 12)]
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    cursor = await scheduled_cursor(stack)
    await succeeds(stack, sync, "sweep")
    assert cursor and orders(stack) == {}

    live = short(stack.shop.add_order(email="live@example.com"))
    await succeeds(stack, sync, "test", limit=3)
    assert orders(stack).keys() == set(past[:3])
    await succeeds(stack, sync, "sweep")
    assert orders(stack).keys() == {*past[:3], live}
    assert await scheduled_cursor(stack) == cursor

    await republish(stack, sync, mapping={"storeId": "'main'"})
    await stack.advance(DAY)
    await settled(stack)
    assert orders(stack).keys() == {*past[:3], live}
    cursor = await scheduled_cursor(stack)
    await succeeds(stack, sync)
    assert orders(stack).keys() == {*past, live}
    assert await scheduled_cursor(stack) == cursor
    assert set(fired(stack)) == {live}


async def test_a_sync_whose_first_tick_is_still_ahead_sends_nothing_by_itself(stack):
    add_past(stack, 3)
    sync = await stack.published("orders", schedule={"cron": "0 0 29 2 *", "timezone": "UTC"})
    await succeeds(stack, sync, "sweep")
    await republish(stack, sync, mapping={"storeId": "'main'"})
    assert orders(stack) == {}


async def test_history_outlasts_an_hour_without_quota_while_live_orders_keep_arriving(stack):
    past = add_past(stack, 1100)
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    stack.brevo.configure(unlimited=False, other_per_hour=22)
    history = await stack.start(sync)
    live = []
    # Each drain is a new worker, with nothing in memory from the one before.
    while len(live) < 30:
        await stack.drain()
        if (await stack.get(f"/runs/{history['id']}"))["finished_at"]:
            break
        live.append(short(stack.shop.add_order(email="live@example.com")))
        await stack.advance(900)
        await stack.drain()
        assert fired(stack) == live
    history = await stack.get(f"/runs/{history['id']}")
    assert (history["status"], history["attempt"]) == ("succeeded", 1)
    assert len(live) >= 4
    assert sorted(write["id"] for write in written(stack, "order")) == sorted([*map(short, past), *live])


async def test_an_old_orders_refund_that_waits_for_quota_holds_up_no_live_order(stack):
    (old,) = add_past(stack, 1)
    await stack.published("orders", schedule=EVERY)
    await settled(stack)
    stack.brevo.configure(unlimited=False)
    stack.brevo.exhaust("other", seconds=3500)
    stack.shop.refund_order(old)
    live = []
    for _ in range(3):
        live.append(short(stack.shop.add_order(email="live@example.com")))
        await stack.advance(900)
        await stack.drain()
        assert fired(stack) == live
    await stack.advance(900)
    await settled(stack)
    assert orders(stack)[short(old)]["status"] == "refunded"
    assert fired(stack) == live


async def test_refunds_cancellations_and_money_arrive_exactly_and_test_orders_do_not(stack):
    shop = stack.shop
    (old,) = add_past(stack, 1)
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    lines = [{"price": "0.10", "quantity": 3}, {"price": "1234567.89"}]
    refunded = shop.add_order(
        lines, email="a@example.com", presentment_currency="JPY", presentment_rate="150"
    )
    cancelled = shop.add_order(phone="+12025550143")
    trial = shop.add_order(email="a@example.com", test=True)
    await tick(stack, sync)
    assert orders(stack)[short(refunded)]["amount"] == 1234568.19
    assert sorted(fired(stack)) == sorted([short(refunded), short(cancelled)])
    assert (await record(stack, sync, trial))["state"] == "filtered"

    stack.brevo.clear_records()
    shop.refund_order(refunded, quantities=[2])
    shop.cancel_order(cancelled)
    shop.refund_order(old)
    await tick(stack, sync)
    assert {id: (order["status"], order["amount"]) for id, order in orders(stack).items()} == {
        short(refunded): ("partially_refunded", 1234567.99),
        short(cancelled): ("cancelled", 10),
        short(old): ("refunded", 0),
    }
    assert sorted(fired(stack)) == sorted([short(refunded), short(cancelled)])

    stack.brevo.clear_records()
    shop.delete_order(cancelled)
    await succeeds(stack, sync, "sweep")
    assert written(stack, "order") == []


async def test_a_new_mapping_or_a_resend_does_not_announce_an_order_again(stack):
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    order = short(stack.shop.add_order(email="a@example.com"))
    await tick(stack, sync)
    await republish(stack, sync, mapping={"storeId": "'main'"})
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[order])
    await settled(stack)
    assert [write["after"].get("storeId") for write in written(stack, "order")] == [None, "main", "main"]
    assert fired(stack) == [order]


@pytest.mark.parametrize("then", ["resend", "new mapping", "change"])
async def test_an_order_sent_within_its_own_second_is_announced_again_only_if_it_changed(stack, clock, then):
    sync = await stack.published("orders", schedule={"every_seconds": 30 * DAY})
    await settled(stack)
    await clock.stop()
    await stack.advance(60.1 - clock.time() % 1)
    order = stack.shop.add_order(email="a@example.com")
    await succeeds(stack, sync, "scheduled")
    if then == "resend":
        await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[short(order)])
    elif then == "change":
        stack.shop.refund_order(order, amount="1.00")
        await succeeds(stack, sync, "scheduled")
    else:
        await stack.advance(7200)
        await republish(stack, sync, mapping={"storeId": "'main'"})
    await settled(stack)
    assert (len(written(stack, "order")), len(fired(stack))) == (2, 2 if then == "change" else 1)


async def test_a_429_of_one_second_on_an_hourly_route_costs_only_that_second(stack, clock):
    await clock.stop()
    add_past(stack, 1500)
    sync = await stack.published("orders")
    stack.brevo.fault("rate_limited", seconds=1, match="POST /orders/status/batch")
    before = stack.rt.clock.time()
    assert (await stack.run(sync))["counts"]["delivered"] == 1500
    assert stack.rt.clock.time() - before < 300


@pytest.mark.settings(retry_waits=())
@pytest.mark.parametrize(("real", "read"), [(0, "quiet"), (1, "unreadable")])
async def test_a_shop_may_lose_its_test_orders_but_not_all_its_real_ones(stack, real, read):
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    placed = []
    for test in [False] * real + [True]:
        placed.append(stack.shop.add_order(email="a@example.com", test=test))
        await tick(stack, sync)
    for order in placed:
        stack.shop.delete_order(order)
    assert (await tick(stack, sync))["read"] == read
    assert len((await stack.get("/alerts"))["items"]) == real


async def test_an_order_that_was_imported_today_is_history_of_its_own_date(stack):
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    imported = short(stack.shop.add_order(email="a@example.com", processed_at="2020-02-03T04:05:06Z"))
    await tick(stack, sync)
    assert (orders(stack)[imported]["createdAt"], fired(stack)) == ("2020-02-03T04:05:06.000Z", [])


async def test_orders_that_were_dated_by_their_creation_are_not_announced_again(stack):
    sync = await stack.published("orders", schedule=EVERY, mapping={"createdAt": "created_at"})
    await settled(stack)
    await stack.advance(60)
    order = short(stack.shop.add_order(email="a@example.com", processed_at=stack.rt.clock.time() - 5))
    await tick(stack, sync)
    await succeeds(stack, sync, "sweep")
    assert len(written(stack, "order")) == 1
    await republish(stack, sync, mapping=None)
    first, second = (write["after"]["createdAt"] for write in written(stack, "order"))
    assert second < first and fired(stack) == [order]


async def test_an_account_that_has_chosen_no_currency_can_be_published_to(stack):
    stack.brevo.activate_ecommerce(None)
    assert (await stack.published("orders"))["state"] == "active"


@pytest.mark.parametrize("order_times", ["order", "arrival"])
async def test_on_a_small_quota_history_is_sent_first_and_confirmed_by_one_listing(
    stack, monkeypatch, order_times
):
    monkeypatch.setattr("app.connectors.brevo.orders.destination.Orders.batch_size", 200)
    stack.shop.seed_orders(1600, guests=1, max_lines=1)
    sync = await stack.published("orders")
    stack.brevo.configure(unlimited=False, other_per_hour=26, order_batch_seconds=2, order_times=order_times)
    start = stack.rt.clock.time()
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 1600
    assert max(write["time"] for write in written(stack, "order")) < start + 3600
    calls = stack.brevo.calls()["routes"]
    assert (calls["POST /orders/status/batch"], fired(stack)) == (8, []) and calls["GET /orders"] <= 26


async def test_an_import_sets_off_nothing_though_the_sync_is_older_than_its_orders(stack):
    sync = await stack.published("orders")
    await stack.advance(400 * DAY)
    now = stack.rt.clock.time()
    imported, from_a_till = (
        short(stack.shop.add_order(email="a@example.com", processed_at=now - age))
        for age in (300 * DAY, 3600)
    )
    await succeeds(stack, sync)
    assert (orders(stack).keys(), fired(stack)) == ({imported, from_a_till}, [from_a_till])


async def test_a_rewrite_that_was_left_in_doubt_still_sets_off_nothing(stack):
    sync = await stack.published("orders")
    await stack.advance(60)
    order = short(stack.shop.add_order(email="live@example.com"))
    await stack.advance(60)
    await succeeds(stack, sync, "scheduled")
    stack.brevo.fault("drop", when="before", match="POST /orders/status", times=None)
    await republish(stack, sync, mapping={"storeId": "'main'"})
    assert await stack.every(f"/syncs/{sync['id']}/records", state="in_doubt")

    stack.brevo.clear_faults()
    await stack.advance(3600)
    await settled(stack)
    assert orders(stack)[order]["storeId"] == "main"
    assert fired(stack) == [order]
