"""Where a run's records come from: the source's pages, or the marks."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from uuid import UUID

from app.contract import Fault, Record
from app.core.ahead import ReadAhead
from app.db.database import Sql
from app.engine.ledger import queries, rechecks
from app.engine.run.batch import Mark, Position
from app.engine.run.context import Context
from app.engine.run.guard import Guards
from app.engine.run.read_check import weigh

_READ_AHEAD = 2
MARKS_AT_ONCE = 5000
_MISSING = """
SELECT key FROM rechecks m JOIN ledger USING (key)
WHERE m.sync_id = $1 AND cause = 'missing' AND at_destination AND key > $2 ORDER BY key LIMIT $3
"""
_COUNT_MISSING = "SELECT count(*) FROM rechecks WHERE sync_id = $1 AND cause = 'missing'"


async def sealed_cursor(sql: Sql, sync_id: UUID, lane: str) -> bytes | None:
    query = "SELECT position FROM cursors WHERE sync_id = $1 AND lane = $2"
    sealed: bytes | None = await sql.fetchval(query, sync_id, lane)
    return sealed


async def start_position(ctx: Context) -> Position:
    if ctx.run.cursor:
        return Position(*ctx.vault.open_json(ctx.run.cursor))
    if ctx.lane is None:
        return Position()
    if not ctx.run.from_start and (sealed := await sealed_cursor(ctx.rt.db.pool, ctx.run.sync_id, ctx.lane)):
        return Position(ctx.vault.open_json(sealed))
    return Position(first_load=not await queries.knows_a_record(ctx.rt, ctx.publication))


async def pages(ctx: Context, position: Position) -> AsyncGenerator[tuple[Sequence[Record], Position], None]:
    """Each page, with where the run stands after it. The last position has `ended`."""
    limit, tally = ctx.run.record_limit, ctx.run.tally
    # Past events go only when a person starts a manual or a test run.
    bounded = ctx.source.events and ctx.run.kind in ("scheduled", "sweep")
    since = (ctx.publication.began_at or ctx.rt.clock.now()) if bounded else None
    ctx.source.first_load = position.first_load
    source = ctx.source.read(position.cursor, since=since, page_size=limit)
    async with aclosing(ReadAhead(source, _READ_AHEAD)) as read:
        async for page in read:
            tally.warn(page.warnings)
            tally.total = tally.total or (page.total and min(page.total, limit or page.total))
            if limit and position.taken + len(page.records) > limit:
                yield page.records[: limit - position.taken], position._replace(ended=True)
                return
            if page.evidence:
                position = await weigh(ctx, page.evidence, position)
            position = position._replace(cursor=page.cursor, taken=position.taken + len(page.records))
            yield page.records, position
            if position.taken == limit:
                break
    yield [], position._replace(ended=True)


async def _fetch(ctx: Context, keys: Iterable[bytes]) -> list[Record]:
    """A record that an error-free fetch misses is deleted. An event's absence says nothing."""
    ids = [ctx.keys.record_id(key) for key in keys]
    try:
        found = {record.id: record for record in await ctx.source.fetch(ids)}
    except Fault:
        ctx.run.tally.read = "unreadable"
        raise
    if ctx.source.events:
        return [found[each] for each in ids if each in found]
    return [found.get(each) or Record(each, {}, deleted=True) for each in ids]


async def marked(ctx: Context) -> tuple[list[Record], dict[bytes, Mark]]:
    """The next marks that are due, and their records as they are now."""
    due = await rechecks.due(ctx.rt.db.pool, ctx.run.sync_id, MARKS_AT_ONCE)
    return await _fetch(ctx, due) if due else [], due


async def guard_deletions(ctx: Context, guards: Guards) -> None:
    """Hold the run before the first deletion, if those that a fetch confirms would be too many."""
    pool, sync_id = ctx.rt.db.pool, ctx.run.sync_id
    if not await guards.too_many(await pool.fetchval(_COUNT_MISSING, sync_id)):
        return
    gone, last = 0, b""
    while keys := [row[0] for row in await pool.fetch(_MISSING, sync_id, last, MARKS_AT_ONCE)]:
        gone += sum(record.deleted for record in await _fetch(ctx, keys))
        last = keys[-1]
    if hold := await guards.too_many(gone):
        raise hold
