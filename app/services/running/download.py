"""A list of records as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable
from datetime import datetime

from app.services.running.records import Ledger

COLUMNS = ("id", "state", "reason", "at_destination", "drift", "opted_out", "waiting", "run_id", "updated_at")
# Where a cell can begin, also for a spreadsheet that splits at semicolons or tabs, and a formula follows.
_FORMULA = re.compile(r"""^(?=[\t\r\n])|(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def _cell(value: object) -> str:
    if isinstance(value, str):
        return _FORMULA.sub("'", value)
    if isinstance(value, datetime):
        return value.isoformat()
    return "" if value is None else str(value).lower()


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


async def as_csv(ledger: Ledger) -> AsyncIterator[str]:
    columns = (*COLUMNS, "email") if ledger.shows_emails else COLUMNS
    yield _lines([columns])
    async for entries in ledger.everything():
        yield _lines([getattr(entry, name) for name in columns] for entry in entries)
