from datetime import date
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Depends, Query
from pydantic import Field
from sqlalchemy import func, select
from sqlmodel import col
from sqlmodel.sql.expression import SelectOfScalar

from app.api.common.access import WORKSPACE, Operator, Rt, Viewer
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Output
from app.db import tables
from app.services.problems import invalid

router = APIRouter(tags=["Usage"])


class UsageFigures(Output):
    runs: int
    """Runs that started. Skipped ones do not count."""
    delivered: int
    vendor_calls: int


class Usage(UsageFigures):
    day: date
    """In UTC. A run's work counts on the day when each of its attempts ends."""
    workspace_id: UUID
    sync_id: UUID
    sync_name: str | None
    """As it was on that day. Null once the workspace is deleted."""


class UsagePage(Page[Usage]):
    totals: UsageFigures = Field(description="Of all pages.")


async def _filtered(
    first: Annotated[date | None, Query(alias="from", description="The first day")] = None,
    last: Annotated[date | None, Query(alias="to", description="The last day, which is included")] = None,
    sync_id: UUID | None = None,
) -> SelectOfScalar[tables.Usage]:
    if first and last and last < first:
        raise invalid("to", "It must not be before `from`.")
    query = matching(tables.Usage, sync_id=sync_id)
    return query.where(col(tables.Usage.day).between(first or date.min, last or date.max))


FilteredUsage = Annotated[SelectOfScalar[tables.Usage], Depends(_filtered)]


async def _usage_page(rt: Rt, paging: Paging, query: SelectOfScalar[tables.Usage]) -> UsagePage:
    matched = query.subquery().c
    sums = select(*(func.coalesce(func.sum(matched[one]), 0).label(one) for one in UsageFigures.model_fields))
    async with rt.db.session() as session:
        page = await paging.page(session, query, Usage.model_validate, tables.Usage.day, tables.Usage.sync_id)
        totals = (await (await session.connection()).execute(sums)).one()
    return UsagePage(**dict(page), totals=UsageFigures.model_validate(totals))


@router.get(WORKSPACE + "/usage")
async def list_usage(rt: Rt, actor: Viewer, query: FilteredUsage, paging: Paging) -> UsagePage:
    """By day and sync, the latest day first. Deleting a sync and pruning runs change none of it."""
    return await _usage_page(rt, paging, query.filter_by(workspace_id=actor.workspace_id))


@router.get("/v1/admin/usage")
async def list_all_usage(
    rt: Rt, _: Operator, query: FilteredUsage, paging: Paging, workspace_id: UUID | None = None
) -> UsagePage:
    """Of every workspace, deleted ones included."""
    return await _usage_page(
        rt, paging, query.filter_by(workspace_id=workspace_id) if workspace_id else query
    )
