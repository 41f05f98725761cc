"""Comparing a sync's versions, and going back to one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.tables import Sync, Version
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services.audit import Actor
from app.services.authoring import syncs
from app.services.problems import not_found
from app.services.tenancy.ownership import owned


@dataclass(frozen=True, slots=True)
class Change:
    path: str
    before: Any
    after: Any


async def get(session: AsyncSession, workspace_id: UUID, sync_id: UUID, number: int | None) -> Version:
    """None is the latest."""
    sync = await owned(session, Sync, workspace_id, sync_id)
    version = await session.get(Version, (sync_id, number or sync.version or 0))
    if version is None:
        raise not_found("version")
    return version


def _changes(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in sorted(before.keys() | after.keys()):
            yield from _changes(before.get(name), after.get(name), (*path, name))
    elif before != after:
        yield Change(".".join(path), before, after)


def changes_between(before: Any, after: Any) -> list[Change]:
    return list(_changes(before, after))


def _pinned(version: Version) -> dict[str, Any]:
    accounts = {"source": version.source_identity, "destination": version.destination_identity}
    return version.rule | {"accounts": accounts}


async def diff(
    session: AsyncSession, workspace_id: UUID, sync_id: UUID, old: int | None, new: int | None
) -> list[Change]:
    """With no `new`, against the sync's rule. That has no defaults filled in, so both are as saved."""
    before = await get(session, workspace_id, sync_id, old)
    if new is None:
        return changes_between(before.draft, (await owned(session, Sync, workspace_id, sync_id)).rule)
    return changes_between(_pinned(before), _pinned(await get(session, workspace_id, sync_id, new)))


async def diff_unsaved(rt: Runtime, sync_id: UUID, proposed: Sync) -> list[Change]:
    async with rt.db.session() as session:
        sync = await owned(session, Sync, proposed.workspace_id, sync_id)
    return changes_between(sync.model_dump(include=syncs.PARTS), proposed.model_dump(include=syncs.PARTS))


async def restore(rt: Runtime, actor: Actor, sync_id: UUID, number: int, expected: syncs.Expected) -> Sync:
    async with rt.db.session() as session:
        version = await get(session, actor.workspace_id, sync_id, number)
    return await syncs.update(rt, actor, sync_id, {"rule": Rule.model_validate(version.draft)}, expected)
