from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from fastapi import APIRouter
from pydantic import Field

from app import contract
from app.api.common.access import WORKSPACE, Editor, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Name, Output, unchanged
from app.db import tables
from app.services.authoring import connections, drafts

router = APIRouter(prefix=WORKSPACE + "/connections", tags=["Connections"])


class NewConnection(Input):
    """`GET /v1/connectors` has the schemas of each kind's `config` and `secret`."""

    kind: str
    name: Name
    config: dict[str, Any] = Field(default_factory=dict)
    secret: dict[str, Any] = Field(default_factory=dict)


class ConnectionChange(Input):
    name: Name = unchanged()
    config: dict[str, Any] = unchanged()
    """Replaced whole. If it sends the secret to another host, give `secret` again."""
    secret: dict[str, Any] = unchanged()
    """Replaced whole."""


class Connection(Output):
    id: UUID
    workspace_id: UUID
    kind: str
    name: str
    config: dict[str, Any]
    label: str
    """The account, as the last live check found it."""
    details: dict[str, Any]
    created_at: datetime
    updated_at: datetime


class AffectedSync(Output):
    id: UUID
    name: str


class ChangedConnection(Connection):
    affected_syncs: list[AffectedSync]
    """Published for another account than it now leads to. They write nothing until published again."""


async def _changed(rt: Rt, connection: tables.Connection) -> ChangedConnection:
    affected = [dict(row) for row in await connections.affected_syncs(rt, connection)]
    return ChangedConnection.model_validate(dict(connection) | {"affected_syncs": affected})


class FieldsQuery(Input):
    end: Literal["source", "destination"]
    options: dict[str, Any] = Field(default_factory=dict)
    """That end of a rule, less `connection_id`."""


@router.post("", status_code=201, dependencies=[IDEMPOTENT])
async def create_connection(body: NewConnection, rt: Rt, actor: Editor) -> Connection:
    """Stored only if a live check passes."""
    connection = await connections.create(rt, actor, body.kind, body.name, body.config, body.secret)
    return Connection.model_validate(connection)


@router.get("")
async def list_connections(
    rt: Rt, actor: Viewer, paging: Paging, kind: str | None = None
) -> Page[Connection]:
    query = matching(tables.Connection, workspace_id=actor.workspace_id, kind=kind)
    async with rt.db.session() as session:
        return await paging.page(session, query, Connection.model_validate)


@router.get("/{connection_id}")
async def get_connection(connection_id: UUID, rt: Rt, actor: Viewer) -> Connection:
    return Connection.model_validate(await connections.get(rt, actor.workspace_id, connection_id))


@router.patch("/{connection_id}")
async def update_connection(
    connection_id: UUID, body: ConnectionChange, rt: Rt, actor: Editor
) -> ChangedConnection:
    """Its syncs stay published while it leads to the same account. With another account they stop."""
    return await _changed(rt, await connections.update(rt, actor, connection_id, **dict(body)))


@router.delete("/{connection_id}", status_code=204)
async def delete_connection(connection_id: UUID, rt: Rt, actor: Editor) -> None:
    """Refused while a sync uses it."""
    await connections.delete(rt, actor, connection_id)


@router.post("/{connection_id}/check")
async def check_connection(connection_id: UUID, rt: Rt, actor: Editor) -> ChangedConnection:
    """Repeats the live check. A failure is a 422 with the cause."""
    return await _changed(rt, await connections.check(rt, actor, connection_id))


@router.post("/{connection_id}/fields", responses={424: {}})
async def list_fields(connection_id: UUID, body: FieldsQuery, rt: Rt, actor: Editor) -> Page[contract.Field]:
    """What a rule can read or map to. Empty where the names cannot be known in advance."""
    connection = await connections.get(rt, actor.workspace_id, connection_id)
    return Page(items=await drafts.fields(rt, connection, body.end, body.options), next_cursor=None)


@router.get("/{connection_id}/{catalog}", responses={424: {}})
async def list_catalog(connection_id: UUID, catalog: str, rt: Rt, actor: Viewer) -> Page[dict[str, Any]]:
    """Choices in the account, such as Brevo's `lists` and `attributes`."""
    connection = await connections.get(rt, actor.workspace_id, connection_id)
    return Page(items=await connections.catalog(rt, connection, catalog), next_cursor=None)
