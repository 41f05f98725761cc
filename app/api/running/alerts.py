from datetime import datetime
from typing import Literal
from uuid import UUID

from fastapi import APIRouter

from app.api.common.access import WORKSPACE, Rt, Viewer
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Output
from app.db import tables
from app.services.problems import not_found
from app.services.tenancy.ownership import owned
from app.watch.findings import Kind

router = APIRouter(prefix=WORKSPACE + "/alerts", tags=["Alerts"])

AlertState = Literal["open", "resolved"]


class Alert(Output):
    id: UUID
    kind: Kind
    workspace_id: UUID
    sync_id: UUID | None
    run_id: UUID | None
    state: AlertState
    message: str
    """What happened, what it means for the data and what to do, as it was when the alert opened."""
    resolution: str | None
    operator_only: bool
    """Such an alert is listed only under `/v1/admin`."""
    opened_at: datetime
    resolved_at: datetime | None


async def alerts_page(rt: Rt, paging: Paging, **filters: object) -> Page[Alert]:
    async with rt.db.session() as session:
        query = matching(tables.Alert, **filters)
        return await paging.page(
            session, query, Alert.model_validate, tables.Alert.opened_at, tables.Alert.id
        )


@router.get("")
async def list_alerts(
    rt: Rt,
    actor: Viewer,
    paging: Paging,
    state: AlertState | None = None,
    kind: Kind | None = None,
    sync_id: UUID | None = None,
) -> Page[Alert]:
    return await alerts_page(
        rt,
        paging,
        workspace_id=actor.workspace_id,
        operator_only=False,
        state=state,
        kind=kind,
        sync_id=sync_id,
    )


@router.get("/{alert_id}")
async def get_alert(alert_id: UUID, rt: Rt, actor: Viewer) -> Alert:
    async with rt.db.session() as session:
        alert = await owned(session, tables.Alert, actor.workspace_id, alert_id)
    if alert.operator_only:
        raise not_found("alert")
    return Alert.model_validate(alert)
