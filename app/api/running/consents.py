from datetime import datetime
from typing import Literal
from uuid import UUID

from fastapi import APIRouter
from sqlmodel import col, select

from app.api.common.access import WORKSPACE, Rt, Viewer
from app.api.common.paging import Page
from app.api.common.schemas import Input, Output
from app.api.running.records import Email
from app.contract import Channel
from app.contract.consent import Event
from app.db import tables
from app.db.erased import email_hasher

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
    email_hash = email_hasher(await rt.vault(actor.workspace_id))(body.email)
    query = select(tables.ConsentEvent).filter_by(workspace_id=actor.workspace_id, email_hash=email_hash)
    async with rt.db.session() as session:
        events = await session.exec(query.order_by(col(tables.ConsentEvent.id)))
        rows = [dict(one) | {"channel": "sms" if one.channel == Channel.SMS else "email"} for one in events]
    return Page(items=[ConsentEvent.model_validate(row) for row in rows], next_cursor=None)
