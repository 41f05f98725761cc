"""Rule 5: a read that detectably failed is never reported as a quiet one."""

import pytest

from tests.support.scenes import EVERY
from tests.support.shops import exact, settled, to_receiver

FALSE_READS = ["empty", "empty_zero_counts", "empty_all", "redacted", "scope_withdrawn", "ignored_filter"]


@pytest.fixture(params=["customers", "orders"])
async def busy_shop(request, stack):
    """A scheduled sync that has run, and then 250 new records."""
    stream = request.param
    add = stack.shop.add_customer if stream == "customers" else stack.shop.add_order
    add(email="old@example.com")
    await stack.advance(3600)
    sync, endpoint = await to_receiver(stack, stream=stream, schedule=EVERY, mapping={"email": "email"})
    await stack.drain()
    before = len(endpoint.state())
    await stack.advance(100)
    for number in range(250):
        add(email=f"new-{number}@example.com")
    await stack.advance(800)
    return sync, lambda: len(endpoint.state()) - before


async def alerts(stack):
    return [alert["kind"] for alert in (await stack.get("/alerts", state="open"))["items"]]


@pytest.mark.parametrize("fault", FALSE_READS)
async def test_a_false_read_is_caught_by_the_first_run_and_nothing_is_lost(stack, busy_shop, fault):
    sync, arrived = busy_shop
    stack.shop.fault(fault, times=None)
    await stack.drain()
    run = (await stack.runs(sync, kind="scheduled"))[0]
    assert (run["read"], run["status"] in ("waiting", "failed"), arrived()) == ("unreadable", True, 0)
    assert "source_unreadable" in await alerts(stack)
    stack.shop.clear_faults()
    await stack.advance(1800)
    await settled(stack)
    assert (arrived(), await alerts(stack)) == (250, [])


async def test_a_page_missing_one_record_is_short_and_nothing_is_lost(stack, busy_shop):
    sync, arrived = busy_shop
    stack.shop.fault("missing_record", times=None)
    await stack.drain()
    run = (await stack.runs(sync, kind="scheduled"))[0]
    assert (run["read"], run["status"], arrived()) == ("short", "partial", 249)
    assert len(await stack.runs(sync, kind="sweep")) == 1
    assert await alerts(stack) == ["short_read"]
    await stack.advance(1800)
    await stack.drain()
    stack.shop.clear_faults()
    await stack.advance(900)
    await stack.drain()
    assert (arrived(), await alerts(stack)) == (250, [])


async def test_a_new_empty_shop_is_quiet(stack):
    run = await stack.run(await stack.published())
    assert (run["status"], run["read"]) == ("succeeded", "quiet")


async def test_a_shop_that_was_really_emptied_needs_a_persons_sweep(stack):
    customer = stack.shop.add_customer()
    sync = await stack.published()
    await stack.run(sync)
    stack.shop.delete_customer(customer)
    run = await stack.run(sync)
    assert (run["status"], "sweep" in run["error"]["message"]) == ("failed", True)
    assert (await stack.run(sync, "sweep"))["counts"]["removed"] == 1
    assert (await stack.run(sync))["read"] == "quiet"
    assert exact(stack)
