"""All output. Users' text reaches the terminal as text, never as markup or a control sequence."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

# Controls, line separators and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = {
    "red": ("broken", "failing", "failed", "rejected", "open"),
    "yellow": ("held", "warning", "partial", "stopped"),
    "green": ("healthy", "succeeded", "delivered"),
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}
_UNWRAPPED = 1_000_000


def plain(value: object, stream: TextIO | None = None) -> str:
    text = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], "-" if value is None else str(value))
    encoding = (stream or sys.stdout).encoding
    return text.encode(encoding, "backslashreplace").decode(encoding)


def line(text: str = "") -> None:
    print(plain(text), flush=True)


def note(text: str) -> None:
    print(plain(text, sys.stderr), file=sys.stderr)


def document(value: object) -> None:
    print(json.dumps(value, indent=2))


def answer(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """A command's result: the document for a script, or the lines for a person."""
    if as_json:
        document(value)
    else:
        for text in lines:
            line(text)


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNWRAPPED


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """The first column is coloured where it is a status. In a pipe, each row is one line."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(heading, overflow="fold", no_wrap=heading == "Id") for heading in headings]
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        first, *rest = map(plain, row)
        grid.add_row(Text(first, _STYLES.get(first, "")), *map(Text, rest))
    if not grid.row_count:
        line(empty)
        return
    console = Console(width=width())
    with console.capture() as drawn:
        console.print(grid)
    for text in drawn.get().splitlines():
        print(text.rstrip())


def listing(
    as_json: bool, items: object, headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str
) -> None:
    """A command's list: the items for a script, or a table for a person."""
    if as_json:
        document(items)
    else:
        table(headings, rows, empty)


def moment(stamp: str | None) -> str | None:
    return stamp and datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M")


def counts(counted: Mapping[str, int | None]) -> str:
    records = {name: count for name, count in counted.items() if name not in ("vendor_calls", "total")}
    return ", ".join(f"{count:,} {name}" for name, count in records.items() if count) or "nothing read"


def run_remark(run: Mapping[str, Any]) -> str | None:
    if cause := run["hold"] or run["error"]:
        return str(cause["message"])
    if run["wait_reason"]:
        return f"Waits until {moment(run['wait_until'])}: {run['wait_reason']}"
    return "Another run was in progress." if run["status"] == "skipped" else None


def report(run: Mapping[str, Any]) -> Iterator[str]:
    """How a run ended, and what it counted or is held for."""
    yield f"Run {run['id']} {run['status']}: {counts(run['counts'])}."
    if remark := run_remark(run):
        yield remark
    if plan := run["plan"] if run["status"] == "succeeded" else None:
        yield "Nothing was written. It would:"
        for change in ("add", "change", "remove", "block", "unblock", "rename"):
            examples = ", ".join(plan["examples"].get(change, ()))
            yield f"  {change} {plan[change]:,}" + (f", such as {examples}" if examples else "")
    if run["audit"]:
        yield f"At the destination: {counts(run['audit'])}."
    yield from findings(run["warnings"])
    if run["status"] == "held":
        for change, ids in run["hold"]["examples"].items():
            yield from [f"It would {change} these, among others: {', '.join(ids)}."] if ids else []
        yield f"Use `syncward approve {run['id']}`, or `syncward cancel` with that id."


def findings(found: Iterable[Mapping[str, Any]]) -> list[str]:
    return [f"{'Blocked' if one.get('blocking') else 'Warning'}: {one['message']}" for one in found]
