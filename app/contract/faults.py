"""Faults of a whole connection, typed by the reaction that they need.

Their messages reach run pages, logs and alerts, so they hold no secret and no personal data.
"""


class Fault(Exception):
    """`code` is usually `source_unreadable`, `destination_unavailable` or `connection_invalid`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Retry(Fault):
    """May pass by itself: the run spends an attempt and tries again."""


class Stop(Fault):
    """Will not pass until a person acts: the run fails at once."""


class Invalid(Stop):
    """One setting is wrong. `field` is its path in the request, such as `rule.destination.list_id`."""

    def __init__(self, code: str, message: str, *, field: str) -> None:
        super().__init__(code, message)
        self.field = field


class Wait(Exception):
    """The other side asked for time. The run frees its worker and spends no attempt."""

    def __init__(self, seconds: float, reason: str) -> None:
        super().__init__(reason)
        self.seconds = seconds
        self.reason = reason


class Halt(Exception):
    """The engine forbids the next call. A connector lets it pass."""
