from collections.abc import Sequence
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

_NAMES = """
SELECT a.id, w.name AS workspace_name, s.name AS sync_name
FROM alerts a JOIN workspaces w ON w.id = a.workspace_id LEFT JOIN syncs s ON s.id = a.sync_id
WHERE a.id = ANY($1)
"""


class Alert(Output):
    id: UUID
    kind: Kind
    workspace_id: UUID
    workspace_name: str
    sync_id: UUID | None
    sync_name: str | None
    run_id: UUID | None
    state: AlertState
    message: str
    """What happened, what it means for the data and what to do, as it was when the alert opened."""
    resolution: str | None
    operator_only: bool
    """Such an alert is listed only under `/v1/admin`."""
    opened_at: datetime
    resolved_at: datetime | None


async def _views(rt: Rt, alerts: Sequence[tables.Alert]) -> list[Alert]:
    named = {row["id"]: dict(row) for row in await rt.db.pool.fetch(_NAMES, [alert.id for alert in alerts])}
    return [Alert.model_validate(dict(alert) | named[alert.id]) for alert in alerts if alert.id in named]


async def alerts_page(rt: Rt, paging: Paging, **filters: object) -> Page[Alert]:
    async with rt.db.session() as session:
        query = matching(tables.Alert, **filters)
        rows, next_cursor = await paging.rows(session, query, tables.Alert.opened_at, tables.Alert.id)
    return Page(items=await _views(rt, rows), next_cursor=next_cursor)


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
    if alert.operator_only or not (views := await _views(rt, [alert])):
        raise not_found("alert")
    return views[0]
