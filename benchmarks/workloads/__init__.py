"""Every workload by name: the numbered ones in order, then the others."""

from benchmarks.workload import Workload
from benchmarks.workloads import (
    changes,
    counting,
    crowd,
    customers,
    failover,
    flood,
    hourly,
    klaviyo,
    past_orders,
    routes,
    rows,
    shapes,
    waits,
)


def _place(workload: Workload) -> float:
    number = workload.name.partition("-")[0].removesuffix("b")
    return int(number) if number.isdigit() else float("inf")


_MODULES = (
    changes,
    counting,
    crowd,
    customers,
    failover,
    flood,
    hourly,
    klaviyo,
    past_orders,
    routes,
    rows,
    shapes,
    waits,
)
_ALL = [workload for module in _MODULES for workload in module.WORKLOADS]
WORKLOADS = {workload.name: workload for workload in sorted(_ALL, key=_place)}
