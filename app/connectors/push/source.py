"""Reads the current value of every record that was pushed after the cursor."""

from collections.abc import AsyncGenerator, Sequence
from datetime import datetime

from app.contract import Evidence, Field, Finding, Json, Page, Record, Source
from app.contract.store import MAX_ID_LENGTH, Current, Journal

_PAGE_SIZE = 1000


class PushSource(Source):
    def __init__(self, journal: Journal, key: str) -> None:
        self._journal = journal
        self._key = key

    async def describe(self) -> list[Field]:
        return []

    async def read(
        self, cursor: Json, *, since: datetime | None = None, page_size: int | None = None
    ) -> AsyncGenerator[Page, None]:
        journal, key = self._journal, self._key
        start = after = cursor["after"] if cursor else 0
        head = await journal.head(key)
        expected = await journal.count(key, start, head, since)
        read = 0
        while found := await journal.read(key, after, head, page_size or _PAGE_SIZE, since):
            after, read = found[-1].position, read + len(found)
            if read >= expected:
                break
            yield Page([self._record(one) for one in found], {"after": after}, total=expected)
        if read < expected:
            # A record that was pushed again meanwhile has moved past the head, into the next read.
            expected = read + await journal.count(key, after, head, since)
        evidence = Evidence(read, expected, witness=None, restart={"after": start})
        yield Page([self._record(one) for one in found], {"after": head}, evidence, expected)

    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        await self._journal.head(self._key)
        return [self._record(one) for one in await self._journal.get(self._key, ids)]

    async def total(self) -> int:
        return await self._journal.count(self._key, 0, await self._journal.head(self._key))

    async def check(self) -> list[Finding]:
        if await self.total():
            return []
        return [Finding("no_records", "Nothing has been pushed yet, so the rule could not be tried out.")]

    def _record(self, current: Current) -> Record:
        if current.keyed:
            return Record(current.id, current.entry.fields, deleted=current.entry.deleted)
        problem = (
            f"The pushed {'deletion' if current.entry.deleted else 'record'} has no usable `{self._key}`, "
            f"which must be an integer or text of up to {MAX_ID_LENGTH} characters. Push it again with one."
        )
        return Record(current.id, current.entry.fields, problem=problem)
