"""What a rule would do, on real records and with a run's own planning step. It writes to neither end."""

from dataclasses import asdict, dataclass
from itertools import chain
from typing import Literal
from uuid import UUID

import orjson
from sqlalchemy import delete, func
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Field, Finding, Json, ShownRequest
from app.core.shares import Share
from app.db.erased import email_hasher
from app.db.tables import Erasure, Preview, Sync, Version
from app.engine.publication import open_destination
from app.engine.run.plan import FILTERED, Plan, Planner
from app.rules.digest import digest
from app.rules.pinned import types_to_pin
from app.rules.program import Program
from app.rules.review import review, unknown_fields
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services.authoring import drafts, left_behind
from app.services.authoring.drafts import Ends
from app.services.authoring.requests import shown_requests
from app.services.authoring.sample import SHOWN_BYTES, read_sample, shortened
from app.services.problems import parse
from app.services.tenancy.ownership import owned
from app.services.vendor_errors import calling_vendor

_PREVIEWS_KEPT = 5
_PREVIEWS_AT_ONCE = 2
_LONGEST_LABEL = 1000


@dataclass(frozen=True, slots=True)
class Shown:
    """What a run would do with one record of the sample."""

    id: str
    # Its addresses, beginning with the one that the destination would get.
    emails: list[str]
    outcome: Literal["delivered", "filtered", "refused", "rejected", "withdrawn", "removed"]
    reason: str | None
    payload: Json = None
    shortened: bool = False


_ERASED = Shown("(erased)", [], "refused", "This person was erased, and is kept out of every sync.")


@dataclass(frozen=True, slots=True)
class Report:
    digest: str
    # With the default mapping filled in.
    rule: Rule
    schema: Json
    sample: list[Shown]
    requests: list[ShownRequest]
    total: int | None
    findings: list[Finding]
    field_types: dict[str, str]
    # The source has events, whose past only a manual run sends.
    history: bool


def _shown(plan: Plan, program: Program) -> Shown:
    """Holds nothing large, so that the record and its payload can be let go."""
    email = plan.addresses[0] if plan.addresses else program.address(plan.record.fields)
    emails = [
        one for one in (email, plan.record.fields.get("email"), *plan.addresses) if isinstance(one, str)
    ]
    payload, is_large = orjson.loads(plan.body), len(plan.body) > SHOWN_BYTES
    return Shown(
        id=shortened(plan.record.id, _LONGEST_LABEL),
        emails=[shortened(email, _LONGEST_LABEL) for email in emails],
        outcome=plan.outcome,
        reason=plan.reason,
        payload=shortened(payload) if is_large else payload,
        shortened=is_large,
    )


def _passes_nothing(plans: list[Shown]) -> list[Finding]:
    """Such a sync succeeds for ever and sends nothing, and no alert can tell that from a strict filter."""
    left_out = sum(plan.reason == FILTERED for plan in plans)
    if not left_out or any(plan.outcome in ("delivered", "rejected") for plan in plans):
        return []
    message = (
        f"The filter passes no record of the sample, and leaves out {left_out}. If some should pass, check "
        "its spelling and letter case."
    )
    return [Finding("filter_passes_nothing", message, "rule.filter")]


async def _without_erased(rt: Runtime, workspace_id: UUID, plans: list[Shown]) -> list[Shown]:
    """A run refuses an erased person, so the sample shows nothing of them, not even an id."""
    email_hash = email_hasher(await rt.vault(workspace_id))

    def hashes(plan: Shown) -> set[int]:
        return set(map(email_hash, plan.emails))

    query = select(Erasure.email_hash).where(
        Erasure.workspace_id == workspace_id,
        col(Erasure.email_hash).in_({one for plan in plans for one in hashes(plan)}),
    )
    async with rt.db.session() as session:
        erased = set(await session.exec(query))
    return [_ERASED if hashes(plan) & erased else plan for plan in plans]


def _edited_consent(published: Version | None, draft: Rule) -> list[Finding]:
    """The sample cannot show this: it says `refused` where a run, which has the ledger, unlists."""
    if published is None or not published.audience:
        return []
    message = (
        "The expression has changed. Whoever no longer passes it is taken off the list, under the guard "
        "against mass changes, and the edit blocks nobody. If someone who said no passes it now, the run "
        "is held until a person approves. A plan counts both."
    )
    return [
        Finding("consent_changed", message, f"rule.{name}")
        for name, expression in (("consent", draft.consent), ("sms_consent", draft.sms_consent))
        if expression not in (None, published.rule.get(name))
    ]


