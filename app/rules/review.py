"""What is wrong or doubtful in a rule, given the source's fields and a sample of its records."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from difflib import get_close_matches
from itertools import chain, islice
from typing import Any

from app.contract import Field, Finding, Json, Record
from app.kit.values import BOOLEAN_WORDS
from app.rules.comparing import COMPARISONS, contained, equal
from app.rules.compiler import Comparison, Side
from app.rules.expressions import ExpressionError
from app.rules.logic import ERRORS, TEXT_AS_BOOLEAN
from app.rules.program import Program
from app.rules.values import Cell, Failure, Scope

_UNKNOWN_FIELDS_SHOWN = 20
_CHECKED = 100
_VALUES_SHOWN = 5
_CHOICES_SHOWN = 15
# A value of each type that compares alike whatever it holds. Text does not: it may hold a number or a date.
_EXAMPLES: dict[str, Any] = {
    "boolean": True,
    "integer": 1,
    "decimal": 1,
    "date": date(2000, 1, 1),
    "datetime": datetime(2000, 1, 1, tzinfo=UTC),
    "list": [],
    "object": {},
}


def _nearest(name: str, known: Collection[str]) -> str:
    return "".join(f" The nearest is `{near}`." for near in get_close_matches(name, known, n=1))


def unknown_fields(program: Program, described: Sequence[Field]) -> list[Finding]:
    if not described:
        return []
    known: dict[tuple[str, ...], Collection[str]] = {(f.name,): f.parts for f in described if f.parts}
    known[()] = {field.name for field in described}
    unknown = [
        (path, trail)
        for path, names in program.uses.items()
        for trail in sorted({(name,) for name in names} | program.parts[path])
        if trail[:-1] in known and trail[-1] not in known[trail[:-1]]
    ]
    findings = []
    for path, trail in unknown[:_UNKNOWN_FIELDS_SHOWN]:
        message = f"The source has no field `{'.'.join(trail)}`.{_nearest(trail[-1], known[trail[:-1]])}"
        findings.append(Finding("unknown_field", message, f"rule.{path}", blocking=True))
    return findings


def review(
    program: Program, described: Sequence[Field], records: Sequence[Record]
) -> Iterator[list[Finding]]:
    """Yields after each small piece of work, so that the caller can let other tasks run."""
    fields = {field.name: field for field in described}
    rows = [record.fields for record in records]
    yield list(_unsampled_parts(program, fields, rows))
    comparisons = ((path, one) for path, found in program.expressions.items() for one in found.comparisons)
    for path, comparison in islice(comparisons, _CHECKED):
        if mismatch := _mismatch(comparison, fields):
            yield [Finding("type_mismatch", mismatch, f"rule.{path}", blocking=True)]
        elif unseen := (yield from _unseen(comparison, fields, [Scope(row, program.today) for row in rows])):
            yield [Finding("value_not_in_sample", unseen, f"rule.{path}")]
    for path, expression in program.expressions.items():
        if path in ("consent", "sms_consent"):
            yield from _not_boolean(program, path, rows)
        else:
            yield [
                _text_as_condition(path, name) for name in sorted(expression.conditions) if _is_no(name, rows)
            ]


def _objects(rows: Sequence[dict[str, Json]], trail: Sequence[str]) -> Sequence[dict[str, Json]]:
    for name in trail:
        values = [whole.get(name) for whole in rows]
        items = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
        rows = [item for item in items if isinstance(item, dict)]
    return rows


def _unsampled_parts(
    program: Program, fields: Mapping[str, Field], rows: Sequence[dict[str, Json]]
) -> Iterator[Finding]:
    """A misspelt part is null, not an error. Where parts vary by record, the sample proves nothing."""
    fixed = {name for name, field in fields.items() if field.parts}
    used = [(path, trail) for path, parts in program.parts.items() for trail in sorted(parts)]
    for path, trail in [use for use in used if use[1][0] not in fixed][:_CHECKED]:
        known = set[str]().union(*_objects(rows, trail[:-1]))
        if known and trail[-1] not in known:
            message = f"No record of the sample has `{'.'.join(trail)}`, so it is null."
            yield Finding("field_not_in_sample", message + _nearest(trail[-1], known), f"rule.{path}")


def _field_of(side: Side, fields: Mapping[str, Field]) -> Field | None:
    return fields.get(side.name or "")


def _example(side: Side, fields: Mapping[str, Field]) -> Any:
    """A value of the side's type, or None where only a record can tell."""
    if (field := _field_of(side, fields)) is None:
        return side.literals if side.is_list else next(iter(side.literals), None)
    example = _EXAMPLES.get(field.type)
    return Cell(example, "?", None) if field.guessed and example is not None else example


