from datetime import UTC, datetime
from itertools import product

import pytest

from app.contract import Channel, Consent, Record
from app.rules.digest import digest
from app.rules.program import Program
from tests.rules.test_rule import rule

EMAIL, SMS = Channel.EMAIL, Channel.SMS
YES, NO, UNKNOWN = Consent(EMAIL), Consent(declined=EMAIL), Consent()


def read(expression, **fields):
    return Program(rule(consent=expression)).consent(Record("1", fields))


@pytest.mark.parametrize("value", ["no", "yes", "true", 1, 0, None, [True]])
def test_only_a_boolean_is_a_yes_or_a_no(value):
    program = Program(rule(consent="a", sms_consent="b"))
    assert program.consent(Record("1", {"a": value, "b": True})) == Consent(SMS)


@pytest.mark.parametrize(("a", "b"), list(product([True, False, None], repeat=2)))
def test_and_or_and_not_follow_sql(a, b):
    order = [False, None, True]
    answer = {True: YES, False: NO, None: UNKNOWN}
    assert read("a and b", a=a, b=b) == answer[min(a, b, key=order.index)]
    assert read("a or b", a=a, b=b) == answer[max(a, b, key=order.index)]
    assert read("not (not a or not b)", a=a, b=b) == read("a and b", a=a, b=b)


@pytest.mark.parametrize(
    "expression",
    [
        "not a",
        "a == 'yes'",
        "a != 'no'",
        "a > 0",
        "0 < a < 2",
        "a in ['yes']",
        "a not in ['no']",
        "'out' not in a",
        "'yes' in [a, 'no']",
        "a is true",
        "a is not false",
        "a is startingwith('y')",
        "a | lower == 'yes'",
        "a | length == 0",
        "a ~ '' == 'yes'",
        "[a, 'x'] | join == 'x'",
        "a.b == 1",
        "false if a else true",
        "absent",
    ],
)
def test_a_null_is_neither_a_yes_nor_a_no(expression):
    assert read(expression, a=None) == UNKNOWN


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a is null", YES),
        ("a is not null", NO),
        ("a == null", YES),
        ("a != none", NO),
        ("a in [null, 'yes']", YES),
        ("a is blank", YES),
        ("a is defined and a", NO),
        ("not a | default(false)", YES),
        ("a | default(false)", NO),
    ],
)
def test_a_test_for_null_or_a_default_settles_it(expression, expected):
    assert read(expression, a=None) == expected


def test_text_is_not_taken_for_a_boolean_and_blank_text_for_no_number():
    assert read("not a", a="false") == read("a == 1", a="") == read("a > 0", a=" ") == UNKNOWN
    assert read("not a", a=0) == YES


def test_a_no_does_not_depend_on_the_side_that_fails():
    assert read("n > 1 and ok", n="many", ok=False) == NO
    assert read("n > 1 and ok", n="many", ok=True) == UNKNOWN


@pytest.mark.parametrize(
    ("own", "value", "expected"),
    [
        (Consent(EMAIL | SMS), True, Consent(EMAIL | SMS)),
        (Consent(EMAIL | SMS), False, Consent(SMS, declined=EMAIL)),
        (Consent(EMAIL | SMS), None, Consent(SMS)),
        (Consent(), True, UNKNOWN),
        (Consent(), False, NO),
        (Consent(withdrawn=EMAIL), True, Consent(withdrawn=EMAIL)),
        (None, True, UNKNOWN),
    ],
)
def test_expression_only_narrows_the_sources_own_consent(own, value, expected):
    program = Program(rule(consent="a"), has_consent=True)
    assert program.consent(Record("1", {"a": value}, own)) == expected


def test_failing_expression_hides_no_withdrawal_and_says_why():
    program = Program(rule(consent="absent", sms_consent="absent"))
    record = Record("1", {}, Consent(SMS, EMAIL))
    assert program.consent(record) == Consent(withdrawn=EMAIL)
    assert "no field `absent`" in program.consent_error(record)
    assert program.consent_error(Record("1", {"absent": None})) is None


def test_consent_is_none_when_nobody_says_anything():
    assert Program(rule()).consent(Record("1", {})) is None


@pytest.mark.parametrize(
    ("values", "expected"),
    [([True, False], NO), ([None, True, False], NO), ([True, None], UNKNOWN), ([True, True], YES)],
)
def test_among_rows_with_one_key_a_no_beats_a_yes(values, expected):
    first, *others = ({"ok": value} for value in values)
    record = Record("1", first, problem="Repeated.", rivals=tuple(others))
    assert Program(rule(consent="ok")).consent(record) == expected


def test_consent_at_comes_from_the_rule_or_else_the_source():
    own = Consent(EMAIL, at=datetime(2020, 1, 1, tzinfo=UTC))
    program = Program(rule(consent_at="since"), has_consent=True)
    assert program.consent(Record("1", {"since": "2026-03-01"}, own)).at == datetime(2026, 3, 1, tzinfo=UTC)
    assert program.consent(Record("1", {"since": "soon"}, own)) == own
    assert digest(rule(consent_at="since"), "a", "b") != digest(rule(), "a", "b")


def test_opt_outs_need_only_the_address_and_consent():
    mapping = {"email": "mail | lower", "A": "a / 0"}
    program = Program(rule(filter="n > 0", consent="ok", sms_consent="sms", mapping=mapping))
    assert program.opt_out_fields == {"mail", "ok", "sms"}
    assert program.consent_fields == {EMAIL: {"ok"}, SMS: {"sms"}}
    assert (program.address({"mail": "A@b.test"}), program.address({})) == ("a@b.test", None)
