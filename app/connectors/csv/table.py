"""Finds the table in a text: its delimiter, its header, and rows that all fit the header."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import IO

from app.connectors.csv.stored import Block, refusal
from app.contract import UploadOptions
from app.contract.fields import trimmed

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
# No column has such a name: an address, a number or a date.
_DATA = re.compile(r"\w@\w|^[\W\d]*\d[\W\d]*$")
_CHARACTERS_SHOWN = 20
_SHORT = "has fewer cells than the header, so its last ones are read as empty"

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
        self._has_line_end = True
        self._characters: dict[str, None] = {}
        # For each note that is due, the first line that it is about, and how many there are.
        self._oddities: dict[str, tuple[int, int]] = {}
        rows = self._parse(self._find_delimiter(text, options))
        (self.header_line, self._header), sample = _find_header(rows, options.header_line)
        # A column without a name is left out if it is empty: spreadsheets pad their rows so.
        self._places = [
            place
            for place, header in enumerate(self._header)
            if header or any(cells[place : place + 1] not in ([], [""]) for _, cells in sample)
        ]
        self._left_out = sorted(set(range(len(self._header))) - set(self._places))
        self.headers = [self._header[place] for place in self._places]
        self.names = self._name_columns()
        self._rows = self._fitted(chain(sample, rows))

    def next_block(self) -> Block | None:
        block, self._block_length = Block([], []), 0
        for line, cells in self._rows:
            block.lines.append(line)
            block.rows.append(cells)
            if self._block_length > _BLOCK_LENGTH:
                break
        self.rows += len(block.rows)
        if self.rows > MAX_ROWS:
            raise refusal(f"The file has more than {MAX_ROWS:,} rows. Split it over several connections.")
        return block if block.rows else None

    def notes(self) -> list[str]:
        notes = [
            f"Line {line}{f', like {lines - 1:,} more,' if lines > 1 else ''} {note}."
            for note, (line, lines) in self._oddities.items()
        ]
        if self._characters:
            shown = " ".join(islice(self._characters, _CHARACTERS_SHOWN))
            notes.append(
                f"Read as {self._encoding}, the file has the characters {shown}. "
                "If any is wrong, upload it again and name its `encoding`, or save it as UTF-8."
            )
        return notes

    def _note(self, line: int, note: str) -> None:
        first, lines = self._oddities.get(note, (line, 0))
        self._oddities[note] = first, lines + 1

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
        mark, is_unicode = re.escape(self.delimiter), self._encoding.lower().startswith("utf")
        quoted_cell = re.compile(rf'(?<![^{mark}])( *+"(?:[^"]|"")*+"?)(?: ++(?={mark}|$))?')
        for line in lines:
            self._line += 1
            is_in_quotes = self._row_length > 0
            self._row_length += len(line)
            self._has_line_end = line.endswith("\n")
            if "\0" in line:
                raise refusal(
                    f"Line {self._line} holds a NUL, or bytes that are not {self._encoding} text. "
                    "The file is binary or damaged. Save it as UTF-8 CSV, or name its `encoding`.",
                    "encoding",
                )
            if self._row_length > MAX_ROW_LENGTH:
                raise refusal(f"The row at line {self._line} is longer than {MAX_ROW_LENGTH:,} characters.")
            if not line.isascii() and len(self._characters) < _CHARACTERS_SHOWN and not is_unicode:
                self._characters |= dict.fromkeys(one for one in line if not one.isascii())
            if '" ' in line:
                # Python's reader takes spaces before an opening quote, but none after a closing one.
                line = quoted_cell.sub(r"\1", '"' * is_in_quotes + line)[is_in_quotes:]
            yield line

    def _parse(self, lines: Iterator[str]) -> Iterator[Row]:
        reader = csv.reader(
            self._checked(lines), delimiter=self.delimiter, strict=True, skipinitialspace=True
        )
        start = 1
        try:
            for cells in reader:
                cells = [cell.strip() if cell.isascii() else trimmed(cell) for cell in cells]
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

    def _name_columns(self) -> list[str]:
        where = f"The header at line {self.header_line}"
        if len(self._header) > MAX_COLUMNS:
            raise refusal(f"{where} has more than {MAX_COLUMNS:,} columns.")
        wanted = []
        for place, header in zip(self._places, self.headers, strict=True):
            if len(header) > MAX_HEADER_LENGTH or re.search(r"\w@\w", header):
                raise refusal(
                    f"{where} has data where the name of column {place + 1} should be. "
                    "Add a row of names, or set the upload's `header_line` to where it is.",
                    "header_line",
                )
            wanted.append(snake_case(header) or f"column_{place + 1}")
        names: dict[str, None] = {}
        for name in wanted:
            if name in names:
                free = (f"{name}_{number}" for number in count(2))
                name, first = next(one for one in free if one not in names and one not in wanted), name
                self._note(self.header_line, f"names another column `{first}`, which is read as `{name}`")
            names[name] = None
        return list(names)

    def _fitted(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Each row with one cell for each column."""
        width = len(self._header)
        # Rows of a single cell under a wide header. If no other row follows, they are a footer.
        lone: list[Row] = []
        for line, cells in rows:
            if cells == self._header:
                self._note(line, "repeats the header, and is skipped")
            elif len(cells) == 1 and width > 2 and len(lone) < _SAMPLE_ROWS:
                lone.append((line, cells))
            else:
                while lone:
                    yield self._fit(*lone.pop(0))
                yield (line, cells) if len(cells) == width and not self._left_out else self._fit(line, cells)
        for line, cells in lone:
            if line == self._line and not self._has_line_end and " " not in cells[0]:
                yield self._fit(line, cells)
                continue
            self._note(line, "has a single cell below the table, and is skipped")

    def _fit(self, line: int, cells: list[str]) -> Row:
        width, missing = len(self._header), sum(place >= len(cells) for place in self._places)
        sizes = f"The row at line {line} has {len(cells)} cells, but the header has {width}."
        if any(cells[width:]):
            raise refusal(f"{sizes} Look for a {self.delimiter!r} that needs quotes.")
        if missing > 1 and line == self._line and not self._has_line_end and _SHORT not in self._oddities:
            raise refusal(f"{sizes} The file ends there, so it seems to be cut off. Export it again.")
        if missing:
            self._note(line, _SHORT)
        cells = cells + [""] * (width - len(cells))
        for place in self._left_out:
            if cells[place]:
                raise refusal(
                    f"Column {place + 1} has a value at line {line}, but no name in the header at line "
                    f"{self.header_line}. Give it one."
                )
        return line, [cells[place] for place in self._places]


