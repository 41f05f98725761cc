"""Healthy syncs must raise no false alarms."""

import random

import pytest

from app.watch import hourly
from tests.support.watching import DAY, HOUR

STEP = 8 * HOUR


@pytest.mark.settings(empty_runs=5)
async def test_a_week_of_healthy_shops_sends_the_customer_no_alert(stack, watch):
    await watch.channel()
    stack.brevo.activate_ecommerce("USD")
    rng = random.Random(7)
    busy, idle = stack.sandbox.shopify.get("busy"), stack.sandbox.shopify.get("idle")
    regulars = [busy.add_customer() for _ in range(30)]
    idle.add_customer()

    async def open_shop(handle, *streams):
        stack.sandbox.shopify.get(handle).configure(unlimited=True, index_lag=120)
        secret = {"access_token": f"shpat_{handle}"}
        connection = await stack.connect("shopify", name=handle, config={"shop": handle}, secret=secret)
        for stream in streams:
            source = {"connection_id": connection["id"], "stream": stream}
            await stack.published(stream, source=source, schedule={"every_seconds": STEP})

    def edit_during_a_read():
        if rng.random() < 0.5:
            busy.update_customer(rng.choice(regulars), first_name=f"Name {rng.random()}")

    await open_shop("busy", "customers", "orders")
    await open_shop("idle", "customers")
    busy.before_query = edit_during_a_read
    for step in range(7 * DAY // STEP):
        if step == 12:
            await open_shop("new", "customers")
        await stack.advance(STEP - 60)
        regulars.append(busy.add_customer())
        busy.add_order(customer=rng.choice(regulars))
        await stack.advance(60)
        await hourly.run_due(stack.rt)
        await stack.drain()

    assert await watch.heard() == []
    assert [alert["kind"] for alert in await watch.admin("alerts")] == ["empty_runs"]
    health = (await stack.get("/health", runs=100))["items"]
    assert [each["status"] for each in health] == ["healthy"] * 4
    assert {run["read"] for each in health for run in each["recent_runs"]} >= {"complete", "quiet"}
    assert len(stack.brevo.members(stack.list_id)) >= len(regulars)
