"""What one tenant at its worst costs the others. All share one process, so nobody can go elsewhere."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from chaos.cluster import Cluster, cluster
from chaos.measure import Measure
from chaos.rounds import Spec
from chaos.syncs import Sync, run_of
from chaos.tenant import Tenant

_BYSTANDERS = 5
_TICK_SECONDS = 2
# Enough to set the nuisance up and see its requests time out.
_WATCH_SECONDS = 50
_LIMIT_SECONDS = 5
# More than a process has slots.
_HANGING_SYNCS = 70
_COSTLY_SYNCS = 8
# Adding up 48,001 texts is the slowest way that we know to spend a record's fuel. A few more exceed it.
_COSTLIEST = (
    f"(('1,' | replace('1,', '{'1,' * 48}') | replace('1,', '{'1,' * 1000}')) ~ '1') | split(',') | sum > 0"
)


async def _hang(tenant: Tenant) -> None:
    """With as many calls at once as a rule allows, to the host that the others write to."""
    spec = Spec("csv", "http", records=64, batch_size=1, concurrency=32)
    syncs = [Sync(tenant, f"hanging-{number}", spec, seed=1) for number in range(_HANGING_SYNCS)]
    for sync in syncs:
        await sync.create(schedule=None)
        sync.destination.vendor.fault("hang", times=None)
        await sync.start("manual")


async def _compute(tenant: Tenant) -> None:
    """Each part of a rule has fuel of its own. A preview evaluates them too."""

    async def one(number: int) -> None:
        sync = Sync(tenant, f"costly-{number}", Spec("csv", "http", records=2), seed=1)
        sync.extras = dict.fromkeys(("filter", "consent", "sms_consent"), _COSTLIEST)
        sync.extras["mapping"] = {"sum": _COSTLIEST}
        await sync.create(schedule=None)
        await sync.source.store(dict.fromkeys(range(1, 1000), sync.trace.revisions[1][0]))
        await sync.start("manual")
        if not number:
            await tenant.call("POST", f"{sync.path}/preview")

    await asyncio.gather(*map(one, range(_COSTLY_SYNCS)))


def _p99(values: list[float]) -> float:
    return sorted(values)[math.ceil(len(values) * 0.99) - 1] if values else math.inf


async def _beside(running: Cluster, name: str, nuisance: Callable[[Tenant], Awaitable[None]]) -> Measure:
    """Each of the others' runs has a change to deliver."""
    others = []
    for number in range(_BYSTANDERS):
        tenant = await Tenant.create(running, f"Bystander {number}")
        others.append(Sync(tenant, f"bystander-{number}", Spec("table", "http", records=10), seed=1))
        await others[-1].create(schedule={"every_seconds": _TICK_SECONDS})

    began = time.time()
    busy = asyncio.ensure_future(nuisance(await Tenant.create(running, "Nuisance")))
    while time.time() < began + _WATCH_SECONDS:
        await asyncio.gather(asyncio.sleep(1), *(sync.change(1) for sync in others))
    ended = time.time()
    runs = [run_of(run) for sync in others for run in await sync.runs(kind="scheduled", limit="200")]
    if busy.done():
        busy.result()
    busy.cancel()
    runs = [run for run in runs if began < run.due < ended and run.status != "skipped"]
    start = _p99([(run.started or ended) - run.due for run in runs])
    end = _p99([(run.finished or ended) - run.due for run in runs])
    failed = sum(run.status == "failed" for run in runs)
    result = f"start lag {start:.1f} s and done in {end:.1f} s at p99, {failed} of {len(runs)} failed"
    return Measure(f"Others' runs while {name}", result, end < _LIMIT_SECONDS and not failed)


async def measure(logs: Path) -> list[Measure]:
    measures = []
    for name, nuisance in (
        (f"one tenant's {_HANGING_SYNCS} syncs hang", _hang),
        (f"one tenant's {_COSTLY_SYNCS} syncs have the costliest expressions", _compute),
    ):
        async with cluster(logs, ["all"], min_interval_seconds=_TICK_SECONDS) as running:
            measures.append(await _beside(running, name, nuisance))
    return measures
