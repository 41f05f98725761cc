"""What a rule would do, on real records and with a run's own planning step. It writes to neither end."""

from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID

import orjson
from sqlalchemy import delete, func
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Field, Finding, Invalid, Json, Record, Source, Stop
from app.core.shares import tenant
from app.db.erased import email_hasher
from app.db.tables import Erasure, Preview, Sync, Version
from app.engine.publication import open_destination
from app.engine.run.plan import FILTERED, Plan, Planner
from app.engine.slices import in_slices
from app.rules.digest import digest
from app.rules.expressions import ExpressionError
from app.rules.program import Program
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services.authoring import drafts
from app.services.authoring.drafts import Ends
from app.services.problems import parse
from app.services.tenancy.ownership import owned
from app.services.vendor_errors import live

SAMPLE_SIZE = 50
_PREVIEWS_KEPT = 5
_ERASED = Plan(Record("(erased)", {}), "refused", "This person was erased, and is kept out of every sync.")


@dataclass(frozen=True, slots=True)
class Report:
    digest: str
    # With the default mapping filled in.
    rule: Rule
    schema: Json
    sample: list[Plan]
    total: int | None
    findings: list[Finding]


@dataclass(slots=True)
class _Sample:
    records: list[Record] = field(default_factory=list)
    total: int | None = None
    findings: list[Finding] = field(default_factory=list)


async def _read_into(sample: _Sample, source: Source) -> None:
    async with aclosing(source.read(None, page_size=SAMPLE_SIZE)) as pages:
        async for page in pages:
            sample.records += page.records[: SAMPLE_SIZE - len(sample.records)]
            sample.findings += page.warnings
            if len(sample.records) == SAMPLE_SIZE:
                break
    sample.total = await source.total()
    if sample.total and not sample.records:
        message = f"The source counts {sample.total:,} records and returned none. Check its permissions."
        sample.findings.append(Finding("source_unreadable", message, "rule.source"))


async def _sample(source: Source, findings: list[Finding]) -> _Sample:
    """A source that will stay unreadable until someone acts is a blocker, shown beside the others."""
    sample = _Sample(findings=findings)
    checked: list[Finding] = []
    try:
        checked = await source.check()
        sample.findings += checked
        await _read_into(sample, source)
    except Invalid:
        raise
    except Stop as fault:
        # A read that the check has already ruled out fails for the same cause, in other words.
        if not any(finding.blocking for finding in checked):
            sample.findings.append(Finding(fault.code, fault.message, "rule.source", blocking=True))
    return sample


def _mapped(program: Program, record: Record) -> dict[str, Any] | None:
    if not (record.deleted or record.problem):
        # Planning reports the failure, record by record.
        with suppress(ExpressionError):
            return program.map(record.fields)
    return None


def _as_sent(plan: Plan) -> Plan:
    plan.data = orjson.loads(plan.body)
    return plan


def _passes_nothing(plans: list[Plan]) -> list[Finding]:
    """Such a sync succeeds for ever and sends nothing, and no alert can tell that from a strict filter."""
    left_out = sum(plan.reason == FILTERED for plan in plans)
    if not left_out or any(plan.outcome in ("delivered", "rejected") for plan in plans):
        return []
    message = (
        f"The filter passes no record of the sample, and leaves out {left_out}. If some should pass, check "
        "its spelling and letter case."
    )
    return [Finding("filter_passes_nothing", message, "rule.filter")]


async def _without_erased(rt: Runtime, workspace_id: UUID, plans: list[Plan]) -> list[Plan]:
    """A run refuses an erased person, so the sample shows nothing of them, not even an id."""
    email_hash = email_hasher(await rt.vault(workspace_id))

    def hashes(plan: Plan) -> set[int]:
        emails = (plan.record.fields.get("email"), *plan.addresses)
        return {email_hash(email) for email in emails if isinstance(email, str)}

    query = select(Erasure.email_hash).where(
        Erasure.workspace_id == workspace_id,
        col(Erasure.email_hash).in_({one for plan in plans for one in hashes(plan)}),
    )
    async with rt.db.session() as session:
        erased = set(await session.exec(query))
    return [_ERASED if hashes(plan) & erased else plan for plan in plans]


def _narrowed_consent(published: Version | None, draft: Rule) -> list[Finding]:
    """The sample cannot show this: it says `refused` where a run, which has the ledger, withdraws."""
    if published is None or not published.audience:
        return []
    message = (
        "The expression has changed. Anyone whom this sync has written and who no longer passes it is "
        "withdrawn, as if they had opted out, and changing it back lifts no block. To only take people off "
        "the list, use the filter."
    )
    return [
        Finding("consent_changed", message, f"rule.{name}")
        for name, expression in (("consent", draft.consent), ("sms_consent", draft.sms_consent))
        if expression not in (None, published.rule.get(name))
    ]


async def _rehearse(rt: Runtime, draft: Rule, ends: Ends, published: Version | None) -> Report:
    tenant.set(ends.source.workspace_id)
    destination = await open_destination(rt, ends.destination, draft.destination.options)
    async with drafts.reading(rt, ends.source, draft.source.options, Program(draft).fields) as source:
        drafts.require_consent(draft, source, destination)
        described: list[Field] = await source.describe()
    inspection = await destination.inspect(draft.mapping, described, ends.source.details)
    rule = parse(Rule, draft.model_dump() | {"mapping": inspection.mapping or None}, "rule")
    program = Program(rule, has_consent=source.has_consent)

    async with drafts.reading(rt, ends.source, rule.source.options, program.fields) as source:
        sample = await _sample(source, drafts.unknown_fields(program, described))
    destination.schema = inspection.schema
    mapped = await in_slices(_mapped(program, record) for record in sample.records)
    destination.schema, reviewed = await destination.review(
        inspection.schema, [data for data in mapped if data is not None]
    )
    reviewed += await drafts.unusable_consent(rule, sample.records)
    reviewed += await in_slices(drafts.unsampled(program, described, sample.records))
    planner = Planner(program, destination)
    plans = await in_slices(_as_sent(planner.plan(record)) for record in sample.records)
    reviewed += [*_narrowed_consent(published, draft), *_passes_nothing(plans)]
    findings = dict.fromkeys([*sample.findings, *inspection.findings, *reviewed])
    return Report(
        digest=digest(rule, ends.source.identity, ends.destination.identity),
        rule=rule,
        schema=destination.schema,
        sample=await _without_erased(rt, ends.source.workspace_id, plans),
        total=sample.total,
        findings=sorted(findings, key=lambda finding: not finding.blocking),
    )


def as_stored(sync: Sync, ends: Ends, report: Report) -> Preview:
    return Preview(
        sync_id=sync.id,
        digest=report.digest,
        draft=sync.rule,
        rule=report.rule.model_dump(mode="json"),
        destination_schema=report.schema,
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
    draft = Rule.model_validate(sync.rule)
    async with rt.db.session() as session:
        ends = await drafts.ends_of(session, sync.workspace_id, draft)
        versions = select(Version).filter_by(sync_id=sync.id).order_by(col(Version.number).desc())
        published = (await session.exec(versions.limit(1))).first()
    async with live():
        return ends, await _rehearse(rt, draft, ends, published)


async def preview(rt: Runtime, workspace_id: UUID, sync_id: UUID) -> Report:
    async with rt.db.session() as session:
        seen = await owned(session, Sync, workspace_id, sync_id)
    ends, report = await preview_unsaved(rt, seen)
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, workspace_id, sync_id, lock=True)
        await remember(session, sync, as_stored(seen, ends, report))
    return report
