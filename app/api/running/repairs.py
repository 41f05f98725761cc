from datetime import datetime
from uuid import UUID

from fastapi import APIRouter

from app.api.common.access import WORKSPACE, Rt, Viewer
from app.api.common.paging import Page, Paging, encode_cursor
from app.api.common.schemas import Output
from app.services.running import repairs
from app.services.running.repairs import Cause

router = APIRouter(prefix=WORKSPACE, tags=["Records"])


class Repair(Output):
    id: str
    """The source's id of the record."""
    version: int
    """The `version` that an HTTP endpoint gets with this write."""
    cause: Cause
    run_id: UUID
    """The run that reserved it. If that run was cut short, a later one sent it, or none did."""
    created_at: datetime
    """Always before the destination was called."""


@router.get("/syncs/{sync_id}/repairs")
async def list_repairs(
    sync_id: UUID,
    rt: Rt,
    actor: Viewer,
    paging: Paging,
    cause: Cause | None = None,
    run_id: UUID | None = None,
) -> Page[Repair]:
    """Why confirmed payloads were written again in the last seven days. The newest come first."""
    after = paging.after(datetime, bytes, int)
    entries, last = await repairs.page(rt, actor, sync_id, cause, run_id, paging.limit, after)
    return Page(
        items=[Repair.model_validate(entry) for entry in entries],
        next_cursor=encode_cursor(last[0], last[1].hex(), last[2]) if last else None,
    )
