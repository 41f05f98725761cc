"""A quota that counts in windows, on a clock that only the test moves."""

import asyncio
import random

import pytest

from app.db.buckets import SlidingWindow

LIMIT, SECONDS = 10, 2


@pytest.fixture
async def window(rt, clock):
    await clock.stop()
    return SlidingWindow(rt.db.pool, "calls", rate=LIMIT / SECONDS, burst=LIMIT)


async def turns(window, count, within=60):
    return sorted(await asyncio.gather(*(window.take_turn(1, within) for _ in range(count))))


async def test_a_whole_window_of_calls_goes_at_once(window):
    assert await turns(window, 25) == [0] * 10 + [2] * 10 + [4] * 5


@pytest.mark.parametrize("seed", range(3))
async def test_each_call_goes_as_soon_as_no_window_would_overflow(window, clock, seed):
    draw, times = random.Random(seed), []
    for _ in range(120):
        await clock.advance(draw.choice([0, 0, 0, 0.125, 0.25, 1]))
        earliest = max(clock.offset, times[-LIMIT] + SECONDS if len(times) >= LIMIT else 0)
        times.append(clock.offset + await window.take_turn(1, 60))
        assert times[-1] == earliest


async def test_only_one_window_of_calls_is_remembered(window, rt, clock):
    for _ in range(5):
        await turns(window, LIMIT)
        await clock.advance(SECONDS)
    assert await rt.db.pool.fetchval("SELECT cardinality(turns) FROM buckets") == LIMIT


async def test_a_turn_that_is_too_far_off_is_not_taken(window):
    await turns(window, LIMIT)
    assert [await window.take_turn(1, within=1) for _ in range(LIMIT)] == [None] * LIMIT
    assert await window.seconds_until(1) == SECONDS
    assert await window.take_turn(1, within=SECONDS) == SECONDS


async def test_a_pause_holds_every_call_and_the_limit_holds_after_it(window):
    await window.hold_off(30)
    assert await turns(window, 11) == [30] * 10 + [32]


async def test_a_reported_limit_counts_the_calls_already_made(window, rt):
    await turns(window, LIMIT)
    await SlidingWindow(rt.db.pool, "calls", rate=15 / SECONDS, burst=15).report(15)
    assert await turns(window, 6) == [0] * 5 + [2]
