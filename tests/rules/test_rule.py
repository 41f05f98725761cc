from decimal import Decimal
from hashlib import sha256
from uuid import UUID

import pytest
from pydantic import ValidationError

from app.rules.digest import digest
from app.rules.expressions import ExpressionError
from app.rules.program import Program
from app.rules.rule import Rule

ONE, TWO = str(UUID(int=1)), str(UUID(int=2))


def rule(**parts):
    ends = {"source": {"connection_id": ONE, "stream": "customers"}, "destination": {"connection_id": TWO}}
    return Rule.model_validate(ends | parts)


@pytest.mark.parametrize(
    ("parts", "place"),
    [
        ({"filter": "a >"}, ("filter",)),
        ({"sms_consent": "a" * 4001}, ("sms_consent",)),
        ({"mapping": {"ok": "a", "BAD": "a | nope"}}, ("mapping", "BAD")),
        ({"mapping": {"BAD": "'\ud800'"}}, ("mapping", "BAD")),
        ({"mapping": {}}, ("mapping",)),
        ({"mapping": {f"f{n}": "a" for n in range(501)}}, ("mapping",)),
        ({"mapping": {f"f{n}": "a" * 4000 for n in range(17)}}, ("mapping",)),
        ({"limits": {"max_writes": 0}}, ("limits", "max_writes")),
        ({"source": {"connection_id": ONE, "n": 2**60}}, ("source",)),
        ({"source": {"connection_id": ONE, "query": "a\x00"}}, ("source",)),
        ({"source": {"connection_id": ONE, "query": "\ud800"}}, ("source",)),
        ({"colour": "red"}, ("colour",)),
    ],
)
def test_bad_rule_fails_at_its_own_field(parts, place):
    with pytest.raises(ValidationError) as caught:
        rule(**parts)
    assert [error["loc"] for error in caught.value.errors()] == [place]


def test_digest_keeps_its_canonical_form():
    canonical = (
        f'{{"destination":"org","rule":{{"consent":null,"destination":{{"connection_id":"{TWO}"}},'
        '"filter":null,"limits":{"guard_mass_change":true,"max_calls":null,"max_writes":null},'
        '"mapping":{"A":"a","É":"b"},"sms_consent":null,'
        f'"source":{{"connection_id":"{ONE}","stream":"customers"}}}},"source":"shop"}}'
    )
    assert digest(rule(mapping={"É": "b", "A": "a"}), "shop", "org") == sha256(canonical.encode()).hexdigest()


def test_program_names_the_fields_that_it_uses():
    program = Program(rule(filter="n > 0", consent="ok", mapping={"A": "a ~ b.c"}))
    assert program.uses == {"filter": {"n"}, "consent": {"ok"}, "mapping.A": {"a", "b"}}
    assert program.fields == {"n", "ok", "a", "b"}
    assert Program(rule(filter="n > 0")).fields is None
    assert rule().source.options == {"stream": "customers"}


def test_bare_names_keep_their_values_and_no_mapping_keeps_the_record():
    fields = {"a": Decimal("1.10"), "b": "X"}
    assert Program(rule()).map(fields) is fields
    mapped = Program(rule(mapping={"A": " a ", "B": "b | lower", "C": "true"})).map(fields)
    assert mapped == {"A": Decimal("1.10"), "B": "x", "C": True}
    assert mapped["A"] is fields["a"]


def test_missing_bare_field_is_an_error_and_not_a_cleared_value():
    with pytest.raises(ExpressionError, match=r"mapping\.B failed: the record has no field `b`"):
        Program(rule(mapping={"A": "a", "B": "b"})).map({"a": 1})


def test_filter_leaves_out_a_null():
    program = Program(rule(filter="n < 5"))
    assert [program.passes({"n": n}) for n in (1, 9, None)] == [True, False, False]
