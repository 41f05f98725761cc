"""Reads at the database's speed, so that none of its locks or transactions waits for a slow destination.

Pages are handed straight over for as long as delivery keeps up. After that they go through a temporary file
that has no name, encrypted under a key that is only ever in memory.
"""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing, suppress
from dataclasses import replace
from typing import IO, Any

from msgspec import msgpack

from app.contract import Json, Page, Unparsed
from app.core.crypto import Vault, new_key
from app.core.shares import Share

# How long one read may wait for delivery before it uses the file in all, and what part of that for a page.
PATIENCE_SECONDS, _FOR_ONE_PAGE = 4.0, 0.1
SPOOL_BYTES = 512 * 1024 * 1024
# A page's cursor stays in memory, so even a tiny page takes this much of the spool's room.
_LEAST_PAGE_BYTES = 16 * 1024
_unpack = msgpack.Decoder(tuple[list[str], list[tuple[Any, ...]]]).decode

Pages = Callable[[Json], AsyncGenerator[Page, None]]


class _File:
    """Pages' rows, in the order that they were written."""

    def __init__(self, share: Share) -> None:
        self._share = share
        self._vault = Vault(new_key())
        self._closing = ExitStack()
        self._file: IO[bytes] | None = None
        self._turn = asyncio.Lock()
        self.size = 0

    async def write(self, records: Unparsed) -> slice:
        def write() -> slice:
            assert self._file
            sealed = self._vault.seal(msgpack.encode((records.ids, records.rows)))
            self._file.seek(self.size)
            self._file.write(sealed)
            self._file.flush()
            return slice(self.size, self.size + len(sealed))

        self._file = self._file or self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        async with self._turn:
            place = await self._share.off_loop(write)
        self.size = max(place.stop, place.start + _LEAST_PAGE_BYTES)
        return place

    async def read(self, place: slice) -> tuple[list[str], list[tuple[Any, ...]]]:
        def read() -> tuple[list[str], list[tuple[Any, ...]]]:
            assert self._file
            self._file.seek(place.start)
            return _unpack(self._vault.open(self._file.read(place.stop - place.start)))

        async with self._turn:
            return await self._share.off_loop(read)

    def empty(self) -> None:
        with suppress(OSError):  # a write that found the disk full is tried once more on closing
            self._closing.close()
        self._file, self.size = None, 0


class _Spool:
    def __init__(self, share: Share) -> None:
        self.file = _File(share)
        # A page and, if its rows are in the file, where. The last item says how the read ended.
        self.waiting: deque[tuple[Page, slice | None] | Exception | None] = deque()
        self.filled, self.drained = asyncio.Event(), asyncio.Event()
        self.drained.set()
        self._patience = PATIENCE_SECONDS

    async def fill(self, pages: Pages, cursor: Json) -> None:
        try:
            while (cursor := await self._fill_until_full(pages, cursor)) is not None:
                await self.drained.wait()
            self._add(None)
        except Exception as error:
            self._add(error)

    async def _fill_until_full(self, pages: Pages, cursor: Json) -> Json:
        """Returns the cursor to go on from once there is room, or None at the end."""
        async with aclosing(pages(cursor)) as reading:
            async for page in reading:
                if page.evidence:
                    self._add((page, None))
                elif not await self._keep(page):
                    if page.cursor != cursor:
                        return page.cursor
                    # No read could resume here, so this one has to wait.
                    await self.drained.wait()
                cursor = page.cursor
        return None

    async def _keep(self, page: Page) -> bool:
        """Whether there is room for another page."""
        if self.waiting and self._patience > 0:
            clock = asyncio.get_running_loop().time
            began = clock()
            try:
                async with asyncio.timeout(min(self._patience, PATIENCE_SECONDS * _FOR_ONE_PAGE)):
                    await self.drained.wait()
                self._patience -= clock() - began
            except TimeoutError:
                self._patience = 0
        if not self.waiting:
            self.file.empty()
            self._add((page, None))
            return True
        assert isinstance(page.records, Unparsed)
        try:
            place = await self.file.write(page.records)
        except OSError:
            self._add((page, None))
            return False
        self._add((replace(page, records=page.records[:0]), place))
        return self.file.size < SPOOL_BYTES

    def _add(self, item: tuple[Page, slice | None] | Exception | None) -> None:
        self.waiting.append(item)
        self.drained.clear()
        self.filled.set()

    async def take(self) -> Page | None:
        await self.filled.wait()
        item = self.waiting[0]
        if item is None:
            return None
        if isinstance(item, Exception):
            raise item
        page, place = item
        if place:
            assert isinstance(page.records, Unparsed)
            ids, rows = await self.file.read(place)
            page = replace(page, records=replace(page.records, ids=ids, rows=rows))
        self.waiting.popleft()
        if not self.waiting:
            self.filled.clear()
            self.drained.set()
        return page


async def spooled(share: Share, pages: Pages, cursor: Json = None) -> AsyncGenerator[Page, None]:
    """The pages of `pages(cursor)`, of which only the last may have evidence.

    When the spool or the disk is full, that read is closed, and another resumes once the spool is empty.
    """
    spool = _Spool(share)
    filling = asyncio.create_task(spool.fill(pages, cursor))
    try:
        while page := await spool.take():
            yield page
    finally:
        filling.cancel()
        await asyncio.wait([filling])
        spool.file.empty()
