"""What we hold for a connection whose data comes to us: an uploaded file, or pushed records.

All of it is encrypted, and goes with the connection.
"""

import re
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Protocol

from app.contract.fields import trimmed
from app.contract.records import Json
from app.core.shares import Share

MAX_ID_LENGTH = 256
# Receipts, and pushed entries that are no record's current value.
KEPT_DAYS = 30
_WORD = re.compile(r"""[^\s,;:<>()\[\]|"]+""")


@dataclass(frozen=True, slots=True)
class StoredFile:
    """Never changes. Its blocks are numbered from 0."""

    id: str
    blocks: int
    summary: Json


class Files(Protocol):
    """One current file. The one before it stays for an hour, so that a read can end on it."""

    share: Share

    async def replace(
        self, blocks: AsyncIterable[bytes], summary: Callable[[], Json], *, instead_of: str | None = None
    ) -> bool:
        """Store every block, ask for the summary, and switch over. If either raises, nothing changes.

        With `instead_of` it switches only if that file is still the current one.
        """

    async def find(self, id: str | None = None) -> StoredFile | None:
        """The current file, or the one with this id if it is still kept."""

    async def block(self, id: str, number: int) -> bytes | None:
        """None once the file is gone."""

    async def remember(self, id: str, name: str, data: bytes) -> None:
        """Keep something worked out from a file, for as long as the file."""

    async def recall(self, id: str, name: str) -> bytes | None: ...

    async def drop_replaced(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Entry:
    fields: dict[str, Any]
    version: Decimal | None = None
    deleted: bool = False


@dataclass(frozen=True, slots=True)
class Current:
    """The entry that stands for a record. One without a usable key is given an id and is not `keyed`."""

    id: str
    keyed: bool
    position: int
    entry: Entry


class ReceiptReused(Exception):
    """This receipt came before, with other entries."""


class Journal(Protocol):
    """Entries in the order of their commits, seen as records through any field that is named as `key`.

    The last entry of a record is its value, unless its version is no higher than one before it.
    A deletion wins a tie. A keyed record's current entry never expires.
    """

    async def append(self, receipt: str, entries: Iterable[Entry]) -> int:
        """All or nothing. Entries of erased people are left out. Returns how many were given.

        `entries` is read in a thread, and whatever it raises passes through.

        A receipt that was seen before stores nothing, and raises `ReceiptReused` if the entries differ.
        """

    async def head(self, key: str) -> int:
        """The last position. Nothing can commit at or before it any more. Call it before the next three."""

    async def read(
        self, key: str, after: int, until: int, limit: int, since: datetime | None = None
    ) -> list[Current]:
        """By position. It may stop short of `limit` to bound memory: only an empty list is the end."""

    async def count(self, key: str, after: int, until: int, since: datetime | None = None) -> int: ...

    async def get(self, key: str, ids: Sequence[str]) -> list[Current]: ...

    async def mentioning(self, email: str) -> list[Entry]:
        """Every entry that holds this address, current or not."""

    async def erase(self, email: str) -> int:
        """Delete the entries that hold this address. No earlier value takes their place."""


@dataclass(frozen=True, slots=True)
class Addresses:
    """Those of one record, as `emails_in` finds them: in its `email` field, and in any field."""

    own: set[str]
    anywhere: set[str]


class Erasures(Protocol):
    """Whom the workspace has erased. Their records must not be stored again."""

    share: Share

    async def exist(self) -> bool: ...

    async def among(self, records: Sequence[Addresses]) -> set[int]:
        """The places of those whose own address was erased, or whose every address was.

        Any other may be someone else's, and dropping it could lose their opt-out.
        """


class Store(Protocol):
    @property
    def identity(self) -> str:
        """Differs between connections, and never changes."""

    @property
    def files(self) -> Files: ...

    @property
    def journal(self) -> Journal: ...

    @property
    def erasures(self) -> Erasures: ...


def emails_in(text: str) -> set[str]:
    """The addresses in a text, in lower case. Erasure finds a person by these, in whichever field."""
    return {trimmed(word).strip(".'") for word in _WORD.findall(text.lower()) if "@" in word}
