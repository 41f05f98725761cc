"""Spend follows orders, and a metafield can make a segment."""

import json
from pathlib import Path

import pytest

from tests.support.scenes import EVERY, listed, succeeds, tick
from tests.support.shops import settled

DAY = 86_400
SPEND = {"email": "email", "SPENT": "total_spent", "ORDERS": "orders_count"}


def attributes(stack, email="ann@example.com"):
    return stack.brevo.contact(email)["attributes"]


def old_customer(stack, email="ann@example.com", **fields):
    return stack.shop.add_customer(email=email, created_at=stack.rt.clock.time() - 400 * DAY, **fields)


async def test_an_order_and_its_refund_reach_the_buyer_at_the_next_run(stack):
    ann = old_customer(stack)
    sync = await stack.published(schedule=EVERY, mapping=SPEND)
    await settled(stack)
    order = stack.shop.add_order([{"price": "25.00"}], customer=ann)
    stack.shop.add_order(email="guest@example.com")
    await tick(stack, sync)
    assert attributes(stack) == {"SPENT": 25, "ORDERS": 1}

    stack.shop.refund_order(order, amount="5")
    await tick(stack, sync)
    assert attributes(stack)["SPENT"] == 20

    stack.shop.clear_log()
    run = await tick(stack, sync)
    assert (run["read"], run["counts"]["read"], stack.shop.stats()["requests"]) == ("quiet", 0, 1)


async def test_totals_that_lag_behind_their_order_arrive_with_the_run_after(stack):
    ann = old_customer(stack)
    sync = await stack.published(schedule=EVERY, mapping=SPEND)
    await settled(stack)
    await stack.advance(890)
    stack.shop.add_order(customer=ann)
    stack.shop.update_customer(ann, touch=False, amount_spent="0")
    await stack.advance(10)
    await settled(stack)
    assert attributes(stack) == {"SPENT": 0, "ORDERS": 1}
    stack.shop.update_customer(ann, touch=False, amount_spent="10")
    await tick(stack, sync)
    assert attributes(stack)["SPENT"] == 10


async def test_customers_are_still_read_once_the_app_has_lost_its_orders(stack):
    ann = old_customer(stack)
    sync = await stack.published(schedule=EVERY, mapping=SPEND)
    await settled(stack)
    stack.shop.configure(scopes=["read_customers"])
    stack.shop.update_customer(ann, email_state="UNSUBSCRIBED")
    assert (await tick(stack, sync))["status"] == "succeeded" and not listed(stack)
    assert "spend_waits" in [warning["code"] for warning in (await stack.preview(sync))["warnings"]]


async def test_a_metafield_makes_a_segment_and_an_attribute_of_its_type(stack):
    stack.shop.define_metafield("custom.tier")
    stack.shop.define_metafield("loyalty.points", "number_integer")
    old_customer(stack, metafields={"custom.tier": "gold", "loyalty.points": 120})
    bob = old_customer(stack, "bob@example.com")
    path = f"/connections/{await stack.connection_id('shopify')}/fields"
    offered = (await stack.post(path, end="source", options={"stream": "customers"}))["items"]
    assert {field["name"]: field["type"] for field in offered}["metafields.loyalty.points"] == "integer"

    sync = await stack.published(
        source={"metafields": ["custom.tier", "loyalty.points"]},
        filter="metafields.custom.tier == 'gold'",
        mapping={"email": "email", "POINTS": "metafields.loyalty.points"},
    )
    await succeeds(stack, sync)
    assert (listed(stack), attributes(stack)) == ({"ann@example.com"}, {"POINTS": 120})
    stack.shop.update_customer(bob, touch=False, metafields={"custom.tier": "gold"})
    await succeeds(stack, sync, "sweep")
    assert listed(stack) == {"ann@example.com", "bob@example.com"}


@pytest.mark.parametrize("reading", ["null", "error"])
async def test_a_last_order_that_passes_out_of_sight_is_not_erased(stack, reading):
    stack.shop.configure(scopes=["read_customers", "read_orders"], hidden_last_order=reading)
    ann = old_customer(stack, first_name="Ann")
    stack.shop.add_order(customer=ann)
    sync = await stack.published(
        mapping={"email": "email", "FIRSTNAME": "first_name", "LAST": "last_order_at"}
    )
    await succeeds(stack, sync)
    ordered = attributes(stack)["LAST"]
    await stack.advance(61 * DAY)
    for name in (None, "Anna"):
        stack.shop.update_customer(ann, first_name=name)
        run = await succeeds(stack, sync, "sweep")
        assert attributes(stack) == {"LAST": ordered} | ({"FIRSTNAME": name} if name else {})
        assert run["audit"]["different"] == 0


async def test_the_shopify_pages_example_keeps_recent_gold_buyers(stack):
    page = (Path(__file__).parents[2] / "docs" / "shopify.md").read_text()
    rule = json.loads(page.split("```json")[1].split("```")[0])
    stack.shop.define_metafield("custom.tier")
    for name, tier, orders in (("ann", "gold", 1), ("bob", "gold", 0), ("cy", None, 1)):
        id = old_customer(stack, f"{name}@example.com", metafields={"custom.tier": tier})
        for _ in range(orders):
            stack.shop.add_order(customer=id)
    source = {"metafields": rule["source"]["metafields"]}
    sync = await stack.published(source=source, filter=rule["filter"], mapping=rule["mapping"])
    assert (await succeeds(stack, sync))["counts"]["rejected"] == 0 and listed(stack) == {"ann@example.com"}
    await stack.advance(92 * DAY)
    await succeeds(stack, sync, "sweep")
    assert not listed(stack)
