"""Snowflake's errors as faults. Its text may quote a row, so only an error's codes are used."""

from app.contract import Fault, Invalid, Retry
from app.kit.sql.options import bad_query
from app.kit.sql.session import timed_out

_TIMEOUTS = (604, 625, 630)
_NO_WAREHOUSE = 606
_NO_SCHEMA = (90105, 90106)
_SIGN_IN = range(390100, 395000)


def _codes(error: Exception) -> tuple[int, str]:
    """Its number and its SQLSTATE."""
    number, state = getattr(error, "errno", None), getattr(error, "sqlstate", None)
    return number if isinstance(number, int) else 0, state if isinstance(state, str) else ""


def is_about_the_query(error: Exception) -> bool:
    """For an error in compiling. One about data is not, since the compiler knows some of a table's values."""
    number, state = _codes(error)
    return state.startswith(("02", "0A", "42")) or number in _NO_SCHEMA


def sign_in_fault(error: Exception) -> Fault:
    """No row is involved yet, but the driver's text may name the user. It only chooses our words."""
    number, state = _codes(error)
    words = str(error).lower()
    if "not exist or not authorized" in words or "is not granted" in words:
        message = "Snowflake has no such role, warehouse or database, or this user may not use it."
        named = next((name for name in ("warehouse", "database") if name in words), "role")
        return Invalid("connection_invalid", message, field=f"config.{named}")
    if "not allowed to access" in words:
        message = "The account's network policy does not let this service's address in."
        return Invalid("connection_invalid", message, field="config.account")
    if number in _SIGN_IN or state.startswith("28") or "jwt" in words:
        message = "Snowflake refused the sign-in. Check the account, the user and its RSA_PUBLIC_KEY."
        return Invalid("connection_invalid", message, field="secret.private_key")
    return Retry("source_unreadable", "Snowflake could not be reached. If that lasts, check `account`.")


def read_fault(error: Exception) -> Fault:
    number, state = _codes(error)
    if number in _TIMEOUTS or state == "57014":
        return timed_out()
    if number == _NO_WAREHOUSE:
        message = "The warehouse does not exist, may not be used by this role, or does not resume by itself."
        return Invalid("connection_invalid", message, field="config.warehouse")
    if number <= 0:
        return Retry("source_unreadable", "The connection to Snowflake broke.")
    message = f"Snowflake reported error {number:06}. Its message may quote a row, so see Query History."
    return (
        bad_query(message)
        if state.startswith(("0A", "22", "42", "P0"))
        else Retry("source_unreadable", message)
    )
