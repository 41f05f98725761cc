"""What keeps one tenant from holding up the others. `--deployment fairness` measures the effect."""

import asyncio
from uuid import UUID, uuid4

import pytest

from app.core import outbound, shares
from app.core.shares import Room, Share
from app.watch.notify import Notifier
from app.worker import Worker
from tests.support.hooks import push, push_connection
from tests.support.shops import to_receiver, until
from tests.support.stack import ok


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
        monkeypatch.setattr(shares, name, lambda: spent)
    monkeypatch.setattr(shares.asyncio, "sleep", sleep)
    workspace_id = uuid4()
    done = await asyncio.gather(*(Share(workspace_id).in_slices(map(costly, run)) for run in ("aa", "bb")))
    assert done == [["a", "a"], ["b", "b"]]
    assert events == ["record", 0.75] * 4


@pytest.fixture
def charged(monkeypatch):
    """Each use of a share, as its owner and what was used."""
    uses, turn, off_loop, hold = set(), Share.turn, Share.off_loop, Room.hold

    def noting(real, use):
        return lambda *args: uses.add(use(*args)) or real(*args)

    monkeypatch.setattr(Share, "turn", noting(turn, lambda share, name, _: (share.owner, name.split()[0])))
    monkeypatch.setattr(Share, "off_loop", noting(off_loop, lambda share, *_: (share.owner, "thread")))
    monkeypatch.setattr(Room, "hold", noting(hold, lambda _, share, *rest: (share.owner, "room")))
    return uses


async def test_all_that_a_workspace_asks_for_counts_against_its_own_share(stack, charged):
    def used(owner):
        assert {who for who, _ in charged} == {UUID(owner.workspace_id)}
        resources = {resource for _, resource in charged}
        charged.clear()
        return resources

    records = [{"id": n, "note": "x" * 1000} for n in range(200)]
    text = "id,note\n" + "".join(f"{record['id']},{record['note']}\n" for record in records)
    for owner in (stack, await stack.new_workspace()):
        file, pushed = await owner.connection_id("csv"), await push_connection(owner)
        ok(await owner.api.put(f"/connections/{file}/file", content=text))
        assert used(owner) == {"room", "thread"}
        ok(await push(owner, pushed, records))
        assert used(owner) == {"room", "thread", "journal"}
        for source in (file, pushed):
            parts = {"source": {"connection_id": source, "key": "id"}, "mapping": {"note": "note | upper"}}
            sync, _ = await to_receiver(owner, source, **parts)
            assert used(owner) >= {"previews", "thread", "computing"}
            assert (await owner.run(sync))["status"] == "succeeded"
            assert used(owner) == {"thread", "computing", "connections"}
        await owner.connect("brevo")
        assert used(owner) == {"connections"}
        channel = await owner.post("/channels", kind="webhook", url=stack.sandbox.receiver_url("alerts"))
        await owner.post(f"/channels/{channel['id']}/test")
        assert used(owner) == {"connections"}


async def test_a_workspace_is_notified_while_its_calls_to_the_same_host_hang(stack, monkeypatch):
    monkeypatch.setattr(outbound, "TENANT_CONNECTIONS_PER_HOST", 1)
    await stack.post(
        "/channels", kind="webhook", url=stack.sandbox.receiver_url("alerts"), events=["sync.paused"]
    )
    stack.shop.seed_customers(1, subscribed=1)
    hanging, endpoint = await to_receiver(stack, "hanging")
    idle, _ = await to_receiver(stack, "idle")
    endpoint.fault("hang", times=None)
    await stack.start(hanging)
    draining = asyncio.create_task(Worker(stack.rt).drain())
    await until(endpoint.held)
    await stack.post(f"/syncs/{idle['id']}/pause")
    notifier = Notifier(stack.rt)
    assert await notifier.send_due() == 1
    await notifier.idle()
    assert await stack.rt.db.pool.fetchval("SELECT state FROM deliveries") == "delivered"
    assert endpoint.held() == 1
    endpoint.clear_faults()
    await draining
