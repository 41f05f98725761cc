"""What one cell can be read as, and its value once its column's type is known."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any

from app.connectors.csv.table import unmarked
from app.contract.fields import Moment, as_written
from app.contract.upload import UploadedColumn
from app.kit.values import BOOLEAN_WORDS

# These are also countries, languages, genders or initials.
_ALSO_CODES = {"no", "ja", "si", "f", "n", "j", "sim"}
_BLANKS = {"n/a", "#n/a", "na", "null", "none", "nan", "-", "–", "—", "\\n"}
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september"]
_MONTHS += ["october", "november", "december"]
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS, 1) for end in (3, 4, 9)}

# What a spreadsheet leaves of a long number: its last digits are gone.
MANGLED = re.compile(r"\d(?:[.,]\d+)?[Ee]\+(?:09|[1-9]\d)")
# What a data frame makes of an id.
FLOATED = re.compile(r"\d+\.0")
# Any cell that may be more than text. It is there for speed.
CANDIDATE = re.compile(
    r"""(?=.{1,45}$) (?: ['=$€£¥+−(.,-]* \s? ["]? [$€£¥]? \d | (?:%s)$ | [a-z]{3,9}\.?\ \d\d?,?\ \d )"""  # noqa: UP031
    % "|".join(map(re.escape, [*BOOLEAN_WORDS, *_BLANKS])),
    re.IGNORECASE | re.VERBOSE,
)
# Digits whose spelling matters: marked as text, with a leading zero or plus, or too many for a quantity.
_CODE = re.compile(r"""(?:'[+(]?|="\+?|\+|0)\d[\d ()"-]*|\d{16,}""")
_PLAIN = re.compile(r"-?(?:0|[1-9]\d{0,14})", re.ASCII)
# Most fractions, for speed. Three digits after the point could be a group of thousands.
_PLAIN_FRACTION = re.compile(rf"{_PLAIN.pattern}\.(?:\d\d?|\d{{4,}})", re.ASCII)
_PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_DECORATION = str.maketrans("−\xa0\u202f’'", "-    ", "$€£¥")
_NUMBERS = {
    spelling: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{group} ]\d{{3}})+)"
        rf"(?:[{mark}]\d+)?(?:[Ee][-+]?\d\d?)?",
        re.ASCII,
    )
    for spelling, mark, group in (("point", ".", ","), ("comma", ",", "."))
}
_FRACTIONS = {"point": re.compile("[.Ee]"), "comma": re.compile("[,Ee]")}
_MOMENT = re.compile(
    r"""
    (?P<a>\d{4}|\d\d?|[a-z]{3,9}) (?P<mark>[./ -])\ ? (?P<b>\d\d?|[a-z]{3,9})
    (?:[./-]\ ?|,?\ ) (?P<c>\d{4}|\d\d?)
    (?: (?:T|,?\ ) (?P<hour>\d\d?) (?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) \ ?(?P<half>[ap]m)?
        \ ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)? )?
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


def readings(cell: str) -> tuple[str, ...]:
    """Its kind, and then how it can be read. Plain text has none."""
    if _PLAIN_FRACTION.fullmatch(cell):
        return ("number", "point", "point fraction")
    word = cell.lower()
    if word in _BLANKS:
        return ("blank", "or code") if word == "na" else ("blank",)
    if word in _ALSO_CODES:
        return ("boolean", "or code")
    if word in BOOLEAN_WORDS:
        return ("number", "point", "comma", "bit") if word in "01" else ("boolean",)
    if _PLAIN.fullmatch(cell):
        return ("number", "point", "comma")
    if MANGLED.fullmatch(cell):
        return ("mangled",)
    if found := _MOMENT.fullmatch(cell):
        moments = {}
        for order in ("dmy", "mdy"):
            with suppress(ValueError):
                moments[order] = _moment(found, order, None)
        if moments:
            marks = {
                "ambiguous": len(set(moments.values())) > 1,
                "time": found["hour"],
                "local": found["hour"] and not found["zone"],
                "century": len(found["a"]) != 4 and len(found["c"]) != 4,
            }
            return ("date", *moments, *(mark for mark, holds in marks.items() if holds))
    if _CODE.fullmatch(cell):
        return ("code",)
    bare = _bare(cell)
    fitting = [spelling for spelling, number in _NUMBERS.items() if number.fullmatch(bare)]
    if not fitting:
        return ()
    ambiguous = len(fitting) == 2 and ("." in bare or "," in bare)
    fractions = [f"{spelling} fraction" for spelling in fitting if _FRACTIONS[spelling].search(bare)]
    return ("number", *fitting, *fractions, *(["ambiguous"] if ambiguous else []))


def converter(column: UploadedColumn, zone: tzinfo, *, keeps_codes: bool) -> Callable[[str], Any]:
    """For cells that are not empty. It raises ValueError on one that is not of the column's type.

    With `keeps_codes`, digits such as 01001 stay text in a column of numbers.
    """

    def boolean(cell: str) -> bool:
        if cell.lower() not in BOOLEAN_WORDS:
            raise ValueError
        return BOOLEAN_WORDS[cell.lower()]

    def number(cell: str) -> int | Decimal | str:
        if _PLAIN.fullmatch(cell):
            return int(cell) if column.type == "integer" else Decimal(cell)
        if spelling == "point" and column.type == "decimal" and _PLAIN_FRACTION.fullmatch(cell):
            return Decimal(cell)
        if keeps_codes and _CODE.fullmatch(cell):
            return unmarked(cell)
        bare = _bare(unmarked(cell))
        if len(bare) > 45 or MANGLED.fullmatch(cell) or not _NUMBERS[spelling].fullmatch(bare):
            raise ValueError
        bare = bare.replace(".", "").replace(",", ".") if spelling == "comma" else bare.replace(",", "")
        value = Decimal(bare.replace(" ", ""))
        return int(value) if column.type == "integer" and abs(value) < 2**63 else value

    def moment(cell: str) -> date:
        if column.type == "date" and _PLAIN_DATE.fullmatch(cell):
            return date.fromisoformat(cell)
        found = _MOMENT.fullmatch(cell)
        if not found or 4 not in (len(found["a"]), len(found["c"])):
            raise ValueError
        value = _moment(found, spelling, zone)
        return as_written(value).date() if column.type == "date" else value

    spelling = column.spelling or ""
    typed = {"boolean": boolean, "integer": number, "decimal": number, "date": moment, "datetime": moment}
    return typed.get(column.type, unmarked)


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS


def _bare(cell: str) -> str:
    bare = cell.translate(_DECORATION).strip()
    if bare[:1] == "(" and bare[-1] == ")":
        return f"-{bare[1:-1]}"
    return f"-{bare[:-1]}" if bare.endswith("-") else bare


def _moment(found: re.Match[str], order: str, zone: tzinfo | None) -> datetime:
    a, b, c = found.group("a", "b", "c")
    if a.isalpha():
        month, day, year = a, b, c
    elif len(a) == 4:
        year, month, day = a, b, c
    elif b.isalpha() or found["mark"] == "." or order == "dmy":
        day, month, year = a, b, c
    else:
        month, day, year = a, b, c
    when = date(int(year), _MONTH_NUMBERS.get(month.lower()) or int(month), int(day))
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    offset = "Z" if (found["zone"] or "").isalpha() else found["zone"] or ""
    clock = time.fromisoformat(f"{hour:02}{found['rest'] or ':00'}{offset}")
    written = datetime.combine(when, clock, clock.tzinfo or zone or UTC)
    try:
        utc = written.astimezone(UTC)
    except OverflowError:
        raise ValueError from None
    if utc.date() == when:
        return utc
    moment = Moment.combine(utc.date(), utc.timetz())
    moment.written = written
    return moment
