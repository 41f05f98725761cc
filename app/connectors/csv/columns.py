"""Decides each column's type, from every cell in the file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from app.connectors.csv.cells import CANDIDATE, FLOATED, MANGLED, readings
from app.connectors.csv.stored import refusal
from app.contract import FieldType, UploadOptions
from app.contract.upload import UploadedColumn

KINDS = {"integer": "number", "decimal": "number", "datetime": "date"}
WANTED = {"boolean": "yes or no", "number": "a number", "date": "a date"}
_SPELLINGS = {"number": ("point", "comma"), "date": ("dmy", "mdy")}
_OPTIONS = {
    "number": "?decimal=point (1,234.5) or ?decimal=comma (1.234,5)",
    "date": "?dates=dmy (day first) or ?dates=mdy (month first)",
}
_CONSENT = re.compile(r"accept|consent|subscri|opt_?(in|out)|opted|marketing|newsletter")
# Names of things that only look like numbers, and of the country NO, the language ja and the gender F.
_LABEL = re.compile(
    r"""(^|_)(id|ids|key|zip|zipcode|postcode|postalcode|plz|code|phone|telephone|tel|mobile|sms|fax|sku|ean|upc
    |gtin|isbn|barcode|iban|ref|reference|number|no|name|country|lang|language|locale|gender|sex
    |address\d?|note|tags)(_\d)?$""",
    re.VERBOSE,
)
# The share of cells from which a column is taken to be numbers or dates with a few mistakes.
_MOSTLY = 0.8


@dataclass
class Tally:
    """One column's cells, counted by their `readings`."""

    name: str
    header: str
    # What the upload says that it is, or else what it was in the file before.
    kind: str | None
    filled: int = 0
    all_floated: bool = True
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)
    first_lines: dict[tuple[str, ...], int] = field(default_factory=dict)

    @property
    def is_label(self) -> bool:
        return bool(_LABEL.search(self.name)) and not _CONSENT.search(self.name)

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        distinct = Counter(cells)
        self.filled += len(cells) - distinct.pop("", 0)
        self.all_floated = self.all_floated and all(map(FLOATED.fullmatch, distinct))
        text_anyway = self.is_label and self.kind in (None, "text")
        for cell in filter(MANGLED.fullmatch if text_anyway else CANDIDATE.match, distinct):
            found = readings(cell)
            self.counts[found] += distinct[cell]
            if found not in self.first_lines:
                self.first_lines[found] = lines[cells.index(cell)]

    def count(self, *marks: str) -> int:
        return sum(count for found, count in self.counts.items() if set(marks) <= set(found))

    def line(self, *marks: str) -> int:
        return min(line for found, line in self.first_lines.items() if set(marks) <= set(found))

    def apparent_kind(self) -> str:
        values = self.filled - self.count("blank")
        if not values or self.is_label:
            return "text"
        # As text, a consent column would be nobody's consent. So odd cells cost only their own rows.
        if _CONSENT.search(self.name) and (
            2 * self.count("boolean") >= values or self.count("boolean") + self.count("bit") == values
        ):
            return "boolean"
        # With no T and among other values, F is a gender or a grade.
        if 2 * self.count("boolean") > values and (self.count("t") or self.count("f") in (0, values)):
            return "boolean"
        if self.count("number") >= _MOSTLY * values and not self.count("code"):
            return "number"
        return "date" if self.count("date") >= _MOSTLY * values else "text"


def decide(tallies: list[Tally], options: UploadOptions) -> tuple[list[UploadedColumn], list[str]]:
    """The columns, and what their uploader should know of them."""
    kinds = {tally.name: tally.kind or tally.apparent_kind() for tally in tallies}
    given = {"number": options.decimal, "date": options.dates}
    columns, notes = [], []
    for tally in tallies:
        kind = kinds[tally.name]
        _refuse_losses(tally, kind, options)
        spelling = None
        if kind in _SPELLINGS:
            alike = [other for other in tallies if kinds[other.name] == kind]
            spelling = given[kind] or _spelling(tally, kind, alike)
        column = UploadedColumn(
            tally.name,
            tally.header,
            _type(tally, kind, spelling),
            spelling,
            tally.filled,
            _unfit(tally, kind, spelling),
        )
        if 2 * column.unfit > column.filled:
            raise refusal(
                f"Column `{column.name}` should hold {WANTED[kind]}, but {column.unfit:,} of its "
                f"{column.filled:,} values do not, and rules that rely on that would go wrong. "
                f"If it has changed on purpose, upload with ?types={column.name}:auto."
            )
        columns.append(column)
        notes += advice(column)
        if kind == "text" and tally.apparent_kind() != kind and tally.name not in options.types:
            notes.append(f"`{tally.name}` stays text, as it was. ?types={tally.name}:auto would change that.")
        if kind == "date" and tally.count("local"):
            notes.append(
                f"Times in `{tally.name}` without a zone are read as {options.timezone} (?timezone=)."
            )
    return columns, notes


def advice(column: UploadedColumn) -> list[str]:
    if not column.unfit:
        return []
    return [
        f"In `{column.name}`, {column.unfit:,} of {column.filled:,} values cannot be read as "
        f"{WANTED[KINDS.get(column.type, column.type)]}. A rule that uses the column rejects those rows. "
        f"Correct them, or upload with ?types={column.name}:text."
    ]


def _refuse_losses(tally: Tally, kind: str, options: UploadOptions) -> None:
    if options.types.get(tally.name) == "text":
        return
    as_it_is = f"or keep the column as it is with ?types={tally.name}:text."
    if tally.count("mangled") and kind == "text":
        raise refusal(
            f"Column `{tally.name}` has a value like 7.4E+12 at line {tally.line('mangled')}: a spreadsheet "
            f"has rounded a long number. Export the file again without saving it from one, {as_it_is}"
        )
    if tally.is_label and tally.filled and tally.all_floated and kind == "text":
        raise refusal(
            f"Every value in column `{tally.name}` ends in .0, so a program has taken it for numbers. "
            f"Export it as text, {as_it_is}"
        )
    if tally.count("century") and kind == "date":
        raise refusal(
            f"Column `{tally.name}` has a year of two digits at line {tally.line('century')}, which could "
            f"be in either century. Write years with four digits, {as_it_is}"
        )


def _spelling(tally: Tally, kind: str, alike: list[Tally]) -> str:
    """The one that its own cells prove, or else the one that the file's other columns prove."""
    first, second = _SPELLINGS[kind]
    for witnesses in ([tally], alike):
        proofs = {
            spelling: sum(one.count(kind, spelling) - one.count(first, second) for one in witnesses)
            for spelling in (first, second)
        }
        if not tally.count(kind, "ambiguous") or list(proofs.values()).count(0) == 1:
            return max(proofs, key=proofs.__getitem__)
        if all(proofs.values()):
            break
    raise refusal(
        f"Column `{tally.name}` has {WANTED[kind]} at line {tally.line(kind, 'ambiguous')} that can be read "
        f"in two ways, and the file does not show which is meant. Upload with {_OPTIONS[kind]}."
    )


def _type(tally: Tally, kind: str, spelling: str | None) -> FieldType:
    if kind == "number":
        return "decimal" if tally.count(f"{spelling} fraction") else "integer"
    if kind == "date":
        return "datetime" if tally.count("time") else "date"
    return "boolean" if kind == "boolean" else "text"


def _unfit(tally: Tally, kind: str, spelling: str | None) -> int:
    if kind == "text":
        return 0
    fitting = tally.count(kind, spelling) if spelling else tally.count(kind) + tally.count("bit")
    return tally.filled - tally.count("blank") - fitting
