"""Runs the benchmarks. The exit status is 1 if work was done wrong, not if it was slow."""

import argparse
import signal
import sys
import time
import traceback
from datetime import UTC, datetime

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import peers, results, tables
from benchmarks.meter import find_profiler
from benchmarks.results import OUTPUT, Result
from benchmarks.rig import Options, open_rig
from benchmarks.workload import Workload
from benchmarks.workloads import WORKLOADS


def _parse() -> tuple[list[Workload], argparse.Namespace]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="workloads:\n" + "\n".join(f"  {w.name:18}{w.title}" for w in WORKLOADS.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="workloads, or what comes before their dash (default: all)")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiply every size by this")
    parser.add_argument("--repeat", type=int, metavar="N", help="default: 1, or 3 for short races")
    parser.add_argument("--no-peers", action="store_true", help="leave out dlt and drt")
    parser.add_argument("--profile", action="store_true", help="record the service with py-spy")
    arguments = parser.parse_args()
    if not 0 < arguments.scale < float("inf") or (arguments.repeat is not None and arguments.repeat < 1):
        parser.error("--scale and --repeat must be above 0.")
    if arguments.profile and not find_profiler():
        parser.error("--profile needs py-spy. Install it with: .venv/bin/python -m pip install py-spy")
    chosen = {}
    for name in arguments.names or WORKLOADS:
        matching = {key: w for key, w in WORKLOADS.items() if name in (key, key.partition("-")[0])}
        if not matching:
            parser.error(f"There is no workload {name!r}. Choose from: {', '.join(WORKLOADS)}.")
        chosen |= matching
    return list(chosen.values()), arguments


def _measure(workload: Workload, arguments: argparse.Namespace) -> Result:
    profile = OUTPUT / f"profile-{workload.name}" if arguments.profile else None
    options = Options(arguments.scale, not arguments.no_peers, profile)
    samples, start = [], time.monotonic()
    for _ in range(arguments.repeat or workload.repeat):
        with open_rig(options) as rig:
            samples.append(workload.run(rig))
    return Result(
        name=workload.name,
        samples=samples,
        scale=options.scale,
        profiled=arguments.profile,
        taken_at=datetime.now(UTC).isoformat(timespec="seconds"),
        minutes=(time.monotonic() - start) / 60,
        commit=results.commit(),
        machine=results.machine(),
        peers={name: version for name, version in peers.versions().items() if name in samples[0]},
    )


def _show(console: Console, result: Result) -> None:
    parts = (tables.FIGURES, tables.figure_rows(result)), (tables.TARGETS, tables.target_rows(result))
    for header, rows in parts:
        if lines := tables.without_empty_columns(header, rows):
            table = Table(*lines[0], box=box.SIMPLE_HEAD, show_edge=False)
            for line in lines[1:]:
                table.add_row(*line)
            console.print(table)
    console.print(f"Medians of {len(result.samples)}, in {result.minutes * 60:.0f} s with set-up.\n")


def main() -> int:
    workloads, arguments = _parse()
    # So that the processes it started are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    path = OUTPUT / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.json"
    done, failed = [], []
    if arguments.scale != 1:
        console.print(f"Sizes are multiplied by {arguments.scale:g}. The targets are meant for full size.\n")
    for workload in workloads:
        console.print(f"{workload.name}: {workload.title}", style="bold")
        try:
            done.append(_measure(workload, arguments))
        except Exception:
            traceback.print_exc()
            failed.append(workload.name)
        else:
            results.save(path, done)
            _show(console, done[-1])
    if done:
        console.print(f"Saved in {path}")
    if failed:
        console.print(f"Failed, so not reported: {', '.join(failed)}", style="red")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
