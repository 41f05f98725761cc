"""A workload, and the targets that its figures are held to."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from benchmarks.meter import Figures
from benchmarks.rig import Rig

# Figures for each thing that was measured: "syncward", a peer, or a step.
Sample = dict[str, Figures]
US = "syncward"
_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    name: str
    # Raises KeyError when what it needs, such as a peer, was not measured.
    value: Callable[[Sample], float]
    unit: str
    relation: Literal["at least", "at most", "under"] | None = None
    bound: float = 0

    def met(self, value: float) -> bool | None:
        return _HOLDS[self.relation](value, self.bound) if self.relation else None


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    run: Callable[[Rig], Sample]
    targets: tuple[Target, ...] = ()
    # A long one is bound by a limit or holds many observations itself, so once is enough.
    repeat: int = 1


def figure(name: str, of: str = US) -> Callable[[Sample], float]:
    return lambda sample: sample[of][name]


def ratio(name: str, of: str, to: str) -> Callable[[Sample], float]:
    return lambda sample: sample[of][name] / sample[to][name]


def worst(name: str) -> Callable[[Sample], float]:
    return lambda sample: max(figures[name] for figures in sample.values() if name in figures)


def faster_than(peer: str, times: float | None = None) -> Target:
    relation = "at least" if times else None
    return Target(f"Speed against {peer}", ratio("seconds", peer, US), "x", relation, times or 0)


def memory_under(megabytes: int, of: str = US) -> Target:
    return Target("Peak memory", figure("memory_mb", of), "MB", "under", megabytes)


GROWTH = (
    Target("Time, against a tenth of the size", ratio("seconds", US, "a tenth"), "x", "at most", 11),
    Target("Memory, against a tenth of the size", ratio("memory_mb", US, "a tenth"), "x", "at most", 1.2),
)
