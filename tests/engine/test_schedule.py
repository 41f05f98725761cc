from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from app.core.settings import Settings
from app.engine.queue.policy import EffectivePolicy, Policy, effective_policy
from app.engine.queue.schedule import (
    Cron,
    Every,
    first_due,
    next_due,
    next_sweep,
    parse_schedule,
    shortest_gap,
)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_interval_starts_now_collapses_missed_ticks_and_does_not_drift():
    every, start = parse_schedule({"every_seconds": 900}), at("2026-01-01 10:00:07")
    assert first_due(every, start) == start
    assert next_due(every, start, start) == at("2026-01-01 10:15:07")
    assert next_due(every, start, at("2026-01-03 12:20:00")) == at("2026-01-03 12:30:07")


@pytest.mark.parametrize(
    ("line", "now", "expected"),
    [
        ("0 9 * * 1", "2026-01-01 00:00", "2026-01-05 08:00"),  # Monday
        ("0 9 * * 0", "2026-01-01 00:00", "2026-01-04 08:00"),
        ("0 9 * * 7", "2026-01-01 00:00", "2026-01-04 08:00"),
        ("0 9 20 * 1", "2026-01-01 00:00", "2026-01-05 08:00"),  # day or weekday
        ("@daily", "2026-07-01 00:00", "2026-07-01 22:00"),
        ("30 2 * * *", "2026-03-28 12:00", "2026-03-29 01:00"),  # the skipped hour
        ("30 2 * * *", "2026-10-25 00:30", "2026-10-26 01:30"),  # the repeated hour
        ("30 2 * * *", "2026-10-25 01:10", "2026-10-26 01:30"),
        ("30 * * * *", "2026-10-25 00:30", "2026-10-25 01:30"),
    ],
)
def test_cron_means_what_it_means_in_crontab(line, now, expected):
    assert first_due(parse_schedule({"cron": line, "timezone": "Europe/Rome"}), at(now)) == at(expected)


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["*/7 * * * *", "15,45 2 * * *", "0 0 29 2 *"]),
    st.sampled_from(["2026-03-29", "2026-10-25"]),
    st.floats(0, 4 * 3600),
)
def test_next_tick_is_always_ahead(line, day, seconds):
    now = at(day) + timedelta(seconds=seconds)
    assert next_due(Cron(cron=line, timezone="Europe/Rome"), at("2020-01-01"), now) > now


@pytest.mark.parametrize(
    ("stored", "field"),
    [
        ({"cron": "0 0 30 2 *"}, "cron"),
        ({"cron": "0 0 */31 2 1#2"}, "cron"),
        ({"cron": "* * * * * *"}, "cron"),
        ({"cron": "61 * * * *"}, "cron"),
        ({"cron": "*/0 * * * *"}, "cron"),
        ({"cron": "* * * * *", "timezone": "../Rome"}, "timezone"),
        ({"every_seconds": 0}, "every_seconds"),
        ({"every_seconds": True}, "every_seconds"),
        ({"every_seconds": 10**30}, "every_seconds"),
    ],
)
def test_bad_schedule_names_its_field(stored, field):
    with pytest.raises(ValidationError) as caught:
        parse_schedule(stored)
    assert caught.value.errors()[0]["loc"][0] == field


def test_shortest_gap_is_that_of_the_two_closest_ticks():
    lines = ["*/7 * * * *", "0 1,23 * * *", "0 1,23 * * 1", "0 9 * * 1"]
    assert [shortest_gap(Cron(cron=line)) for line in lines] == [240, 7200, 22 * 3600, 7 * 86400]
    assert shortest_gap(Every(every_seconds=45)) == 45


def test_sweeps_keep_their_slot_and_spread_over_the_day():
    now, day = at("2026-01-01"), timedelta(days=1)
    due = {UUID(int=n): next_sweep(UUID(int=n), 86400, now) for n in range(2400)}
    assert all(day / 2 <= first - now <= day * 1.5 for first in due.values())
    assert all(
        abs(next_sweep(id, 86400, first) - first - day).total_seconds() < 1 for id, first in due.items()
    )
    assert max(Counter(first.hour for first in due.values()).values()) < 140


def test_policy_overrides_only_what_it_sets():
    overrides = Policy(empty_runs=3, auto_resume=False).model_dump()
    policy = effective_policy(Settings(auto_resume=True, pause_after_failures=2), overrides)
    assert policy == EffectivePolicy(2, 86400, 3, 86400, False)
    with pytest.raises(ValidationError):
        Policy(sweep_seconds=0)
