from typing import Literal
from uuid import UUID

from fastapi import APIRouter, Depends, Request

from app.api.common.access import Rt
from app.api.common.bodies import allow_raw_body
from app.api.common.limits import limit_hooks
from app.api.common.schemas import Output
from app.contract import Hook
from app.core.shares import tenant
from app.services.intake import webhooks

router = APIRouter(tags=["Incoming webhooks"], dependencies=[Depends(limit_hooks)])

_BODY = {
    "description": "The source's own webhook, or a push connection's `{\"records\": [...]}`",
    "required": True,
    "content": {"application/json": {"schema": {"type": "object"}}},
}


class Acknowledgement(Output):
    status: Literal["accepted"] = "accepted"


@router.post(
    "/v1/hooks/{connection_id}", responses={401: {}, 409: {}, 429: {}}, openapi_extra={"requestBody": _BODY}
)
async def receive_hook(connection_id: UUID, request: Request, rt: Rt) -> Acknowledgement:
    """Takes a signature and no key. A 2xx means that it is stored, was a repeat, or is of no concern."""
    connection = await webhooks.listener(rt, connection_id)
    tenant.set(connection.workspace_id)
    allow_raw_body(request, webhooks.MAX_BODY_BYTES)
    await webhooks.receive(rt, connection, Hook(dict(request.headers), await request.body()))
    return Acknowledgement()
