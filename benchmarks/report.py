"""Puts each workload's newest full-size result into docs/performance.md and its chart."""

import argparse
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks import results, tables
from benchmarks.chart import chart
from benchmarks.results import OUTPUT, ROOT, Result
from benchmarks.workloads import WORKLOADS

# What the page was made from, so that measuring one workload again keeps the others' figures.
PUBLISHED = ROOT / "benchmarks" / "published.json"
CHART = Path("images", "performance.svg")


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header, *rows = tables.without_empty_columns(header, rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _heading(result: Result) -> str:
    return f"{result.name}: {WORKLOADS[result.name].title}"


def _targets(found: list[Result]) -> str:
    rows = [
        ("" if place else _heading(result), *row)
        for result in found
        for place, row in enumerate(tables.target_rows(result))
    ]
    picture = f"![Seconds taken, beside dlt and drt]({CHART.as_posix()})\n\n"
    table = _markdown(("Workload", *tables.TARGETS), rows) if rows else ""
    return picture * any(result.peers for result in found) + table


def _hardware(found: list[Result]) -> str:
    machines = "; ".join(sorted({result.machine for result in found}))
    days = ", ".join(sorted({result.taken_at[:10] for result in found}))
    peers = " and ".join(sorted({" ".join(peer) for result in found for peer in result.peers.items()}))
    return f"Measured on {days} on {machines}{peers and f', beside {peers}'}."


def _details(found: list[Result]) -> str:
    return "\n\n".join(
        f"<details><summary>{_heading(result)}</summary>\n\n"
        f"{_markdown(tables.FIGURES, tables.figure_rows(result))}\n\n</details>"
        for result in found
    )


def render(found: list[Result], docs: Path) -> None:
    page = docs / "performance.md"
    text = page.read_text()
    for name, make in {"targets": _targets, "hardware": _hardware, "details": _details}.items():
        start, end = f"<!-- generated: {name} -->", "<!-- end -->"
        if not (place := re.search(f"{start}.*?{end}", text, re.DOTALL)):
            sys.exit(f"{page} lacks the lines {start} and {end}. Nothing was changed.")
        text = text.replace(place[0], f"{start}\n\n{make(found)}\n\n{end}")
    page.write_text(text)
    (docs / CHART).parent.mkdir(exist_ok=True)
    (docs / CHART).write_text(chart(found))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=f"default: all in {OUTPUT.relative_to(ROOT)}")
    paths = parser.parse_args().files or sorted(OUTPUT.glob("*.json"))
    newest = results.merge([PUBLISHED, *paths] if PUBLISHED.exists() else paths)
    if not (found := [newest[name] for name in WORKLOADS if name in newest]):
        sys.exit("There is no full-size result yet. Run `make bench` first.")
    results.save(PUBLISHED, found)
    render(found, ROOT / "docs")
    for name in WORKLOADS:
        result = newest.get(name)
        print(f"{name:18}{f'{result.taken_at} at {result.commit}' if result else 'not measured'}")


if __name__ == "__main__":
    main()
