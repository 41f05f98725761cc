from datetime import datetime
from typing import Any
from uuid import UUID

from fastapi import APIRouter

from app.api.common.access import WORKSPACE, Owner, Rt
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Output
from app.db import tables

router = APIRouter(prefix=WORKSPACE, tags=["Audit log"])


class AuditEntry(Output):
    id: UUID
    action: str
    """Such as `sync.published`."""
    subject_id: UUID | None
    actor: str
    """The key's name, or `operator`."""
    key_id: UUID | None
    details: dict[str, Any]
    created_at: datetime


@router.get("/audit-log")
async def list_audit_log(
    rt: Rt,
    actor: Owner,
    paging: Paging,
    action: str | None = None,
    subject_id: UUID | None = None,
    key_id: UUID | None = None,
) -> Page[AuditEntry]:
    query = matching(
        tables.AuditEntry,
        workspace_id=actor.workspace_id,
        action=action,
        subject_id=subject_id,
        key_id=key_id,
    )
    async with rt.db.session() as session:
        return await paging.page(session, query, AuditEntry.model_validate)
