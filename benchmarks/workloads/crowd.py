"""Many tenants in one process."""

import itertools
import time
from functools import partial

from app.engine.queue.history.quiet_runs import DATED_ID, IN_A_PACK
from benchmarks import fleet
from benchmarks.meter import latencies, timed
from benchmarks.rig import Rig
from benchmarks.tenant import expect, until
from benchmarks.workload import US, Sample, Target, Workload, figure, memory_under
from benchmarks.workloads.rows import table_sync

SYNCS = 25_000
WINDOW_SECONDS = 60
# One of these shops has a new customer, so one run in 100 writes.
SHOPS = 100
_API_PAUSE = 0.05
NEIGHBOURS, NEIGHBOURS_A_SECOND = 3000, 10
QUIET_SYNCS, QUIET_EVERY_SECONDS = 20, 300
# An hour short of what is kept.
QUIET_TICKS = (30 * 24 - 1) * 3600 // QUIET_EVERY_SECONDS


def steady(rig: Rig, a_second: int) -> Sample:
    originals = fleet.shop_syncs(rig, rig.scaled(SHOPS, least=4), customers=5)
    syncs = rig.scaled(SYNCS, least=100)
    seconds = min(WINDOW_SECONDS, syncs / a_second)
    fleet.multiply(rig, originals, syncs)
    for sync in originals:
        # Each stands for many accounts, which would not share its limits.
        sync.shop("configure", unlimited=True)
        sync.brevo("configure", unlimited=True)
    changed, watched = originals[:2]
    changed.shop("add_customer")
    paths = itertools.cycle(("/syncs", f"/syncs/{watched.id}", "/runs", f"/syncs/{watched.id}/records"))

    start, waits = fleet.set_off(rig, a_second, lead_seconds=rig.scaled(5)), []
    time.sleep(max(0, start - time.time()))
    with rig.measure(*(sync.shop for sync in originals), *(sync.brevo for sync in originals)) as figures:
        while time.time() < start + seconds:
            waits.append(timed(lambda: watched.tenant.get(next(paths))))
            time.sleep(_API_PAUSE)
    figures |= fleet.first_runs(rig, int(seconds * a_second), changed)
    return {US: figures | latencies("api_", waits)}


def fairness(rig: Rig) -> Sample:
    large = table_sync(rig, rig.scaled(1_000_000), latency=0)
    fleet.multiply(rig, fleet.shop_syncs(rig, 4, customers=5), NEIGHBOURS)
    start = fleet.set_off(rig, NEIGHBOURS_A_SECOND, lead_seconds=1)
    time.sleep(max(0, start - time.time()))
    load = large.run(large.rows)
    due = min(NEIGHBOURS, 1 + int(load["seconds"] * NEIGHBOURS_A_SECOND))
    return {"the load": load, "the others": fleet.first_runs(rig, due)}


# One real quiet run, once for each tick of each copy, with times that differ as real ones do.
_HISTORY = f"""
INSERT INTO runs (
    id, workspace_id, sync_id, version, kind, status, attempts, tally, in_usage,
    due_at, available_at, created_at, started_at, finished_at
)
SELECT {DATED_ID}, f.workspace_id, f.id, version, kind, status, attempts, tally, in_usage,
    due, due, due + random() * interval '0.2 s', due + (1 + random()) * interval '0.2 s',
    due + (2 + random()) * interval '0.2 s'
FROM runs, fleet f, generate_series($2::int, 1, -1) AS tick,
    LATERAL (SELECT clock() - tick * interval '{QUIET_EVERY_SECONDS} s' + f.n * interval '1.000001 s') t (due)
WHERE runs.id = $1 ORDER BY due
"""


def left_behind(rig: Rig) -> Sample:
    [original] = fleet.shop_syncs(rig, 1, customers=5)
    quiet = original.tenant.succeeded(
        original.tenant.post(f"/syncs/{original.id}/runs", kind="scheduled")["id"]
    )
    expect("The run's verdict", quiet["read"], "quiet")
    syncs, database = rig.scaled(QUIET_SYNCS), rig.database
    fleet.multiply(rig, [original], syncs)
    database.fetch(_HISTORY, quiet["id"], QUIET_TICKS)
    total = syncs * QUIET_TICKS
    as_a_row = database.value("SELECT pg_total_relation_size('runs')") / total

    # A process prunes as it starts.
    rig.closing.enter_context(rig.process())
    most_left = syncs * (IN_A_PACK + 1 + 2 * 3600 // QUIET_EVERY_SECONDS) + 10
    until("the runs to be packed", lambda: database.value("SELECT count(*) FROM runs") <= most_left, 600)
    rows = database.value("SELECT count(*) FROM runs JOIN fleet f ON f.id = sync_id")
    expect("Runs kept", rows + database.value("SELECT sum(cardinality(ids)) FROM quiet_runs"), total)
    stored = rows * as_a_row + database.value("SELECT pg_total_relation_size('quiet_runs')")
    return {US: {"runs": total, "bytes_as_a_row": as_a_row, "bytes_a_run": stored / total}}


def _lag(of: str, milliseconds: int = 5000) -> Target:
    return Target("Start lag, p99", figure("start_lag_p99_ms", of), "ms", "under", milliseconds)


def _idle_fleet(a_second: int) -> Workload:
    return Workload(
        f"6-{a_second}",
        f"25,000 syncs seeded with SQL, {a_second} runs a second",
        partial(steady, a_second=a_second),
        (
            _lag(US, 1000),
            Target("API meanwhile, p99", figure("api_p99_ms"), "ms", "under", 100),
            memory_under(400),
        ),
    )


WORKLOADS = (
    _idle_fleet(200),
    _idle_fleet(300),
    Workload(
        "6b",
        "What a quiet run leaves behind, over 30 days of a run every 5 minutes",
        left_behind,
        (Target("Stored for each run", figure("bytes_a_run"), "bytes", "at most", 110),),
    ),
    Workload(
        "fairness", "Other tenants' runs while one loads a million rows", fairness, (_lag("the others"),)
    ),
)
