"""Reads every row of one file. A read that has begun ends on its file, even if another is uploaded."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from app.connectors.csv.cells import MANGLED, converter, is_blank
from app.connectors.csv.columns import KINDS, WANTED, advice
from app.connectors.csv.keys import KeyIndex, key_index
from app.connectors.csv.stored import Block, load, summary_of
from app.connectors.csv.table import snake_case, unmarked
from app.contract import Evidence, Field, Finding, Invalid, Json, Page, Record, Source, Stop, Unparsed
from app.contract.store import MAX_ID_LENGTH, Files, StoredFile

_PAGE_SIZE = 1000
# The id of a row that has no usable key.
_KEYLESS = "(no key) line {}"
_KEYLESS_ID = re.compile(r"\(no key\) line \d+")


class CsvSource(Source):
    incremental = False

    def __init__(self, files: Files, key: str, used: frozenset[str] | None) -> None:
        self._files = files
        self._key = snake_case(key)
        self._used = used
        self._reading: StoredFile | None = None

    async def describe(self) -> list[Field]:
        columns = summary_of(await self._file()).columns
        return [Field(column.name, column.type, column.header) for column in columns]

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
        for number in range(first, file.blocks):
            block = await load(self._files, file, number)
            repeats = index if number in index.blocks_with_repeats else None
            in_block = await asyncio.to_thread(rows.records, block, repeats)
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
        if any(map(_KEYLESS_ID.fullmatch, wanted)):
            numbers = set(range(file.blocks))
        found: dict[str, Record] = {}
        for number in sorted(numbers):
            block = await load(self._files, file, number)
            in_block = await asyncio.to_thread(rows.records, block, index)
            found |= {id: in_block[place] for place, id in enumerate(in_block.ids) if id in wanted}
        return list(found.values())

    async def _file(self) -> StoredFile:
        file = self._reading or await self._files.find()
        if file is None:
            raise Stop(
                "source_unreadable",
                "This connection has no file yet, so nothing was read. Upload one with PUT on its /file.",
            )
        return file


class Rows:
    """Turns a file's rows into records with the fields that a rule uses."""

    def __init__(self, file: StoredFile, key: str, used: frozenset[str] | None) -> None:
        summary = summary_of(file)
        names = [column.name for column in summary.columns]
        present = f"Its columns are {', '.join(names)}. Upload a file that has it, or change the rule."
        if key not in names:
            message = f"The file has no key column `{key}`, so nothing was read. {present}"
            raise Invalid("source_unreadable", message, field="rule.source.key")
        if missing := sorted((used or set()) - set(names)):
            message = f"The rule uses `{missing[0]}`, which the file lacks, so nothing was read. {present}"
            raise Stop("source_unreadable", message)
        self._key = key
        self.key_place = names.index(key)
        zone = ZoneInfo(summary.timezone)
        self._columns = [
            (place, column, converter(column, zone))
            for place, column in enumerate(summary.columns)
            if used is None or column.name in used or column.name == "email"
        ]
        kinds = [(place, column.name, column.type, column.spelling) for place, column, _ in self._columns]
        self._layout = repr((summary.timezone, kinds))

    def records(self, block: Block, index: KeyIndex | None) -> Unparsed:
        rows, lines = [], {}
        for line, cells in zip(block.lines, block.rows, strict=True):
            id, problem = unmarked(cells[self.key_place]), None
            if not 0 < len(id) <= MAX_ID_LENGTH or MANGLED.fullmatch(id):
                id = _KEYLESS.format(line)
                problem = f"The key `{self._key}` at line {line} is empty, too long, or rounded like 7.4E+12."
            if index and len(index.blocks_of(id)) > 1:
                problem = f"Several rows have this `{self._key}`, so none of them is sent. Keep only one."
            # The line is no part of the row, so that a row which only moved is still the same.
            rows.append((id, problem, cells))
            lines[id] = line

        def parse(row: tuple[str, str | None, list[str]]) -> Record:
            id, problem, cells = row
            fields, unfit = self._fields(lines[id], cells)
            return Record(id, fields, problem=problem or unfit)

        return Unparsed([row[0] for row in rows], rows, self._layout, parse)

    def _fields(self, line: int, row: list[str]) -> tuple[dict[str, Any], str | None]:
        fields, problem = {}, None
        for place, column, convert in self._columns:
            cell = row[place]
            try:
                fields[column.name] = convert(cell) if cell else None
            except ValueError:
                fields[column.name] = None
                if not is_blank(cell):
                    wanted = WANTED[KINDS.get(column.type, column.type)]
                    problem = f"`{column.name}` at line {line} is not {wanted}. Correct it in the file."
        return fields, problem
