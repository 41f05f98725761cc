"""Many tenants in one process."""

import itertools
import time

from benchmarks import fleet
from benchmarks.meter import latencies, timed
from benchmarks.rig import Rig
from benchmarks.workload import US, Sample, Target, Workload, figure, memory_under
from benchmarks.workloads.rows import table_sync

SYNCS = 25_000
RUNS_A_SECOND = SYNCS / fleet.EVERY_SECONDS
WINDOW_SECONDS = 60
# One of these shops has a new customer, so one run in 20 writes.
SHOPS = 20
_API_PAUSE = 0.05
NEIGHBOURS, NEIGHBOURS_A_SECOND = 3000, 10


def steady(rig: Rig) -> Sample:
    originals = fleet.shop_syncs(rig, rig.scaled(SHOPS, least=4), customers=5)
    seconds = rig.scaled(WINDOW_SECONDS, least=3)
    fleet.multiply(rig, originals, rig.scaled(SYNCS, least=100))
    changed, watched = originals[:2]
    changed.shop("add_customer")
    paths = itertools.cycle(("/syncs", f"/syncs/{watched.id}", "/runs", f"/syncs/{watched.id}/records"))

    start, waits = fleet.set_off(rig, RUNS_A_SECOND, lead_seconds=rig.scaled(5)), []
    time.sleep(max(0, start - time.time()))
    with rig.measure(*(sync.shop for sync in originals), *(sync.brevo for sync in originals)) as figures:
        while time.time() < start + seconds:
            waits.append(timed(lambda: watched.tenant.get(next(paths))))
            time.sleep(_API_PAUSE)
    figures |= fleet.first_runs(rig, int(seconds * RUNS_A_SECOND), changed)
    return {US: figures | latencies("api_", waits)}


def fairness(rig: Rig) -> Sample:
    large = table_sync(rig, rig.scaled(1_000_000), latency=0)
    fleet.multiply(rig, fleet.shop_syncs(rig, 4, customers=5), NEIGHBOURS)
    start = fleet.set_off(rig, NEIGHBOURS_A_SECOND, lead_seconds=1)
    time.sleep(max(0, start - time.time()))
    load = large.run(large.rows)
    due = min(NEIGHBOURS, 1 + int(load["seconds"] * NEIGHBOURS_A_SECOND))
    return {"the load": load, "the others": fleet.first_runs(rig, due)}


def _lag(of: str) -> Target:
    return Target("Start lag, p99", figure("start_lag_p99_ms", of), "ms", "under", 5000)


WORKLOADS = (
    Workload(
        "6",
        "25,000 syncs seeded with SQL, 28 runs a second",
        steady,
        (_lag(US), Target("API meanwhile, p99", figure("api_p99_ms"), "ms", "under", 100), memory_under(400)),
    ),
    Workload(
        "fairness", "Other tenants' runs while one loads a million rows", fairness, (_lag("the others"),)
    ),
)
