"""One read-only connection to MySQL or MariaDB."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from asyncmy.connection import Connection
from asyncmy.cursors import SSCursor
from asyncmy.errors import MySQLError

from app.connectors.mysql.connect import connect
from app.connectors.mysql.dialect import MAY_BE_JSON, MySql
from app.connectors.mysql.errors import ERRORS, faults, number_of
from app.connectors.mysql.valve import Valve
from app.contract import Fault, Finding
from app.kit.sql.options import QueryOptions, bad_query
from app.kit.sql.query import NOT_A_SELECT, Query, refused, without_ending
from app.kit.sql.server import ServerLink, first_to_answer
from app.kit.sql.session import REPLICA, UNNAMED, Row, Session, Stream, unseen_writers

_SETTINGS = """
SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '{modes}', {time_limit}, lock_wait_timeout = {seconds},
    sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, max_sort_length = 1024,
    group_concat_max_len = 1073741824, net_write_timeout = 3600, wait_timeout = 3600
"""
# Of the server's SQL modes, those that say how the tenant's query is meant. Others alter or refuse values.
_KEPT_MODES = (
    "ANSI_QUOTES",
    "HIGH_NOT_PRECEDENCE",
    "IGNORE_SPACE",
    "NO_BACKSLASH_ESCAPES",
    "NO_UNSIGNED_SUBTRACTION",
    "PIPES_AS_CONCAT",
    "REAL_AS_FLOAT",
)
_IS_REPLICA = """
SELECT CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF')
    OR EXISTS (SELECT 1 FROM information_schema.processlist WHERE user = 'system user')
