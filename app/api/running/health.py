from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Query
from pydantic import Field

from app.api.common.access import WORKSPACE, Rt, Viewer
from app.api.common.paging import Page, Paging, encode_cursor
from app.api.common.schemas import Output
from app.api.running.alerts import Alert
from app.api.running.runs import Counts, RunError, RunKind, RunStatus, Verdict
from app.services.problems import not_found
from app.watch import advice, health
from app.watch.health import Scope, Status

router = APIRouter(prefix=WORKSPACE, tags=["Health"])

RecentRuns = Annotated[int, Query(ge=0, le=100, description="How many recent runs to give for a sync")]
Search = Annotated[str | None, Query(description="Part of the name, in any case", pattern=r"^[^\x00]*$")]


class LastError(RunError):
    advice: str
    """What it means for the data, and what to do."""


class Volume(Output):
    id: UUID
    kind: RunKind
    status: RunStatus
    read: Verdict | None
    counts: Counts
    error_code: str | None
    created_at: datetime
    finished_at: datetime | None


class Health(Output):
    sync_id: UUID
    name: str
    workspace_id: UUID
    workspace_name: str
    status: Status
    """Worst first. Failures paused a `broken` one; a person, an edit or a suspension a `stopped` one."""
    summary: str
    """The status in plain words."""
    state: Literal["draft", "active", "paused"]
    state_since: datetime
    pause_reason: str | None
    version: int | None
    last_success_at: datetime | None
    last_error: LastError | None
    consecutive_failures: int
    last_read: Verdict | None
    empty_runs: int
    next_run_at: datetime | None
    opt_outs_as_of: datetime | None
    """Every opt-out that the source had then has been carried. Null before the first run, or no audience."""
    opt_outs_waiting: bool
    """Later ones are not being carried, and `summary` says why."""
    open_alerts: list[Alert]
    recent_runs: list[Volume]
    """Newest first, without those that were skipped."""


class HealthPage(Page[Health]):
    totals: dict[Status, int] = Field(description="Of all pages, whatever the `status`.")


def _view(row: dict[str, Any]) -> Health:
    error = row["last_error"]
    explained = error and error | {"advice": advice.for_error(error["code"])}
    derived = {"summary": advice.summary(row), "opt_outs_waiting": row["opt_outs_wait"] is not None}
    return Health.model_validate(row | derived | {"last_error": explained})


async def health_page(rt: Rt, scope: Scope, paging: Paging, status: Status | None, runs: int) -> HealthPage:
    rows, totals = await health.worst_first(
        rt.db.pool, scope, limit=paging.limit + 1, runs=runs, status=status, after=paging.after(int, UUID)
    )
    shown = rows[: paging.limit]
    return HealthPage(
        items=[_view(row) for row in shown],
        next_cursor=encode_cursor(shown[-1]["rank"], shown[-1]["sync_id"]) if rows != shown else None,
        totals=totals,
    )


@router.get("/health")
async def list_health(
    rt: Rt,
    actor: Viewer,
    paging: Paging,
    status: Status | None = None,
    runs: RecentRuns = 10,
    search: Search = None,
) -> HealthPage:
    """Every sync's health, the worst first."""
    return await health_page(rt, Scope(actor.workspace_id, search=search), paging, status, runs)


@router.get("/syncs/{sync_id}/health")
async def get_sync_health(sync_id: UUID, rt: Rt, actor: Viewer, runs: RecentRuns = 30) -> Health:
    rows, _ = await health.worst_first(rt.db.pool, Scope(actor.workspace_id, sync_id), limit=1, runs=runs)
    if not rows:
        raise not_found("sync")
    return _view(rows[0])
