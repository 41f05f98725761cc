"""What a stretch of work cost: time, each process's CPU, and the peak memory of the one under test."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

Figures = dict[str, float]
_SAMPLE_SECONDS = 0.025


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a value that occurred."""
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def latencies(name: str, seconds: Sequence[float], tail: int = 99) -> Figures:
    return {f"{name}p{share}_ms": 1000 * percentile(seconds, share / 100) for share in (50, tail)}


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cpu_seconds(pid: int) -> float:
    """Of a process and all its descendants, living or ended."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


@contextmanager
def metered(subject: int, others: Mapping[str, int]) -> Iterator[Figures]:
    """Fills the figures on leaving. `seconds` is the block's own unless the block sets it."""
    pids = {"cpu": subject} | {f"cpu_{name}": pid for name, pid in others.items()}
    process, done = psutil.Process(subject), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        with suppress(psutil.NoSuchProcess):
            while not done.wait(_SAMPLE_SECONDS):
                peak = max(peak, process.memory_info().rss)

    figures: Figures = {}
    watcher = threading.Thread(target=watch)
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    watcher.start()
    start = time.perf_counter()
    try:
        yield figures
        figures.setdefault("seconds", time.perf_counter() - start)
    finally:
        done.set()
        watcher.join()
    figures |= {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
    figures["memory_mb"] = peak / 1e6


def find_profiler() -> str | None:
    return shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")


@contextmanager
def profiled(pid: int, output: Path) -> Iterator[None]:
    """Writes collapsed stacks, which flame graph viewers read."""
    output.parent.mkdir(parents=True, exist_ok=True)
    options = ["--pid", str(pid), "--format", "raw", "--rate", "200", "--nonblocking", "--output", output]
    with subprocess.Popen([find_profiler(), "record", *options], stdout=subprocess.PIPE) as profiler:
        if not profiler.stdout.readline():
            raise RuntimeError("py-spy could not attach to the service. Its own message is above.")
        try:
            yield
        finally:
            profiler.send_signal(signal.SIGINT)
            profiler.communicate()
    print(f"  profile: {output}", file=sys.stderr)
