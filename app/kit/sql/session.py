"""One connection to a database, which can only read."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from app.contract import Fault, Finding, Retry
from app.kit.sql.options import QueryOptions, bad_query
from app.kit.sql.query import Query

Row = tuple[Any, ...]
# Returns that many of a statement's next rows, and fewer only at its end.
Stream = Callable[[int], Awaitable[list[Row]]]
# Among the open transactions, it stands for any that cannot be told apart. Stored cursors hold this word.
UNNAMED = "prepared"


class Rebuilt(Exception):
    """A table was replaced after the snapshot was taken, so the last answer may be false. Begin again."""


class Session(ABC):
    """Its methods raise a `Fault` in our own words, since the database's may quote a row.

    Cancelling a call and then calling `close` ends the statement at the server.
    """

    # Whether the statements of one transaction all see the same rows.
    has_snapshot = True

    @abstractmethod
    async def begin(self, options: QueryOptions) -> Query:
        """Starts a new transaction, and has the database check and describe the query without running it."""

    @abstractmethod
    async def end(self) -> None:
        """Ends the transaction, and so frees its locks."""

    @abstractmethod
    async def rows(self, sql: str) -> Sequence[Row]: ...

    @abstractmethod
    async def stream(self, sql: str) -> Stream: ...

    @abstractmethod
    async def close(self) -> None:
        """Never raises."""

    async def storage(self) -> str | None:
        """Names the storage of the tables that this transaction has read. Rebuilding one changes it."""
        return None

    async def hidden_rows(self, query: Query) -> Finding | None:
        """A warning, if the database keeps some of the query's rows from this user."""
        return None

    @abstractmethod
    async def hidden_writers(self) -> Finding | None:
        """`unseen_writers`, if `open_transactions` may miss some that write what this one has read."""

    async def open_transactions(self) -> list[str]:
        """Names of the other sessions' transactions, as of now. It may end this session's own."""
        return []


def unseen_writers(cause: str, code: str = "unseen_transactions") -> Finding:
    effect = "A row whose transaction outlasts the time between two runs may arrive only with the next sweep."
    return Finding(code, f"{cause} {effect}", "rule.source.cursor_column")


REPLICA = unseen_writers("This server is a replica, which cannot see open transactions.", "replica")


def timed_out() -> Fault:
    return Retry(
        "source_unreadable",
        "The query was cancelled, or ran out of time working or waiting for a lock. "
        "Make it faster, or raise `timeout_seconds`.",
    )


def reported(what: str, *, lasting: bool) -> Fault:
    """`what` is a code, and our own name for it. `lasting`: only a person can clear it."""
    message = f"The database reported: {what}. Its own message may quote a row, so look for that in its log."
    return bad_query(message) if lasting else Retry("source_unreadable", message)
