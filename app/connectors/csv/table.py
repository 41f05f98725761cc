"""Finds the table in a text: its delimiter, its header, and rows that all fit the header."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from app.connectors.csv.stored import Block, refusal
from app.contract import UploadOptions

MAX_ROWS = 5_000_000
MAX_COLUMNS = 1000
MAX_ROW_LENGTH = 1024 * 1024
MAX_HEADER_LENGTH = 200
_BLOCK_LENGTH = 256 * 1024
_SAMPLE_LENGTH = 16 * 1024
_SAMPLE_ROWS = 30
_SEP_LINE = re.compile(r'"?sep=([^\w"\n])"?[,;\t]*\n', re.IGNORECASE)
# Spreadsheets are told that a cell is text by '0123 or ="0123". The apostrophe of 't Hart is no such mark.
_TEXT_MARK = re.compile(r"""'([\d+=@(-].*)|="([^"]*)["]""", re.DOTALL)

Row = tuple[int, list[str]]


def snake_case(header: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKD", header))
    name = re.sub(
        r"[\W_]+", "_", unicodedata.normalize("NFC", re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", words))
    )
    name = name.strip("_").lower()
    return f"_{name}" if name[:1].isdigit() else name


def unmarked(cell: str) -> str:
    mark = _TEXT_MARK.fullmatch(cell) if cell[:1] in "'=" else None
    return mark[1] or mark[2] if mark else cell


class Table:
    def __init__(self, text: IO[str], encoding: str, options: UploadOptions) -> None:
        self.rows = 0
        self._encoding = encoding
        self._line = 0
        self._row_length = 0
        self._block_length = 0
        self._rows = self._parse(self._find_delimiter(text, options))
        self.header_line, self._header = self._find_header(options.header_line)
        # A column without a name is left out, and must be empty: spreadsheets pad their rows so.
        self._nameless = [place for place, header in enumerate(self._header) if not header]
        self.headers = [header for header in self._header if header]
        self.names = self._name_columns()

    def next_block(self) -> Block | None:
        block, self._block_length = Block([], []), 0
        for line, cells in self._rows:
            if len(cells) != len(self._header) or self._nameless or cells == self._header:
                cells = self._fitted(line, cells)
            block.lines.append(line)
            block.rows.append(cells)
            if self._block_length > _BLOCK_LENGTH:
                break
        self.rows += len(block.rows)
        if self.rows > MAX_ROWS:
            raise refusal(f"The file has more than {MAX_ROWS:,} rows. Split it over several connections.")
        return block if block.rows else None

    def _find_delimiter(self, text: IO[str], options: UploadOptions) -> Iterator[str]:
        # Files that were joined end to end have a byte order mark before each header.
        lines = (line.removeprefix("\ufeff") for line in iter(lambda: text.readline(MAX_ROW_LENGTH + 1), ""))
        head, length = [next(lines, "")], 0
        while length < _SAMPLE_LENGTH and (line := next(lines, "")):
            head.append(line)
            length += len(line)
        if named := _SEP_LINE.fullmatch(head[0]):
            head[0] = "\n"
        self.delimiter = options.delimiter or (named[1] if named else _detect("".join(head)))
        return chain(head, lines)

    def _checked(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._line += 1
            self._row_length += len(line)
            if "\0" in line:
                raise refusal(
                    f"Line {self._line} holds a NUL, or bytes that are not {self._encoding} text. "
                    "The file is binary or damaged. Save it as UTF-8 CSV, or name its ?encoding=."
                )
            if self._row_length > MAX_ROW_LENGTH:
                raise refusal(f"The row at line {self._line} is longer than {MAX_ROW_LENGTH:,} characters.")
            yield line

    def _parse(self, lines: Iterator[str]) -> Iterator[Row]:
        reader = csv.reader(
            self._checked(lines), delimiter=self.delimiter, strict=True, skipinitialspace=True
        )
        start = 1
        try:
            for cells in reader:
                cells = list(map(str.strip, cells))
                if any(cells):
                    self._block_length += self._row_length
                    yield start, cells
                start, self._row_length = self._line + 1, 0
        except csv.Error as error:
            if "field limit" in str(error):
                cause = f"a cell of more than {csv.field_size_limit():,} characters, or a quote left open"
            else:
                cause = 'a quote that is left open or followed by text. Inside quotes, write a quote as ""'
            raise refusal(f"The row at line {start} has {cause}.") from None

    def _find_header(self, header_line: int | None) -> Row:
        sample = list(islice((row for row in self._rows if row[0] >= (header_line or 0)), _SAMPLE_ROWS))
        if not sample:
            raise refusal("The file is empty, or has nothing where its header should be.")
        filled = [len(cells) - cells.count("") for _, cells in sample]
        usual = max(Counter(filled).items(), key=lambda seen: seen[::-1])[0]
        # A title fills one cell, or two ("Exported", a date) above a table that is much wider.
        title = 0 if header_line or usual == 1 else 1 if usual < 5 else 2
        place = next(place for place, count in enumerate(filled) if count > title)
        self._rows = chain(sample[place + 1 :], self._rows)
        return sample[place]

    def _name_columns(self) -> list[str]:
        where = f"The header at line {self.header_line}"
        if len(self._header) > MAX_COLUMNS:
            raise refusal(f"{where} has more than {MAX_COLUMNS:,} columns.")
        places: dict[str, int] = {}
        for place, header in enumerate(self._header, 1):
            if not header:
                continue
            if len(header) > MAX_HEADER_LENGTH or re.search(r"\w@\w", header):
                raise refusal(
                    f"{where} has data where the name of column {place} should be. "
                    "Add a row of names, or say where it is with ?header_line=."
                )
            name = snake_case(header) or f"column_{place}"
            if name in places:
                raise refusal(f"{where} names both columns {places[name]} and {place} `{name}`. Rename one.")
            places[name] = place
        return list(places)

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        width = len(self._header)
        if cells == self._header:
            raise refusal(f"Line {line} repeats the header. Remove it.")
        if any(cells[width:]) or any(self._header[len(cells) :]):
            raise refusal(
                f"The row at line {line} has {len(cells)} cells, but the header at line {self.header_line} "
                f"has {width}. Look for a missing cell, or for a {self.delimiter!r} that needs quotes."
            )
        for place in self._nameless:
            if place < len(cells) and cells[place]:
                raise refusal(
                    f"Column {place + 1} has a value at line {line}, but no name in the header at line "
                    f"{self.header_line}. Give it one."
                )
        return [cell for cell, header in zip(cells, self._header, strict=False) if header]


def _detect(sample: str) -> str:
    # Its import would add a tenth to every process's start, and most never take an upload.
    from clevercsv import Detector

    # The library sees only the layout: its patterns for URLs and numbers take minutes on some cells.
    layout = re.sub(r'(?:"[^"]*"|[^,;\t|\n])++', "x", sample[:_SAMPLE_LENGTH])
    layout = layout.rpartition("\n")[0] or layout
    # A delimiter is in the header too, which the commas of a list or a price are not.
    reach = {mark: sum(mark in line for line in layout.splitlines()) for mark in ",;\t|"}
    candidates = [mark for mark in reach if reach[mark] == max(reach.values())]
    dialect = Detector().detect(layout, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter in candidates else candidates[0]
