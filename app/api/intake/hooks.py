from typing import Literal
from uuid import UUID

from fastapi import APIRouter, Depends, Request

from app.api.common.access import Rt
from app.api.common.bodies import allow_raw_body
from app.api.common.limits import Limiter, client_address, limit_hooks
from app.api.common.schemas import Output
from app.contract import Hook
from app.core.shares import Share
from app.services.intake import webhooks

router = APIRouter(tags=["Incoming webhooks"])

_BODY = {
    "description": "The source's own webhook, or a push connection's `{\"records\": [...]}`",
    "required": True,
    "content": {"application/json": {"schema": {"type": "object"}}},
}


class Acknowledgement(Output):
    status: Literal["accepted"] = "accepted"


@router.post("/v1/hooks/shopify", responses={401: {}, 429: {}}, openapi_extra={"requestBody": _BODY})
async def receive_shopify_hook(request: Request, rt: Rt, limits: Limiter) -> Acknowledgement:
    """For the operator's Shopify app: one address for all shops, dispatched by shop."""
    limits.hooks.spend(("shopify", client_address(request)))
    allow_raw_body(request, webhooks.MAX_BODY_BYTES, share=None)
    await webhooks.receive_for_app(rt, "shopify", Hook(dict(request.headers), await request.body()))
    return Acknowledgement()


@router.post(
    "/v1/hooks/{connection_id}",
    dependencies=[Depends(limit_hooks)],
    responses={401: {}, 409: {}, 429: {}},
    openapi_extra={"requestBody": _BODY},
)
async def receive_hook(connection_id: UUID, request: Request, rt: Rt) -> Acknowledgement:
    """Takes a signature and no key. A 2xx means that it is stored, was a repeat, or is of no concern."""
    connection = await webhooks.listener(rt, connection_id)
    allow_raw_body(request, webhooks.MAX_BODY_BYTES, Share(connection.workspace_id))
    await webhooks.receive(rt, connection, Hook(dict(request.headers), await request.body()))
    return Acknowledgement()
