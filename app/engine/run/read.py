"""Where a run's records come from: the source's pages, or a fetch by id."""

from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing

from app.contract import Fault, Record
from app.core.ahead import ReadAhead
from app.engine.ledger import lookup
from app.engine.run.batch import Position
from app.engine.run.context import Context
from app.engine.run.read_check import weigh
from app.engine.run.unchanged import Unchanged

_READ_AHEAD = 2


async def start_position(ctx: Context) -> Position:
    run, ledger = ctx.run, ctx.ledger
    if run.cursor:
        return Position(*ledger.vault.open_json(run.cursor))
    if ctx.kind.reads != "changes" or not ctx.source.incremental:
        return Position()
    # Whatever the schedule has read, it has carried the opt-outs of.
    lanes = (run.kind, "scheduled", "manual") if ctx.kind.writes == "opt_outs" else (run.kind,)
    for lane in () if run.from_start else lanes:
        if sealed := await lookup.sealed_cursor(ledger.by_key, run.sync_id, lane):
            return Position(ledger.vault.open_json(sealed))
    return Position(from_the_start=True, first_load=not await lookup.any_record(ledger.pool, ledger.range))


async def pages(
    ctx: Context, position: Position, unchanged: Unchanged | None
) -> AsyncGenerator[tuple[Sequence[Record], Position], None]:
    """Each page, with where the run stands after it. The last position has `ended`."""
    limit, tally = ctx.run.record_limit, ctx.run.tally
    bounded = ctx.source.events and not ctx.kind.reads_history
    since = (ctx.publication.began_at or ctx.clock.now()) if bounded else None
    ctx.source.first_load = position.first_load
    source = unchanged.read() if unchanged else ctx.source.read(position.cursor, since=since, page_size=limit)
    async with aclosing(ReadAhead(source, _READ_AHEAD)) as read:
        while page := await ctx.supervisor.unless_stopped(anext(read, None)):
            tally.warn(page.warnings)
            tally.total = tally.total or (page.total and min(page.total, limit or page.total))
            if limit and position.taken + len(page.records) > limit:
                yield page.records[: limit - position.taken], position._replace(ended=True)
                return
            if page.evidence:
                position = await weigh(ctx, page.evidence, position)
            taken = position.taken + len(page.records) + page.unchanged
            position = position._replace(cursor=page.cursor, taken=taken)
            yield page.records, position
            if position.taken == limit:
                break
    yield [], position._replace(ended=True)


def covers_all(ctx: Context, position: Position) -> bool:
    """Whether a read that has ended met every record, so that the ledger holds all that it is going to."""
    from_the_start = position.from_the_start and ctx.run.record_limit is None and not ctx.source.events
    return (ctx.whole or from_the_start) and not position.short


async def fetch(ctx: Context, keys: Collection[bytes]) -> AsyncGenerator[Sequence[Record], None]:
    """These records as they are now, in pages that are bounded in bytes.

    One that an error-free fetch misses is deleted. An event's absence says nothing, so it is left out.
    """
    unmet = dict.fromkeys(map(ctx.ledger.keys.record_id, keys))
    async with aclosing(ReadAhead(ctx.source.fetch_pages(list(unmet)), 1)) as read:
        while True:
            try:
                page = await ctx.supervisor.unless_stopped(anext(read, None))
            except Fault:
                ctx.run.tally.read = "unreadable"
                raise
            if page is None:
                break
            records = [record for record in page if record.id in unmet]
            for record in records:
                unmet.pop(record.id, None)
            yield records
    if not ctx.source.events:
        yield [Record(each, {}, deleted=True) for each in unmet]
