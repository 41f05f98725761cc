"""One attempt of a run: prove the lease, open the publication, check its pinned types, and run it."""

from dataclasses import replace

from app.contract import Channel, Fault, Stop
from app.engine.claim import Claim
from app.engine.publication import load_publication, pin_types
from app.engine.queue.kinds import KINDS
from app.engine.run.context import Context, open_context
from app.engine.run.guard import NO_LIMITS, Guard
from app.engine.run.leftovers.writing import Leftovers
from app.engine.run.runner import Runner
from app.engine.supervisor import Supervisor
from app.rules.pinned import retyped, types_to_pin
from app.runtime import Runtime


async def execute(rt: Runtime, run: Claim) -> None:
    supervisor = Supervisor(rt.db.by_key, run, await run.lease.prove(rt.db.by_key))
    supervisor.stop_if_cancelled()
    kind = KINDS[run.kind]
    publication = await load_publication(rt, run.sync_id, run.version, run.draft)
    if kind.writes == "everything" and "spend_cap" not in run.approved:
        supervisor.max_calls = publication.rule.limits.max_calls
    ctx = await open_context(rt, supervisor, publication, kind)
    try:
        if kind.writes == "unlistings":
            return await Leftovers(rt, ctx, Guard(NO_LIMITS, supervisor), supervisor.check).carry()
        changed = await _retyped_fields(ctx)
        if changed and ctx.destination.audience and kind.writes != "nothing":
            await ctx.source.close()
            ctx = await open_context(rt, supervisor, publication, replace(kind, writes="opt_outs"))
            fields = ctx.program.consent_fields
            ctx.unreadable = Channel(sum(each for each in fields if not fields[each].isdisjoint(changed)))
        if not changed or ctx.kind.writes == "opt_outs":
            await Runner(rt, ctx).run()
        if changed:
            raise Stop("field_retyped", " ".join(changed.values()))
    finally:
        await ctx.source.close()


async def _retyped_fields(ctx: Context) -> dict[str, str]:
    """By name, what has become of each field that the run needs and that is no longer of its pinned type."""
    pinned, needed = ctx.publication.field_types, ctx.program.opt_out_fields
    if pinned and ctx.kind.writes == "opt_outs" and needed is not None:
        pinned = {name: pin for name, pin in pinned.items() if name in needed}
    if not pinned and not (pinned is None and ctx.kind.writes == "everything"):
        return {}
    try:
        described = await ctx.supervisor.unless_stopped(ctx.source.describe())
    except Fault:
        ctx.run.tally.read = "unreadable"
        raise
    if pinned is None:
        await pin_types(ctx.ledger.pool, ctx.publication, types_to_pin(ctx.program.fields, described))
    return retyped(pinned, described)
