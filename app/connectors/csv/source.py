"""Reads every row of one file. A read that has begun ends on its file, even if another is uploaded."""

from collections.abc import AsyncGenerator, Sequence
from datetime import datetime

from app.connectors.csv.columns import advice
from app.connectors.csv.keys import Sharers, key_index, shared_keys
from app.connectors.csv.rows import KEYLESS_ID, Rows
from app.connectors.csv.stored import load, summary_of
from app.connectors.csv.table import snake_case
from app.contract import Evidence, Field, Finding, Json, Page, Record, Source, Stop
from app.contract.store import Files, StoredFile

_PAGE_SIZE = 1000
# The rows that share a key are looked up for this many blocks at once.
_WINDOW = 8


class CsvSource(Source):
    incremental = False

    def __init__(self, files: Files, key: str, used: frozenset[str] | None) -> None:
        self._files = files
        self._key = snake_case(key)
        self._used = used
        self._reading: StoredFile | None = None

    async def describe(self) -> list[Field]:
        columns = summary_of(await self._file()).columns
        return [
            Field(one.name, "any" if one.undecided else one.type, one.header, guessed=True) for one in columns
        ]

    async def total(self) -> int:
        return summary_of(await self._file()).rows

    async def check(self) -> list[Finding]:
        findings = []
        for column in summary_of(await self._file()).columns:
            if self._used is None or column.name in self._used:
                findings += [Finding("unfit_cells", message) for message in advice(column)]
        return findings

    async def read(
        self, cursor: Json, *, since: datetime | None = None, page_size: int | None = None
    ) -> AsyncGenerator[Page, None]:
        file = await self._files.find(cursor["file"]) if cursor else None
        first, skip, read = (cursor["block"], cursor["row"], cursor["read"]) if file else (0, 0, 0)
        self._reading = file = file or await self._file()
        rows = Rows(file, self._key, self._used)
        index = await key_index(self._files, file, rows.key_place)
        total, size = summary_of(file).rows, page_size or _PAGE_SIZE
        records: Sequence[Record] = []
        shared: dict[str, Sharers] = {}
        for number in range(first, file.blocks):
            if (number - first) % _WINDOW == 0:
                window = range(number, number + _WINDOW)
                shared = await shared_keys(self._files, file, index, rows.key_place, rows.places, window)
            block = await load(self._files, file, number)
            in_block = await self._files.share.off_loop(rows.records, block, shared)
            for start in range(skip if number == first else 0, len(in_block), size):
                # A page waits for the next, so that the last one can carry the evidence.
                if records:
                    position = {"file": file.id, "block": number, "row": start, "read": read}
                    yield Page(records, position, total=total)
                records = in_block[start : start + size]
                read += len(records)
        yield Page(records, None, Evidence(read, total, witness=None, restart=None), total)

    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        file = await self._file()
        rows = Rows(file, self._key, self._used)
        index = await key_index(self._files, file, rows.key_place)
        wanted = set(ids)
        numbers = {number for id in wanted for number in index.blocks_of(id)}
        if any(map(KEYLESS_ID.fullmatch, wanted)):
            numbers = set(range(file.blocks))
        found: dict[str, Record] = {}
        ordered, shared = sorted(numbers), {}
        for at, number in enumerate(ordered):
            if at % _WINDOW == 0:
                window = ordered[at : at + _WINDOW]
                shared = await shared_keys(self._files, file, index, rows.key_place, rows.places, window)
            block = await load(self._files, file, number)
            in_block = await self._files.share.off_loop(rows.records, block, shared)
            found |= {id: in_block[place] for place, id in enumerate(in_block.ids) if id in wanted}
        return list(found.values())

    async def _file(self) -> StoredFile:
        file = self._reading or await self._files.find()
        if file is None:
            raise Stop(
                "source_unreadable",
                "This connection has no file yet, so nothing was read. Upload one.",
            )
        return file
