from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse
from pydantic import Field
from starlette.datastructures import URL

from app.api.common.access import WORKSPACE, Editor, Rt
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.schemas import Input, Name, Output
from app.services.authoring import installs
from app.services.problems import Problem

router = APIRouter(tags=["Connections"])


class NewInstall(Input):
    kind: Annotated[str, Field(max_length=100)]
    name: Name
    """For the connection, if it is a new one."""
    config: dict[str, Any]
    return_url: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """Where the browser ends up, with `connection_id` or `error` and `detail` in the query."""


class StartedInstall(Output):
    url: str
    """Send the account's owner there. It works once."""
    expires_at: datetime


class Claim(Input):
    claim: Annotated[str, Field(min_length=1, max_length=200)]
    """From the query of the page that the browser was sent to. It works once, for an hour."""
    name: Name
    """For the connection, if it is a new one."""


class FinishedInstall(Output):
    connection_id: UUID
    label: str


@router.post(f"{WORKSPACE}/installs", status_code=201, dependencies=[IDEMPOTENT])
async def start_install(body: NewInstall, rt: Rt, actor: Editor) -> StartedInstall:
    """Connect by approval at the vendor. Installing again renews the existing connection."""
    url, expires_at = await installs.start(rt, actor, body.kind, body.name, body.config, body.return_url)
    return StartedInstall(url=url, expires_at=expires_at)


@router.post(f"{WORKSPACE}/installs/claim", dependencies=[IDEMPOTENT])
async def claim_install(body: Claim, rt: Rt, actor: Editor) -> FinishedInstall:
    """Connect this workspace to an account on which the vendor started the install."""
    connection = await installs.claim(rt, actor, body.claim, body.name)
    return FinishedInstall(connection_id=connection.id, label=connection.label)


@router.get(
    "/v1/installs/shopify",
    status_code=303,
    response_class=RedirectResponse,
    responses={303: {"description": "To Shopify's approval page"}, 401: {}, 409: {}, 422: {}},
)
async def open_shopify_app(request: Request, rt: Rt) -> RedirectResponse:
    """The URL of the operator's Shopify app. Shopify sends a merchant here with a signed query."""
    return RedirectResponse(await installs.start_for_vendor(rt, "shopify", dict(request.query_params)), 303)


@router.get(
    installs.CALLBACK_PATH,
    response_model=FinishedInstall,
    responses={
        303: {"description": "To the install's `return_url`, or to the page that claims it"},
        401: {},
        424: {},
    },
)
async def finish_install(
    state: Annotated[str, Query(max_length=200)], request: Request, rt: Rt
) -> FinishedInstall | RedirectResponse:
    """Where the vendor sends the browser back, with its own signed parameters."""
    pending = await installs.take(rt, state)
    if pending.workspace_id is None:
        return RedirectResponse(await installs.finish_unclaimed(rt, pending, dict(request.query_params)), 303)
    try:
        connection = await installs.finish(rt, pending, dict(request.query_params))
    except Problem as problem:
        if pending.return_url is None:
            raise
        return _back(pending.return_url, error=problem.code, detail=problem.detail)
    if pending.return_url is None:
        return FinishedInstall(connection_id=connection.id, label=connection.label)
    return _back(pending.return_url, connection_id=connection.id)


def _back(url: str, **outcome: object) -> RedirectResponse:
    return RedirectResponse(URL(url).include_query_params(**outcome), 303)
