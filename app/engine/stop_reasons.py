"""Why the engine itself stops a run."""

from typing import Any

from app.contract import Halt


class LeaseLost(Halt):
    """The lease ran out or was revoked, so another process may own the sync."""


class Forbidden(Halt):
    """The publication no longer holds. Never retried."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Cancelled(Halt):
    """A person cancelled the run or paused its sync."""


class GiveWay(Halt):
    """The run goes back in the queue and spends no attempt."""


class Hold(Halt):
    """The run has done what its limit allows, and waits for a person."""

    def __init__(self, kind: str, message: str, **figures: int) -> None:
        super().__init__(message)
        self.details: dict[str, Any] = {"kind": kind, "message": message, **figures}


def unpublished() -> Forbidden:
    return Forbidden(
        "publication_invalid",
        "The sync's rule was changed after this run was started, so the run wrote nothing more. "
        "Nothing is lost: the sync goes on from its cursor once it is previewed and published.",
    )


def other_account(end: str) -> Forbidden:
    return Forbidden(
        "connection_invalid",
        f"The {end} connection no longer points at the account that was published, so the run wrote nothing "
        "more. Restore the connection, or preview and publish the sync for the new account.",
    )
