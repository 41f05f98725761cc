"""MySQL's errors as faults. The server's text may quote a row, so only its error's number is used."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from asyncmy.errors import MySQLError

from app.contract import Fault, Invalid, Retry
from app.kit.sql.options import bad_query
from app.kit.sql.server import network_fault
from app.kit.sql.session import Rebuilt, reported, timed_out

# The last four are what the driver raises for an answer that is not MySQL's, or that asks for a local file.
ERRORS = (MySQLError, OSError, RuntimeError, ValueError, IndexError, struct.error)
_LOGIN = ("secret.password", "The database refused the login. Check the user, the password and its host.")
_SETTINGS = {
    1044: ("config.database", "This user may not use that database, or the server has none of that name."),
    1045: _LOGIN,
    1049: ("config.database", "The server has no database of that name."),
    1130: ("config.user", "The server has no account that may connect from this address."),
    1698: _LOGIN,
    1820: ("secret.password", "The password has expired."),
    1862: ("secret.password", "The password has expired."),
    2059: ("config.user", "This user's way of logging in is not supported, or needs TLS."),
    2061: ("config.sslmode", "This user's way of logging in needs TLS."),
    3118: ("config.user", "The account is locked."),
    3159: ("config.sslmode", "The server insists on TLS."),
    4151: ("config.user", "The account is locked."),
}
_TIMEOUTS = (1205, 1317, 1969, 3024)
_TABLE_REBUILT = 1412
_LOST = range(2000, 3000)
_PASSING = {
    1021: "a full disk",
    1038: "too little memory for sorting",
    1040: "too many connections",
    1053: "a shutdown",
    1114: "a full temporary table",
    1129: "our address is blocked after too many connection errors",
    1203: "too many connections of this user",
    1213: "a deadlock",
    1226: "this user's quota is used up",
    1927: "the connection was killed",
}
_LASTING = {
    1142: "a missing grant",
    1143: "a missing grant",
    1146: "a missing table",
    1242: "a subquery with more than one row",
    1267: "collations that do not match",
    1270: "collations that do not match",
    1271: "collations that do not match",
    1356: "a broken view",
    1644: "an error that a function raised",
    1690: "a number out of range",
    1792: "a write in a read only transaction",
    3141: "invalid JSON",
}


@contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        if number_of(error) == _TABLE_REBUILT:
            raise Rebuilt from None
        raise _fault(error) from None


def number_of(error: BaseException) -> int:
    number = error.args[0] if isinstance(error, MySQLError) and error.args else 0
    return number if isinstance(number, int) else 0


def _fault(error: Exception) -> Fault:
    number = number_of(error)
    if number in _SETTINGS:
        field, message = _SETTINGS[number]
        return Invalid("connection_invalid", message, field=field)
    if number in _TIMEOUTS:
        return timed_out()
    if "LOAD_LOCAL" in str(error) and not number:
        return bad_query("The server asked for a file from this machine. It was given none.")
    if isinstance(error, OSError):
        return network_fault(error)
    if not number or number in _LOST:
        message = "The connection broke. If it always does, check that the port is MySQL's."
        return Retry("source_unreadable", message)
    if words := _PASSING.get(number) or _LASTING.get(number):
        return reported(f"{words} (error {number})", lasting=number in _LASTING)
    state = getattr(error, "sqlstate", None) or ""
    return reported(f"error {number}", lasting=state.startswith(("0A", "21", "22", "2F", "42", "45")))