def _mismatch(comparison: Comparison, fields: Mapping[str, Field]) -> str | None:
    """Tries the comparison on examples, so that preview and a run cannot disagree."""
    sides = comparison.left, comparison.right
    try:
        COMPARISONS[comparison.operator](*(_example(side, fields) for side in sides))
    except Failure as failure:
        named = [
            f"`{field.name}` is of type {field.type}" for side in sides if (field := _field_of(side, fields))
        ]
        return f"{' and '.join(named) or 'Two constants are compared'}, so this would fail: {failure}."
    return None


def _unseen(
    comparison: Comparison, fields: Mapping[str, Field], rows: Sequence[Scope]
) -> Generator[list[Finding], None, str | None]:
    """Text that is looked for and never found is often the wrong spelling, or in the wrong field."""
    if comparison.operator not in ("eq", "ne", "in", "notin"):
        return None
    constant, side = comparison.right, comparison.left
    if not constant.literals:
        constant, side = side, constant
    is_inside = comparison.operator in ("in", "notin") and side is comparison.right
    field = _field_of(side, fields)
    choices = field.choices if field else ()
    missing = [text for text in constant.literals[:_CHECKED] if isinstance(text, str) and text.strip()]
    if (
        side.literals
        or not (rows or choices)
        or (comparison.operator in ("in", "notin")) != (is_inside or constant.is_list)
    ):
        return None
    missing = [text for text in missing if text not in choices]
    holds = contained if is_inside else equal
    for row in rows:
        with suppress(*ERRORS):
            value = side.evaluator(row)
            meant = value.value if isinstance(value, Cell) else value
            if isinstance(meant, bool):
                missing = [text for text in missing if text.lower() not in BOOLEAN_WORDS]
            elif isinstance(meant, date):
                return None
            missing = [text for text in missing if not holds(text, value)]
        yield []
    if not missing:
        return None
    where = f" in `{'.'.join(side.trail)}`" if side.trail else ""
    message = f"No record of the sample has {', '.join(map(repr, missing[:_VALUES_SHOWN]))}{where}."
    if 0 < len(choices) <= _CHOICES_SHOWN:
        return f"{message} Its values are {', '.join(choices)}."
    return f"{message} {_other_field(side.trail, missing[0], fields)}"


def _other_field(trail: tuple[str, ...], text: str, fields: Mapping[str, Field]) -> str:
    """Advice. A source often has both a name and a code, as in `country` and `country_code`."""
    *outer, name = trail or ("",)
    siblings = fields[outer[0]].parts if outer and outer[0] in fields else fields
    other = f"{name}_code" if len(text) <= 3 else name.removesuffix("_code")
    if other != name and other in siblings:
        return f"`{'.'.join([*outer, other])}` may be the field that holds such values."
    return "If some should, check its spelling and letter case."


def _is_no(name: str, rows: Sequence[dict[str, Json]]) -> bool:
    """Whether most of a field's values are text that spells a boolean, and one of them a no."""
    values = [value for row in rows if (value := row.get(name)) is not None]
    meanings = [BOOLEAN_WORDS.get(value[:20].lower()) for value in values if isinstance(value, str)]
    return False in meanings and 2 * (len(meanings) - meanings.count(None)) > len(values)


def _text_as_condition(path: str, name: str) -> Finding:
    message = (
        f"`{name}` is text, and any text that is not empty counts as true, even 'no' or '0'. "
        f"Compare it, as in `{name} == 'yes'`."
    )
    return Finding("text_as_condition", message, f"rule.{path}")


def _not_boolean(program: Program, path: str, rows: Sequence[dict[str, Json]]) -> Iterator[list[Finding]]:
    """Only the boolean true is consent, so a column of 1 or "yes" refuses everyone without saying why."""
    expression, count = program.expressions[path], 0
    for row in rows:
        try:
            count += not isinstance(expression.evaluate(path, Scope(row, program.today)), bool | None)
        except ExpressionError as error:
            count += error.cause == TEXT_AS_BOOLEAN
        yield []
    if count:
        message = (
            f"For {count} of the sample this gives neither true nor false, which is never consent. "
            "Compare the value, as in `newsletter == 'yes'` or `opted_in == 1`."
        )
        yield [Finding("consent_not_boolean", message, f"rule.{path}")]
