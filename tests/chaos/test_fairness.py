"""What keeps one tenant from holding up the others. `--deployment fairness` measures the effect."""

import asyncio
from uuid import uuid4

from app.core import outbound
from app.core.shares import tenant
from app.engine import slices
from app.worker import Worker
from tests.support.shops import to_receiver, until


async def test_a_tenant_whose_calls_hang_leaves_connections_to_the_same_host(stack, monkeypatch):
    monkeypatch.setattr(outbound, "TENANT_CONNECTIONS_PER_HOST", 2)
    other = await stack.new_workspace()
    stack.shop.seed_customers(4, subscribed=1)
    hanging, endpoint = await to_receiver(stack, "hanging", {"batch_size": 1, "concurrency": 4})
    healthy, _ = await to_receiver(other, "healthy")
    endpoint.fault("hang", times=None)
    await stack.start(hanging)
    draining = asyncio.create_task(Worker(stack.rt).drain())
    await until(lambda: endpoint.held() >= 2)
    await other.start(healthy)
    await until(lambda: other.runs(healthy, status="succeeded"))
    assert endpoint.held() == 2
    endpoint.clear_faults()
    await draining
    assert len(endpoint.records()) == 4


async def test_after_each_costly_record_a_tenants_runs_all_rest_longer_than_it_took(monkeypatch):
    spent, events, real_sleep = 0, [], asyncio.sleep

    def costly(run):
        nonlocal spent
        spent += 0.25
        events.append("record")
        return run

    async def sleep(seconds):
        await real_sleep(0)
        events.append(round(seconds, 3))

    for name in ("perf_counter", "thread_time"):
        monkeypatch.setattr(slices, name, lambda: spent)
    monkeypatch.setattr(slices.asyncio, "sleep", sleep)
    tenant.set(uuid4())
    done = await asyncio.gather(*(slices.in_slices(map(costly, run)) for run in ("aa", "bb")))
    assert done == [["a", "a"], ["b", "b"]]
    assert events == ["record", 0.75] * 4
