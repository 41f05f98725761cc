"""Decides each column's type, from every cell in the file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from app.connectors.csv.cells import CANDIDATE, FLOATED, MANGLED, readings
from app.connectors.csv.stored import refusal
from app.contract import FieldType, UploadOptions
from app.contract.upload import Upload, UploadedColumn

KINDS = {"integer": "number", "decimal": "number", "datetime": "date"}
WANTED = {"boolean": "yes or no", "number": "a number", "date": "a date"}
_SPELLINGS = {"number": ("point", "comma"), "date": ("dmy", "mdy")}
# The option of an upload that settles a spelling, and its values.
_OPTIONS = {
    "number": ("decimal", "point (1,234.5) or comma (1.234,5)"),
    "date": ("dates", "dmy (day first) or mdy (month first)"),
}
_CONSENT = re.compile(r"accept|consent|subscri|opt_?(in|out)|opted|marketing|newsletter")
# Digits under these names identify something. Some destinations take JSON, where they must not be numbers.
_LABEL = re.compile(r"(^|_)(id|key|number|(zip|post|postal|bar)?code|zip|phone|mobile|sku|name)(_\d)?$")
# Under these names NO is a country, ja a language and F a gender.
_CODES = re.compile(r"country|land|lang|locale|gender|sex")
_DIGIT = re.compile(r"\d")
# The share of cells from which a column is taken to be numbers or dates with a few mistakes.
_MOSTLY = 0.8


@dataclass
class Tally:
    """One column's cells, counted by their `readings`."""

    name: str
    header: str
    # What the upload says that it is, or else what it was in the file before.
    kind: str | None
    # Whether an upload named that kind, and whether the file before had fractions in this column.
    declared: bool = False
    had_fractions: bool = False
    filled: int = 0
    # Among numbers, it has digits that are no number, such as (202) 555-0129 or SW1A 1AA.
    has_other_digits: bool = False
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
        numbers = set()
        for cell in filter(MANGLED.fullmatch if text_anyway else CANDIDATE.match, distinct):
            found = readings(cell)
            if "number" in found:
                numbers.add(cell)
            self.counts[found] += distinct[cell]
            if found not in self.first_lines:
                self.first_lines[found] = lines[cells.index(cell)]
        if numbers and not self.has_other_digits:
            self.has_other_digits = any(map(_DIGIT.search, distinct.keys() - numbers))

    def count(self, *marks: str) -> int:
        return sum(count for found, count in self.counts.items() if set(marks) <= set(found))

    def line(self, *marks: str) -> int:
        return min(line for found, line in self.first_lines.items() if set(marks) <= set(found))

    @property
    def values(self) -> int:
        return self.filled - self.count("blank")

    def apparent_kind(self) -> str:
        if not self.values or self.is_label:
            return "text"
        if self._is_boolean():
            return "boolean"
        is_codes = self.count("code") or (self.has_other_digits and not self._has_fractions())
        if self.count("number") >= _MOSTLY * self.values and not is_codes:
            return "number"
        return "date" if self.count("date") >= _MOSTLY * self.values else "text"

    def _has_fractions(self) -> bool:
        return bool(self.count("point fraction") or self.count("comma fraction"))

    def _is_boolean(self) -> bool:
        words, bits = self.count("boolean"), self.count("bit")
        # As text, a consent column would be nobody's consent. So odd cells cost only their own rows.
        if _CONSENT.search(self.name):
            return 2 * (words + (bits if bits == self.count("number") else 0)) >= self.values
        if words > self.count("boolean", "or code"):
            return 2 * words > self.values
        return words == self.values and not self.count("blank", "or code") and not _CODES.search(self.name)


