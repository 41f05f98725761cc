from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Annotated, Any, TypeVar
from uuid import UUID

from fastapi import APIRouter
from pydantic import BaseModel, Field, ValidationError

from app.api.authoring.connections import NewConnection
from app.api.authoring.syncs import NewSync
from app.api.common.access import WORKSPACE, Editor, Operator, Rt, Viewer
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Name, Output
from app.api.running.channels import NewChannel
from app.contract import Finding
from app.core.several import several
from app.core.shares import Share
from app.db import tables
from app.engine.queue.schedule import Schedule
from app.runtime import Runtime
from app.services.authoring import setups, versions
from app.services.authoring.setups import PlannedChange, Rehearsal
from app.services.problems import Cause, Problem, cause_of, invalid_fields
from app.services.vendor_errors import FAILED_DEPENDENCY

router = APIRouter(tags=["Set-ups"])

ModelT = TypeVar("ModelT", bound=BaseModel)

_AT_ONCE = 4


class SetupItem(Input):
    id: UUID
    """That of the object which it would replace, or any other for a new one. Rules can use a new one's."""
    body: dict[str, Any]
    """As for creating it. A connection without `secret`, or a channel without `url` or `to`, keeps it."""


class SetupConnection(SetupItem):
    catalogs: Annotated[list[str], Field(max_length=5)] = Field(default_factory=list)
    """Those to list, such as `lists`."""


class Setup(Input):
    connections: Annotated[list[SetupConnection], Field(max_length=200)] = Field(default_factory=list)
    channels: Annotated[list[SetupItem], Field(max_length=200)] = Field(default_factory=list)
    syncs: Annotated[list[SetupItem], Field(max_length=200)] = Field(default_factory=list)


class _Channel(NewChannel):
    name: Name
    enabled: bool = True


class SetupStep(Output):
    action: setups.Action | None = None
    """Null with `errors`. `wait`: a connection is wrong or has no file. `later`: ask for this one again."""
    errors: list[Cause] = Field(default_factory=list)
    unavailable: bool = False
    """The errors are a vendor's failure to answer."""
    changes: list[versions.Change] = Field(default_factory=list)
    warnings: list[Finding] = Field(default_factory=list)
    digest: str | None = None
    """Of a sync that would be published. It holds only if both of its connections exist."""
    schedule: Schedule | None = None
    """Of a sync, as it would be saved."""
    catalogs: dict[str, list[dict[str, Any]]] = Field(default_factory=dict)


class SetupPlan(Output):
    """A step for each item, by its id."""

    steps: dict[UUID, SetupStep]


class SecretFields(Output):
    connection_id: UUID
    fields: list[list[str]]
    """The path of each value that is set. Empty for a connection that was made by an install."""


def _parsed(model: type[ModelT], item: SetupItem) -> ModelT:
    try:
        return model.model_validate(item.body)
    except ValidationError as error:
        raise invalid_fields([cause_of(one, one["loc"]) for one in error.errors()]) from None


async def _plan(rt: Runtime, workspace_id: UUID, setup: Setup) -> SetupPlan:
    rehearsal = await Rehearsal.begin(rt, workspace_id, [item.id for item in setup.syncs])
    steps: dict[UUID, SetupStep] = {}

    def view(step: PlannedChange, **more: object) -> SetupStep:
        return SetupStep.model_validate(asdict(step) | more)

    async def connection(item: SetupConnection) -> SetupStep:
        body = _parsed(NewConnection, item)
        secret = body.secret if "secret" in body.model_fields_set else None
        return view(
            await rehearsal.connection(item.id, body.kind, body.name, body.config, secret, item.catalogs)
        )

    async def channel(item: SetupItem) -> SetupStep:
        body = _parsed(_Channel, item)
        return view(await rehearsal.channel(item.id, body.kind, dict(body)))

    async def sync(item: SetupItem) -> SetupStep:
        body = await Share(workspace_id).off_loop(_parsed, NewSync, item)
        return view(await rehearsal.sync(item.id, dict(body)), schedule=body.schedule)

    async def check_all(items: list[Any], check: Callable[[Any], Awaitable[SetupStep]]) -> None:
        async def one(item: SetupItem) -> None:
            try:
                steps[item.id] = await check(item)
            except Problem as problem:
                errors = list(problem.errors) or [Cause("", problem.detail)]
                steps[item.id] = SetupStep(errors=errors, unavailable=problem.status == FAILED_DEPENDENCY)

        await several(items, one, _AT_ONCE)

    await check_all(setup.connections, connection)
    await check_all(setup.channels, channel)
    await check_all(setup.syncs, sync)
    return SetupPlan(steps=steps)


@router.post(WORKSPACE + "/setup/plan")
async def plan_setup(body: Setup, rt: Rt, actor: Editor) -> SetupPlan:
    """Says what would change, and saves nothing. New and changed items are checked live."""
    return await _plan(rt, actor.workspace_id, body)


@router.post("/v1/admin/setup/plan")
async def plan_new_workspace(body: Setup, rt: Rt, _: Operator) -> SetupPlan:
    """The same for a workspace that does not exist yet."""
    return await _plan(*rt.with_unsaved_workspace(), body)


@router.get(WORKSPACE + "/setup/secrets")
async def list_secret_fields(rt: Rt, actor: Viewer, paging: Paging) -> Page[SecretFields]:
    """Which parts of each connection's secret are set, and never their values."""
    async with rt.db.session() as session:
        query = matching(tables.Connection, workspace_id=actor.workspace_id)
        rows, next_cursor = await paging.rows(session, query)
    items = [SecretFields(connection_id=row.id, fields=await setups.secret_fields(rt, row)) for row in rows]
    return Page(items=items, next_cursor=next_cursor)
