"""Results as they are saved: each workload's samples, with when and where they were taken."""

import json
import os
import platform
import statistics
import subprocess
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from benchmarks.workload import Sample

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build" / "bench"


@dataclass(frozen=True)
class Result:
    name: str
    samples: list[Sample]
    scale: float
    profiled: bool
    taken_at: str
    # With set-up and peers.
    minutes: float
    commit: str
    machine: str
    peers: dict[str, str]

    @property
    def medians(self) -> Sample:
        return {
            subject: {name: statistics.median(s[subject][name] for s in self.samples) for name in figures}
            for subject, figures in self.samples[0].items()
        }


def commit() -> str:
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True)
    return described.stdout.decode().strip() or "unknown"


def machine() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{cores} cores ({next(models, platform.machine())}), {memory:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def save(path: Path, results: Iterable[Result]) -> None:
    def short(text: str) -> float:
        return round(float(text), 4)

    rounded = json.loads(json.dumps([asdict(result) for result in results]), parse_float=short)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rounded, indent=1) + "\n")


def merge(paths: Iterable[Path]) -> dict[str, Result]:
    """Each workload's latest result at full size with no profiler. A ratio never spans two of them."""
    results = [Result(**saved) for path in paths for saved in json.loads(path.read_text())]
    fit = (result for result in results if result.scale == 1 and not result.profiled)
    return {result.name: result for result in sorted(fit, key=lambda result: result.taken_at)}