def decide(tallies: list[Tally], options: UploadOptions) -> tuple[list[UploadedColumn], list[str]]:
    """The columns, and what their uploader should know of them."""
    kinds = {tally.name: tally.kind or tally.apparent_kind() for tally in tallies}
    given = {"number": options.decimal, "date": options.dates}
    columns, notes = [], []
    for tally in tallies:
        kind = kinds[tally.name]
        _refuse_losses(tally, kind)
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
            tally.declared,
            undecided=not (tally.kind or tally.values),
        )
        # While any value fits, the file is taken: it may hold opt-outs.
        if column.unfit and column.unfit == tally.values:
            raise refusal(
                f"Column `{column.name}` should hold {WANTED[kind]}, but none of its values does, and rules "
                f"that rely on that would go wrong. If it has changed on purpose, "
                f"{_retype(column.name, 'auto')}.",
                "types",
            )
        columns.append(column)
        notes += advice(column)
        if kind == "text" and tally.apparent_kind() != kind and not tally.declared:
            notes.append(
                f"`{tally.name}` stays text, as it was. To change that, {_retype(tally.name, 'auto')}."
            )
        if kind == "date" and tally.count("local"):
            notes.append(
                f"Times in `{tally.name}` without a zone are read in "
                f"the upload's `timezone`, {options.timezone}."
            )
    return columns, notes


def is_misread(column: UploadedColumn, file: Upload) -> bool:
    """Version 0.1 took the countries NO, NO, SE for booleans."""
    is_old_guess = not file.uploaded_at and column.type == "boolean" and column.unfit > 0
    return is_old_guess and bool(_CODES.search(column.name))


def _retype(name: str, kind: str) -> str:
    return f"set the upload's `types` to {name}:{kind}"


def advice(column: UploadedColumn) -> list[str]:
    if not column.unfit:
        return []
    wanted = WANTED[KINDS.get(column.type, column.type)]
    effect = (
        "A rule that uses the column rejects those rows"
        if column.declared
        else f"They stay as typed, and a rule that needs {wanted} there rejects their rows"
    )
    return [
        f"In `{column.name}`, {column.unfit:,} of {column.filled:,} values cannot be read as {wanted}. "
        f"{effect}. Correct them, or {_retype(column.name, 'text')}."
    ]


def _refuse_losses(tally: Tally, kind: str) -> None:
    if tally.declared and kind == "text":
        return
    as_it_is = f"or {_retype(tally.name, 'text')} to keep the column as it is."
    if tally.count("mangled") and kind == "text":
        raise refusal(
            f"Column `{tally.name}` has a value like 7.4E+12 at line {tally.line('mangled')}: a spreadsheet "
            f"has rounded a long number. Export the file again without saving it from one, {as_it_is}",
            "types",
        )
    if tally.is_label and tally.filled and tally.all_floated and kind == "text":
        raise refusal(
            f"Every value in column `{tally.name}` ends in .0, so a program has taken it for numbers. "
            f"Export it as text, {as_it_is}",
            "types",
        )
    if tally.count("century") and kind == "date":
        raise refusal(
            f"Column `{tally.name}` has a year of two digits at line {tally.line('century')}, which could "
            f"be in either century. Write years with four digits, {as_it_is}",
            "types",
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
    option, choices = _OPTIONS[kind]
    raise refusal(
        f"Column `{tally.name}` has {WANTED[kind]} at line {tally.line(kind, 'ambiguous')} that can be read "
        f"in two ways, and the file does not show which is meant. "
        f"Set the upload's `{option}` to {choices}.",
        option,
    )


def _type(tally: Tally, kind: str, spelling: str | None) -> FieldType:
    if kind == "number":
        return "decimal" if tally.had_fractions or tally.count(f"{spelling} fraction") else "integer"
    if kind == "date":
        return "datetime" if tally.count("time") else "date"
    return "boolean" if kind == "boolean" else "text"


def _unfit(tally: Tally, kind: str, spelling: str | None) -> int:
    if kind == "text":
        return 0
    fitting = tally.count(kind, spelling) if spelling else tally.count(kind) + tally.count("bit")
    return tally.values - fitting - (tally.count("code") if kind == "number" else 0)
