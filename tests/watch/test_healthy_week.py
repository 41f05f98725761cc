"""Healthy syncs must raise no false alarms."""

import os
import random

from app.watch import hourly
from tests.support.scenes import EVERY
from tests.support.shops import subscribed
from tests.support.watching import DAY

TICK = EVERY["every_seconds"]
LAG = 120
# So many ticks in a row each day, and the rest collapse into the next. With 96 none is left out.
TICKS_A_DAY = int(os.environ.get("HEALTHY_WEEK_TICKS", "3"))


async def test_a_week_of_healthy_shops_sends_the_customer_no_alert(stack, watch):
    await watch.channel()
    stack.brevo.activate_ecommerce("USD")
    rng = random.Random(7)
    busy, idle, new = (stack.sandbox.shopify.get(handle) for handle in ("busy", "idle", "new"))
    regulars = [busy.add_customer() for _ in range(30)]
    idle.add_customer(email="idle@example.com")

    async def open_shop(handle, *streams):
        stack.sandbox.shopify.get(handle).configure(unlimited=True, index_lag=LAG, delete_lag=LAG)
        secret = {"access_token": f"shpat_{handle}"}
        connection = await stack.connect("shopify", name=handle, config={"shop": handle}, secret=secret)
        for stream in streams:
            source = {"connection_id": connection["id"], "stream": stream}
            await stack.published(stream, source=source, schedule=EVERY)

    def edit_during_a_read():
        if rng.random() < 0.5:
            busy.update_customer(rng.choice(regulars), first_name=f"Name {rng.random()}")

    def trade():
        regulars.append(busy.add_customer())
        order = busy.add_order(customer=rng.choice(regulars))
        if rng.random() < 0.2:
            busy.refund_order(order)
        if rng.random() < 0.3:
            busy.delete_customer(regulars.pop(-rng.randint(1, 3)))

    async def tick(seconds):
        # Some trade falls so shortly before the tick that search does not show it yet.
        late = rng.uniform(0, 2 * LAG)
        await stack.advance(seconds - late)
        trade()
        await stack.advance(late)
        await hourly.run_due(stack.rt)
        await stack.drain()

    await open_shop("busy", "customers", "orders")
    await open_shop("idle", "customers")
    await stack.drain()
    busy.before_query = edit_during_a_read
    for day in range(7):
        if day == 4:
            await open_shop("new", "customers", "orders")
            await stack.drain()
            trial = new.add_order(email="owner@example.com", test=True)
        if day == 5:
            new.delete_order(trial)
        await tick(DAY - (TICKS_A_DAY - 1) * TICK)
        for _ in range(TICKS_A_DAY - 1):
            await tick(TICK)

    assert await watch.heard() == []
    assert [alert["kind"] for alert in await watch.admin("alerts")] == ["empty_runs"]
    health = (await stack.get("/health", runs=100))["items"]
    assert [each["status"] for each in health] == ["healthy"] * 5
    assert {run["read"] for each in health for run in each["recent_runs"]} >= {"complete", "quiet"}
    await stack.advance(TICK)
    await stack.drain()
    assert set(stack.brevo.members(stack.list_id)) >= {*subscribed(busy), *subscribed(idle)}
