"""Several processes as a deployment, with default settings: one serves the API and two run syncs."""

import asyncio
import signal
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from chaos.checker.promises import lost
from chaos.cluster import Cluster, Member, cluster
from chaos.measure import Measure, until
from chaos.rounds import Spec
from chaos.syncs import Sync, run_of
from chaos.tenant import Tenant

_TICK_SECONDS = 5
# Longer than a process may stay silent before its leases are revoked.
_OUTAGE_SECONDS = 50
_PACED_CONTACTS = 40


async def _sync(running: Cluster, name: str, spec: Spec, every: int | None = None) -> Sync:
    sync = Sync(await Tenant.create(running, name), name, spec, seed=1)
    await sync.create(schedule=every and {"every_seconds": every})
    return sync


async def _held_run(running: Cluster, name: str) -> tuple[Sync, str]:
    """A run that is in the middle of a call, which the endpoint holds."""
    sync = await _sync(running, name, Spec("table", "http", concurrency=1))
    sync.destination.vendor.fault("hang", after=1)
    run = await sync.start("manual")

    async def held() -> int:
        return sync.destination.vendor.held()

    await until(held)
    return sync, run["id"]


async def _completed(sync: Sync, run_id: str) -> tuple[bool, int]:
    """Whether the run delivered everything, and in which attempt."""
    await until(partial(sync.has_finished, run_id))
    run = await sync.tenant.call("GET", f"/runs/{run_id}")
    sync.collect()
    return run["status"] == "succeeded" and not any(lost(sync.trace)), run["attempt"]


async def handover(
    running: Cluster, holder: Member, heir: Member, number: signal.Signals
) -> tuple[float, bool]:
    """Seconds from the signal to another process's next call, and whether the run then arrived whole."""
    await heir.stop(signal.SIGTERM)
    sync, run_id = await _held_run(running, number.name.lower())
    await heir.start()
    signalled = time.time()
    await holder.stop(number)
    whole, _ = await _completed(sync, run_id)
    calls = [write.received for writes in sync.trace.writes.values() for write in writes]
    seconds = min(call for call in calls if call > signalled) - signalled
    await holder.start()
    return seconds, whole


async def _failover(running: Cluster, holder: Member, heir: Member, number: signal.Signals) -> Measure:
    seconds, whole = await handover(running, holder, heir, number)
    limit = 5 if number == signal.SIGKILL else 2
    return Measure(
        f"A run goes on elsewhere after {number.name}", f"{seconds:.1f} s", whole and seconds < limit
    )


async def _shared_pace(running: Cluster, workers: list[Member]) -> Measure:
    """Each worker takes one of two syncs that write to one Brevo account, which has its real rate limit."""
    tenant, spec = await Tenant.create(running, "paced"), Spec("table", "brevo", _PACED_CONTACTS)
    first, second = Sync(tenant, "paced-1", spec, 1), Sync(tenant, "paced-2", spec, 1)
    account = running.vendors.brevo.get(first.destination.name)
    account.configure(unlimited=False)
    second.destination = first.destination
    for sync in (first, second):
        await sync.create(schedule=None)
    # The first run is held until the second has begun, so no freeze bunches up its calls.
    account.fault("hang", times=None, match="GET /contacts/lists")
    for sync, other in zip((first, second), reversed(workers), strict=True):
        other.freeze()
        await sync.start("manual")
        await until(lambda sync=sync: sync.runs(status="running"))  # type: ignore[misc]
        other.thaw()
    await asyncio.sleep(1)
    account.clear_faults()

    async def both_ended() -> bool:
        return all([await sync.runs(status="succeeded") for sync in (first, second)])

    await until(both_ended)
    calls = account.calls()
    result = f"{calls['throttled']} of {calls['total']} calls"
    return Measure("Throttled when two processes share an account", result, not calls["throttled"])


async def _rolling_restart(running: Cluster, ticking: Sync) -> list[Measure]:
    began = time.time()
    for member in running.members * 2:
        await member.stop(signal.SIGTERM)
        await member.start()
        await asyncio.sleep(_TICK_SECONDS / 2)
    runs = [run for run in map(run_of, await ticking.runs(kind="scheduled", limit="200")) if run.due > began]
    gaps = [later - earlier for earlier, later in pairwise(sorted(run.due for run in runs))]
    wrong = sum(abs(gap - _TICK_SECONDS) > 0.01 for gap in gaps)
    failed = sum(run.status == "failed" or bool(run.lost_leases) for run in runs)
    return [
        Measure(
            "Ticks doubled or missed in two rolling restarts", f"{wrong} of {len(gaps)}", bool(gaps) > wrong
        ),
        Measure("Runs that failed or lost a lease in them", f"{failed} of {len(runs)}", not failed),
    ]


async def _outage(running: Cluster, ticking: Sync) -> Measure:
    sync, run_id = await _held_run(running, "outage")
    await running.database.stop(crash=True)
    sync.destination.vendor.release()
    await asyncio.sleep(_OUTAGE_SECONDS)
    await running.database.start()
    back = time.time()
    whole, attempt = await _completed(sync, run_id)
    seconds = time.time() - back
    shown = [await each.get() for each in (sync, ticking)]
    healthy = all(each["state"] == "active" and not each["consecutive_failures"] for each in shown)
    result = f"ends {seconds:.1f} s later in attempt {attempt}, with {'no' if healthy else 'a'} sync failing"
    return Measure(
        f"A run cut by a database outage of {_OUTAGE_SECONDS} s", result, whole and healthy and attempt == 1
    )


async def _roles(running: Cluster, workers: list[Member]) -> Measure:
    for worker in workers:
        await worker.stop(signal.SIGTERM)
    sync = await _sync(running, "roles", Spec("push", "http"))
    run = await sync.start("manual")
    await asyncio.sleep(2)
    waited = bool(await sync.runs(status="queued"))
    await asyncio.gather(*(worker.start() for worker in workers))
    whole, _ = await _completed(sync, run["id"])
    result = "yes" if waited and whole else "no"
    return Measure("An API-only process leaves runs to the workers", result, waited and whole)


async def measure(logs: Path) -> list[Measure]:
    """Only the shortest schedule is lowered, to have more ticks to count."""
    async with cluster(logs, ["api", "worker", "worker"], min_interval_seconds=_TICK_SECONDS) as running:
        workers = running.members[1:]
        measures = [await _roles(running, workers), await _shared_pace(running, workers)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            measures.append(await _failover(running, workers[0], workers[1], number))
        ticking = await _sync(running, "ticking", Spec("push", "http"), every=_TICK_SECONDS)
        measures += await _rolling_restart(running, ticking)
        return [*measures, await _outage(running, ticking)]
