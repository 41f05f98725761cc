"""The source itself: it opens sessions, and begins again when a table is rebuilt under a read."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from app.contract import Field, Finding, Json, Link, Page, Record, Retry, Source
from app.kit.sql.checksums import Summing
from app.kit.sql.cursor import Position, Renumbered, next_start
from app.kit.sql.options import QueryOptions
from app.kit.sql.session import Rebuilt, Session
from app.kit.sql.spool import spooled
from app.kit.sql.statements import Statements
from app.kit.sql.window import Reader

# Opens a session whose statements may each take that many seconds.
Connect = Callable[[Link[Any, Any], float], Awaitable[Session]]
_TRIES = 5
_IDS_AT_ONCE = 5000
_CURSOR = "rule.source.cursor_column"


class SqlSource(Source):
    def __init__(
        self, connect: Connect, link: Link[Any, Any], options: QueryOptions, used: frozenset[str] | None
    ) -> None:
        self.incremental = options.cursor_column is not None
        self.unique_ids = not self.incremental
        self._connect = connect
        self._link = link
        self._options = options
        self._used = used
        # What `describe` answered, and the connection that it left for the next call.
        self._described: set[Field] | None = None
        self._spare: Session | None = None

    async def describe(self) -> list[Field]:
        async with self._session(keep=True) as session:
            fields = (await session.begin(self._options)).fields
        self._described = set(fields)
        return fields

    async def total(self) -> int:
        async with self._session() as session:
            for _ in range(_TRIES):
                with suppress(Rebuilt):
                    query = await session.begin(self._options)
                    return int((await session.rows(Statements(query, frozenset()).count()))[0][0])
        raise _keeps_changing()

    async def check(self) -> list[Finding]:
        async with self._session() as session:
            query = await session.begin(self._options)
            findings = [hidden] if (hidden := await session.hidden_rows(query)) else []
            if query.cursor and not (query.cursor_is_time or query.cursor_is_number):
                message = (
                    f"`{query.cursor.name}` is neither a time nor a number, so it need not sort as it grows: "
                    "as text, '10' comes before '9'. Cast it in the query, or leave `cursor_column` out."
                )
                findings.append(Finding("cursor_unordered", message, _CURSOR, blocking=True))
            elif query.cursor and (unseen := await session.hidden_writers()):
                findings.append(unseen)
        return findings

    def read(
        self, cursor: Json, *, since: datetime | None = None, page_size: int | None = None
    ) -> AsyncGenerator[Page, None]:
        return spooled(self._link.share, partial(self._read, since=since, page_size=page_size), cursor)

    def read_changes(self, checksums: Json, ids: Sequence[str]) -> AsyncGenerator[Page, None]:
        return spooled(self._link.share, partial(self._read, known=(checksums, ids)))

    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        return [record async for page in self.fetch_pages(ids) for record in page]

    async def fetch_pages(self, ids: Sequence[str]) -> AsyncGenerator[Sequence[Record], None]:
        ids = [id for id in dict.fromkeys(ids) if "\x00" not in id]
        for start in range(0, len(ids), _IDS_AT_ONCE):
            wanted = ids[start : start + _IDS_AT_ONCE]
            async with aclosing(spooled(self._link.share, self._fetch, wanted)) as pages:
                async for page in pages:
                    yield page.records

    async def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            await spare.close()

    async def _read(
        self,
        cursor: Json,
        since: datetime | None = None,
        page_size: int | None = None,
        known: tuple[Json, Sequence[str]] | None = None,
    ) -> AsyncGenerator[Page, None]:
        async def window(session: Session, cursor: Json) -> AsyncGenerator[Page, None]:
            statements = await self._begin(session)
            position = Position.load(cursor, self._options.query, statements.query, since)
            if statements.query.cursor and position.then is None:
                overlap, clock = self._options.overlap_seconds, self._link.clock
                then = await next_start(session, statements, position.start, overlap, clock)
                position = replace(position, then=then)
                statements = await self._begin(session)
            hidden = await session.hidden_rows(statements.query)
            reader = Reader(session, statements, page_size)
            # A read that resumes has another snapshot, so it reads all the rest and gives no checksums.
            summed = cursor is None and isinstance(statements.query.dialect, Summing)
            async for page in (
                reader.changes(position, *known) if known and summed else reader.window(position)
            ):
                yield replace(page, warnings=(hidden,)) if hidden else page

        async with aclosing(self._pages(window, cursor)) as pages:
            async for page in pages:
                yield page

    def _fetch(self, ids: list[str]) -> AsyncGenerator[Page, None]:
        """A page's cursor is the ids that are still to come."""

        async def having_ids(session: Session, ids: list[str]) -> AsyncGenerator[Page, None]:
            reader = Reader(session, await self._begin(session))
            async for records in reader.having_ids(ids, self._options):
                found = set(records.ids)
                ids = [id for id in ids if id not in found]
                yield Page(records, ids)

        return self._pages(having_ids, ids)

    async def _pages(
        self, read: Callable[[Session, Json], AsyncGenerator[Page, None]], cursor: Json
    ) -> AsyncGenerator[Page, None]:
        async with self._session() as session:
            for _ in range(_TRIES):
                try:
                    async with aclosing(read(session, cursor)) as pages:
                        async for page in pages:
                            cursor = page.cursor
                            yield page
                            if not page.evidence:
                                await self._link.pace.call()
                    return
                except Rebuilt:
                    pass
                except Renumbered:
                    cursor = None
        raise _keeps_changing()

    async def _begin(self, session: Session) -> Statements:
        """The columns must have the types that they were last described with, since those were checked."""
        statements = Statements(await session.begin(self._options), self._used)
        fields = {Field(column.name, column.type, column.native) for column in statements.selected}
        if self._described is not None and not fields <= self._described:
            raise Retry("source_unreadable", "The query's columns changed while the run was starting.")
        return statements

    @asynccontextmanager
    async def _session(self, *, keep: bool = False) -> AsyncIterator[Session]:
        session, self._spare = self._spare, None
        if session is None:
            await self._link.pace.call()
            session = await self._connect(self._link, self._options.timeout_seconds)
        try:
            yield session
            if keep and self._spare is None:
                await session.end()
                self._spare = session
        finally:
            if self._spare is not session:
                await session.close()


def _keeps_changing() -> Retry:
    return Retry("source_unreadable", f"The query's tables were rebuilt during each of {_TRIES} tries.")
