from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.connectors.brevo.contacts.attributes import shaper
from app.contract import Channel, Consent, Unfit, to_json
from app.kit import values


@pytest.mark.parametrize(
    ("convert", "spellings", "expected"),
    [
        (
            values.email,
            [" MIXED@Example.com ", "mixed@example.com\u200b", "\ufeff\u200e mixed@example.com"],
            "mixed@example.com",
        ),
        (values.email, ["Zoë@example.com"], "zoë@example.com"),
        (values.boolean, [True, "true", " Yes", 1, "1"], True),
        (values.boolean, [False, "FALSE", "no", 0], False),
        (values.number, [Decimal("1234.50"), "1234.5", "1,234.50", "1.234,50", "1 234,5", "1234,50"], 1234.5),
        (values.number, ["0,125"], 0.125),
        (
            values.day,
            [date(2024, 3, 14), datetime(2024, 3, 14, 9, tzinfo=UTC), "2024-03-14T23:00-08:00"],
            "2024-03-14",
        ),
        (
            values.day,
            ["14/03/2024", "3/14/2024 9:30", "14.3.2024", "2024/3/14", "March 14, 2024", "14-Mar-2024"],
            "2024-03-14",
        ),
        (
            values.moment,
            ["2024-03-14T01:00:00+01:00", date(2024, 3, 14), "14/03/2024"],
            "2024-03-14T00:00:00.000Z",
        ),
        (values.text, [["a", None, "b"]], "a, b"),
        (values.text, [Decimal("1E+2"), 100], "100"),
        (values.phone, ["+33 6 12 34 56 78", "0033612345678", "33612345678", 33612345678], "+33612345678"),
        (values.phone, ["12345", "06 12 34 56 78", "6581234567", "call me", "+1 555"], None),
    ],
)
def test_every_spelling_gives_the_same_value(convert, spellings, expected):
    assert [convert(spelling) for spelling in spellings] == [expected] * len(spellings)


@pytest.mark.parametrize(
    ("convert", "value", "cause"),
    [
        (values.email, "a@b", "not a valid email"),
        (values.email, "a..b@example.com", "not a valid email"),
        (values.email, None, "is empty"),
        (values.boolean, "maybe", "neither true nor false"),
        (values.number, "1,234", "decimals or thousands"),
        (values.number, Decimal("NaN"), "not a number"),
        (values.number, 2**60, "too large"),
        (values.day, "03/04/2024", "cannot be told apart"),
        (values.day, "2024-02-30", "not a date"),
    ],
)
def test_a_value_that_cannot_be_read_names_its_field_and_not_itself(convert, value, cause):
    with pytest.raises(Unfit, match=f"FIELD .*{cause}") as raised:
        values.converted("FIELD", convert, value)
    assert str(value) not in str(raised.value)


def test_a_number_goes_only_with_sms_consent():
    shape, record = shaper({"SMS": {"type": "text"}}), {"email": "a@example.com", "SMS": "+33612345678"}
    sent = [shape(record, Consent(granted)).data["attributes"]["SMS"] for granted in Channel]
    assert sent == ["", "+33612345678"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["text", "float", "boolean", "date", "multiple-choice"]),
    st.one_of(st.text(), st.text("0123456789.,/-e +"), st.floats(), st.decimals(), st.integers(), st.dates()),
)
def test_any_value_becomes_plain_json_or_is_unfit(kind, value):
    shape = shaper({"X": {"type": kind}, "SMS": {"type": "text"}})
    with suppress(Unfit):
        data = shape({"email": "a@example.com", "X": value, "SMS": value}, Consent(Channel.SMS)).data
        assert type(data["attributes"]["X"]) in (str, int, float, bool, list)
        assert b"null" not in to_json(data) or "null" in str(value)


@settings(derandomize=True, max_examples=100)
@given(st.decimals(min_value=-(10**12), max_value=10**12, places=3))
def test_money_keeps_its_exact_value(amount):
    assert Decimal(to_json(values.number(amount)).decode()) == amount
