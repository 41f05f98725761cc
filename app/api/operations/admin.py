"""The operator's view across workspaces."""

from dataclasses import replace
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Depends
from pydantic import StringConstraints
from sqlmodel import col

from app.api.authoring import syncs
from app.api.common.access import Rt, require_operator
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Moment, Output
from app.api.running.alerts import Alert, AlertState, alerts_page
from app.api.running.channels import (
    Channel,
    ChannelKind,
    Delivery,
    DeliveryState,
    delivery_log,
    delivery_view,
)
from app.api.running.health import HealthPage, RecentRuns, Search, health_page
from app.api.running.runs import Run, RunFilters, runs_page
from app.db import tables
from app.services.operations import resuming
from app.services.problems import invalid
from app.services.running import channels
from app.watch import hourly, resume
from app.watch.findings import Kind
from app.watch.health import Scope, Status

router = APIRouter(prefix="/v1/admin", tags=["Operator"], dependencies=[Depends(require_operator)])

ErrorCode = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]{1,100}$")]


class Outage(Input):
    """Which of the syncs that failures paused. It needs `error_code` or `paused_after`."""

    error_code: ErrorCode | None = None
    paused_after: Moment | None = None
    paused_before: Moment | None = None
    workspace_id: UUID | None = None
    dry_run: bool = False
    """Only list what matches."""


class Resumption(Output):
    matched: list[UUID]
    resumed: list[UUID]
    """One is left out if its rule or an account has changed since it was published."""


@router.get("/alerts")
async def list_all_alerts(
    rt: Rt,
    paging: Paging,
    state: AlertState | None = None,
    kind: Kind | None = None,
    workspace_id: UUID | None = None,
    sync_id: UUID | None = None,
) -> Page[Alert]:
    return await alerts_page(rt, paging, state=state, kind=kind, workspace_id=workspace_id, sync_id=sync_id)


@router.get("/health")
async def list_all_health(
    rt: Rt, paging: Paging, status: Status | None = None, runs: RecentRuns = 10, search: Search = None
) -> HealthPage:
    """Every sync's health, the worst first."""
    return await health_page(rt, Scope(search=search), paging, status, runs)


@router.get("/syncs")
async def list_all_syncs(
    rt: Rt,
    paging: Paging,
    state: syncs.SyncState | None = None,
    pause_reason: syncs.PauseReason | None = None,
    error_code: ErrorCode | None = None,
    workspace_id: UUID | None = None,
) -> Page[syncs.Sync]:
    query = matching(tables.Sync, state=state, pause_reason=pause_reason, workspace_id=workspace_id)
    if error_code:
        query = query.where(col(tables.Sync.last_error).op("->>")("code") == error_code)
    async with rt.db.session() as session:
        rows, next_cursor = await paging.rows(session, query)
        return Page(items=await syncs.views(rt, session, rows), next_cursor=next_cursor)


@router.post("/syncs/resume")
async def resume_syncs(body: Outage, rt: Rt) -> Resumption:
    """Each resumes under its unchanged digest. A person's pause and a suspended workspace are left alone."""
    if body.error_code is None and body.paused_after is None:
        raise invalid("error_code", "Name the outage with `error_code`, `paused_after` or both.")
    pauses = await resume.find(
        rt.db.pool, body.error_code, body.paused_after, body.paused_before, body.workspace_id
    )
    resumed = [] if body.dry_run else await resuming.resume_all(rt, pauses)
    return Resumption(matched=[pause.sync_id for pause in pauses], resumed=resumed)


@router.get("/runs")
async def list_all_runs(
    rt: Rt,
    paging: Paging,
    filters: RunFilters,
    error_code: ErrorCode | None = None,
    workspace_id: UUID | None = None,
    sync_id: UUID | None = None,
) -> Page[Run]:
    filters = replace(filters, error_code=error_code, workspace_id=workspace_id, sync_id=sync_id)
    return await runs_page(rt, paging, filters, examples=False)


@router.post("/checks/silence")
async def check_silence(rt: Rt) -> hourly.CheckReport:
    """Runs the hourly silence check now."""
    return await hourly.check_silence(rt)


@router.post("/checks/paused")
async def check_paused(rt: Rt) -> hourly.CheckReport:
    """Runs the hourly check of paused syncs now, probes included. It also reports what was just paused."""
    return await hourly.check_paused(rt)


@router.get("/channels")
async def list_operator_channels(rt: Rt) -> Page[Channel]:
    """Those that the settings name."""
    found = await channels.of_the_operator(rt)
    return Page(items=[Channel.model_validate(channel) for channel in found], next_cursor=None)


@router.post("/channels/{kind}/test")
async def test_operator_channel(kind: ChannelKind, rt: Rt) -> Delivery:
    return delivery_view(await channels.send_test(rt, await channels.operator_channel(rt, kind)))


@router.get("/channels/{kind}/deliveries")
async def list_operator_deliveries(
    kind: ChannelKind, rt: Rt, paging: Paging, state: DeliveryState | None = None
) -> Page[Delivery]:
    return await delivery_log(rt, paging, (await channels.operator_channel(rt, kind)).id, state)
