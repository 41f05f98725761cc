"""Takes in a file. All of it is checked before it replaces the one before."""

import codecs
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import asdict
from datetime import datetime
from typing import Any
from zoneinfo import available_timezones

import orjson

from app.connectors.csv.columns import KINDS, Tally, decide, is_misread
from app.connectors.csv.erase import without_erased
from app.connectors.csv.spool import Spool
from app.connectors.csv.stored import Block, refusal, summary_of
from app.connectors.csv.table import Table
from app.contract import Link, Upload, UploadOptions
from app.contract.store import Erasures
from app.contract.upload import DeclaredType, UploadedColumn

_CHUNK_BYTES = 1024 * 1024
_NOT_FOR_FILES = ("punycode", "unicode-escape", "raw-unicode-escape", "utf-7")


async def upload(link: Link[Any, Any], chunks: AsyncIterable[bytes], options: UploadOptions) -> Upload:
    await link.share.off_loop(_check, options)
    with tempfile.TemporaryFile() as file:
        spool, pending = Spool(file), bytearray()
        async for chunk in chunks:
            pending += chunk
            if len(pending) >= _CHUNK_BYTES:
                await link.share.off_loop(spool.write, bytes(pending))
                pending.clear()
        await link.share.off_loop(spool.write, bytes(pending))
        before = await link.store.files.find()
        known = summary_of(before) if before else None
        reading = await link.share.off_loop(Reading, spool, options, known, link.clock.now())
        await link.store.files.replace(reading.blocks(link.store.erasures), lambda: asdict(reading.summary()))
    return reading.summary()


class Reading:
    def __init__(self, spool: Spool, options: UploadOptions, before: Upload | None, now: datetime) -> None:
        self._now = now
        self._options = options
        self._ends_in_total = False
        self._kept = 0
        spool.refuse_other_formats()
        self._encoding = options.encoding or spool.encoding()
        try:
            self.table = table = Table(spool.text(self._encoding), self._encoding, options)
        except UnicodeError:
            raise refusal(f"The file is not {self._encoding} text.", "encoding") from None
        if not options.types.keys() <= set(table.names):
            raise refusal(f"`types` names a column that is not among {', '.join(table.names)}.", "types")
        known = (
            {one.name: one for one in before.columns if not (one.undecided or is_misread(one, before))}
            if before
            else {}
        )
        self._tallies = [
            _tally(name, header, options.types.get(name), known.get(name))
            for name, header in zip(table.names, table.headers, strict=True)
        ]

    async def blocks(self, erasures: Erasures) -> AsyncIterator[bytes]:
        screened = await erasures.exist()
        while block := await erasures.share.off_loop(self.table.next_block):
            if screened:
                block = await without_erased(erasures, self.table.names, block)
            if block.rows:
                yield await erasures.share.off_loop(self.take, block)

    def summary(self) -> Upload:
        table, options = self.table, self._options
        columns, notes = decide(self._tallies, options)
        notes += table.notes()
        if self._ends_in_total:
            notes.append("The last row looks like a total, and is read as a record. Remove it if it is none.")
        if erased := table.rows - self._kept:
            notes.append(f"Rows of people who were erased were not stored: {erased:,} of {table.rows:,}.")
        if not self._kept:
            notes.append("The file has no rows, so its syncs will remove every record that they sent.")
        return Upload(
            self._kept,
            columns,
            self._encoding,
            table.delimiter,
            table.header_line,
            options.timezone,
            notes,
            options.name,
            self._now.isoformat(),
        )

    def take(self, block: Block) -> bytes:
        """Count it towards the summary, and give it as it is stored."""
        self._kept += len(block.rows)
        for tally, cells in zip(self._tallies, zip(*block.rows, strict=True), strict=True):
            tally.add(cells, block.lines)
        self._ends_in_total = block.rows[-1][0].lower().rstrip(":s") in ("total", "grand total", "sum")
        return orjson.dumps(block)


def _tally(name: str, header: str, declared: DeclaredType | None, before: UploadedColumn | None) -> Tally:
    """Published rules rely on the types of the file before, so a column keeps its type unless told not to."""
    if declared == "auto" or (before is None and declared is None):
        return Tally(name, header, None)
    if declared or before is None:
        return Tally(name, header, declared, declared=True)
    return Tally(name, header, KINDS.get(before.type, before.type), before.declared, before.type == "decimal")


def _check(options: UploadOptions) -> None:
    try:
        "a".encode(options.encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        raise refusal("`encoding` must name an encoding, such as utf-8 or cp1250.", "encoding") from None
    if options.encoding and codecs.lookup(options.encoding).name in _NOT_FOR_FILES:
        raise refusal("`encoding` must name a file's encoding, such as utf-8 or cp1250.", "encoding")
    if options.timezone != "UTC" and options.timezone not in available_timezones():
        raise refusal("`timezone` must be a name such as Europe/Rome.", "timezone")
