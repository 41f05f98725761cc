"""What can be said of a rule before any record is read."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Destination, Field, Finding, Json, Options, Source
from app.db.tables import Connection
from app.engine.publication import open_destination, open_source
from app.rules.program import Program
from app.rules.review import unknown_fields
from app.rules.rule import End, Rule
from app.runtime import Runtime
from app.services.authoring.connections import connector_of
from app.services.problems import Cause, Problem, invalid, invalid_fields, parse
from app.services.vendor_errors import FAILED_DEPENDENCY, calling_vendor

Side = Literal["source", "destination"]

_CHECK_SECONDS = 10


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
    async with calling_vendor():
        if side == "destination":
            return await (await open_destination(rt, connection, options)).describe()
        async with reading(rt, connection, options) as source:
            return [*await source.describe(), *await source.on_offer()]


def require_consent(rule: Rule, source: Source, destination: Destination) -> None:
    if destination.audience and source.events:
        raise invalid(
            "rule.source",
            "Events such as orders cannot feed contacts: they do not change when someone unsubscribes, so "
            "that person would stay mailable. Read the customers, with a filter such as `orders_count > 0`.",
            "invalid_rule",
        )
    if destination.once and not source.events:
        message = "Only checkouts or orders can be sent as events. Here every old record would set off mail."
        raise invalid("rule.source", message, "invalid_rule")
    if (
        (destination.audience or destination.needs_consent)
        and not source.has_consent
        and rule.consent is None
    ):
        raise invalid(
            "rule.consent",
            "This source has no consent of its own, so a rule that can lead to mail needs an expression "
            "that is true for those who agreed, such as `subscribed == true`.",
            "consent_required",
        )


def causes(findings: Sequence[Finding]) -> list[Cause]:
    return [Cause(finding.field or "rule", finding.message) for finding in findings]


@asynccontextmanager
async def _if_reachable() -> AsyncIterator[None]:
    try:
        async with calling_vendor(_CHECK_SECONDS):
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