def _find_header(rows: Iterator[Row], header_line: int | None) -> tuple[Row, list[Row]]:
    """The header, and the rows below it that were read to find it."""
    sample = list(islice((row for row in rows if row[0] >= (header_line or 0)), _SAMPLE_ROWS))
    if not sample:
        raise refusal("The file is empty, or has nothing where its header should be.")
    if header_line:
        return sample[0], sample[1:]
    filled = [len(cells) - cells.count("") for _, cells in sample]
    # A data frame writes its index under no name.
    filled[0] += sample[0][1][0] == "" and all(sample[0][1][1:])
    usual = max(Counter(filled).items(), key=lambda seen: seen[::-1])[0]
    # A title fills one cell, or two ("Exported", a date) above a table that is much wider.
    title = 0 if usual == 1 else 1 if usual < 5 else 2
    place = next(place for place, cells in enumerate(filled) if cells > title)
    # A longer title shows by the row under it, which is wider and holds nothing but names.
    for below, (_, cells) in enumerate(sample[place + 1 :], place + 1):
        if filled[below] > filled[place]:
            has_data = any(_DATA.search(cell) for _, row in sample[below + 1 :] for cell in row)
            if has_data and not any(map(_DATA.search, cells)) and not any(sample[place][1][filled[place] :]):
                place = below
            break
    return sample[place], sample[place + 1 :]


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
