"""Publishing what was previewed, and pausing it."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Finding
from app.db.database import plain
from app.db.tables import Preview, Sync, Version
from app.engine.ledger.leftovers import Choice
from app.engine.publication import consent_edits, open_destination
from app.engine.queue import sync_state
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.authoring import drafts, syncs
from app.services.authoring.drafts import Ends
from app.services.authoring.preview import as_stored, preview_unsaved, remember
from app.services.problems import Problem
from app.services.tenancy.ownership import owned
from app.services.vendor_errors import calling_vendor
from app.watch.alerts import reconcile

_HAS_CHANNEL = """
SELECT EXISTS (SELECT FROM channels WHERE workspace_id = $1 AND enabled AND 'alert.opened' = ANY(events))
"""
_NO_CHANNEL = Finding(
    "no_channel",
    "This workspace has no channel for alerts, so nobody in it hears if the sync stops. Add one.",
)


async def _publishable(
    session: AsyncSession, actor: Actor, sync_id: UUID, digest: str, *, lock: bool
) -> tuple[Sync, Preview, Ends]:
    sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=lock)
    preview = await session.get(Preview, (sync_id, digest))
    if preview is None:
        detail = "This digest was not previewed for this sync. Preview it, and publish the digest shown."
        raise Problem(409, "digest_not_previewed", detail)
    if preview.draft != sync.rule:
        raise Problem(409, "digest_stale", "The rule has changed since this preview. Preview it again.")
    ends = await drafts.ends_of(session, actor.workspace_id, Rule.model_validate(sync.rule), lock=lock)
    previewed = (preview.source_identity, preview.destination_identity)
    if previewed != (ends.source.identity, ends.destination.identity):
        detail = "A connection now leads to another account than in this preview. Preview the sync again."
        raise Problem(409, "digest_stale", detail)
    _refuse_if_blocked(preview)
    return sync, preview, ends


def _refuse_if_blocked(preview: Preview) -> None:
    if blockers := [Finding(**blocker) for blocker in preview.blockers]:
        detail = f"The preview found what prevents publishing. {blockers[0].message} Then preview again."
        raise Problem(409, "preview_blocked", detail, errors=drafts.causes(blockers))


async def _version(rt: Runtime, preview: Preview, ends: Ends, *, prepare: bool) -> Version:
    """The version that would pin this preview, not yet numbered. `prepare` also readies the destination."""
    rule = Rule.model_validate(preview.rule)
    destination = await open_destination(rt, ends.destination, rule.destination.options)
    destination.schema = preview.destination_schema
    async with calling_vendor(), drafts.reading(rt, ends.source, rule.source.options) as source:
        if prepare:
            await destination.prepare()
    return Version(
        **preview.model_dump(exclude={"blockers", "created_at"}),
        source_id=ends.source.id,
        source_place=drafts.options_of(rt, ends.source, "source", rule.source.options).place(),
        destination_id=ends.destination.id,
        destination_place=drafts.options_of(
            rt, ends.destination, "destination", rule.destination.options
        ).place(),
        events=source.events,
        audience=destination.audience,
    )


def _pins(version: Version) -> tuple[object, ...]:
    """The same rule needs a new version too where the types at either end have changed under it."""
    return version.digest, version.destination_schema, version.field_types


async def _number(session: AsyncSession, sync: Sync, version: Version) -> bool:
    """Numbers it as the sync's next version, or as the current one if it pins the same. True if it is new."""
    current = await session.get(Version, (sync.id, sync.version or 0))
    is_new = current is None or _pins(current) != _pins(version)
    version.number = (sync.version or 0) + is_new
    version.consent_edits = consent_edits(current, version)
    return is_new


async def _activate(
    rt: Runtime, session: AsyncSession, actor: Actor, version: Version, leftovers: Choice | None
) -> tuple[Sync, list[Finding]]:
    # Anything may have changed while the destination was being prepared.
    sync, _, _ = await _publishable(session, actor, version.sync_id, version.digest, lock=True)
    if is_new := await _number(session, sync, version):
        session.add(version)
    sql = await plain(session)
    if is_new or sync.state != "active":
        await sync_state.activate(sql, rt.settings, sync.id, version.number, leftovers)
        details = {"version": version.number, "digest": version.digest}
        details |= {"leftovers": leftovers} if leftovers else {}
        audit.record(session, actor, "sync.published", sync.id, **details)
        await session.refresh(sync)
    return sync, [] if await sql.fetchval(_HAS_CHANNEL, actor.workspace_id) else [_NO_CHANNEL]


async def publish(
    rt: Runtime, actor: Actor, sync_id: UUID, digest: str, leftovers: Choice | None = None
) -> tuple[Sync, list[Finding]]:
    async with rt.db.session() as session:
        _, preview, ends = await _publishable(session, actor, sync_id, digest, lock=False)
    version = await _version(rt, preview, ends, prepare=True)
    async with rt.db.session() as session, session.begin():
        published = await _activate(rt, session, actor, version, leftovers)
    await reconcile(rt, sync_id)
    return published


async def apply(
    rt: Runtime,
    actor: Actor,
    sync_id: UUID,
    given: Mapping[str, Any],
    digest: str,
    expected: syncs.Expected,
    leftovers: Choice | None = None,
) -> tuple[Sync, list[Finding]]:
    """Saves and publishes in one commit, so no failure leaves a draft. `given` is as for `syncs.create`."""
    async with rt.db.session() as session:
        await syncs.current(session, actor, sync_id, expected, lock=False)
    proposed = await syncs.unsaved(rt, actor, **given)
    proposed.id = sync_id
    ends, report = await preview_unsaved(rt, proposed)
    if report.digest != digest:
        detail = (
            "The rule, its default mapping or an account has changed since this digest was previewed, "
            "so nothing was changed. Preview it again."
        )
        raise Problem(409, "digest_stale", detail)
    preview = as_stored(proposed, ends, report)
    _refuse_if_blocked(preview)
    version = await _version(rt, preview, ends, prepare=True)
    async with rt.db.session() as session, session.begin():
        sync = await syncs.current(session, actor, sync_id, expected, lock=True)
        await syncs.save(rt, session, actor, sync, proposed.model_dump(include=syncs.PARTS))
        await remember(session, sync, preview)
        published = await _activate(rt, session, actor, version, leftovers)
    await reconcile(rt, sync_id)
    return published


async def would_publish(rt: Runtime, sync: Sync) -> Version:
    """The version that publishing the draft would make. Nothing is stored, or prepared at the destination."""
    ends, report = await preview_unsaved(rt, sync)
    preview = as_stored(sync, ends, report)
    _refuse_if_blocked(preview)
    version = await _version(rt, preview, ends, prepare=False)
    async with rt.db.session() as session:
        await _number(session, sync, version)
    return version


async def pause(rt: Runtime, actor: Actor, sync_id: UUID, *, everything: bool = False) -> Sync:
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=True)
        if sync.version is None or (sync.state == "draft" and not everything):
            detail = "A draft has no runs to pause."
            detail += " To stop its opt-outs too, give `everything`." if sync.audience else ""
            raise Problem(409, "sync_not_active", detail)
        # A person's pause replaces one for failures, which a probe could lift, and one for lost access.
        pauses = sync.state != "draft" and sync.pause_reason != "person"
        if pauses or (everything and (sync.access_lost or not sync.opt_outs_stopped)):
            await sync_state.pause(await plain(session), rt.settings, sync_id, everything=everything)
            audit.record(session, actor, "sync.paused", sync_id, everything=everything)
            await session.refresh(sync)
    await reconcile(rt, sync_id)
    return sync
