"""A bar chart of the workloads that were run beside a peer."""

from collections.abc import Iterable, Iterator
from html import escape

from benchmarks.results import Result
from benchmarks.tables import number
from benchmarks.workload import US
from benchmarks.workloads import WORKLOADS

_WIDTH, _LEFT, _LONGEST, _LINE = 720, 100, 540, 24
_OURS, _THEIRS, _INK = "#1f6feb", "#8c959f", "#1f2328"


def _lines(result: Result) -> Iterator[str]:
    yield f'<text x="16" y="16" font-weight="bold">{escape(WORKLOADS[result.name].title)}</text>'
    times = {subject: result.medians[subject]["seconds"] for subject in (US, *result.peers)}
    for subject, seconds in times.items():
        width, colour = _LONGEST * seconds / max(times.values()), _OURS if subject == US else _THEIRS
        yield (
            f'<text x="16" y="15">{subject}</text>'
            f'<rect x="{_LEFT}" y="2" width="{width:.0f}" height="17" fill="{colour}"/>'
            f'<text x="{_LEFT + width + 8:.0f}" y="15">{number(seconds)} s</text>'
        )


def chart(results: Iterable[Result]) -> str:
    lines = ['<text x="16" y="16">Shorter is faster. Each workload has a scale of its own.</text>']
    lines += [line for result in results if result.peers for line in _lines(result)]
    height = _LINE * (len(lines) + 1)
    placed = (f'<g transform="translate(0 {_LINE * n + 10})">{line}</g>\n' for n, line in enumerate(lines))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="14" fill="{_INK}">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{"".join(placed)}</svg>\n'
    )
