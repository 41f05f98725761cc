"""A result as rows of text, for the terminal and for the docs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from benchmarks.results import Result
from benchmarks.workload import Target
from benchmarks.workloads import WORKLOADS

_COSTS = {
    "cpu": "CPU s",
    "cpu_database": "Database s",
    "cpu_warehouse": "Source s",
    "cpu_sandbox": "Sandbox s",
}
FIGURES = ("Measured", "Seconds", "Records/s", "Vendor calls", *_COSTS.values(), "Peak MB", "Also")
TARGETS = ("Figure", "Result", "Target", "Met")
_VENDORS = {"calls_shopify": "Shopify", "calls_brevo": "Brevo", "calls_receiver": "HTTP"}
_SHOWN = {"seconds", "records", "memory_mb", *_COSTS, *_VENDORS}


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _with_unit(value: float, unit: str) -> str:
    return number(value) + (unit if unit in ("x", "%", "") else f" {unit}")


def without_empty_columns(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    """The header, then the rows. Nothing at all if there are no rows."""
    return list(zip(*(column for column in zip(header, *rows, strict=True) if any(column[1:])), strict=True))


def figure_rows(result: Result) -> Iterator[tuple[str, ...]]:
    for subject, figures in result.medians.items():
        rate = figures["records"] / figures["seconds"] if figures.get("records", 0) > 1 else None
        calls = (f"{number(figures[key])} {name}" for key, name in _VENDORS.items() if key in figures)
        rest = (f"{key.replace('_', ' ')} {number(figures[key])}" for key in figures if key not in _SHOWN)
        yield (
            subject,
            number(figures.get("seconds")),
            number(rate),
            ", ".join(calls),
            *(number(figures.get(key)) for key in (*_COSTS, "memory_mb")),
            ", ".join(rest),
        )


def judged(result: Result) -> Iterator[tuple[Target, float]]:
    """The targets for which everything was measured, each with its value."""
    for target in WORKLOADS[result.name].targets:
        with suppress(KeyError):
            yield target, target.value(result.medians)


def target_rows(result: Result) -> Iterator[tuple[str, ...]]:
    for target, value in judged(result):
        bound = f"{target.relation} {_with_unit(target.bound, target.unit)}" if target.relation else ""
        met = {True: "yes", False: "no", None: ""}[target.met(value)]
        yield target.name, _with_unit(value, target.unit), bound, met