async def _rehearse(rt: Runtime, share: Share, draft: Rule, ends: Ends, published: Version | None) -> Report:
    destination = await open_destination(rt, ends.destination, draft.destination.options)
    async with drafts.reading(rt, ends.source, draft.source.options, Program(draft).fields) as source:
        drafts.require_consent(draft, source, destination)
        described: list[Field] = await source.describe()
    inspection = await destination.inspect(draft.mapping, described, ends.source.details)
    rule = parse(Rule, draft.model_dump() | {"mapping": inspection.mapping or None}, "rule")
    program = Program(rule, has_consent=source.has_consent, today=rt.clock.now().date())

    async with drafts.reading(rt, ends.source, rule.source.options, program.fields) as source:
        sample = await read_sample(share, source, program, unknown_fields(program, described))
    destination.schema = inspection.schema
    destination.schema, reviewed = await destination.review(inspection.schema, sample.mapped)
    reviewed += chain.from_iterable(await share.in_slices(review(program, described, sample.records)))
    planner = Planner(program, destination)
    plans = await share.in_slices(_shown(planner.plan(record), program) for record in sample.records)
    reviewed += [*_edited_consent(published, draft), *_passes_nothing(plans)]
    reviewed += await left_behind.findings(rt, published, draft, ends, destination)
    findings = dict.fromkeys([*sample.findings, *inspection.findings, *reviewed])
    plans = await _without_erased(rt, ends.source.workspace_id, plans)
    sent = [record for record, plan in zip(sample.records, plans, strict=True) if plan.outcome == "delivered"]
    return Report(
        digest=digest(rule, ends.source.identity, ends.destination.identity),
        rule=rule,
        schema=destination.schema,
        sample=plans,
        requests=await share.off_loop(shown_requests, destination, map(planner.plan, sent)),
        total=sample.total,
        findings=sorted(findings, key=lambda finding: not finding.blocking),
        field_types=types_to_pin(program.fields, described),
        history=source.events,
    )


def as_stored(sync: Sync, ends: Ends, report: Report) -> Preview:
    return Preview(
        sync_id=sync.id,
        digest=report.digest,
        draft=sync.rule,
        rule=report.rule.model_dump(mode="json"),
        destination_schema=report.schema,
        field_types=report.field_types,
        source_identity=ends.source.identity,
        destination_identity=ends.destination.identity,
        blockers=[asdict(finding) for finding in report.findings if finding.blocking],
    )


async def remember(session: AsyncSession, sync: Sync, shown: Preview) -> None:
    """In a transaction that has locked the sync."""
    values = shown.model_dump(exclude={"created_at"}) | {"created_at": func.clock()}
    store = insert(Preview).values(values)
    await session.exec(store.on_conflict_do_update(index_elements=["sync_id", "digest"], set_=values))
    ours = col(Preview.sync_id) == sync.id
    latest = select(Preview.digest).where(ours).order_by(col(Preview.created_at).desc()).limit(_PREVIEWS_KEPT)
    await session.exec(
        delete(Preview).where(
            ours, col(Preview.digest).not_in(latest), col(Preview.digest).is_distinct_from(sync.digest)
        )
    )


async def preview_unsaved(rt: Runtime, sync: Sync) -> tuple[Ends, Report]:
    async with rt.db.session() as session:
        ends = await drafts.ends_of(session, sync.workspace_id, Rule.model_validate(sync.rule))
    return ends, await preview_through(rt, sync, ends)


async def preview_through(rt: Runtime, sync: Sync, ends: Ends) -> Report:
    """Neither the sync nor its connections need to be saved."""
    async with rt.db.session() as session:
        versions = select(Version).filter_by(sync_id=sync.id).order_by(col(Version.number).desc())
        published = (await session.exec(versions.limit(1))).first()
    share = Share(sync.workspace_id)
    # Each holds a sample in memory.
    async with share.turn("previews", _PREVIEWS_AT_ONCE), calling_vendor():
        return await _rehearse(rt, share, Rule.model_validate(sync.rule), ends, published)


async def preview(rt: Runtime, workspace_id: UUID, sync_id: UUID) -> Report:
    async with rt.db.session() as session:
        seen = await owned(session, Sync, workspace_id, sync_id)
    ends, report = await preview_unsaved(rt, seen)
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, workspace_id, sync_id, lock=True)
        await remember(session, sync, as_stored(seen, ends, report))
    return report
