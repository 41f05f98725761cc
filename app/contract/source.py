"""The reading end. It has no way to write."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from typing import Any, Self, overload

from app.contract.fields import Field, Finding
from app.contract.records import Json, Record


class Witness(Enum):
    """Where the source's most recently changed record lies, relative to the window that was read."""

    ABSENT = auto()
    OLDER = auto()
    INSIDE = auto()
    NEWER = auto()


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the source's other answers say of one window. On a mismatch it has repeated count and read."""

    # Distinct records read in the window, before a resumption too.
    read: int
    # The source's exact count, less what was edited out of the window meanwhile. None if it has none.
    expected: int | None
    witness: Witness | None
    # The cursor that reads this window again, and all after it. It is kept when the read was short.
    restart: Json
    # The source remembers a record that must still be visible, so an absent witness is false.
    expects_witness: bool = False


@dataclass(frozen=True, slots=True)
class Unparsed(Sequence[Record]):
    """Records that are made only when asked for, so that a row which has not changed costs next to nothing.

    Equal `rows` under an equal `layout` must give records with the same id and the same fields.
    """

    ids: list[str]
    # Text, bytes, numbers, booleans and None, in lists or tuples.
    rows: list[Any]
    # All else that `parse` goes by, such as the columns' names and types.
    layout: str
    parse: Callable[[Any], Record]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Record]:
        return map(self.parse, self.rows)

    @overload
    def __getitem__(self, index: int) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> Record | Self:
        if isinstance(index, slice):
            return replace(self, ids=self.ids[index], rows=self.rows[index])
        return self.parse(self.rows[index])


@dataclass(frozen=True, slots=True)
class Page:
    records: Sequence[Record]
    # Resumes after this page. After a read's last page, it is where the next run begins.
    cursor: Json
    # On the page that closes a window. A read is one window or several.
    evidence: Evidence | None = None
    # How many records the whole read is likely to have, for progress.
    total: int | None = None
    # For the run's page, such as a history that the source cuts short.
    warnings: tuple[Finding, ...] = ()
    # Only on the last page of `read_changes`: what to pass to the next one, and how many records it left out.
    checksums: Json = None
    unchanged: int = 0


class Source(ABC):
    """Made anew for each attempt and each preview. Making one does no I/O."""

    # False where every run reads everything. Its cursor then only resumes an interrupted run.
    incremental: bool = True
    # One `read` gives no id twice, unless with a `problem`. A first load then looks up no ledger rows.
    unique_ids: bool = False
    # Events (orders): the past goes only when a person asks, and an absence is never a deletion.
    events: bool = False
    # Its records carry their own `consent`.
    has_consent: bool = False
    # Set by the engine while it fills an empty ledger. `read` may then leave unread the consent of a channel
    # that the rule writes nothing for, where asking is costly. The first sweep reads it.
    first_load: bool = False

    @abstractmethod
    async def describe(self) -> list[Field]:
        """Every field that a rule may use. Empty where they cannot be known in advance."""

    async def on_offer(self) -> list[Field]:
        """Further fields, which a rule can have by naming them in the source's options."""
        return []

    @abstractmethod
    def read(
        self, cursor: Json, *, since: datetime | None = None, page_size: int | None = None
    ) -> AsyncGenerator[Page, None]:
        """Read from `cursor` (None: the beginning) to the present, and yield at least one page.

        Nothing last changed before `since` is read. No page is larger than `page_size`.
        A page that came with an error is never yielded.
        """

    def read_changes(self, checksums: Json, ids: Sequence[str]) -> AsyncGenerator[Page, None]:
        """`read` from the beginning, for a source that is not incremental.

        It may leave out records that it proves to be just as they were in the read that gave these
        `checksums`, except those with these `ids`. Without checksums it leaves out none.
        """
        return self.read(None)

    @abstractmethod
    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        """These records as they are now, however many. One that is left out is gone: raise if in doubt."""

    async def fetch_pages(self, ids: Sequence[str]) -> AsyncGenerator[Sequence[Record], None]:
        """`fetch` in pages. A source whose records can be large overrides it, to bound each page in bytes."""
        yield await self.fetch(ids)

    async def total(self) -> int | None:
        return None

    async def check(self) -> list[Finding]:
        """What preview should say, such as a missing scope."""
        return []

    async def close(self) -> None:
        return None
