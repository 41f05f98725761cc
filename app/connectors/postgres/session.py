"""One connection that can only read, and its errors as faults that quote no row."""

import os
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import asyncpg

from app.connectors.postgres.connect import connect
from app.connectors.postgres.models import PostgresLink
from app.contract import Fault, Invalid, Retry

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
_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, UnicodeError)
# SQLSTATE classes that only a change of the query, its data or its grants will clear.
_LASTING = ("0A", "21", "22", "25006", "2F", "38", "39", "3F", "42", "54", "P0")


@dataclass(frozen=True, slots=True)
class Session:
    connection: asyncpg.Connection
    timeout: float

    async def begin(self) -> None:
        """Ends any transaction, so that the next statement takes a fresh snapshot."""
        end = "ROLLBACK;" if self.connection.is_in_transaction() else ""
        await self.connection.execute(end + _BEGIN.format(milliseconds=int(self.timeout * 1000)))


@asynccontextmanager
async def open_session(link: PostgresLink, timeout: float) -> AsyncIterator[Session]:
    await link.pace.call()
    try:
        connection = await connect(link, timeout + 5)
        try:
            yield Session(connection, timeout)
        finally:
            with suppress(*_ERRORS):
                await connection.close(timeout=2)
    except _ERRORS as error:
        raise _fault(error) from None


def bad_query(message: str, option: str = "query") -> Invalid:
    return Invalid("source_unreadable", message, field=f"rule.source.{option}")


def _fault(error: Exception) -> Fault:
    state = getattr(error, "sqlstate", None) or ""
    if state.startswith("28"):
        message = "The database refused the login. Check the user, the password and its pg_hba.conf."
        return Invalid("connection_invalid", message, field="secret.password")
    if state == "3D000":
        message = "The server has no database of that name."
        return Invalid("connection_invalid", message, field="config.database")
    if isinstance(error, ssl.CertificateError):
        message = (
            "The server's TLS certificate is not valid for this host. Check `host` and `ca_certificate`."
        )
        return Invalid("connection_invalid", message, field="config.sslmode")
    if state == "57014":
        message = "The query was cancelled or ran out of time. Make it faster, or raise `timeout_seconds`."
        return Retry("source_unreadable", message)
    if state == "08P01":
        # This is all that PgBouncer says of a wrong login.
        message = (
            "The server, or a pooler in front of it, refused the connection. "
            "Check the user, the password and the database's name."
        )
        return Retry("source_unreadable", message)
    if state == "08003":
        # The driver's own code for a connection that closed under it.
        message = "The server closed the connection. If it always does, check that the port is PostgreSQL's."
        return Retry("source_unreadable", message)
    if not state:
        return Retry("source_unreadable", f"The database could not be read: {_trouble(error)}.")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__.removesuffix("Error")).lower()
    message = (
        f"The database reported: {name} (SQLSTATE {state[:5]}). "
        "Its own message may quote a row, so look for that in its log."
    )
    return bad_query(message) if state.startswith(_LASTING) else Retry("source_unreadable", message)


def _trouble(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the connection broke, or the server asked for a kind of login or data that is not supported"
