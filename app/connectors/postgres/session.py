"""One read-only connection to PostgreSQL."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from operator import itemgetter

import asyncpg

from app.connectors.postgres.connect import APPLICATION, connect
from app.connectors.postgres.dialect import Postgres
from app.connectors.postgres.errors import ERRORS, login_faults, read_faults
from app.contract import Finding
from app.kit.sql.options import QueryOptions, bad_query
from app.kit.sql.query import NOT_A_SELECT, Query, refused, without_ending
from app.kit.sql.server import ServerLink
from app.kit.sql.session import REPLICA, UNNAMED, Rebuilt, Row, Session, Stream, unseen_writers

# Local to the transaction, which is all that a pooler such as PgBouncer keeps. Nothing is ever committed.
_BEGIN = """
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL statement_timeout = {milliseconds};
SET LOCAL idle_in_transaction_session_timeout = '1h';
SET LOCAL datestyle = 'ISO';
SET LOCAL intervalstyle = 'iso_8601';
SET LOCAL bytea_output = 'hex';
SET LOCAL extra_float_digits = 3;
SET LOCAL jit = off
"""
_TYPES = """
SELECT format_type(oid, -1), typtype = 'c' OR oid = 'record'::regtype, pg_is_in_recovery()
FROM unnest($1::oid[]) WITH ORDINALITY AS t(oid, n) LEFT JOIN pg_type USING (oid) ORDER BY n
"""
# What this transaction has locked, apart from the catalogs, is what the query has touched: through views,
# partitions and functions too. `pg_class` shows each as it was at the snapshot, if it existed then.
_TOUCHED = """
(SELECT DISTINCT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384) AS locked
LEFT JOIN pg_class ON pg_class.oid = relation
"""
_CHANGES = f"""
SELECT relation,
       CASE WHEN relfilenode = coalesce(pg_relation_filenode(relation), 0) THEN pg_class.xmax::text END
FROM {_TOUCHED} WHERE relkind IS NULL OR relkind NOT IN ('i', 'I', 't')
"""
_STORAGE = f"SELECT relfilenode FROM {_TOUCHED} WHERE relkind IN ('r', 'm') ORDER BY 1"
_HAS_POLICIES = f"SELECT bool_or(relrowsecurity) FROM {_TOUCHED}"
_COPIES = f"""
SELECT EXISTS (SELECT FROM pg_subscription_rel), EXISTS (SELECT FROM {_TOUCHED} WHERE relkind = 'f')
"""
# Any role can see these. A transaction holds its virtual id from BEGIN on, before it writes.
_OPEN_TRANSACTIONS = f"""
SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND pid <> pg_backend_pid()
  AND datname = current_database() AND usesysid IS NOT NULL AND application_name <> '{APPLICATION}'
