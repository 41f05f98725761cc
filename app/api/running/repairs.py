from datetime import datetime
from uuid import UUID

from fastapi import APIRouter

from app.api.common.access import WORKSPACE, Rt, Viewer
from app.api.common.paging import Page, Paging, encode_cursor
from app.services.running import repairs
from app.services.running.repairs import Cause, Repair

router = APIRouter(prefix=WORKSPACE, tags=["Records"])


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
        items=entries,
        next_cursor=encode_cursor(last[0], last[1].hex(), last[2]) if last else None,
    )
