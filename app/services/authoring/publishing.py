"""Publishing what was previewed, and pausing it."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from app.contract import Finding
from app.db.database import plain
from app.db.tables import Preview, Sync, Version
from app.engine.publication import open_destination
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
from app.services.vendor_errors import live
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


async def _prepare(rt: Runtime, preview: Preview, ends: Ends) -> Version:
    """Readies the destination, and returns the version that would pin this preview, not yet numbered."""
    rule = Rule.model_validate(preview.rule)
    destination = await open_destination(rt, ends.destination, rule.destination.options)
    destination.schema = preview.destination_schema
    async with live(), drafts.reading(rt, ends.source, rule.source.options) as source:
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


def _pins(version: Version) -> tuple[str, object, object]:
    return version.digest, version.destination_schema, version.field_types


async def _activate(
    rt: Runtime, session: AsyncSession, actor: Actor, version: Version
) -> tuple[Sync, list[Finding]]:
    # Anything may have changed while the destination was being prepared.
    sync, _, _ = await _publishable(session, actor, version.sync_id, version.digest, lock=True)
    number = sync.version or 0
    current = await session.get(Version, (sync.id, number))
    # The same rule needs a new version too where either end's types have changed under it.
    is_new = current is None or _pins(current) != _pins(version)
    if is_new:
        number = version.number = number + 1
        session.add(version)
    sql = await plain(session)
    if is_new or sync.state != "active":
        await sync_state.activate(sql, rt.settings, sync.id, number)
        audit.record(session, actor, "sync.published", sync.id, version=number, digest=version.digest)
        await session.refresh(sync)
    return sync, [] if await sql.fetchval(_HAS_CHANNEL, actor.workspace_id) else [_NO_CHANNEL]


async def publish(rt: Runtime, actor: Actor, sync_id: UUID, digest: str) -> tuple[Sync, list[Finding]]:
    async with rt.db.session() as session:
        _, preview, ends = await _publishable(session, actor, sync_id, digest, lock=False)
    version = await _prepare(rt, preview, ends)
    async with rt.db.session() as session, session.begin():
        published = await _activate(rt, session, actor, version)
    await reconcile(rt, sync_id)
    return published


async def apply(
    rt: Runtime, actor: Actor, sync_id: UUID, given: Mapping[str, Any], digest: str, expected: syncs.Expected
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
    version = await _prepare(rt, preview, ends)
    async with rt.db.session() as session, session.begin():
        sync = await syncs.current(session, actor, sync_id, expected, lock=True)
        await syncs.save(rt, session, actor, sync, proposed.model_dump(include=syncs.PARTS))
        await remember(session, sync, preview)
        published = await _activate(rt, session, actor, version)
    await reconcile(rt, sync_id)
    return published


async def pause(rt: Runtime, actor: Actor, sync_id: UUID) -> Sync:
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=True)
        if sync.state == "draft":
            raise Problem(409, "sync_not_active", "A draft does not run, so there is nothing to pause.")
        # A person's pause replaces one for failures, which a probe could lift.
        if sync.state == "active" or sync.pause_reason != "person":
            await sync_state.pause(await plain(session), rt.settings, sync_id)
            audit.record(session, actor, "sync.paused", sync_id)
            await session.refresh(sync)
    await reconcile(rt, sync_id)
    return sync
