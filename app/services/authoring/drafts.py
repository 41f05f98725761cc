"""What can be said of a rule before any record is read."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from typing import Literal
from uuid import UUID

from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Destination, Field, Finding, Json, Options, Record, Source
from app.db.tables import Connection
from app.engine.publication import open_destination, open_source
from app.engine.slices import in_slices
from app.rules.expressions import Expression, ExpressionError, compile_expression
from app.rules.program import Program
from app.rules.rule import End, Rule
from app.rules.values import Scope
from app.runtime import Runtime
from app.services.authoring.connections import connector_of
from app.services.problems import Cause, Problem, invalid, invalid_fields, parse
from app.services.vendor_errors import FAILED_DEPENDENCY, live

Side = Literal["source", "destination"]

_CHECK_SECONDS = 10
_UNKNOWN_FIELDS_SHOWN = 20
_PARTS_CHECKED = 100


@dataclass(frozen=True, slots=True)
class Ends:
    source: Connection
    destination: Connection


async def ends_of(session: AsyncSession, workspace_id: UUID, rule: Rule, *, lock: bool = False) -> Ends:
    """With `lock`, neither connection can change or go until the transaction ends."""
    wanted = {"source": rule.source.connection_id, "destination": rule.destination.connection_id}
    query = select(Connection).where(
        Connection.workspace_id == workspace_id, col(Connection.id).in_(wanted.values())
    )
    found = {row.id: row for row in await session.exec(query.with_for_update(read=True) if lock else query)}
    for side, connection_id in wanted.items():
        if connection_id not in found:
            raise invalid(f"rule.{side}.connection_id", "There is no such connection in this workspace.")
    return Ends(found[wanted["source"]], found[wanted["destination"]])


def options_of(rt: Runtime, connection: Connection, side: Side, given: Mapping[str, Json]) -> Options:
    connector = connector_of(rt, connection.kind)
    model = connector.source_options if side == "source" else connector.destination_options
    if model is None:
        raise invalid(f"rule.{side}.connection_id", f"A {connection.kind} connection cannot be a {side}.")
    return parse(model, given, f"rule.{side}")


def normalised(rt: Runtime, rule: Rule, ends: Ends) -> Rule:
    """With its options checked and their defaults filled in, so that equal rules compare equal."""

    def end(connection: Connection, side: Side, given: End) -> End:
        options = options_of(rt, connection, side, given.options)
        return End(connection_id=connection.id, **options.model_dump(mode="json"))

    return rule.model_copy(
        update={
            "source": end(ends.source, "source", rule.source),
            "destination": end(ends.destination, "destination", rule.destination),
        }
    )


@asynccontextmanager
async def reading(
    rt: Runtime, connection: Connection, options: dict[str, Json], used: frozenset[str] | None = None
) -> AsyncIterator[Source]:
    source = await open_source(rt, connection, options, used)
    try:
        yield source
    finally:
        await source.close()


async def fields(rt: Runtime, connection: Connection, side: Side, given: Mapping[str, Json]) -> list[Field]:
    options = options_of(rt, connection, side, given).model_dump(mode="json")
    async with live():
        if side == "destination":
            return await (await open_destination(rt, connection, options)).describe()
        async with reading(rt, connection, options) as source:
            return await source.describe()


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


def _objects(records: Sequence[Record], trail: Sequence[str]) -> list[dict[str, Json]]:
    found = [record.fields for record in records]
    for name in trail:
        values = [whole.get(name) for whole in found]
        items = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
        found = [item for item in items if isinstance(item, dict)]
    return found


def unsampled(program: Program, described: Sequence[Field], records: Sequence[Record]) -> Iterator[Finding]:
    """A misspelt part is null, not an error. Where parts vary by record, the sample proves nothing."""
    fixed = {field.name for field in described if field.parts}
    used = [(path, trail) for path, parts in program.parts.items() for trail in sorted(parts)]
    for path, trail in [use for use in used if use[1][0] not in fixed][:_PARTS_CHECKED]:
        known = set[str]().union(*_objects(records, trail[:-1]))
        if known and trail[-1] not in known:
            message = f"No record of the sample has `{'.'.join(trail)}`, so it is null."
            yield Finding("field_not_in_sample", message + _nearest(trail[-1], known), f"rule.{path}")


def require_consent(rule: Rule, source: Source, destination: Destination) -> None:
    if destination.audience and source.events:
        raise invalid(
            "rule.source",
            "Events such as orders cannot feed contacts: they do not change when someone unsubscribes, so "
            "that person would stay mailable. Read the customers, with a filter such as `orders_count > 0`.",
            "invalid_rule",
        )
    if destination.audience and not source.has_consent and rule.consent is None:
        raise invalid(
            "rule.consent",
            "This source has no consent of its own, so a rule that writes contacts needs an expression "
            "that is true for those who agreed, such as `subscribed == true`.",
            "consent_required",
        )


async def unusable_consent(rule: Rule, records: Sequence[Record]) -> list[Finding]:
    """Only the boolean true is consent, so a column of 1 or "yes" refuses everyone without saying why."""

    def is_unusable(path: str, expression: Expression, record: Record) -> bool:
        try:
            return not isinstance(expression.evaluate(path, Scope(record.fields)), bool | None)
        except ExpressionError:
            return False

    findings = []
    for path, text in (("consent", rule.consent), ("sms_consent", rule.sms_consent)):
        if text is None:
            continue
        expression = compile_expression(text)
        if count := sum(await in_slices(is_unusable(path, expression, record) for record in records)):
            message = (
                f"For {count} of the sample this gives neither true nor false, which is never consent. "
                "Compare the value, as in `newsletter == 'yes'` or `opted_in == 1`."
            )
            findings.append(Finding("consent_not_boolean", message, f"rule.{path}"))
    return findings


def causes(findings: Sequence[Finding]) -> list[Cause]:
    return [Cause(finding.field or "rule", finding.message) for finding in findings]


@asynccontextmanager
async def _if_reachable() -> AsyncIterator[None]:
    try:
        async with live(_CHECK_SECONDS):
            yield
    except Problem as problem:
        if problem.status != FAILED_DEPENDENCY:
            raise


async def check(rt: Runtime, rule: Rule, ends: Ends) -> None:
    """Refuses a rule that is provably wrong. What an end cannot say now is left for preview."""
    program = Program(rule)
    described: list[Field] = []
    destination = await open_destination(rt, ends.destination, rule.destination.options)
    async with reading(rt, ends.source, rule.source.options, program.fields) as source:
        require_consent(rule, source, destination)
        async with _if_reachable():
            described = await source.describe()
    if unknown := unknown_fields(program, described):
        raise invalid_fields(causes(unknown), "unknown_field")
    async with _if_reachable():
        await destination.inspect(rule.mapping, described, ends.source.details)
