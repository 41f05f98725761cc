"""What a whole read costs, and what it finds when Shopify's search by time fails it."""

import asyncio
from contextlib import aclosing

import pytest

from app.connectors.shopify.reading.cursor import Cursor
from app.connectors.shopify.reading.slices import in_order
from app.connectors.shopify.reading.window import NodePage
from app.contract import Evidence
from app.sandbox.shopify.settings import PLANS

LEAN = {"email"}


def by_age(rig):
    return [c["id"] for c in sorted(rig.shop.customers(), key=lambda c: c["updated_at"])]


def editing(rig, ids, after):
    """Edits these customers once `after` more requests have been made."""
    waits = iter(range(after, -1, -1))

    def edit():
        if next(waits, None) == 0:
            for id in ids:
                rig.shop.update_customer(id, updated_at=rig.link.clock.time() + 60, note="Edited")

    rig.shop.before_query = edit


async def test_a_load_on_the_standard_plan_spends_its_points_on_pages(rig):
    rig.shop.seed_customers(10_000)
    source = rig.source(fields=LEAN)
    source.first_load = True
    pages = [page async for page in source.read(None)]
    assert [(p.evidence.read, p.evidence.expected) for p in pages if p.evidence] == [(10_000, 10_000)]
    assert rig.shop.stats()["cost"] - 40 * 24 <= 60


async def test_a_load_that_outlasts_the_bucket_is_cut_into_fewer_and_longer_slices(rig):
    rig.shop.configure(plan="advanced")
    rig.shop.seed_customers(3000)
    read = await rig.read(fields=LEAN, page_size=2)
    assert read.ids == rig.ids()
    assert all(evidence.read == evidence.expected for evidence in read.evidence)
    assert 8 * 2 < max(evidence.read for evidence in read.evidence) <= 32 * 2


async def test_long_slices_are_still_read_side_by_side_from_a_small_bucket(rig, monkeypatch):
    monkeypatch.setitem(PLANS, "advanced", (200, 1200))
    rig.shop.configure(plan="advanced")
    rig.shop.seed_customers(10_000)
    async with aclosing(rig.source(fields=LEAN).read(None, page_size=50)) as reading:
        await anext(reading)
        await anext(reading)
        assert any("ReadAhead" in task.get_coro().__qualname__ for task in asyncio.all_tasks())


async def test_edits_during_a_long_read_cost_counts_and_no_second_read(rig):
    rig.shop.seed_customers(600)
    editing(rig, by_age(rig)[::100], after=20)
    read = await rig.read(fields=LEAN, page_size=10)
    assert read.verdict == "complete" and rig.shop.stats()["requests"] <= 62
    assert read.ids | (await rig.read(cursor=read.cursor, fields=LEAN)).ids == rig.ids()


@pytest.mark.parametrize("crash_after", [None, 25, 60, 64])
async def test_a_record_that_one_page_of_a_long_read_drops_is_found_in_its_part(rig, crash_after):
    rig.shop.seed_customers(600)
    rig.shop.fault("missing_record", after=20)
    first = await rig.read(fields=LEAN, page_size=10, pages=crash_after)
    second = await rig.read(cursor=first.cursor, fields=LEAN, page_size=10)
    assert first.ids | second.ids == rig.ids() and not first.doubts + second.doubts
    assert rig.shop.stats()["requests"] < 90


async def test_a_record_that_a_long_read_never_shows_makes_it_short(rig):
    rig.shop.seed_customers(600)
    rig.shop.fault("missing_record", times=None, id=by_age(rig)[300])
    read = await rig.read(fields=LEAN, page_size=10)
    assert read.verdict == "short"
    rig.shop.clear_faults()
    assert read.ids | (await rig.read(cursor=read.cursor, fields=LEAN)).ids == rig.ids()


@pytest.mark.parametrize("stream", ["customers", "orders", "products"])
@pytest.mark.parametrize(("plan", "size"), [("standard", 250), ("standard", 5), ("plus", 5)])
async def test_a_record_that_the_search_by_time_omits_is_found_in_another_order(rig, stream, plan, size):
    rig.shop.configure(plan=plan)
    getattr(rig.shop, f"seed_{stream}")(80)
    rig.shop.fault("missing_by_time", times=None, id=min(rig.ids(stream)))
    crashed = await rig.read(stream, fields=LEAN, page_size=size, pages=2)
    read = await rig.read(stream, crashed.cursor, fields=LEAN, page_size=size)
    assert crashed.ids | read.ids == rig.ids(stream) and not read.doubts
    assert (await rig.read(stream, read.cursor, fields=LEAN)).verdict == "quiet"


async def test_a_record_that_no_order_shows_makes_the_read_short(rig):
    rig.shop.seed_customers(20)
    for fault in ("missing_by_time", "missing_record"):
        rig.shop.fault(fault, times=None, id=min(rig.ids()))
    assert (await rig.read(fields=LEAN)).verdict == "short"


async def test_a_status_or_id_filter_that_shopify_does_not_know_fails_no_read(rig):
    rig.shop.configure(unknown_search_fields=["status", "id"])
    rig.shop.seed_products(10)
    assert (await rig.read("products")).ids == rig.ids("products")
    rig.shop.fault("missing_record", times=None)
    assert (await rig.read("products")).verdict == "short"


async def test_a_checkout_that_is_listed_long_after_its_last_change_arrives(rig, clock):
    late = rig.add("checkouts", lag=1800)
    await clock.advance(1500)
    rig.add("checkouts")
    first = await rig.read("checkouts")
    await clock.advance(900)
    assert late not in first.ids and late in (await rig.read("checkouts", first.cursor)).ids


async def test_pages_that_wait_go_as_one_with_the_last_cursor_but_never_past_a_windows_end():
    async def reader(first):
        for n in range(first, first + 4):
            yield NodePage([n], Cursor(read=n), Evidence(2, 2, None, {}) if n % 2 else None)

    async def readers():
        for first in (0, 4):
            yield reader(first)

    steps = []
    async for step in in_order(readers(), 4, lambda _: True):
        steps.append((step.nodes, step.cursor.read, bool(step.evidence)))
        await asyncio.sleep(0)
    assert steps[-2:] == [([4, 5], 5, True), ([6, 7], 7, True)]
    assert [n for nodes, *_ in steps for n in nodes] == list(range(8))
