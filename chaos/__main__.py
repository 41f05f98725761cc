"""Check the promises under crashes and faults."""

import argparse
import gc
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import uvloop

from chaos import deployment, fairness, hourly, report
from chaos.lab import run_round
from chaos.measure import Measure
from chaos.mutations import MUTATIONS, trial
from chaos.rounds import ROUNDS

say = partial(print, flush=True)
_MEASURES = {"failover": deployment.measure, "hourly": hourly.measure, "fairness": fairness.measure}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the edits (default: 1)")
    parser.add_argument("--faults", type=int, help="how many; the changes scale with them")
    parser.add_argument("--changes", type=int, help="how many records to change")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--round", choices=ROUNDS, default="full", help="default: full")
    mode.add_argument("--mutate", choices=[*MUTATIONS, "all"], help="run its round with and without it")
    mode.add_argument(
        "--deployment",
        nargs="?",
        const="all",
        choices=[*_MEASURES, "all"],
        help="measure with default settings",
    )
    parser.add_argument("--logs", type=Path, help="default: a temporary folder, kept after a failure")
    parser.add_argument("--findings", type=Path, help="write the count of each kind of finding here")
    options = parser.parse_args()
    if options.faults is not None and options.faults < 1:
        parser.error("--faults must be at least 1")
    return options


def _mutate(options: argparse.Namespace) -> bool:
    names = list(MUTATIONS) if options.mutate == "all" else [options.mutate]
    measures = [trial(name, options.seed) for name in names]
    return _show(measures)


def _show(measures: list[Measure]) -> bool:
    say(
        "\n" + report.table((each.name, each.result + ("" if each.met else " (MISSED)")) for each in measures)
    )
    return all(each.met for each in measures)


def _round(options: argparse.Namespace, logs: Path) -> bool:
    plan = ROUNDS[options.round]
    faults = options.faults or plan.faults
    plan = replace(plan, faults=faults, changes=options.changes or plan.changes * faults // plan.faults)
    result = uvloop.run(run_round(plan, options.seed, logs, say))
    say(*report.failures(result), "", report.summary(result), sep="\n")
    say("\nFaults:", ", ".join(f"{count} {kind}" for kind, count in result.faults.most_common()))
    if options.findings:
        options.findings.write_text(json.dumps(Counter(finding.kind for finding in result.findings)))
    return not result.findings


def _deployment(options: argparse.Namespace, logs: Path) -> bool:
    measures = []
    for name in _MEASURES if options.deployment == "all" else [options.deployment]:
        say(f"Measuring {name}, for two or three minutes.")
        (logs / name).mkdir(exist_ok=True)
        measures += uvloop.run(_MEASURES[name](logs / name))
    return _show(measures)


def main() -> int:
    options = _options()
    if options.mutate:
        return int(not _mutate(options))
    # Collecting a million writes of history would stall the vendors that this process serves.
    gc.set_threshold(50_000, 20, 1_000_000)
    logs = (options.logs or Path(tempfile.mkdtemp(prefix="chaos-logs-"))).absolute()
    logs.mkdir(parents=True, exist_ok=True)
    say(f"The logs are in {logs} until the round has passed.")
    with tempfile.TemporaryDirectory(prefix="chaos-bytecode-") as cache:
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            # Otherwise every restart would compile the service and its libraries anew.
            os.environ["PYTHONPYCACHEPREFIX"] = cache
        passed = (_deployment if options.deployment else _round)(options, logs)
    if passed and not options.logs:
        shutil.rmtree(logs)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
