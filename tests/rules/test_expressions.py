import copy
import tracemalloc
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.contract import to_json
from app.rules.expressions import ExpressionError, compile_expression
from app.rules.filters import FILTERS, TESTS
from app.rules.values import Scope

FIELDS = {
    "email": " Private@Example.test ",
    "name": "ada",
    "nothing": None,
    "empty": "",
    "count": 3,
    "ratio": 0.1,
    "spent": Decimal("100.10"),
    "typed": "5",
    "at": datetime(2026, 3, 1, 23, 30, tzinfo=UTC),
    "day": date(2026, 3, 1),
    "uid": UUID(int=10),
    "tags": ["vip", "b2b"],
    "billing": {"city": "Rome"},
    "lines": [{"sku": "A", "price": Decimal("0.10")}, {"sku": None, "price": Decimal("0.20")}],
    "First Name": "Ada",
}


def evaluate(source, fields=FIELDS):
    return compile_expression(source).evaluate("mapping.X", Scope(fields))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("spent > 100", True),
        ("spent == 100.1", True),
        ("spent + 0.2", Decimal("100.30")),
        ("ratio + 0.2", Decimal("0.3")),
        ("lines | sum(attribute='price')", Decimal("0.30")),
        ("count * 2 - 1", 5),
        ("1234 / 100", Decimal("12.34")),
        ("[-7 // 2, -7 % 2, 2 ** 10]", [-4, 1, 1024]),
        ("2 ** 64", Decimal(2**64)),
        ("2.675 | round(2)", Decimal("2.68")),
        ("2.5 | round", 3),
        ("typed > 100", False),
        ("typed == 5", True),
        ("typed + typed", Decimal(10)),
        ("typed | int", 5),
        ("[true == 'yes', 'No' == false, false != 'yes', true == 'no'] ", [True, True, True, False]),
        ("[name in [1, 'ada'], name in [1, 'bo'], empty == 5]", [True, False, False]),
        ("1 < count <= 3", True),
        ("at > '2026-01-01'", True),
        ("at < '2026-03-02T00:00:00+01:00'", False),
        ("day == '2026-03-01' and day < at", True),
        ("at | date", date(2026, 3, 1)),
        ("at | date('%d/%m/%Y', 'Europe/Rome')", "02/03/2026"),
        ("uid == '00000000-0000-0000-0000-00000000000A'", True),
        ("name ~ ' ' ~ nothing", "ada "),
        ("spent ~ ' ' ~ at ~ ' ' ~ true", "100.10 2026-03-01T23:30:00Z true"),
        ("[name, nothing, 'x'] | join(' ')", "ada x"),
        ("[nothing > 1, nothing < 1, empty < 1, 'a' in nothing, nothing == 0]", [False] * 5),
        ("[nothing != 'a', 'a' not in nothing, nothing is none, nothing == null]", [True] * 4),
        ("[nothing + 1, nothing | lower, nothing.city, billing.zip, tags[9], empty | int]", [None] * 6),
        ("[nothing | default('x'), empty | default('x'), absent | default('x')]", ["x"] * 3),
        ("0 | default(1)", 0),
        ("absent is defined", False),
        ("email | trim | lower", "private@example.test"),
        ("email | trim | split('@') | last", "Example.test"),
        ("email | trim is endingwith('.test')", True),
        ("name[:2] | upper | replace('A', 'O')", "OD"),
        ("'vip' in tags and count in [1, 3]", True),
        ("lines | map(attribute='sku') | list", ["A", None]),
        ("tags | sort | first", "b2b"),
        ("'big' if spent > 500 else 'small'", "small"),
        ("{'city': billing.city, 'more': {'n': tags | length}}", {"city": "Rome", "more": {"n": 2}}),
        ("field('First Name')", "Ada"),
        ("billing.__class__", None),
    ],
)
def test_expression_gives_what_users_expect(source, expected):
    assert repr(evaluate(source)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "empty"),
        ("count >", "end of expression"),
        ("count = 1", "compare with =="),
        ("{{ name }}", "without {{"),
        ("name }} text", "unexpected"),
        ("count && name", r"unexpected char '&' at 6\.$"),
        ("name | shout", "no filter `shout`"),
        ("name | replace('a')", "wrong arguments for `replace`"),
        ("name + ' '", "join text with ~"),
        ("'a' * 10 ** 9", "is for numbers"),
        ("tags.clear()", "cannot be called"),
        ("range(10 ** 9)", "cannot be called"),
        ("name | center(10 ** 9)", "no filter"),
        ("'\\ud800'", "not valid"),
        ("1e999", "not valid"),
        ("(" * 500 + "1" + ")" * 500, "nested too deeply"),
        ("not " * 990 + "1", "nested too deeply"),
        ("name" + "|trim" * 500, "nested too deeply"),
        ("a" * 4001, "at most 4,000"),
    ],
    ids=lambda text: text[:24],
)
def test_broken_expression_is_refused_with_its_cause(source, cause):
    with pytest.raises(ValueError, match=cause):
        compile_expression(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent", "no field `absent`"),
        ("email > 1", "needs a number"),
        ("email | date", "needs a date"),
        ("at | date('%Y', email)", "time zone"),
        ("at | date('YYYY-MM-DD')", "needs a format"),
        ("tags != 'vip'", "test a list with `in`"),
        ("'vip' == tags", "test a list with `in`"),
        ("email == 5", "needs a number"),
        ("email != true", "compares a boolean with text"),
        ("(count > 0) != 'N'", "compares a boolean with text"),
        ("(count > 0) == 1", "cannot compare a boolean with a number"),
        ("at != 5", "cannot compare a timestamp with a number"),
        ("billing != 'Rome'", "cannot compare an object with text"),
        ("count not in ['a', 'b']", "needs a number"),
        ("tags not in ['vip']", "test a list with `in`"),
        ("tags in email", "cannot look for a list"),
        ("not 'false'", "takes text for a boolean"),
        ("days_ago(1)", "cannot be used here"),
        ("count / 0", "divides by zero"),
        ("tags[email]", "a list does not have"),
        ("email.__class__", "text does not have"),
        ("name | round(email)", "needs a number"),
    ],
)
def test_failure_names_field_and_cause_and_no_value(source, cause):
    with pytest.raises(ExpressionError, match=cause) as caught:
        evaluate(source)
    assert "mapping.X" in str(caught.value)
    assert "Private" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "source",
    [
        "big * 1000000000",
        "tags * 1000000000",
        "9 ** (9 ** (9 ** 9))",
        "count | round(1000000000)",
        "'1e999999999' | decimal | string",
        "at | date('%999999999Y')",
        "big | replace('', big)",
        "big | trim(big)",
        "name" + " | replace('a', 'aaaaaaaaaa')" * 12,
        "big | replace('x', 'x,') | split(',') | join(big)",
        "[" + "big," * 900 + "]",
        "~".join(["big"] * 900),
        "[[[name]]]" + " | string | split('?')" * 30,
    ],
    ids=lambda text: text[:24],
)
def test_runaway_expression_stops_within_a_few_megabytes(source):
    fields = FIELDS | {"big": "x" * 50_000}
    tracemalloc.start()
    try:
        with pytest.raises(ExpressionError):
            evaluate(source, fields)
        assert tracemalloc.get_traced_memory()[1] < 16_000_000
    finally:
        tracemalloc.stop()


ATOMS = st.sampled_from([name for name in FIELDS if " " not in name] + ["0", "-1", "1.5", "'a'", "true"])
OPERATORS = st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "~", "<", "==", "in", "and", "or"])
CALLS = st.sampled_from([f"| {name}" for name in FILTERS] + [f"is {name}" for name in TESTS])
SOURCES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, OPERATORS, inner),
        st.builds("({} {}({}))".format, inner, CALLS, st.lists(inner, max_size=2).map(", ".join)),
        st.builds("({})[{}]".format, inner, inner),
        st.builds("({})[{}:]".format, inner, inner),
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SOURCES | st.text(max_size=12))
def test_any_expression_gives_json_or_a_clear_error_and_changes_nothing(source):
    fields = copy.deepcopy(FIELDS)
    try:
        compile_expression(source)
    except ValueError:
        return
    with suppress(ExpressionError):
        assert to_json(evaluate(source, fields))
    assert fields == FIELDS
