from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal, Self
from uuid import UUID

from fastapi import APIRouter, Depends, Query
from pydantic import ConfigDict, Field

from app.api.common.access import WORKSPACE, Editor, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging, encode_cursor
from app.api.common.schemas import Input, Moment, Output
from app.contract import Finding
from app.db import tables
from app.rules.rule import Rule
from app.services.running import history, runs
from app.services.tenancy.ownership import owned
from app.watch.health import LIMIT_REACHED

router = APIRouter(prefix=WORKSPACE, tags=["Runs"])

RunKind = Literal["scheduled", "manual", "test", "sweep", "recheck", "plan", "opt_outs", "erasure"]
RunStatus = Literal[
    "queued", "running", "waiting", "held", "succeeded", "partial", "failed", "skipped", "cancelled"
]
Verdict = Literal["complete", "quiet", "unproven", "short", "unreadable"]


class NewRun(Input):
    kind: Literal["manual", "test", "sweep", "scheduled", "plan"] = "manual"
    """`scheduled` is the next scheduled run, now. A `plan` writes nothing, and works in any state."""
    limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Read at most this many records."""
    from_start: bool = False
    """Read from the beginning, not from where the last manual run ended."""
    rule: Rule | None = None
    """For a plan: count this rule, and save nothing. By default it counts the sync's own."""


class RunError(Output):
    code: str
    """`source_unreadable`, `destination_unavailable`, `connection_invalid`, `publication_invalid`,
    `invalid_rule`, `short_read`, `records_rejected`, `lease_lost`, `limit_reached`, `already_running`,
    `internal_error`, or a connector's own."""
    message: str


class Counts(Output):
    read: int = 0
    delivered: int = 0
    unchanged: int = 0
    filtered: int = 0
    refused: int = 0
    rejected: int = 0
    withdrawn: int = 0
    removed: int = 0
    vendor_calls: int = 0


class Attempt(Output):
    attempt: int
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: RunError | None = None


class Progress(Output):
    read: int
    total: int | None
    """The source's estimate, where it has one."""


class Hold(Output):
    """Its other fields are the figures at stake."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["spend_cap", "mass_change"]
    message: str
    would_remove: int | None = None
    """Of a mass change, and exact, as are the next two. An approval covers these records and no others."""
    would_rename: int | None = None
    would_unblock: int | None = None
    examples: dict[str, list[str]] = Field(default_factory=dict)
    """Some of those records' ids, under `remove`, `rename` and `unblock`."""


class Plan(Output):
    """What a sweep under the sync's draft would do. A record counts under one of the six only."""

    add: int = 0
    change: int = 0
    remove: int = 0
    block: int = 0
    unblock: int = 0
    rename: int = 0
    history: int = 0
    """Past events, such as orders, which only a person's manual run sends."""
    examples: dict[str, list[str]] = Field(default_factory=dict)
    """Some of those records' ids, under the same names. The operator's lists show none."""


class Audit(Output):
    """What a sweep found on an audience's list."""

    checked: int = 0
    missing: int = 0
    different: int = 0
    opted_out: int = 0
    foreign: int = 0
    """On the list, and not put there by this sync."""


class Run(Output):
    id: UUID
    workspace_id: UUID
    sync_id: UUID
    version: int
    """0 for a plan of a sync that was never published."""
    kind: RunKind
    status: RunStatus
    limit: int | None
    from_start: bool
    attempt: int
    attempts: list[Attempt]
    """Those that have ended."""
    read: Verdict | None
    counts: Counts
    progress: Progress
    warnings: list[Finding]
    error: RunError | None
    wait_reason: str | None
    wait_until: datetime | None
    hold: Hold | None
    """What a held run wants to do."""
    plan: Plan | None
    """Once a plan has read everything."""
    audit: Audit | None
    cancel_requested: bool
    """A running run stops at its next call or batch."""
    due_at: datetime
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, run: tables.Run, examples: Mapping[str, list[str]] | None = None) -> Self:
        counts = Counts.model_validate(run.tally.get("counts") or {})
        waiting = run.status == "waiting"
        shown = {"examples": examples or {}}
        plan = run.tally.get("plan") if run.status in ("succeeded", "partial") else None
        derived = {
            "limit": run.record_limit or None,
            "read": run.tally.get("read"),
            "counts": counts,
            "progress": Progress(
                read=max(counts.read, run.tally.get("seen") or 0), total=run.tally.get("total")
            ),
            "warnings": run.tally.get("warnings") or [],
            "wait_reason": run.wait_reason if waiting else None,
            "wait_until": run.available_at if waiting else None,
            "hold": run.hold | shown if run.hold and run.status == "held" else None,
            "plan": plan | shown if plan else None,
            "audit": run.tally.get("audit") or None,
        }
        if run.status == "held" and run.hold:
            derived["error"] = RunError(code=LIMIT_REACHED, message=run.hold["message"])
        return cls.model_validate(dict(run) | derived)


async def _filters(
    status: RunStatus | None = None,
    kind: RunKind | None = None,
    created_after: Moment | None = None,
    created_before: Moment | None = None,
    skipped: Annotated[bool, Query(description="False leaves out the runs that were skipped")] = True,
) -> history.Filters:
    return history.Filters(status, kind, created_after, created_before, skipped)


# Of every workspace, until a route narrows it.
RunFilters = Annotated[history.Filters, Depends(_filters)]


async def runs_page(rt: Rt, paging: Paging, filters: history.Filters, *, examples: bool = True) -> Page[Run]:
    rows, more = await history.page(rt, filters, paging.limit, paging.after(datetime, UUID))
    return Page(
        items=[Run.of(run, await runs.examples(rt, run) if examples else None) for run in rows],
        next_cursor=encode_cursor(rows[-1].created_at, rows[-1].id) if more else None,
    )


@router.post("/syncs/{sync_id}/runs", status_code=202, dependencies=[IDEMPOTENT], responses={424: {}})
async def start_run(sync_id: UUID, rt: Rt, actor: Editor, body: NewRun | None = None) -> Run:
    """If another run is in progress, this one ends as `skipped`."""
    body = body or NewRun()
    return Run.of(await runs.start(rt, actor, sync_id, body.kind, body.limit, body.from_start, body.rule))


@router.get("/syncs/{sync_id}/runs")
async def list_sync_runs(
    sync_id: UUID, rt: Rt, actor: Viewer, filters: RunFilters, paging: Paging
) -> Page[Run]:
    async with rt.db.session() as session:
        await owned(session, tables.Sync, actor.workspace_id, sync_id)
    return await runs_page(rt, paging, replace(filters, sync_id=sync_id))


@router.get("/runs")
async def list_runs(rt: Rt, actor: Viewer, filters: RunFilters, paging: Paging) -> Page[Run]:
    return await runs_page(rt, paging, replace(filters, workspace_id=actor.workspace_id))


@router.get("/runs/{run_id}")
async def get_run(run_id: UUID, rt: Rt, actor: Viewer) -> Run:
    run = await history.get(rt, actor.workspace_id, run_id)
    return Run.of(run, await runs.examples(rt, run))


@router.post("/runs/{run_id}/cancel")
async def cancel_run(run_id: UUID, rt: Rt, actor: Editor) -> Run:
    """What the run has settled stays, and a later run takes up the rest."""
    return Run.of(await runs.cancel(rt, actor, run_id))


@router.post("/runs/{run_id}/approve")
async def approve_run(run_id: UUID, rt: Rt, actor: Editor) -> Run:
    """Lets a held run do what its `hold` says."""
    return Run.of(await runs.approve(rt, actor, run_id))
