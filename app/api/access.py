"""Who is calling, and whether they may. A route under `WORKSPACE` takes `Viewer`, `Editor` or `Owner`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, get_args
from uuid import UUID

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from structlog.contextvars import bind_contextvars

from app.db.tables import Workspace
from app.runtime import Runtime
from app.services import keys
from app.services.audit import Actor
from app.services.keys import Identity, Role
from app.services.problems import Problem, not_found

WORKSPACE = "/v1/workspaces/{workspace_id}"

_RANKS: tuple[str, ...] = get_args(Role)
_bearer = HTTPBearer(scheme_name="bearer", description="An API key or the operator's token", auto_error=False)


async def _runtime(request: Request) -> Runtime:
    rt: Runtime = request.app.state.rt
    return rt


Rt = Annotated[Runtime, Depends(_runtime)]


async def _caller(
    rt: Rt, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Identity:
    if given is None:
        raise keys.unauthorized("Send an API key in the header `Authorization: Bearer KEY`.")
    return await keys.authenticate(rt, given.credentials)


Caller = Annotated[Identity, Depends(_caller)]


async def require_operator(caller: Caller) -> Identity:
    if caller.key is not None:
        raise Problem(403, "forbidden", "Only the operator's token may do this.")
    return caller


def _at_least(role: Role) -> Callable[..., Awaitable[Actor]]:
    async def admit(workspace_id: UUID, caller: Caller, rt: Rt, request: Request) -> Actor:
        bind_contextvars(workspace_id=str(workspace_id))
        key = caller.key
        if key is None:
            async with rt.db.session() as session:
                if await session.get(Workspace, workspace_id) is None:
                    raise not_found("workspace")
            return Actor(workspace_id, keys.OPERATOR)
        if key.workspace_id != workspace_id:
            raise not_found("workspace")
        if _RANKS.index(key.role) < _RANKS.index(role):
            raise Problem(403, "forbidden", f"This needs the role {role}, and the key's role is {key.role}.")
        if caller.suspended and role != "viewer" and request.method != "GET":
            raise Problem(
                403,
                "workspace_suspended",
                "The workspace is suspended: it can be read and not changed, and its syncs do not run. "
                "Ask the operator to reinstate it.",
            )
        return Actor(workspace_id, key.name, key.id)

    return admit


Operator = Annotated[Identity, Depends(require_operator)]
Viewer = Annotated[Actor, Depends(_at_least("viewer"))]
Editor = Annotated[Actor, Depends(_at_least("editor"))]
Owner = Annotated[Actor, Depends(_at_least("owner"))]
