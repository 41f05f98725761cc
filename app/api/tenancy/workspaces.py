from datetime import datetime
from uuid import UUID

from fastapi import APIRouter
from sqlmodel import select

from app.api.common.access import WORKSPACE, Caller, Operator, Owner, Rt, Viewer, require_operator
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging
from app.api.common.schemas import Input, Name, Output, unchanged
from app.db import tables
from app.services.problems import not_found
from app.services.tenancy import workspaces
from app.services.tenancy.ownership import Quotas

router = APIRouter(tags=["Workspaces"])


class NewWorkspace(Input):
    name: Name
    quotas: Quotas = Quotas()


class WorkspaceChange(Input):
    name: Name = unchanged()
    suspended: bool = unchanged()
    """Operator only."""
    quotas: Quotas = unchanged()
    """Operator only. Quotas that are left out stay as they are."""


class Workspace(Output):
    id: UUID
    name: str
    suspended_at: datetime | None
    quotas: Quotas
    created_at: datetime


class CreatedWorkspace(Workspace):
    api_key: str
    """An owner key, shown this once."""


@router.post("/v1/workspaces", status_code=201, dependencies=[IDEMPOTENT])
async def create_workspace(body: NewWorkspace, rt: Rt, _: Operator) -> CreatedWorkspace:
    workspace, token = await workspaces.create(rt, body.name, body.quotas.model_dump())
    return CreatedWorkspace(**dict(Workspace.model_validate(workspace)), api_key=token)


@router.get("/v1/workspaces")
async def list_workspaces(rt: Rt, _: Operator, paging: Paging) -> Page[Workspace]:
    async with rt.db.session() as session:
        return await paging.page(session, select(tables.Workspace), Workspace.model_validate)


@router.get(WORKSPACE)
async def get_workspace(rt: Rt, actor: Viewer) -> Workspace:
    async with rt.db.session() as session:
        workspace = await session.get(tables.Workspace, actor.workspace_id)
    if workspace is None:
        raise not_found("workspace")
    return Workspace.model_validate(workspace)


@router.patch(WORKSPACE)
async def update_workspace(body: WorkspaceChange, rt: Rt, actor: Owner, caller: Caller) -> Workspace:
    if body.model_fields_set - {"name"}:
        await require_operator(caller)
    quotas = body.model_dump(exclude_unset=True).get("quotas")
    workspace = await workspaces.update(rt, actor, name=body.name, suspended=body.suspended, quotas=quotas)
    return Workspace.model_validate(workspace)


@router.delete(WORKSPACE, status_code=204)
async def delete_workspace(rt: Rt, actor: Owner) -> None:
    """Deletes all that the workspace holds, but for its usage figures. Destinations keep what was written."""
    await workspaces.delete(rt, actor)
