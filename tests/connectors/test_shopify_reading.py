"""The time cursor, and the proof that comes with each read."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from app.contract import Retry, Witness
from tests.support.shopify_rig import shop_rig

LEAN = {"email"}
every_stream = pytest.mark.parametrize("stream", ["customers", "orders", "products", "checkouts"])


@every_stream
async def test_a_quiet_run_is_one_request_and_proves_its_silence(rig, clock, stream):
    empty = await rig.read(stream)
    assert (empty.verdict, empty.evidence[0].witness, rig.shop.stats()["requests"]) == (
        "quiet",
        Witness.ABSENT,
        1,
    )
    getattr(rig.shop, f"seed_{stream}")(30)
    await clock.advance(86_400)
    first = await rig.read(stream)
    assert (first.ids, first.pages[0].total) == (rig.ids(stream), 30)
    rig.shop.clear_log()
    second = await rig.read(stream, first.cursor)
    assert [(e.read, e.expected, e.witness) for e in second.evidence] == [(0, 0, Witness.OLDER)]
    assert rig.shop.stats()["requests"] == 1


async def test_filters_are_in_utc_whatever_the_shops_zone(rig, clock):
    rig.shop.configure(timezone="America/Los_Angeles")
    midnight = (clock.now() - timedelta(days=2)).replace(hour=0, minute=0, second=0)
    wanted = rig.add("customers", updated_at=(midnight + timedelta(hours=2)).isoformat())
    rig.add("customers", updated_at=(midnight + timedelta(minutes=30)).isoformat())
    assert (await rig.read(since=midnight + timedelta(hours=1))).ids == {wanted}


async def test_a_change_a_moment_ago_is_read_and_not_read_for_ever(rig, clock):
    await clock.advance(1.6 - clock.time() % 1)
    ids = {rig.add("customers") for _ in range(5)}
    read = await rig.read(page_size=2)
    assert (read.ids, read.verdict) == (ids, "complete")
    await clock.advance(900)
    read = await rig.read(cursor=read.cursor)
    assert (await rig.read(cursor=read.cursor)).verdict == "quiet"


@pytest.mark.parametrize("age", [0, 86_400])
async def test_600_ties_arrive_with_a_crash_after_every_page(rig, clock, age):
    tie = clock.time() - age
    ids = {rig.add("customers", updated_at=tie) for _ in range(600)}
    arrived, cursor = [], None
    for _ in range(3):
        read = await rig.read(cursor=cursor, fields=LEAN, pages=1)
        arrived, cursor = arrived + read.records, read.cursor
    assert sorted(record.id for record in arrived) == sorted(ids)
    assert [(e.read, e.expected) for e in read.evidence] == [(600, 600)]


async def test_a_resumed_read_goes_on_to_the_present_and_still_overlaps(rig, clock):
    for _ in range(6):
        rig.add("customers")
    await clock.advance(5)
    late = rig.add("customers", updated_at=clock.time() - 60, lag=120)
    crashed = await rig.read(page_size=2, pages=1)
    await clock.advance(3600)
    new = rig.add("customers")
    resumed = await rig.read(cursor=crashed.cursor, page_size=2)
    assert new in resumed.ids and not resumed.doubts
    assert late in resumed.ids | (await rig.read(cursor=resumed.cursor)).ids


async def test_a_record_that_reaches_the_index_late_arrives_whatever_its_id(rig, clock):
    rig.shop.seed_customers(5)
    rig.add("customers", id=7, lag=120)
    first = await rig.read()
    assert "7" not in first.ids
    await clock.advance(900)
    assert (await rig.read(cursor=first.cursor)).ids == {"7"}


async def test_a_witness_that_the_index_files_under_its_old_time_raises_no_alarm(rig, clock):
    newest = rig.add("customers", updated_at=clock.time() - 3600)
    cursor = (await rig.read()).cursor
    rig.shop.update_customer(newest, lag=120, first_name="Edited")
    assert (await rig.read(cursor=cursor)).verdict == "quiet"


async def test_the_overlap_never_reaches_before_since(rig, clock):
    rig.add("orders", updated_at=clock.time() - 5)
    since = clock.now()
    new = rig.add("orders")
    first = await rig.read("orders", since=since)
    assert first.ids == (await rig.read("orders", first.cursor, since=since)).ids == {new}


async def test_our_own_clock_does_not_move_the_cursor(rig, clock):
    class Ahead(type(clock)):
        def now(self):
            return clock.now() + timedelta(days=1)

    object.__setattr__(rig.link, "clock", Ahead())
    cursor = (await rig.read()).cursor
    new = rig.add("customers")
    assert (await rig.read(cursor=cursor)).ids == {new}


@every_stream
@pytest.mark.parametrize(
    ("fault", "added", "verdict"),
    [
        ("empty", 1, "unreadable"),
        ("empty_zero_counts", 1, "unreadable"),
        ("empty_all", 1, "unreadable"),
        ("missing_record", 250, "short"),
    ],
)
async def test_a_false_answer_is_caught_at_once_and_loses_nothing(rig, clock, stream, fault, added, verdict):
    getattr(rig.shop, f"seed_{stream}")(3)
    cursor = (await rig.read(stream, fields=LEAN)).cursor
    ids = {rig.add(stream) for _ in range(added)}
    rig.shop.fault(fault, times=None)
    read = await rig.read(stream, cursor, fields=LEAN)
    assert read.verdict == verdict
    assert len(read.records) == added - 1
    rig.shop.clear_faults()
    await clock.advance(7200)
    assert (await rig.read(stream, read.cursor, fields=LEAN)).ids == ids


@pytest.mark.parametrize("fault", ["empty", "empty_zero_counts", "empty_all", "missing_record"])
@pytest.mark.parametrize("after", [1, 3, 6, 12])
async def test_a_false_answer_in_the_middle_of_a_load_loses_nothing(rig, fault, after):
    rig.shop.seed_customers(200)
    rig.shop.fault(fault, times=None, after=after)
    read = await rig.read(fields=LEAN, page_size=10)
    assert read.doubts
    rig.shop.clear_faults()
    assert read.ids | (await rig.read(cursor=read.cursor, fields=LEAN)).ids == rig.ids()


async def test_an_edit_during_the_read_does_not_hide_a_missing_record(rig):
    rig.shop.seed_customers(30)
    by_age = [c["id"] for c in sorted(rig.shop.customers(), key=lambda c: c["updated_at"])]
    rig.shop.fault("missing_record", times=None, id=by_age[15])
    edits = iter([None, None, by_age[0]])
    rig.shop.before_query = lambda: (id := next(edits, None)) and rig.shop.delete_customer(id)
    assert (await rig.read(page_size=10)).verdict == "short"


@every_stream
async def test_a_deleted_record_that_is_still_counted_is_told_from_a_dropped_one(rig, stream):
    rig.shop.configure(delete_lag=120)
    getattr(rig.shop, f"seed_{stream}")(40)
    ids = sorted(rig.ids(stream), key=int)
    for id in (ids[0], ids[20], ids[-1]):
        getattr(rig.shop, f"delete_{stream[:-1]}")(id)
    assert (await rig.read(stream, fields=LEAN)).verdict == "complete"
    rig.shop.fault("missing_record", times=None, id=ids[21])
    assert [(e.read, e.expected) for e in (await rig.read(stream, fields=LEAN)).doubts] == [(36, 37)]


async def test_a_mass_deletion_that_is_still_counted_raises_no_alarm_and_hides_no_loss(rig):
    rig.shop.configure(delete_lag=3600)
    rig.shop.seed_customers(160)
    ids = sorted(rig.ids(), key=int)
    for id in ids[:60]:
        rig.shop.delete_customer(id)
    assert [(e.read, e.expected) for e in (await rig.read(fields=LEAN)).evidence] == [(100, 100)]
    rig.shop.fault("missing_record", times=None, id=ids[-2])
    assert [(e.read, e.expected) for e in (await rig.read(fields=LEAN)).doubts] == [(99, 100)]

    for id in ids[60:150]:
        rig.shop.delete_customer(id)
    rig.shop.clear_faults()
    too_many = await rig.read(fields=LEAN)
    assert [(e.read, e.expected) for e in too_many.evidence] == [(10, None)]
    assert (await rig.read(cursor=too_many.cursor, fields=LEAN)).ids == set(ids[150:])


@every_stream
@pytest.mark.parametrize("warn", [True, False])
async def test_an_ignored_filter_yields_nothing(rig, stream, warn):
    getattr(rig.shop, f"seed_{stream}")(10)
    cursor = (await rig.read(stream)).cursor
    rig.shop.fault("ignored_filter", times=None, warn=warn)
    with pytest.raises(Retry, match="ignored the search filter"):
        await rig.read(stream, cursor, pages=1)


async def test_a_customer_filter_that_matches_whole_days_loses_nothing_and_raises_no_alarm(rig):
    rig.shop.configure(whole_day_customer_filter=True)
    rig.shop.seed_customers(300, days=2)
    read = await rig.read(fields=LEAN, page_size=10)
    assert (read.ids, read.verdict) == (rig.ids(), "complete")
    assert len(read.records) < 3 * 300


async def test_a_refused_cursor_restarts_the_window(rig):
    rig.shop.seed_customers(30)
    crashed = await rig.read(page_size=10, pages=1)
    rig.shop.fault("invalid_cursor")
    read = await rig.read(cursor=crashed.cursor, page_size=10)
    assert (read.ids, read.evidence[0].read) == (rig.ids(), 30)


async def test_a_witness_that_was_deleted_or_aged_out_is_not_missed(sandbox, settings, clock):
    async with shop_rig(sandbox, settings, clock, scopes=["read_orders", "read_customers"]) as rig:
        rig.add("orders")
        deleted = rig.add("orders")
        cursor = (await rig.read("orders", fields=LEAN)).cursor
        rig.shop.delete_order(deleted)
        await clock.advance(61 * 86_400)
        assert (await rig.read("orders", cursor, fields=LEAN)).verdict == "quiet"


async def test_skewed_times_are_cut_into_bounded_slices_that_come_in_order(rig, clock):
    rig.shop.configure(plan="plus")
    rig.shop.seed_customers(100)
    burst = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
    for second in range(500):
        rig.add("customers", updated_at=burst + second / 4)
    read = await rig.read(fields=LEAN, page_size=10)
    times = [record.fields["updated_at"] for record in read.records]
    # A record exactly on a cut is in both slices.
    assert times == sorted(times) and len(times) < 620 and read.ids == rig.ids()
    assert all(evidence.read == evidence.expected <= 120 for evidence in read.evidence)
    # Pages that wait go as one, but never beyond their slice.
    assert 10 <= max(len(page.records) for page in read.pages) <= 120


async def test_reading_ahead_is_bounded_and_ends_with_the_read(rig):
    rig.shop.seed_customers(2000)
    reading = rig.source(fields=LEAN).read(None, page_size=2)
    await anext(reading)
    await anext(reading)
    lanes = [task for task in asyncio.all_tasks() if "ReadAhead" in task.get_coro().__qualname__]
    assert len(lanes) > 1
    await asyncio.wait(lanes)
    assert rig.shop.stats()["requests"] < 120
    for _ in range(20):
        await anext(reading)
    await reading.aclose()
    assert not [task for task in asyncio.all_tasks() if "ReadAhead" in task.get_coro().__qualname__]


@pytest.mark.parametrize("seed", range(12))
async def test_edits_crashes_and_lag_raise_no_alarm_and_lose_nothing(rig, clock, seed):
    rng, shop = random.Random(seed), rig.shop
    shop.seed_customers(rng.choice([1, 5, 60]), seed=seed, days=rng.choice([0.01, 1000]))
    shop.configure(delete_lag=rng.choice([0, 0, 120]))
    busy = rng.choice([0.2, 0.9])

    def edit():
        clock.offset += rng.choice([0, 0, 0.4, 3])
        ids, lag = sorted(rig.ids()), rng.choice([0, 0, 2, 120, 500])
        if rng.random() > busy:
            return
        action = rng.random()
        if action < 0.2 or len(ids) < 2:
            shop.add_customer(lag=lag)
        elif action < 0.35:
            shop.delete_customer(rng.choice(ids))
        else:
            shop.update_customer(rng.choice(ids), lag=lag, note=str(action))

    copy, cursor = {}, None

    async def run(**how):
        nonlocal cursor
        read = await rig.read(cursor=cursor, fields={"note"}, **how)
        assert not read.doubts
        copy.update({record.id: record.fields["note"] for record in read.records})
        cursor = read.cursor

    shop.before_query = edit
    for _ in range(8):
        await run(page_size=rng.choice([2, 7, 250]), pages=rng.choice([None, None, 1, 4]))
        await clock.advance(rng.choice([0, 30, 900]))
    shop.before_query = None
    await clock.advance(600)
    await run()
    await run()
    truth = {c["id"].rpartition("/")[2]: c["note"] for c in shop.customers()}
    assert {id: copy.get(id, "lost") for id in truth} == truth
