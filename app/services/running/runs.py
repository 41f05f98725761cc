"""What a person does to runs. The queue decides the rest."""

from typing import Any
from uuid import UUID

from app.db.database import plain
from app.db.erased import email_hasher
from app.db.tables import Run, Sync
from app.engine.queue import runs
from app.engine.queue.kinds import KINDS
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.authoring import publishing, syncs
from app.services.problems import Problem, invalid
from app.services.running import history
from app.services.running.records import record_id_of
from app.services.tenancy.ownership import owned
from app.watch.alerts import reconcile

_HELD_EXAMPLES = """
SELECT name, ARRAY(
    SELECT key FROM waiting_changes
    WHERE sync_id = $1 AND run_id = $2 AND NOT approved AND starts_with(kind, name) LIMIT 5
)
FROM unnest('{remove,rename,unblock}'::text[]) AS name
"""
_ERASED = "SELECT ARRAY(SELECT email_hash FROM erasures WHERE workspace_id = $1 AND email_hash = ANY($2))"


async def start(
    rt: Runtime,
    actor: Actor,
    sync_id: UUID,
    kind: str,
    limit: int | None,
    from_start: bool,
    rule: Rule | None = None,
) -> Run:
    """A plan counts `rule` if it is given, and otherwise the sync's draft."""
    _check_options(kind, limit, from_start, rule)
    draft = await _draft(rt, actor, sync_id, rule) if KINDS[kind].writes == "nothing" else None
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=True)
        if draft is None and sync.state != "active":
            detail = f"The sync's state is {sync.state}, so it cannot run. Preview and publish it first."
            raise Problem(409, "sync_not_active", detail)
        run_id = await runs.start_run(await plain(session), sync_id, kind, limit, from_start, draft)
        audit.record(session, actor, "run.started", run_id, sync_id=sync_id, kind=kind, from_start=from_start)
        run = await owned(session, Run, actor.workspace_id, run_id)
    rt.claimable.set()
    return run


def _check_options(kind: str, limit: int | None, from_start: bool, rule: Rule | None) -> None:
    if rule is not None and KINDS[kind].writes != "nothing":
        raise invalid("rule", "Only a plan takes a rule. Every other run follows the one that was published.")
    if limit is not None and KINDS[kind].reads == "everything":
        raise invalid("limit", f"A {kind} reads everything, so it takes no limit.")
    if KINDS[kind].on_schedule and (limit is not None or from_start):
        field = "from_start" if from_start else "limit"
        raise invalid(field, "A scheduled run reads all that is new since the last one. Start a manual run.")


async def _draft(rt: Runtime, actor: Actor, sync_id: UUID, rule: Rule | None) -> dict[str, Any]:
    async with rt.db.session() as session:
        sync = await owned(session, Sync, actor.workspace_id, sync_id)
    if rule is not None:
        sync.rule = await syncs.stored_rule(rt, actor.workspace_id, rule)
    return (await publishing.would_publish(rt, sync)).model_dump(mode="json", exclude={"created_at"})


async def examples(rt: Runtime, run: Run) -> dict[str, list[str]]:
    """The ids of a few of the records that a plan or a hold counted, by what would happen to them."""
    if run.status == "held":
        keys = {row[0]: row[1] for row in await rt.db.pool.fetch(_HELD_EXAMPLES, run.sync_id, run.id)}
    else:
        planned = (run.tally.get("plan") or {}).get("examples") or {}
        keys = {name: list(map(bytes.fromhex, found)) for name, found in planned.items()}
    if not keys:
        return {}
    vault = await rt.vault(run.workspace_id)
    ids = {name: [record_id_of(vault, key) for key in found] for name, found in keys.items()}
    # An id can be the address of someone who has been erased since.
    email_hash = email_hasher(vault)
    hashes = [email_hash(one) for found in ids.values() for one in found]
    erased = await rt.db.pool.fetchval(_ERASED, run.workspace_id, hashes)
    return {name: [one for one in found if email_hash(one) not in erased] for name, found in ids.items()}


async def cancel(rt: Runtime, actor: Actor, run_id: UUID) -> Run:
    run = await history.get(rt, actor.workspace_id, run_id)
    async with rt.db.session() as session, session.begin():
        if cancelled := await runs.cancel_run(await plain(session), rt.settings, run_id):
            audit.record(session, actor, "run.cancelled", run_id, sync_id=run.sync_id)
    run = await _after_a_change(rt, run)
    if not cancelled and run.status != "cancelled":
        raise Problem(409, "run_finished", "The run has already ended, so there is nothing to cancel.")
    return run


async def approve(rt: Runtime, actor: Actor, run_id: UUID) -> Run:
    run = await history.get(rt, actor.workspace_id, run_id)
    async with rt.db.session() as session, session.begin():
        if not await runs.approve_run(await plain(session), rt.settings, run_id):
            raise Problem(409, "run_not_held", "The run is not held, so there is nothing to approve.")
        audit.record(session, actor, "run.approved", run_id, sync_id=run.sync_id, hold=run.hold)
    return await _after_a_change(rt, run)


async def _after_a_change(rt: Runtime, run: Run) -> Run:
    changed = await history.get(rt, run.workspace_id, run.id)
    await reconcile(rt, run.sync_id)
    return changed
