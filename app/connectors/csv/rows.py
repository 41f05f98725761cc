"""Turns a file's rows into records with the fields that a rule uses."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from app.connectors.csv.cells import MANGLED, converter, is_blank
from app.connectors.csv.columns import KINDS, WANTED, is_misread
from app.connectors.csv.keys import Sharers, folded
from app.connectors.csv.stored import Block, summary_of
from app.connectors.csv.table import unmarked
from app.contract import Invalid, Record, Stop, Unparsed
from app.contract.fields import Cells
from app.contract.store import MAX_ID_LENGTH, StoredFile
from app.contract.upload import Upload

# The id of a row that has no usable key.
_KEYLESS = "(no key) line {}"
KEYLESS_ID = re.compile(r"\(no key\) line \d+")

# A record's id, its problem, its cells, and the used cells of the rows with its key.
Row = tuple[str, str | None, list[str], list[tuple[str, ...]]]


def _rewritten(file: Upload) -> frozenset[str]:
    """A file from version 0.1 gives the text that it always gave, except where that was wrong."""
    if file.uploaded_at:
        return frozenset()
    return frozenset(one.name for one in file.columns if not is_misread(one, file))


class Rows:
    def __init__(self, file: StoredFile, key: str, used: frozenset[str] | None) -> None:
        summary = summary_of(file)
        names = [column.name for column in summary.columns]
        # The file's own names are not listed: in a file without a header they are somebody's values.
        present = "Upload a file that has it, or change the rule."
        if key not in names:
            message = f"The file has no key column `{key}`, so nothing was read. {present}"
            raise Invalid("source_unreadable", message, field="rule.source.key")
        if missing := sorted((used or set()) - set(names)):
            message = f"The rule uses `{missing[0]}`, which the file lacks, so nothing was read. {present}"
            raise Stop("source_unreadable", message)
        self._key = key
        self.key_place = names.index(key)
        self.places = [at for at, name in enumerate(names) if used is None or name in used or name == "email"]
        self._rewritten = _rewritten(summary)
        zone, columns = ZoneInfo(summary.timezone), [summary.columns[at] for at in self.places]
        self._columns = [
            (one, converter(one, zone, keeps_codes=not one.declared and one.name not in self._rewritten))
            for one in columns
        ]
        kinds = [
            (at, one.name, one.type, one.spelling, one.declared)
            for at, one in zip(self.places, columns, strict=True)
        ]
        self._layout = repr((summary.timezone, kinds, sorted(self._rewritten)))

    def records(self, block: Block, shared: Mapping[str, Sharers]) -> Unparsed:
        """`shared` has the keys that several rows have."""
        rows: list[Row] = []
        for line, cells in zip(block.lines, block.rows, strict=True):
            id, problem, rivals = unmarked(cells[self.key_place]), None, []
            if not 0 < len(id) <= MAX_ID_LENGTH or MANGLED.fullmatch(id):
                id = _KEYLESS.format(line)
                problem = f"The key `{self._key}` at line {line} is empty, too long, or rounded like 7.4E+12."
            elif shared and (sharers := shared.get(folded(id))):
                rivals = sharers.rows
                if sharers.spellings[id] > 1:
                    problem = f"Several rows have this `{self._key}`, so none of them is sent. Keep only one."
            # The line is no part of the row, so that a row which only moved is still the same.
            rows.append((id, problem, cells, rivals))
        return Unparsed([row[0] for row in rows], rows, self._layout, self._parse)

    def _parse(self, row: Row) -> Record:
        id, problem, cells, sharers = row
        used = [cells[at] for at in self.places]
        fields = self._fields(used)
        if fields.unreadable and not problem:
            problem = self._unusable(fields)
        rivals: tuple[dict[str, Any], ...] = ()
        if sharers:
            rivals = tuple(self._fields(other) if other else {} for other in sharers if list(other) != used)
        return Record(id, fields, problem=problem, rivals=rivals)

    def _unusable(self, fields: Cells) -> str | None:
        """An odd cell stays as typed, unless its type was asked for or a spreadsheet has rounded it."""
        for column, _ in self._columns:
            cause = fields.unreadable.get(column.name)
            if cause and (column.declared or MANGLED.fullmatch(fields[column.name])):
                return f"{cause}. Correct it in the file."
        return None

    def _fields(self, used: Sequence[str]) -> Cells:
        fields = Cells(rewritten=self._rewritten)
        for cell, (column, convert) in zip(used, self._columns, strict=True):
            name = column.name
            if not cell or column.type == "text":
                fields[name] = convert(cell) if cell else None
                continue
            try:
                fields[name] = convert(cell)
            except ValueError:
                if is_blank(cell):
                    fields[name] = None
                    continue
                fields[name] = unmarked(cell)
                fields.unreadable[name] = f"`{name}` is not {WANTED[KINDS.get(column.type, column.type)]}"
            fields.typed[name] = unmarked(cell) if cell[0] in "'=" else cell
        return fields
