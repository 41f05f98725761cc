"""Streams the rows of one window from one snapshot, in the order of (cursor, key) and in bounded pages."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from app.contract import Evidence, Invalid, Json, Page, Unparsed, Witness
from app.kit.sql import checksums
from app.kit.sql.cursor import Position, Renumbered
from app.kit.sql.options import QueryOptions
from app.kit.sql.rows import Layout, Merger
from app.kit.sql.session import Row, Session, Stream
from app.kit.sql.statements import EVERY_ROW, NARROW_BYTES, Census, Statements

PAGE_ROWS = 2000
PAGE_BYTES = 16 * 1024 * 1024


class _Select:
    """A running select. `expected` is how many records it has, once the first page has been taken."""

    def __init__(self, stream: Stream, merger: Merger | None, size: int, expected: int) -> None:
        self._stream = stream
        self._merger = merger
        self._size = size
        self.expected = expected
        self.ended = False

    async def next_page(self) -> list[Row]:
        rows = await self._stream(self._size)
        self.ended = len(rows) < self._size
        if self._merger is None:
            return rows
        if rows:
            self.expected = int(rows[0][-1])
        return self._merger.add(rows) + (self._merger.finish() if self.ended else [])


class Reader:
    def __init__(self, session: Session, statements: Statements, page_size: int | None = None) -> None:
        self._session = session
        self._statements = statements
        self._layout = Layout(statements.selected)
        self._page_size = page_size or PAGE_ROWS

    async def window(self, position: Position) -> AsyncGenerator[Page, None]:
        statements, start, then = self._statements, position.start, position.then
        scope = statements.from_floor(start.floor)
        census = await self._census(scope, position.after, (start.floor, then.floor if then else None))
        quiet = not census.total
        if then and position.after is None:
            # As many rows as before have the floor's number, but they are somebody else's.
            if start.anchor and census.ties == (start.ties or 1) and census.anchor != start.anchor:
                raise Renumbered
            # A window includes its floor, since more rows can get that value. Alone they are nothing new.
            quiet |= census.total == census.ties == start.ties
            then = replace(then, ties=census.next_ties, anchor=census.next_anchor or then.anchor)
            position = replace(position, then=then)
        restart = Position(position.query, start).dump() if then else None
        end = Position(position.query, then).dump() if then else None
        if quiet:
            yield Page([], end, await self._evidence_of_quiet(position, census, restart), total=0)
            return

        if scope != EVERY_ROW and await self._session.rows(statements.any_twin(scope)):
            scope = statements.with_twins(scope)
            census = await self._census(scope, position.after)
        async for page in self._pages(scope, position, census, end, restart):
            yield page

    async def changes(
        self, position: Position, stored: Json, ids: Sequence[str]
    ) -> AsyncGenerator[Page, None]:
        """A window without a cursor column, less the rows that checksums show to be the same."""
        session, statements = self._session, self._statements
        before = checksums.Checksums.load(stored, statements)
        now = before and await checksums.take(session, statements, before.buckets, before.seed)
        if before and now and now.rows and not now.outgrown:
            scope = checksums.scope_of(statements, now.differing(before), now.buckets, ids)
            census = await self._census(scope) if scope else None
            if not (scope and census and census.total):
                evidence = Evidence(0, 0, Witness.OLDER, None)
                yield Page([], None, evidence, now.rows, checksums=now.dump(), unchanged=now.rows)
                return
            async for page in self._pages(scope, position, census, None, None):
                if page.evidence:
                    page = replace(page, checksums=now.dump(), unchanged=now.rows - census.total)
                yield replace(page, total=now.rows)
            return
        async for page in self.window(position):
            if page.evidence:
                now = await checksums.take_afresh(session, statements, page.evidence.read)
                page = replace(page, checksums=now.dump())
            yield page

    async def having_ids(self, ids: Sequence[str], options: QueryOptions) -> AsyncGenerator[Unparsed, None]:
        if not ids:
            return
        try:
            census = await self._census(scope := self._statements.having_ids(ids, indexed=True))
        except Invalid:
            # An id that the key's type cannot hold. Any other cause fails again.
            await self._session.begin(options)
            census = await self._census(scope := self._statements.having_ids(ids, indexed=False))
        if census.total:
            select = await self._select(scope, None, census)
            while not select.ended:
                yield self._layout.records(await select.next_page())

    async def _pages(
        self, scope: str, position: Position, census: Census, end: Json, restart: Json
    ) -> AsyncGenerator[Page, None]:
        select = await self._select(scope, position.after, census)
        read = before = position.read
        while not select.ended:
            rows = await select.next_page()
            read, total = read + len(rows), before + select.expected
            if select.ended:
                evidence = Evidence(read, total, Witness.INSIDE, restart)
                yield Page(self._layout.records(rows), end, evidence, total=total)
            elif rows:
                position = self._after(position, rows)
                yield Page(self._layout.records(rows), position.dump(), total=total)

    async def _census(
        self, scope: str, after: list[str] | None = None, floors: Sequence[str | None] = (None, None)
    ) -> Census:
        ((*numbers, anchor, next_anchor),) = await self._session.rows(
            self._statements.census(scope, after, floors)
        )
        return Census._make([*map(int, numbers), anchor, next_anchor])

    async def _select(self, scope: str, after: list[str] | None, census: Census) -> _Select:
        size = min(self._page_size, _rows_that_fit(census))
        # Without a snapshot, rows that were sound when they were counted may no longer be.
        if census.sound and self._session.has_snapshot:
            stream = await self._session.stream(self._statements.plain_select(scope, after))
            return _Select(stream, None, size, census.ahead)
        stream = await self._session.stream(self._statements.careful_select(scope, after))
        return _Select(stream, Merger(self._layout), size, census.ahead)

    async def _evidence_of_quiet(self, position: Position, census: Census, restart: Json) -> Evidence:
        read = position.read
        if not census.total and position.start.floor is None:
            return Evidence(read, read, Witness.ABSENT, restart)
        if census.total or await self._session.rows(self._statements.any_row()):
            return Evidence(read, read, Witness.OLDER, restart)
        # Every row is gone. That may be right for this query, or be a lost grant: nothing shows which.
        return Evidence(read, None, None, restart)

    def _after(self, position: Position, rows: list[Row]) -> Position:
        layout, by_cursor = self._layout, self._statements.query.cursor is not None
        if rows[-1][layout.problem]:
            rows = [row for row in rows if layout.is_placed(row, by_cursor=by_cursor)]
        if not rows:
            return position
        key = self._statements.key_of(rows[-1][layout.id])
        assert key
        after = [rows[-1][layout.cursor], *key] if by_cursor else key
        return replace(position, after=after, read=position.read + len(rows))


def _rows_that_fit(census: Census) -> int:
    """A few wide rows do not shrink the page, as long as all of them together would fit in one."""
    if census.widest <= NARROW_BYTES or census.wide_bytes <= PAGE_BYTES:
        return PAGE_ROWS
    return max(1, min(PAGE_ROWS, PAGE_BYTES // census.widest))
