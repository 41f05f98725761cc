"""Packing quiet runs changes nothing that a person can read."""

import pytest

from app.engine.queue.history import quiet_runs
from tests.support.scenes import EVERY
from tests.support.stack import ok, refused
from tests.support.watching import DAY, HOUR

TICKS = 2 * quiet_runs.IN_A_PACK + 6


async def count(stack, table):
    return await stack.rt.db.pool.fetchval(f"SELECT count(*) FROM {table}")


@pytest.fixture
async def syncs(stack):
    """Two, whose quiet ticks alternate with each other's and with a few that deliver."""
    stack.shop.add_customer()
    syncs = [await stack.published(schedule=EVERY) for _ in range(2)]
    for tick in range(TICKS):
        if tick % 30 == 29:
            stack.shop.add_customer()
        await stack.drain()
        await stack.advance(EVERY["every_seconds"])
    await stack.advance(2 * HOUR)
    return syncs


async def test_packed_runs_read_as_before_until_they_are_past_keeping(stack, syncs):
    runs = await stack.every("/runs", limit=200)
    middle, sync = runs[len(runs) // 2]["created_at"], syncs[0]["id"]
    quiet = next(run for run in runs[80:] if run["read"] == "quiet" and run["sync_id"] == sync)

    async def everything():
        return [
            await stack.every("/runs", limit=7),
            await stack.every(f"/syncs/{sync}/runs", limit=33),
            await stack.every("/runs", limit=20, created_before=middle, status="succeeded"),
            await stack.every("/runs", limit=20, created_after=middle, kind="scheduled"),
            await stack.every("/runs", kind="sweep"),
            ok(await stack.operator.get("/v1/admin/runs", params={"limit": 200})),
            await stack.get(f"/runs/{quiet['id']}"),
            await stack.get(f"/syncs/{sync}/records", run_id=quiet["id"]),
            await stack.get("/health", runs=40),
            await stack.get("/usage"),
        ]

    before = await everything()
    await quiet_runs.prune(stack.rt.db, 30)
    assert (await count(stack, "quiet_runs"), await count(stack, "runs")) == (4, len(runs) - 128)
    assert before[0] == runs and await everything() == before

    refused(await stack.api.post(f"/runs/{quiet['id']}/cancel"), 409, "run_finished")
    other = await stack.new_workspace()
    refused(await other.api.get(f"/runs/{quiet['id']}"), 404)
    assert await other.every("/runs") == []

    ok(await stack.api.delete(f"/syncs/{sync}"))
    assert await count(stack, "quiet_runs") == 2
    await stack.advance(30 * DAY)
    await quiet_runs.prune(stack.rt.db, 30)
    assert await stack.every("/runs") == []
