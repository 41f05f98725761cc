"""One session at Snowflake. The driver blocks, so every call to it runs in the session's own threads."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

from app.connectors.snowflake.dialect import FORMATS, Snowflake
from app.connectors.snowflake.errors import is_about_the_query, read_fault, sign_in_fault
from app.connectors.snowflake.models import SnowflakeLink
from app.contract import Fault, Finding, Invalid
from app.kit.sql.options import QueryOptions, bad_query
from app.kit.sql.query import NOT_A_SELECT, Query, refused, without_ending
from app.kit.sql.server import permitted_addresses
from app.kit.sql.session import Row, Session, Stream, unseen_writers

T = TypeVar("T")
_SIGN_IN_SECONDS = 30
_CLOSE_SECONDS = 5
_UNSEEN = unseen_writers("Snowflake does not show other sessions' open transactions.")


def load_driver() -> Any:
    try:
        return import_module("snowflake.connector")
    except ImportError:
        message = (
            "This service was installed without Snowflake's driver. Its operator adds it with "
            "`pip install '.[snowflake]'` in Syncward's folder, and restarts."
        )
        raise Invalid("connection_invalid", message, field="kind") from None


async def open_session(link: SnowflakeLink, timeout: float) -> "SnowflakeSession":
    if "privatelink" in link.config.account.lower():
        # Of Snowflake's hosts, only these lead into the operator's own network.
        await permitted_addresses(
            link, f"{link.config.account}.snowflakecomputing.com", 443, "config.account"
        )
    session = SnowflakeSession(link, max(1, int(timeout)))
    try:
        await session.sign_in()
    except BaseException:
        await session.close()
        raise
    return session


class SnowflakeSession(Session):
    """There is no read-only mode. The query only ever runs as a subquery, which cannot write."""

    has_snapshot = False

    def __init__(self, link: SnowflakeLink, seconds: int) -> None:
        self._link = link
        self._seconds = seconds
        # The second thread can cancel what the first waits for.
        self._threads = ThreadPoolExecutor(2, "snowflake")
        self._signing_in = self._threads.submit(self._connect)
        self._latest: Future[Any] = self._signing_in

    async def sign_in(self) -> None:
        await _result(self._signing_in, sign_in_fault)

    async def begin(self, options: QueryOptions) -> Query:
        text, described = await self._call(lambda: self._describe(options.query))
        types, dialect = load_driver().constants.FIELD_ID_TO_NAME, Snowflake()
        columns = [
            dialect.column(column.name, position, types[column.type_code], column.scale)
            for position, column in enumerate(described)
        ]
        refs = ", ".join(column.ref for column in columns)
        return Query.of(dialect, f"(SELECT * FROM (\n{text}\n) AS t({refs})) AS q", columns, options)

    async def end(self) -> None:
        """Each statement is a transaction of its own."""

    async def rows(self, sql: str) -> Sequence[Row]:
        rows: Sequence[Row] = await self._call(lambda: self._cursor().execute(sql).fetchall())
        return rows

    async def stream(self, sql: str) -> Stream:
        cursor = await self._call(lambda: self._cursor().execute(sql))

        async def fetch(size: int) -> list[Row]:
            rows: list[Row] = await self._call(lambda: cursor.fetchmany(size))
            return rows

        return fetch

    async def close(self) -> None:
        signing_out = asyncio.wrap_future(self._threads.submit(self._sign_out))
        self._threads.shutdown(wait=False)
        await asyncio.wait([signing_out], timeout=_CLOSE_SECONDS)

    async def hidden_writers(self) -> Finding:
        return _UNSEEN

    async def _call(self, work: Callable[[], T]) -> T:
        self._latest = working = self._threads.submit(work)
        return await _result(working, read_fault)

    def _connect(self) -> Any:
        config = self._link.config
        return load_driver().connect(
            account=config.account,
            user=config.user,
            warehouse=config.warehouse,
            database=config.database,
            role=config.role,
            authenticator="SNOWFLAKE_JWT",
            private_key=self._link.secret.der,
            login_timeout=_SIGN_IN_SECONDS,
            network_timeout=self._seconds + 60,
            validate_default_parameters=True,
            client_session_keep_alive=False,
            server_session_keep_alive=False,
            client_store_temporary_credential=False,
            # Otherwise each sign-in asks the clouds' metadata addresses what machine this is, for telemetry.
            platform_detection_timeout_seconds=0.0,
            log_imported_packages_in_telemetry=False,
            client_prefetch_threads=1,
            session_parameters={
                **FORMATS,
                "STATEMENT_TIMEOUT_IN_SECONDS": self._seconds,
                "ABORT_DETACHED_QUERY": True,
                "MULTI_STATEMENT_COUNT": 1,
                "ROWS_PER_RESULTSET": 0,
                "CLIENT_RESULT_CHUNK_SIZE": 48,
                "CLIENT_TELEMETRY_ENABLED": False,
                "QUERY_TAG": "syncward source",
            },
        )

    def _cursor(self) -> Any:
        return self._signing_in.result().cursor()

    def _describe(self, query: str) -> tuple[str, Sequence[Any]]:
        """Compiling runs nothing. As a subquery the text proves to be a SELECT, and alone to be whole."""
        for text in without_ending(query):
            try:
                self._cursor().describe(f"SELECT 1 FROM (\n{text}\n) AS t")
                return text, self._cursor().describe(text)
            except Exception as error:
                if not is_about_the_query(error):
                    raise
                words = str(getattr(error, "msg", ""))
        if "syntax error" in words.lower():
            raise bad_query(f"{NOT_A_SELECT} {refused(words)}")
        raise refused(words)

    def _sign_out(self) -> None:
        with suppress(Exception):
            connection = self._signing_in.result()
            try:
                if not self._latest.done():
                    connection.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({connection.session_id})")
            finally:
                connection.close()


async def _result(work: Future[T], fault: Callable[[Exception], Fault]) -> T:
    try:
        return await asyncio.wrap_future(work)
    except Fault:
        raise
    except Exception as error:
        # The driver's errors cannot be named here, since it may not be installed.
        raise fault(error) from None
