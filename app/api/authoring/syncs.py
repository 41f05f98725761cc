import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import BeforeValidator
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.api.common.access import WORKSPACE, Editor, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Name, Output, unchanged
from app.api.running.runs import Run, RunError
from app.db import tables
from app.engine.queue.kinds import KINDS
from app.engine.queue.policy import EffectivePolicy, Policy, effective_policy
from app.engine.queue.schedule import Every, Schedule, parse_schedule
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services.authoring import connections, syncs
from app.services.tenancy.ownership import owned

router = APIRouter(prefix=WORKSPACE + "/syncs", tags=["Syncs"])

SyncState = Literal["draft", "active", "paused"]
PauseReason = Literal["person", "failures", "restore"]


def _prominence(run: tables.Run) -> tuple[bool, int]:
    """Of a sync's unfinished runs, the one that a person most wants to see sorts last."""
    return KINDS[run.kind].writes == "everything", ("queued", "waiting", "running", "held").index(run.status)


def _one_kind(given: Any) -> Schedule | None:
    """Errors then speak of the kind of schedule that was meant, not of both."""
    if not isinstance(given, dict | None):
        raise ValueError("It must be null, or an object with `every_seconds` or `cron`")
    return parse_schedule(given)


GivenSchedule = Annotated[Schedule | None, BeforeValidator(_one_kind)]


class NewSync(Input):
    name: Name
    rule: Rule
    schedule: GivenSchedule = Every(every_seconds=900)
    """With null it has no scheduled runs."""
    policy: Policy = Policy()


class SyncChange(Input):
    name: Name = unchanged()
    rule: Rule = unchanged()
    """Replaced whole. One that differs returns the sync to draft."""
    schedule: GivenSchedule = unchanged()
    policy: Policy = unchanged()
    """Fields that are left out stay as they are, and null returns one to the operator's default."""


class Sync(Output):
    id: UUID
    workspace_id: UUID
    name: str
    state: SyncState
    state_since: datetime
    pause_reason: PauseReason | None
    opt_outs_stopped: bool
    """It carries no opt-outs either: after a restore, lost access, or a pause with `everything`."""
    version: int | None
    """The last one published."""
    digest: str | None
    revision: int
    """Rises with each edit. It is also the `ETag`."""
    rule: Rule
    schedule: Schedule | None
    policy: Policy
    effective_policy: EffectivePolicy
    last_error: RunError | None
    consecutive_failures: int
    last_success_at: datetime | None
    next_run_at: datetime | None
    next_sweep_at: datetime | None
    current_run: Run | None
    created_at: datetime
    updated_at: datetime


async def views(rt: Runtime, session: AsyncSession, rows: Sequence[tables.Sync]) -> list[Sync]:
    unfinished = select(tables.Run).where(
        col(tables.Run.sync_id).in_([row.id for row in rows]), col(tables.Run.finished_at).is_(None)
    )
    ranked = sorted(await session.exec(unfinished), key=_prominence)
    current = {run.sync_id: Run.of(run) for run in ranked}

    def view(row: tables.Sync) -> Sync:
        policy = effective_policy(rt.settings, row.policy)
        return Sync.model_validate(
            dict(row) | {"effective_policy": policy, "current_run": current.get(row.id)}
        )

    return [view(row) for row in rows]


async def reply(rt: Runtime, response: Response, row: tables.Sync) -> Sync:
    response.headers["ETag"] = f'"{row.revision}"'
    async with rt.db.session() as session:
        return (await views(rt, session, [row]))[0]


async def _expected(
    if_match: Annotated[str | None, Header(description="The `ETag` that you read")] = None,
) -> syncs.Expected:
    # A weak tag counts too, since a compressing proxy weakens ours.
    return None if if_match in (None, "*") else re.findall(r'[^\s",]+', str(if_match).replace("W/", ""))


IfMatch = Annotated[syncs.Expected, Depends(_expected)]


@router.post("", status_code=201, dependencies=[IDEMPOTENT])
async def create_sync(body: NewSync, rt: Rt, actor: Editor, response: Response) -> Sync:
    """A draft. Its rule is checked against both ends, as far as they can be reached."""
    return await reply(rt, response, await syncs.create(rt, actor, **dict(body)))


@router.get("")
async def list_syncs(
    rt: Rt,
    actor: Viewer,
    paging: Paging,
    state: SyncState | None = None,
    name: str | None = None,
    search: Annotated[str | None, Query(description="Part of the name, in any case")] = None,
    connection_id: UUID | None = None,
) -> Page[Sync]:
    query = matching(tables.Sync, workspace_id=actor.workspace_id, state=state, name=name)
    if search:
        query = query.where(col(tables.Sync.name).icontains(search, autoescape=True))
    if connection_id:
        query = query.where(connections.used_by_sync(connection_id))
    async with rt.db.session() as session:
        rows, next_cursor = await paging.rows(session, query)
        return Page(items=await views(rt, session, rows), next_cursor=next_cursor)


@router.get("/{sync_id}")
async def get_sync(sync_id: UUID, rt: Rt, actor: Viewer, response: Response) -> Sync:
    async with rt.db.session() as session:
        row = await owned(session, tables.Sync, actor.workspace_id, sync_id)
    return await reply(rt, response, row)


@router.patch("/{sync_id}", responses={412: {}})
async def update_sync(
    sync_id: UUID, body: SyncChange, rt: Rt, actor: Editor, expected: IfMatch, response: Response
) -> Sync:
    given = {name: getattr(body, name) for name in body.model_fields_set}
    return await reply(rt, response, await syncs.update(rt, actor, sync_id, given, expected))


@router.delete("/{sync_id}", status_code=204, responses={412: {}})
async def delete_sync(sync_id: UUID, rt: Rt, actor: Editor, expected: IfMatch) -> None:
    """Its runs, versions and ledger go with it. The destination keeps what was written."""
    await syncs.delete(rt, actor, sync_id, expected)
