from itertools import chain

import pytest

from app.contract import Field, Record
from app.contract.fields import Tags
from app.rules.expressions import ExpressionError
from app.rules.pinned import retyped, types_to_pin
from app.rules.program import Program
from app.rules.review import review
from tests.rules.test_rule import rule

FIELDS = [
    Field("active", "boolean"),
    Field("count", "integer"),
    Field("at", "datetime"),
    Field("tags", "list"),
    Field("flag", "text"),
    Field("state", "text", choices=("enabled", "disabled")),
    Field("billing", "object", parts=("country", "country_code")),
]
ROW = {"active": True, "count": 1, "at": None, "tags": Tags(["VIP"]), "flag": "N", "state": "enabled"}
ROW["billing"] = {"country": "Germany", "country_code": "DE"}


def findings(expression):
    return list(chain.from_iterable(review(Program(rule(filter=expression)), FIELDS, [Record("1", ROW)])))


@pytest.mark.parametrize(
    "expression",
    [
        "active != 'N'",
        "active == 1",
        "count in ['many']",
        "at > 5",
        "at == 'soon'",
        "tags == 'a'",
        "count < at",
        "1 in count",
    ],
)
def test_unlike_types_prevent_publishing(expression):
    assert [(one.code, one.blocking) for one in findings(expression)] == [("type_mismatch", True)]


@pytest.mark.parametrize(
    "expression",
    [
        "active == 'no' and active and count == '1' and at >= '2026-01-01' and at != null",
        "'vip' in tags and state != 'disabled' and flag | lower in ['n'] and flag != ''",
        "billing.country_code in ['DE'] and 'many' in billing.country and tags != []",
    ],
)
def test_a_sound_rule_gets_no_warning(expression):
    assert findings(expression) == []


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("billing.country not in ['DE']", "`billing.country_code` may be"),
        ("billing.country_code == 'Germany'", "`billing.country` may be"),
        ("state == 'Enabled'", "Its values are enabled, disabled"),
        ("'wholesale' not in tags", "has 'wholesale' in `tags`"),
        ("not flag", "`flag` is text"),
    ],
)
def test_a_doubtful_rule_gets_a_warning_that_says_why(expression, said):
    [finding] = findings(expression)
    assert said in finding.message and not finding.blocking


def test_only_the_fields_that_a_rule_reads_are_pinned():
    pinned = types_to_pin(frozenset({"active", "count"}), FIELDS)
    now = [Field("active", "text"), Field("count", "decimal"), Field("at", "text")]
    assert list(retyped(pinned, now)) == ["active", "count"]
    assert retyped(pinned, FIELDS) == retyped(None, now) == {}


def test_the_text_false_does_not_pass_a_filter_and_norway_does():
    program = Program(rule(filter="a and true"))
    assert program.passes({"a": "NO"})
    with pytest.raises(ExpressionError, match="takes text for a boolean"):
        program.passes({"a": "False"})


def test_many_copies_of_a_large_field_are_refused():
    program = Program(rule(mapping={f"f{n}": "a" for n in range(500)}))
    assert len(program.map({"a": "x"})) == 500
    with pytest.raises(ExpressionError, match="too much data"):
        program.map({"a": "x" * 1_000_000})
