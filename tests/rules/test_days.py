from datetime import UTC, date, datetime

import pytest
from pydantic import ValidationError

from app.rules.program import Program
from tests.rules.test_rule import rule

TODAY = date(2026, 3, 31)


def value(expression, today=TODAY, **fields):
    return Program(rule(mapping={"x": expression}), today=today).map(fields)["x"]


def test_both_count_whole_days_in_utc():
    assert value("days_ago(30)") == datetime(2026, 3, 1, tzinfo=UTC)
    assert value("days_ago(-1) | date") == date(2026, 4, 1)
    times = ["2026-03-30T23:59:00Z", "2026-03-31T01:00:00+02:00", date(2026, 3, 31), "2026-04-02", None, ""]
    assert [value("at | days_since", at=at) for at in times] == [1, 1, 0, -2, None, None]


@pytest.mark.parametrize("expression", ["at >= days_ago(30)", "at | days_since <= 30"])
def test_a_record_ages_out_when_the_day_changes(expression):
    at = datetime(2026, 3, 1, 12, tzinfo=UTC)
    assert (value(expression, at=at), value(expression, date(2026, 4, 1), at=at)) == (True, False)
    assert Program(rule(filter=expression)).uses_today
    assert not Program(rule(filter="at > '2026-01-01'")).uses_today


@pytest.mark.parametrize(
    "parts",
    [
        {"filter": "days_ago()"},
        {"filter": "days_ago(1, 2)"},
        {"filter": "at | days_since(1)"},
        {"consent_at": "days_ago(0)"},
    ],
)
def test_a_wrong_use_is_refused(parts):
    with pytest.raises(ValidationError):
        rule(**parts)
