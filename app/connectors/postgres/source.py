"""Streams a query's rows from one snapshot, in the order of (cursor, key)."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from hashlib import sha256

import asyncpg

from app.connectors.postgres.floor import Mark, next_floor
from app.connectors.postgres.models import PostgresLink, QueryOptions
from app.connectors.postgres.query import Query, describe_query
from app.connectors.postgres.session import Session, open_session
from app.connectors.postgres.statements import KEYLESS, NARROW_ROW_BYTES, Arguments, Statements
from app.contract import Evidence, Field, Finding, Json, Page, Record, Source, Witness

PAGE_ROWS = 2000
PAGE_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Start:
    """Where a window begins. `ties` rows had exactly the floor's value when it was last read."""

    floor: str | None = None
    ties: int | None = None
    waiting: Mark | None = None


@dataclass(frozen=True, slots=True)
class Position:
    """A cursor. It holds only for the query, key and cursor column that `query` is the hash of."""

    query: str
    start: Start
    # Inside a window: the last row's cursor and key, the rows so far, and the next window's start.
    after: list[str] | None = None
    read: int = 0
    then: Start | None = None


class PostgresSource(Source):
    def __init__(self, link: PostgresLink, options: QueryOptions, used: frozenset[str] | None) -> None:
        self.incremental = options.cursor_column is not None
        self._link = link
        self._options = options
        self._used = used

    async def describe(self) -> list[Field]:
        async with self._open() as (_, query):
            return [Field(column.name, column.type, column.cast) for column in query.columns]

    async def total(self) -> int:
        async with self._open() as (session, query):
            return int(await session.connection.fetchval(f"SELECT count(*) FROM {query.rows}"))

    async def check(self) -> list[Finding]:
        async with self._open() as (session, query):
            if not (query.cursor and await session.connection.fetchval("SELECT pg_is_in_recovery()")):
                return []
        message = (
            "This server is a replica, which cannot see open transactions. A row whose transaction "
            "outlasts the time between two runs may arrive only with the next sweep."
        )
        return [Finding("replica", message, "rule.source.cursor_column")]

    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        ids = [id for id in dict.fromkeys(ids) if "\x00" not in id]
        if not ids:
            return []
        async with self._open() as (session, query):
            statements = Statements(query, self._used)

            async def find(*, indexed: bool) -> list[Record]:
                arguments = Arguments()
                scope = statements.having_ids(arguments, ids, indexed=indexed)
                sql = statements.select(arguments, scope, None, careful=True)
                return list(statements.records(await session.connection.fetch(sql, *arguments)))

            if not any(id.startswith(KEYLESS) for id in ids):
                with suppress(asyncpg.DataError):
                    return await find(indexed=True)
                await session.begin()
            return await find(indexed=False)

    async def read(
        self, cursor: Json, *, since: datetime | None = None, page_size: int | None = None
    ) -> AsyncGenerator[Page, None]:
        async with self._open() as (session, query):
            statements = Statements(query, self._used)
            position = self._position(query, cursor, since)
            if query.cursor and position.then is None:
                start, overlap = position.start, self._options.overlap_seconds
                floor, waiting = await next_floor(
                    session, query, start.floor, start.waiting, overlap, self._link.clock
                )
                position = replace(position, then=Start(floor, None, waiting))
                await session.begin()
            async with aclosing(self._window(session, statements, position, page_size)) as pages:
                async for page in pages:
                    yield page

    async def _window(
        self, session: Session, statements: Statements, position: Position, page_size: int | None
    ) -> AsyncGenerator[Page, None]:
        connection, start, then = session.connection, position.start, position.then
        arguments = Arguments()
        scope = statements.window(arguments, start.floor)
        sql = statements.census(arguments, scope, position.after, (start.floor, then.floor if then else None))
        (census,) = await connection.fetch(sql, *arguments)
        quiet = not census["total"]
        if then and position.after is None:
            # A window includes its floor, since more rows can get that value. Alone they are nothing new.
            quiet |= census["total"] == census["ties"][0] == start.ties
            then = replace(then, ties=census["ties"][1])
            position = replace(position, then=then)
        restart = asdict(Position(position.query, start)) if then else None
        end = asdict(Position(position.query, then)) if then else None

        if quiet:
            exists = f"SELECT EXISTS (SELECT FROM {statements.query.rows})"
            if census["total"] or (start.floor is not None and await connection.fetchval(exists)):
                evidence = Evidence(position.read, position.read, Witness.OLDER, restart)
            elif start.floor is None:
                evidence = Evidence(position.read, position.read, Witness.ABSENT, restart)
            else:
                # Every row is gone. That may be right for this query, or be a lost grant: nothing shows it.
                evidence = Evidence(position.read, None, None, restart)
            yield Page([], end, evidence, total=0)
            return

        arguments = Arguments()
        scope = statements.window(arguments, start.floor)
        sql = statements.select(arguments, scope, position.after, careful=not census["sound"])
        ahead = census["ahead"]
        if not census["sound"]:
            ahead = await connection.fetchval(f"SELECT count(*) FROM ({sql}) AS q", *arguments)
        read, expected = position.read, position.read + ahead
        size = min(page_size or PAGE_ROWS, _rows_that_fit(census["widest"], census["wide_bytes"]))
        portal = await connection.cursor(sql, *arguments)
        while len(rows := await portal.fetch(size)) == size:
            read += size
            if placed := statements.placed(rows):
                after = statements.position(placed[-1])
                position = replace(position, after=after, read=position.read + len(placed))
            yield Page(statements.records(rows), asdict(position), total=expected)
            await self._link.pace.call()
        evidence = Evidence(read + len(rows), expected, Witness.INSIDE, restart)
        yield Page(statements.records(rows), end, evidence, total=expected)

    def _position(self, query: Query, cursor: Json, since: datetime | None) -> Position:
        order = [(column.name, column.cast) for column in query.order]
        name = sha256(repr((self._options.query, self.incremental, order)).encode()).hexdigest()[:16]
        if cursor and cursor["query"] == name:
            then = cursor["then"] and Start(**cursor["then"])
            return Position(name, Start(**cursor["start"]), cursor["after"], cursor["read"], then)
        if since and query.cursor and query.cursor.type in ("date", "datetime"):
            return Position(name, Start(since.isoformat()))
        return Position(name, Start())

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple[Session, Query]]:
        async with open_session(self._link, self._options.timeout_seconds) as session:
            await session.begin()
            yield session, await describe_query(session, self._options)


def _rows_that_fit(widest: int, wide_bytes: int) -> int:
    """A few wide rows do not shrink the page, as long as all of them together would fit in one."""
    if widest <= NARROW_ROW_BYTES or wide_bytes <= PAGE_BYTES:
        return PAGE_ROWS
    return max(1, min(PAGE_ROWS, PAGE_BYTES // widest))
