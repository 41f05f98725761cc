from datetime import datetime
from typing import Literal
from uuid import UUID

from fastapi import APIRouter

from app.api.common.access import WORKSPACE, Rt, Viewer
from app.api.common.paging import Page
from app.api.common.schemas import Input, Output
from app.api.running.records import Email
from app.contract.consent import Event
from app.services.running import consents

router = APIRouter(prefix=WORKSPACE, tags=["Records"])


class ConsentQuery(Input):
    email: Email


class ConsentEvent(Output):
    at: datetime
    event: Event
    channel: Literal["email", "sms"]
    sync_id: UUID
    run_id: UUID
    version: int
    """Of the sync, at that time."""


@router.post("/consents/history")
async def get_consent_history(body: ConsentQuery, rt: Rt, actor: Viewer) -> Page[ConsentEvent]:
    """Each change of an address's consent, listing or block in any sync, the oldest first.

    A POST keeps the email out of access logs.
    """
    rows = await consents.history(rt, actor.workspace_id, [body.email])
    return Page(items=[ConsentEvent.model_validate(row) for row in rows], next_cursor=None)
