"""What a person does to runs. The queue decides the rest."""

from uuid import UUID

from app.db.database import plain
from app.db.tables import Run, Sync
from app.engine.queue import runs
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.problems import Problem
from app.services.tenancy.ownership import owned
from app.watch.alerts import reconcile


async def start(
    rt: Runtime, actor: Actor, sync_id: UUID, kind: str, limit: int | None, from_start: bool
) -> Run:
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=True)
        if sync.state != "active":
            detail = f"The sync's state is {sync.state}, so it cannot run. Preview and publish it first."
            raise Problem(409, "sync_not_active", detail)
        run_id = await runs.start_run(await plain(session), sync_id, kind, limit, from_start)
        audit.record(session, actor, "run.started", run_id, sync_id=sync_id, kind=kind, from_start=from_start)
        run = await owned(session, Run, actor.workspace_id, run_id)
    rt.claimable.set()
    return run


async def cancel(rt: Runtime, actor: Actor, run_id: UUID) -> Run:
    async with rt.db.session() as session, session.begin():
        run = await owned(session, Run, actor.workspace_id, run_id)
        if await runs.cancel_run(await plain(session), rt.settings, run_id):
            audit.record(session, actor, "run.cancelled", run_id, sync_id=run.sync_id)
        elif run.status != "cancelled":
            raise Problem(409, "run_finished", "The run has already ended, so there is nothing to cancel.")
        await session.refresh(run)
    await reconcile(rt, run.sync_id)
    return run


async def approve(rt: Runtime, actor: Actor, run_id: UUID) -> Run:
    async with rt.db.session() as session, session.begin():
        run = await owned(session, Run, actor.workspace_id, run_id)
        if not await runs.approve_run(await plain(session), run_id):
            raise Problem(409, "run_not_held", "The run is not held, so there is nothing to approve.")
        audit.record(session, actor, "run.approved", run_id, sync_id=run.sync_id, hold=run.hold)
        await session.refresh(run)
    await reconcile(rt, run.sync_id)
    return run
