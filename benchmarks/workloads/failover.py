"""A run whose process ends, as the chaos lab measures it."""

import signal
from pathlib import Path

import uvloop

from benchmarks.rig import Rig
from benchmarks.tenant import expect
from benchmarks.workload import Sample, Target, Workload, figure
from chaos.cluster import cluster
from chaos.deployment import handover


async def _measure(logs: Path) -> Sample:
    sample = {}
    async with cluster(logs, ["api", "worker", "worker"]) as running:
        for number in (signal.SIGTERM, signal.SIGKILL):
            seconds, whole = await handover(running, *running.members[1:], number)
            expect(f"Delivered whole after {number.name}", whole, True)
            sample[number.name] = {"seconds": seconds}
    return sample


def failover(rig: Rig) -> Sample:
    return uvloop.run(_measure(rig.folder))


WORKLOADS = (
    Workload(
        "9",
        "A run goes on in another process, default settings",
        failover,
        (
            Target("After kill -9", figure("seconds", "SIGKILL"), "s", "under", 5),
            Target("After SIGTERM", figure("seconds", "SIGTERM"), "s", "under", 2),
        ),
    ),
)