UNION ALL
SELECT '{UNNAMED}' FROM pg_prepared_xacts WHERE database = current_database()
"""
_ROW_SECURITY = Finding(
    "row_security",
    "Row-level security applies to this user, so the query may return only some of its rows, or none. A row "
    "that it hides counts as deleted. If all rows are meant, use a role with BYPASSRLS or a policy for them.",
    "rule.source.query",
)
_FOREIGN = unseen_writers("The query reads a foreign table, whose open transactions cannot be seen.")
_as_tuple = itemgetter(slice(None))


async def open_session(link: ServerLink, timeout: float) -> "PostgresSession":
    with login_faults():
        return PostgresSession(await connect(link, timeout + 5), timeout)


class PostgresSession(Session):
    def __init__(self, connection: asyncpg.Connection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._standby = False
        # The tables that `_check_snapshot` has passed in this transaction, and the changes that it has seen.
        self._checked: set[int] = set()
        self._changes: set[tuple[int, str]] = set()

    async def start_transaction(self) -> None:
        end = "ROLLBACK;" if self._connection.is_in_transaction() else ""
        self._checked.clear()
        with self._faults():
            await self._connection.execute(end + _BEGIN.format(milliseconds=int(self._timeout * 1000)))

    async def begin(self, options: QueryOptions) -> Query:
        with self._faults():
            try:
                text, attributes = await self._prepare(options.query)
                rows = f"(\n{text}\n) AS q({', '.join(f'c{n}' for n in range(len(attributes)))})"
                await self._prove_select(rows)
            except (asyncpg.SyntaxOrAccessError, asyncpg.DataError, asyncpg.InvalidSchemaNameError) as error:
                raise refused(str(error.args[0])) from None
            types = await self._connection.fetch(_TYPES, [attribute.type.oid for attribute in attributes])
        self._standby = types[0][2]
        dialect = Postgres(self._connection.get_settings().server_encoding)
        columns = [
            dialect.column(attribute.name, position, attribute.type, native, is_row=is_row)
            for position, (attribute, (native, is_row, _)) in enumerate(zip(attributes, types, strict=True))
        ]
        return Query.of(dialect, rows, columns, options)

    async def end(self) -> None:
        with self._faults():
            await self._connection.execute("ROLLBACK")

    async def rows(self, sql: str) -> Sequence[Row]:
        with self._faults():
            rows = await self._connection.fetch(sql)
            await self._check_snapshot()
        return list(map(_as_tuple, rows))

    async def stream(self, sql: str) -> Stream:
        with self._faults():
            portal = await self._connection.cursor(sql)

        async def fetch(size: int) -> list[Row]:
            with self._faults():
                rows = await portal.fetch(size)
                await self._check_snapshot()
            return list(map(_as_tuple, rows))

        return fetch

    async def close(self) -> None:
        with suppress(*ERRORS):
            await self._connection.close(timeout=2)

    async def storage(self) -> str:
        with self._faults():
            files = [file for (file,) in await self._connection.fetch(_STORAGE)]
        return sha256(repr(files).encode()).hexdigest()[:16]

    async def hidden_rows(self, query: Query) -> Finding | None:
        """With `row_security` off, the server refuses a query that a policy would filter."""
        with self._faults():
            if not await self._connection.fetchval(_HAS_POLICIES):
                return None
            await self._connection.execute("SAVEPOINT policies; SET LOCAL row_security = off")
            try:
                await self._connection.prepare(f"SELECT FROM {query.rows}")
                finding = None
            except asyncpg.InsufficientPrivilegeError:
                finding = _ROW_SECURITY
            await self._connection.execute("ROLLBACK TO policies")
        return finding

    async def hidden_writers(self) -> Finding | None:
        with self._faults():
            ((subscriber, foreign),) = await self._connection.fetch(_COPIES)
        if self._standby or subscriber:
            return REPLICA
        return _FOREIGN if foreign else None

    async def open_transactions(self) -> list[str]:
        await self.start_transaction()
        with self._faults():
            return [name for (name,) in await self._connection.fetch(_OPEN_TRANSACTIONS)]

    def _faults(self) -> AbstractContextManager[None]:
        return read_faults(standby=self._standby)

    async def _prepare(self, query: str) -> tuple[str, Sequence[asyncpg.Attribute]]:
        """Preparing the text alone proves that it is one whole statement."""
        for text in without_ending(query):
            await self.start_transaction()
            try:
                statement = await self._connection.prepare(text)
                break
            except asyncpg.PostgresSyntaxError:
                if text == query:
                    raise
        if not statement.get_attributes() or statement.get_parameters():
            raise bad_query("The query must be one SELECT that returns columns and has no $1 parameters.")
        return text, statement.get_attributes()

    async def _prove_select(self, rows: str) -> None:
        try:
            await self._connection.prepare(f"SELECT FROM {rows}")
        except (asyncpg.PostgresSyntaxError, asyncpg.FeatureNotSupportedError):
            raise bad_query(NOT_A_SELECT) from None

    async def _check_snapshot(self) -> None:
        """Raises `Rebuilt` unless each table is as good as locked before the snapshot was taken.

        A statement takes its snapshot first and then waits for its locks. A table that is truncated,
        rewritten or swapped meanwhile reads as empty. LOCK TABLE would prevent that, but it needs more than
        a column's grant, refuses materialized views and cannot see into functions. So we look afterwards:
        any such change marks the table's row in `pg_class` with its transaction's id. A mark that an earlier
        snapshot showed too is from a change that was rolled back.
        """
        tables = [row for row in await self._connection.fetch(_CHANGES) if row[0] not in self._checked]
        self._checked.update(table for table, _ in tables)
        marks = {(table, changed_by) for table, changed_by in tables if changed_by != "0"}
        # None: the table has other storage by now, or did not exist at the snapshot.
        if not marks <= self._changes or any(changed_by is None for _, changed_by in marks):
            self._changes |= marks
            raise Rebuilt
