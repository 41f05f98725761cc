"""Every workload by name: the numbered ones in order, then the others."""

from benchmarks.workload import Workload
from benchmarks.workloads import customers, rows


def _place(workload: Workload) -> float:
    number = workload.name.partition("-")[0]
    return int(number) if number.isdigit() else float("inf")


_ALL = [workload for module in (customers, rows) for workload in module.WORKLOADS]
WORKLOADS = {workload.name: workload for workload in sorted(_ALL, key=_place)}
