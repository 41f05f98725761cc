"""Ways in which a read of a shop loses records or misleads."""

from datetime import UTC, datetime, timedelta

from tests.support.scenes import EVERY, blocked, mailable, orders, short, succeeds, tick, written
from tests.support.shops import exact, record, settled, to_receiver

DAY = 86_400


async def test_no_time_zone_fraction_lag_or_id_hides_a_change(stack):
    shop = stack.shop
    shop.configure(timezone="Etc/GMT+8")
    night = (datetime.now(UTC) + timedelta(days=1)).replace(hour=2, minute=0, second=0, microsecond=0)
    await stack.advance(night.timestamp() - 60 - stack.rt.clock.time())
    shop.add_customer(id="9000", email="first@example.com")
    sync = await stack.published()
    await succeeds(stack, sync)

    await stack.advance(70)
    shop.add_customer(email="night@example.com", updated_at=night.timestamp())
    shop.add_customer(email="fraction@example.com", updated_at=night.timestamp() + 0.6)
    shop.add_customer(email="low-id@example.com", id="7")
    shop.add_customer(email="lagging@example.com", lag=120)
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 3
    assert "lagging@example.com" not in mailable(stack)

    await stack.advance(125)
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 1
    assert exact(stack)
    stack.brevo.clear_records()
    await succeeds(stack, sync)
    assert written(stack) == []


async def test_the_sweep_carries_consent_that_changed_without_a_timestamp(stack):
    old = stack.rt.clock.time() - DAY
    leaver = stack.shop.add_customer(email="leaver@example.com", updated_at=old)
    joiner = stack.shop.add_customer(email="joiner@example.com", email_state="NOT_SUBSCRIBED", updated_at=old)
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.shop.update_customer(leaver, touch=False, email_state="UNSUBSCRIBED")
    stack.shop.update_customer(joiner, touch=False, email_state="SUBSCRIBED")
    assert (await succeeds(stack, sync))["read"] == "quiet"
    await succeeds(stack, sync, "sweep")
    assert (mailable(stack), blocked(stack)) == ({"joiner@example.com"}, {"leaver@example.com"})


async def test_withheld_fields_fail_the_run_and_blank_or_withdraw_nobody(stack):
    customer = stack.shop.add_customer(email="kept@example.com", first_name="Before")
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.brevo.clear_records()
    stack.shop.update_customer(customer, first_name="After")
    await stack.advance(3600)
    stack.shop.fault("redacted", times=None)
    for kind in ("manual", "sweep"):
        run = await stack.run(sync, kind)
        assert (run["status"], run["read"]) == ("failed", "unreadable")
        assert "protected customer data" in run["error"]["message"]
    assert written(stack) == []
    stack.shop.clear_faults()
    await succeeds(stack, sync)
    assert stack.brevo.contact("kept@example.com")["attributes"]["FIRSTNAME"] == "After"


async def test_a_history_that_shopify_cuts_is_warned_of_and_no_order_is_taken_for_deleted(stack):
    stack.shop.configure(scopes=["read_customers", "read_orders", "read_products"])
    now = stack.rt.clock.time()
    visible = stack.shop.add_order(email="a@example.com", created_at=now - 59 * DAY)
    stack.shop.add_order(email="b@example.com", created_at=now - 61 * DAY)
    sync, endpoint = await to_receiver(stack, stream="orders", mapping={"total": "total"})
    assert "history_cut" in [warning["code"] for warning in (await stack.preview(sync))["warnings"]]
    assert "history_cut" in [warning["code"] for warning in (await succeeds(stack, sync))["warnings"]]

    await stack.advance(2 * DAY)
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[short(visible)])
    await settled(stack)
    await succeeds(stack, sync, "sweep")
    assert [(each["id"], each["op"]) for each in endpoint.records()] == [(short(visible), "upsert")]
    assert (await record(stack, sync, visible))["state"] == "delivered"


async def test_odd_orders_arrive_whole_or_are_parked_and_hold_up_no_other(stack):
    shop = stack.shop
    stack.brevo.activate_ecommerce("USD")
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    product = shop.add_product(variants=[{"sku": "MUG-1"}])
    guest = shop.add_order(email="guest@example.com")
    nameless = shop.add_order()
    orphan = shop.add_order([{"product": product}], email="orphan@example.com")
    long = shop.add_order([{"sku": f"SKU-{number}"} for number in range(300)], email="long@example.com")
    shop.delete_product(product)

    assert (await tick(stack, sync))["status"] == "partial"
    arrived = orders(stack)
    assert arrived.keys() == {short(guest), short(orphan), short(long)}
    assert [line["productId"] for line in arrived[short(orphan)]["products"]] == ["MUG-1"]
    assert [line["productId"] for line in arrived[short(long)]["products"]] == [
        f"SKU-{number}" for number in range(300)
    ]
    parked = await record(stack, sync, nameless)
    assert parked["state"] == "rejected" and "no email" in parked["reason"]

    later = shop.add_order(email="later@example.com")
    assert (await tick(stack, sync))["counts"]["delivered"] == 1
    assert short(later) in orders(stack)


async def test_a_frozen_shop_is_asked_little_and_loses_nothing(stack):
    sync = await stack.published(schedule=EVERY)
    await settled(stack)
    stack.shop.add_customer()
    stack.shop.fault("frozen", times=None)
    stack.shop.clear_log()
    for _ in range(3):
        run = await tick(stack, sync)
        assert run["status"] == "failed" and "frozen" in run["error"]["message"]
    # One for each tick, and one for the hour's try at carrying opt-outs.
    assert stack.shop.stats()["requests"] == 3 + 1
    stack.shop.clear_faults()
    assert (await tick(stack, sync))["counts"]["delivered"] == 1
    assert exact(stack)
