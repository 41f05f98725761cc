"""Ways in which a run looks well and is not, or does harm in bulk."""

from tests.support.scenes import add_people, listed, orders, succeeds, written
from tests.support.shops import exact


async def test_a_run_whose_every_record_is_rejected_is_not_green_and_says_why(stack):
    stack.brevo.create_attribute("SCORE", "float")
    sync = await stack.published(mapping={"email": "email", "SCORE": "note"})
    add_people(stack.shop, "odd", 3, note="plenty")
    for kind in ("manual", "sweep"):
        run = await stack.run(sync, kind)
        assert (run["status"], run["counts"]["rejected"], run["counts"]["delivered"]) == ("partial", 3, 0)
        assert "SCORE" in run["error"]["message"]


async def test_a_sweep_that_fails_halfway_removes_nobody(stack):
    stack.shop.seed_customers(300, subscribed=1)
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.brevo.clear_records()
    stack.shop.fault("unavailable", after=2, times=None)
    assert (await stack.run(sync, "sweep"))["status"] == "failed"
    stack.shop.clear_faults()
    await succeeds(stack, sync)
    assert len(listed(stack)) == 300 and exact(stack)
    assert written(stack) == []


async def test_a_history_of_5000_orders_sets_off_no_automation(stack):
    stack.brevo.activate_ecommerce("USD")
    stack.brevo.configure(record_writes=False)
    stack.shop.seed_customers(20)
    stack.shop.seed_products(5)
    stack.shop.seed_orders(5000)
    sync = await stack.published("orders")
    run = await stack.run(sync)
    wanted = [order for order in stack.shop.orders(["email", "test"]) if order["email"] and not order["test"]]
    assert run["counts"]["read"] == 5000
    assert run["counts"]["delivered"] == len(orders(stack)) == len(wanted) > 4500
    assert stack.brevo.automations() == []
