"""What this process has done, for Prometheus. Every label has a fixed set of values, and none is a tenant."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter(
    "syncward_http_requests", "Requests answered.", ["method", "route", "status"], registry=REGISTRY
)
REQUEST_SECONDS = Histogram(
    "syncward_http_request_seconds",
    "Time until a reply began.",
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120),
    registry=REGISTRY,
)
RUNS = Counter("syncward_runs", "Runs that this process ended.", ["kind", "status"], registry=REGISTRY)
RECORDS = Counter("syncward_records", "Records by what became of them.", ["outcome"], registry=REGISTRY)
VENDOR_CALLS = Counter("syncward_vendor_calls", "Calls that runs made.", registry=REGISTRY)
START_LAG = Histogram(
    "syncward_run_start_lag_seconds",
    "Time from when a run was due until it first started.",
    buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800),
    registry=REGISTRY,
)


def count_work(before: Mapping[str, int], after: Mapping[str, int]) -> None:
    """From a run's counts when it was claimed and when it was let go."""
    for name, count in after.items():
        counter = VENDOR_CALLS if name == "vendor_calls" else RECORDS.labels(name)
        counter.inc(max(0, count - before.get(name, 0)))
