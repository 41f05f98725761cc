"""PostgreSQL's errors as faults. The server's text may quote a row, so it only ever chooses our words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from app.contract import Fault, Invalid, Retry
from app.kit.sql.server import network_fault
from app.kit.sql.session import reported, timed_out

ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, UnicodeError)
# SQLSTATE classes that only a change of the query, its data or its grants will clear.
_LASTING = ("0A", "21", "22", "25006", "2F", "38", "39", "3F", "42", "54", "P0")
_STANDBY = (
    "the standby cancelled the read, because it held up changes from the primary. "
    "Turn on hot_standby_feedback there, or raise max_standby_streaming_delay."
)
# A pooler gives one code for everything, so only its words tell the causes apart.
_POOLER = {
    r"no such user|user not found|user.* not allowed": (
        "config.user",
        "The pooler in front of the database does not know this user. Some want it as user.project.",
    ),
    r"authentication failed": (
        "secret.password",
        "The pooler in front of the database refused the login. Check the password, and that the pooler "
        "knows this user.",
    ),
    r"no such database": ("config.database", "The pooler in front of the database has none of that name."),
    r"ssl required": ("config.sslmode", "The pooler in front of the database insists on TLS."),
}


@contextmanager
def login_faults() -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        raise _login_fault(error) from None


@contextmanager
def read_faults(*, standby: bool) -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        raise _read_fault(error, standby) from None


def _login_fault(error: Exception) -> Fault:
    state = getattr(error, "sqlstate", None) or ""
    if state.startswith("28"):
        message = "The database refused the login. Check the user, the password and its pg_hba.conf."
        return Invalid("connection_invalid", message, field="secret.password")
    if state == "3D000":
        message = "The server has no database of that name."
        return Invalid("connection_invalid", message, field="config.database")
    if state in ("08P01", "XX000"):
        for words, (field, message) in _POOLER.items():
            if re.search(words, str(error), re.IGNORECASE):
                return Invalid("connection_invalid", message, field=field)
    if state == "08003":
        # The driver's own code for a connection that closed under it.
        message = "The server closed the connection. If it always does, check that the port is PostgreSQL's."
        return Retry("source_unreadable", message)
    return _read_fault(error, standby=False)


def _read_fault(error: Exception, standby: bool) -> Fault:
    state = getattr(error, "sqlstate", None) or ""
    if state == "57014":
        return timed_out()
    if state == "40001" or (standby and state == "40P01"):
        return Retry("source_unreadable", f"The database could not be read: {_STANDBY}")
    if state == "08003" or (isinstance(error, asyncpg.InterfaceError) and "closed" in str(error)):
        cause = f" Most likely {_STANDBY}" if standby else ""
        return Retry("source_unreadable", f"The server closed the connection during the read.{cause}")
    if state == "08P01":
        message = (
            "The pooler in front of the database has no connection to give: it is full, or cannot log in to "
            "the database. Its log says which."
        )
        return Retry("source_unreadable", message)
    if not state:
        return network_fault(error)
    if type(error) is asyncpg.UnknownPostgresError:
        # A function can raise any five characters, a value's among them.
        return reported("an error of the query's own making", lasting=state.startswith(_LASTING))
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__.removesuffix("Error")).lower()
    return reported(f"{name} (SQLSTATE {state})", lasting=state.startswith(_LASTING))
