"""The one loop that every kind of run goes through. It ends by returning, or by raising why it stopped."""

import time
from contextlib import aclosing

from app.contract import Fault, Wait
from app.engine.ledger import rechecks
from app.engine.queue.sync_rows import lock_sync
from app.engine.run import read
from app.engine.run.context import Claim, Context, open_context
from app.engine.run.late_writes import pass_on_doubts
from app.engine.run.pipeline import Pipeline
from app.engine.run.read_check import verdict
from app.engine.run.recover import recover
from app.engine.stop_reasons import GiveWay, Hold
from app.runtime import Runtime

# How often a run that writes nothing looks for a cancel, a tick or new marks.
_LOOK_UP_SECONDS = 0.5
# Marks can keep coming for ever. After catching up this often, a run leaves them to the next.
_CATCH_UPS = 10


async def execute(rt: Runtime, run: Claim) -> None:
    ctx = await open_context(rt, run)
    run.lease.stop_if_cancelled()
    await recover(ctx)
    pipeline = Pipeline(ctx)
    try:
        async with pipeline.flights:
            await _run(ctx, pipeline)
    finally:
        await ctx.source.close()


async def _run(ctx: Context, pipeline: Pipeline) -> None:
    run = ctx.run
    if run.kind == "manual" and not run.record_limit:
        # A person's run tries what is parked first, so that the read does not count it as still rejected.
        await _recheck(ctx, pipeline)
    if run.kind == "sweep" and ctx.destination.audience:
        await pass_on_doubts(ctx)
    if run.kind != "recheck":
        await _read(ctx, pipeline)
    if not run.record_limit:
        await _recheck_all(ctx, pipeline)
    if run.kind == "recheck":
        run.tally.read = "complete"


async def _recheck_all(ctx: Context, pipeline: Pipeline) -> None:
    caught_up = 0
    while caught_up < _CATCH_UPS and (keys := await _recheck(ctx, pipeline)):
        caught_up += len(keys) < read.MARKS_AT_ONCE
        await _look_up(ctx)


async def _read(ctx: Context, pipeline: Pipeline) -> None:
    run, position = ctx.run, await read.start_position(ctx)
    looked_at = time.monotonic()
    try:
        if not position.ended:
            run.tally.read = None
            if ctx.whole and not run.cursor:
                await rechecks.forget_sightings(ctx.rt.db.pool, run.lease)
            async with aclosing(read.pages(ctx, position)) as pages:
                async for records, position in pages:
                    await pipeline.take(records, position)
                    pipeline.flights.raise_fault()
                    run.lease.stop_if_cancelled()
                    if not position.ended and time.monotonic() - looked_at > _LOOK_UP_SECONDS:
                        await _between_pages(ctx, pipeline)
                        looked_at = time.monotonic()
    except (Fault, Wait, Hold, GiveWay) as stop:
        if stop is not pipeline.flights.fault:
            if isinstance(stop, Fault):
                run.tally.read = "unreadable"
            if isinstance(stop, Hold) and "max_calls" in stop.details:
                pipeline.keep_only_withdrawals(stop)
            # The pages before this one were sound, and a withdrawal that was read must be carried.
            await pipeline.drain()
        raise
    await pipeline.flush()
    # The search runs beside the last deliveries. Marks wait for them, or another run could act on them first.
    ledger_id = ctx.publication.ledger_id
    missing = ctx.whole and await rechecks.any_missing(ctx.rt.db.pool, run.lease.run_id, ledger_id)
    await pipeline.flights.land()
    if missing:
        await rechecks.mark_missing(ctx.rt.db.pool, run.lease, ledger_id)
    news = run.tally.fresh > 0 or (position.taken > 0 and (ctx.lane is None or run.from_start))
    run.tally.read = verdict(position, news=news)
    pipeline.rechecked.clear()


async def _between_pages(ctx: Context, pipeline: Pipeline) -> None:
    await _look_up(ctx)
    if ctx.run.lease.news["marks_due"] and not ctx.run.record_limit:
        await pipeline.drain()
        pipeline.rechecked |= await _recheck(ctx, pipeline)
        async with ctx.rt.db.transaction() as sql:
            await lock_sync(sql, ctx.run.sync_id)
            await rechecks.schedule_next(sql, ctx.run.sync_id)


async def _recheck(ctx: Context, pipeline: Pipeline) -> set[bytes]:
    """Settle one round of marks, and return their keys."""
    records, due = await read.marked(ctx)
    if not due:
        return set()
    if any(mark.cause == "missing" for mark in due.values()):
        await read.guard_deletions(ctx, pipeline.guards)
    if len(records) < len(due):
        fetched = {ctx.keys.key(record.id) for record in records}
        pipeline.dismiss({key: mark for key, mark in due.items() if key not in fetched})
    await pipeline.take(records, None, due)
    await pipeline.drain()
    return set(due)


async def _look_up(ctx: Context) -> None:
    """Only ever after a page or a round of marks, so a run that gives way has always got somewhere."""
    lease = ctx.run.lease
    await lease.prove(ctx.rt.db.pool)
    lease.stop_if_cancelled()
    if lease.news["tick_due"] or ctx.run.crowded:
        raise GiveWay