"""
_OPEN_TRANSACTIONS = """
SELECT /* {nonce} */ CONCAT(trx_mysql_thread_id, '/', trx_started), trx_is_read_only, trx_query
FROM information_schema.innodb_trx
"""
_NO_PROCESS = unseen_writers("Without the PROCESS privilege, this user cannot see open transactions.")
_SYNTAX, _REPEATED_COLUMN, _NOT_PREPARABLE, _NEEDS_PRIVILEGE = 1064, 1060, 1295, 1227
_CANCEL_SECONDS = 2


async def open_session(link: ServerLink, timeout: float) -> "MySqlSession":
    async def at(address: str) -> MySqlSession:
        return MySqlSession(link, address, await connect(link, address), timeout)

    with faults():
        session = await first_to_answer(link, at)
    try:
        await session.configure()
    except BaseException:
        await session.close()
        raise
    return session


class MySqlSession(Session):
    """InnoDB takes its snapshot once a statement has its tables, and itself refuses one that is newer."""

    def __init__(self, link: ServerLink, address: str, connection: Connection, timeout: float) -> None:
        self._link = link
        self._address = address
        self._connection = connection
        # The attribute is private, which is why the driver's version has an upper bound.
        self._valve = Valve(connection._transport)  # type: ignore[attr-defined]
        self._timeout = timeout
        # Whether the server may still be working on a statement.
        self._running = False

    async def configure(self) -> None:
        ((version, modes),) = await self.rows("SELECT VERSION(), @@sql_mode LIMIT 1")
        seconds = max(1, int(self._timeout))
        time_limit = f"max_execution_time = {seconds * 1000}"
        if "mariadb" in version.lower():
            time_limit = f"max_statement_time = {seconds}"
        modes = ",".join(["ALLOW_INVALID_DATES", *(mode for mode in _KEPT_MODES if mode in modes)])
        await self.rows(_SETTINGS.format(modes=modes, time_limit=time_limit, seconds=seconds))
        await self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    async def begin(self, options: QueryOptions) -> Query:
        await self.rows("START TRANSACTION READ ONLY")
        async with self._talking():
            table = await self._as_table(options.query)
            cursor = self._connection.cursor()
            await cursor.execute(f"SELECT * FROM {table} LIMIT 0")
            described = cursor.description or ()
        names = ", ".join(f"t.`{name.replace('`', '``')}` AS c{n}" for n, (name, *_) in enumerate(described))
        rows = f"(SELECT {names} FROM {table}) AS q"
        dialect, details = MySql(), await self._details(rows, [column[1] for column in described])
        columns = [
            dialect.column(name, position, type, length, *details[position])
            for position, (name, type, _, length, *_) in enumerate(described)
        ]
        return Query.of(dialect, rows, columns, options)

    async def end(self) -> None:
        await self.rows("ROLLBACK")

    async def rows(self, sql: str) -> Sequence[Row]:
        async with self._talking():
            cursor = self._connection.cursor()
            await cursor.execute(sql)
            rows: Sequence[Row] = await cursor.fetchall()
        return rows

    async def stream(self, sql: str) -> Stream:
        cursor = self._connection.cursor(SSCursor)
        async with self._talking():
            await cursor.execute(sql)
        self._running = True

        async def fetch(size: int) -> list[Row]:
            async with self._talking():
                rows: list[Row] = await cursor.fetchmany(size)
            self._running = len(rows) == size
            return rows

        return fetch

    async def close(self) -> None:
        with suppress(*ERRORS, Fault):
            async with asyncio.timeout(_CANCEL_SECONDS):
                if self._running:
                    self._connection.close()
                    await self._kill()
                else:
                    with self._valve.opened():
                        await self._connection.ensure_closed()
        self._connection.close()

    async def hidden_writers(self) -> Finding | None:
        if (await self.rows(_IS_REPLICA))[0][0]:
            return REPLICA
        return _NO_PROCESS if await self._transactions("") is None else None

    async def open_transactions(self) -> list[str]:
        """The server's list is a copy, renewed only after 0.1 s in which nobody has asked for it.

        It is new if it shows this very statement, as part of our own transaction.
        """
        await self.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        for _ in range(3):
            nonce = secrets.token_hex(8)
            if (found := await self._transactions(nonce)) is None:
                return []
            names = [name for name, read_only, _ in found if not read_only]
            if any(nonce in (statement or "") for _, _, statement in found):
                return names
            await asyncio.sleep(0.11)
        return [*names, UNNAMED]

    async def _transactions(self, nonce: str) -> Sequence[Row] | None:
        """None if this user may not see them."""
        async with self._talking():
            cursor = self._connection.cursor()
            try:
                await cursor.execute(_OPEN_TRANSACTIONS.format(nonce=nonce))
            except MySQLError as error:
                if number_of(error) == _NEEDS_PRIVILEGE:
                    return None
                raise
            rows: Sequence[Row] = await cursor.fetchall()
        return rows

    @asynccontextmanager
    async def _talking(self) -> AsyncIterator[None]:
        """Lets the connection receive, for a limited time."""
        self._running = True
        with faults(), self._valve.opened():
            try:
                async with asyncio.timeout(self._timeout + 5):
                    yield
            except (MySQLError, Fault) as error:
                self._running = not self._connection.connected and isinstance(error, MySQLError)
                raise
        self._running = False

    async def _kill(self) -> None:
        """The server does not notice a closed connection until it has something to send."""
        other = await connect(self._link, self._address)
        try:
            await other.cursor().execute(f"KILL QUERY {self._connection.thread_id()}")
        finally:
            await other.ensure_closed()

    async def _as_table(self, query: str) -> str:
        """Preparing runs nothing. It proves that the text is one whole statement, and then a SELECT."""
        for text in without_ending(query):
            if not (error := await self._refusal(text)):
                break
        if error:
            raise bad_query(NOT_A_SELECT) if number_of(error) == _NOT_PREPARABLE else refused(error.args[1])
        table = f"(\n{text}\n) AS t"
        if error := await self._refusal(f"SELECT 1 FROM {table}"):
            if number_of(error) == _REPEATED_COLUMN:
                raise bad_query("The query returns two columns of the same name. Rename one with AS.")
            raise bad_query(NOT_A_SELECT) if number_of(error) == _SYNTAX else refused(error.args[1])
        return table

    async def _refusal(self, sql: str) -> MySQLError | None:
        try:
            statement = await self._connection.prepare(sql)  # type: ignore[no-untyped-call]
        except MySQLError as error:
            state = getattr(error, "sqlstate", None) or ""
            if number_of(error) == _NOT_PREPARABLE or state.startswith(("42", "23", "3D")):
                return error
            if state == "25006":
                raise bad_query(NOT_A_SELECT) from None
            raise
        await statement.close()
        if statement.parameter_count:
            raise bad_query("The query must have no ? parameters.")
        return None

    async def _details(self, rows: str, types: Sequence[int]) -> list[tuple[str, bool]]:
        """Each column's character set, and whether it is JSON, which MariaDB describes as plain text.

        No row is read. A JSON function nests JSON and quotes text, even where the value is a stand-in.
        """
        probes = [
            f"CHARSET(c{n}), JSON_ARRAY(COALESCE(c{n}, JSON_OBJECT()))"
            if type in MAY_BE_JSON
            else f"CHARSET(c{n}), NULL"
            for n, type in enumerate(types)
        ]
        no_rows = f"(SELECT 1) AS one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) AS q ON TRUE"
        (found,) = await self.rows(f"SELECT {', '.join(probes)} FROM {no_rows}")
        return [(charset, nested == "[{}]") for charset, nested in zip(found[::2], found[1::2], strict=True)]
