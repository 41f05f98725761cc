"""Runs as people read them, whether they are rows of `runs` or have been packed."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

from sqlalchemy import literal, tuple_
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from app.db.tables import Run
from app.engine.queue.history import quiet_runs
from app.runtime import Runtime
from app.services.problems import not_found
from app.watch.health import LIMIT_REACHED

# The `created_at` and `id` of the last run listed.
Position = tuple[datetime, UUID]

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Filters:
    """None does not filter."""

    status: str | None = None
    kind: str | None = None
    created_after: datetime | None = None
    created_before: datetime | None = None
    skipped: bool = True
    error_code: str | None = None
    workspace_id: UUID | None = None
    sync_id: UUID | None = None

    @property
    def match_quiet_runs(self) -> bool:
        matches = self.status in (None, quiet_runs.STATUS) and self.kind in (None, quiet_runs.KIND)
        return matches and self.error_code is None


async def get(rt: Runtime, workspace_id: UUID, run_id: UUID) -> Run:
    async with rt.db.session() as session:
        run = (await session.exec(select(Run).filter_by(id=run_id, workspace_id=workspace_id))).first()
    run = run or await quiet_runs.find(rt.db.pool, workspace_id, run_id)
    if run is None:
        raise not_found("run")
    return run


async def page(rt: Runtime, filters: Filters, limit: int, after: Position | None) -> tuple[list[Run], bool]:
    """The newest first, and whether there are more."""
    since = (
        min(filters.created_after, _LATEST) + timedelta(microseconds=1)
        if filters.created_after
        else _EARLIEST
    )
    before = min(filter(None, (after, (filters.created_before or _LATEST, UUID(int=0)))))
    async with rt.db.session() as session:
        runs = list(await session.exec(_rows(filters, since, before).limit(limit + 1)))
    if filters.match_quiet_runs:
        since = runs[-1].created_at if len(runs) > limit else since
        scope = filters.workspace_id, filters.sync_id
        # Read second, so that a run which is packed meanwhile is met twice and never missed.
        packed = await quiet_runs.newest(rt.db.pool, *scope, since, before, limit + 1)
        by_position = {(run.created_at, run.id): run for run in (*packed, *runs)}
        runs = [by_position[position] for position in sorted(by_position, reverse=True)]
    return runs[:limit], len(runs) > limit


def _rows(filters: Filters, since: datetime, before: Position) -> SelectOfScalar[Run]:
    equal = {name: getattr(filters, name) for name in ("status", "kind", "workspace_id", "sync_id")}
    query = select(Run).filter_by(**{name: value for name, value in equal.items() if value is not None})
    if not filters.skipped:
        query = query.where(Run.status != "skipped")
    if filters.error_code == LIMIT_REACHED:
        query = query.where(Run.status == "held")
    elif filters.error_code:
        query = query.where(col(Run.error).op("->>")("code") == filters.error_code)
    order = col(Run.created_at), col(Run.id)
    query = query.where(Run.created_at >= since, tuple_(*order) < tuple_(*map(literal, before)))
    return query.order_by(*(column.desc() for column in order))
