"""Drafting, editing and deleting syncs."""

from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.database import Sql, plain
from app.db.tables import Sync
from app.engine.ledger.upkeep.prune import delete_ledgers
from app.engine.queue import sync_rows, sync_state
from app.engine.queue.history import usage
from app.engine.queue.policy import Policy
from app.engine.queue.schedule import Cron, Schedule, shortest_gap
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.authoring import drafts
from app.services.problems import Problem, invalid
from app.services.tenancy.ownership import claim_quota, owned
from app.watch.alerts import reconcile

# The revisions that the client expects to change. None takes any.
Expected = Collection[str] | None
# What a person writes of a sync.
PARTS = {"name", "rule", "schedule", "policy"}


def _stored_schedule(rt: Runtime, schedule: Schedule | None) -> dict[str, Any] | None:
    if schedule is None:
        return None
    if shortest_gap(schedule) < rt.settings.min_interval_seconds:
        field = "schedule.cron" if isinstance(schedule, Cron) else "schedule.every_seconds"
        raise invalid(field, f"Runs must be at least {rt.settings.min_interval_seconds:g} seconds apart.")
    return schedule.model_dump(mode="json")


def _stored_policy(rt: Runtime, stored: Mapping[str, Any], change: Policy) -> dict[str, Any]:
    if change.sweep_seconds is not None and change.sweep_seconds < rt.settings.min_interval_seconds:
        least = rt.settings.min_interval_seconds
        raise invalid("policy.sweep_seconds", f"Sweeps must be at least {least:g} seconds apart.")
    merged = {**stored, **change.model_dump(exclude_unset=True)}
    return {name: value for name, value in merged.items() if value is not None}


async def stored_rule(rt: Runtime, workspace_id: UUID, rule: Rule, before: object = None) -> dict[str, Any]:
    async with rt.db.session() as session:
        ends = await drafts.ends_of(session, workspace_id, rule)
    rule = drafts.normalised(rt, rule, ends)
    stored = rule.model_dump(mode="json")
    if stored != before:
        await drafts.check(rt, rule, ends)
    return stored


async def current(
    session: AsyncSession, actor: Actor, sync_id: UUID, expected: Expected, *, lock: bool
) -> Sync:
    sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=lock)
    if expected is not None and str(sync.revision) not in expected:
        detail = "The sync was edited since you read it, so nothing was changed. Read it again."
        raise Problem(412, "precondition_failed", detail)
    return sync


def unchecked(
    rt: Runtime, workspace_id: UUID, name: str, rule: Rule, schedule: Schedule | None, policy: Policy
) -> Sync:
    """As it would be stored. Its rule has not been held against its ends."""
    return Sync(
        workspace_id=workspace_id,
        name=name,
        schedule=_stored_schedule(rt, schedule),
        policy=_stored_policy(rt, {}, policy),
        rule=rule.model_dump(mode="json"),
    )


async def unsaved(
    rt: Runtime, actor: Actor, name: str, rule: Rule, schedule: Schedule | None, policy: Policy
) -> Sync:
    """Checked, and as it would be stored."""
    sync = unchecked(rt, actor.workspace_id, name, rule, schedule, policy)
    sync.rule = await stored_rule(rt, actor.workspace_id, rule)
    return sync


async def create(
    rt: Runtime, actor: Actor, name: str, rule: Rule, schedule: Schedule | None, policy: Policy
) -> Sync:
    sync = await unsaved(rt, actor, name, rule, schedule, policy)
    async with rt.db.session() as session, session.begin():
        await claim_quota(session, actor.workspace_id, Sync)
        await drafts.ends_of(session, actor.workspace_id, rule, lock=True)
        await sync_rows.insert(await plain(session), sync)
        audit.record(session, actor, "sync.created", sync.id)
        return await owned(session, Sync, actor.workspace_id, sync.id)


async def update(
    rt: Runtime, actor: Actor, sync_id: UUID, given: Mapping[str, Any], expected: Expected = None
) -> Sync:
    """`given` has any of the arguments of `create`. Only a rule that differs unpublishes the sync."""
    async with rt.db.session() as session:
        seen = await current(session, actor, sync_id, expected, lock=False)
    values = dict(given)
    if "schedule" in given:
        values["schedule"] = _stored_schedule(rt, given["schedule"])
    if "rule" in given:
        values["rule"] = await stored_rule(rt, actor.workspace_id, given["rule"], seen.rule)

    async with rt.db.session() as session, session.begin():
        sync = await current(session, actor, sync_id, expected, lock=True)
        if "policy" in given:
            values["policy"] = _stored_policy(rt, sync.policy, given["policy"])
        await save(rt, session, actor, sync, values)
    await reconcile(rt, sync_id)
    return sync


async def save(
    rt: Runtime, session: AsyncSession, actor: Actor, sync: Sync, values: Mapping[str, Any]
) -> None:
    """In a transaction that has locked the sync. `values` are checked, and as they are stored."""
    changes = {name: value for name, value in values.items() if getattr(sync, name) != value}
    if not changes:
        return
    sql = await plain(session)
    await sync_rows.edit(sql, sync.id, changes)
    audit.record(session, actor, "sync.changed", sync.id, fields=sorted(changes), revision=sync.revision + 1)
    if "rule" in changes:
        await drafts.ends_of(session, actor.workspace_id, Rule.model_validate(changes["rule"]), lock=True)
        await sync_state.unpublish(sql, rt.settings, sync.id)
    if changes.keys() & {"schedule", "policy"}:
        await sync_state.reschedule(sql, rt.settings, sync.id, new_schedule="schedule" in changes)
    await session.refresh(sync)


async def purge(sql: Sql, sync_ids: list[UUID]) -> None:
    """The ledger has no foreign key. It goes second: with its runs gone, nothing can add to it."""
    await usage.count_running(sql, sync_ids)
    await delete_ledgers(sql, await sync_rows.delete(sql, sync_ids))


async def delete(rt: Runtime, actor: Actor, sync_id: UUID, expected: Expected = None) -> None:
    async with rt.db.session() as session, session.begin():
        sync = await current(session, actor, sync_id, expected, lock=True)
        audit.record(session, actor, "sync.deleted", sync_id, name=sync.name)
        await purge(await plain(session), [sync_id])
