"""Who is calling, and whether they may. A route under `WORKSPACE` takes `Viewer`, `Editor` or `Owner`."""

from collections.abc import Awaitable, Callable
from typing import Annotated
from uuid import UUID

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from structlog.contextvars import bind_contextvars

from app.api.common.limits import Limiter, client_address
from app.db.tables import Workspace
from app.runtime import Runtime
from app.services.audit import Actor
from app.services.problems import Problem, not_found
from app.services.tenancy import keys
from app.services.tenancy.keys import Identity, Role

WORKSPACE = "/v1/workspaces/{workspace_id}"

_bearer = HTTPBearer(scheme_name="bearer", description="An API key or the operator's token", auto_error=False)


async def _runtime(request: Request) -> Runtime:
    rt: Runtime = request.app.state.rt
    return rt


Rt = Annotated[Runtime, Depends(_runtime)]


async def _token(given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str:
    if given is None:
        raise keys.unauthorized("Send an API key in the header `Authorization: Bearer KEY`.")
    return given.credentials


Bearer = Annotated[str, Depends(_token)]


async def _caller(rt: Rt, token: Bearer, limits: Limiter, request: Request) -> Identity:
    """The key is checked first, so that failures from an address never lock a valid key out."""
    try:
        caller = await keys.authenticate(rt, token)
    except Problem as problem:
        if problem.code == keys.UNKNOWN:
            await limits.failed_login(client_address(request))
        raise
    if caller.key:
        await limits.request(caller.key.parent_id or caller.key.id)
    return caller


Caller = Annotated[Identity, Depends(_caller)]


async def require_operator(caller: Caller) -> Identity:
    if caller.key is not None:
        raise Problem(403, "forbidden", "Only the operator's token may do this.")
    return caller


def _at_least(role: Role, *, while_suspended: bool = False) -> Callable[..., Awaitable[Actor]]:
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
        if keys.outranks(role, key.role):
            raise Problem(403, "forbidden", f"This needs the role {role}, and the key's role is {key.role}.")
        if caller.suspended and not while_suspended and request.method != "GET":
            raise Problem(
                403,
                "workspace_suspended",
                "The workspace is suspended: it can be read and not changed, and its syncs do not run. "
                "Ask the operator to reinstate it.",
            )
        return Actor(workspace_id, key.name, key.parent_id or key.id)

    return admit


Operator = Annotated[Identity, Depends(require_operator)]
Viewer = Annotated[Actor, Depends(_at_least("viewer", while_suspended=True))]
Editor = Annotated[Actor, Depends(_at_least("editor"))]
Owner = Annotated[Actor, Depends(_at_least("owner"))]
OwnerEvenIfSuspended = Annotated[Actor, Depends(_at_least("owner", while_suspended=True))]
