from datetime import datetime, timedelta
from uuid import UUID

import pytest

from app.engine.queue.schedule import next_sweep
from tests.support.scenes import add_people, listed, republish, succeeds, written
from tests.support.shops import exact, settled

HOUR = 3600


@pytest.mark.parametrize("steady_sweeps", [None], ids=["real slots"])
async def test_each_sync_sweeps_once_a_day_at_its_own_time(stack):
    gone, _ = add_people(stack.shop, "p", 2).values()
    syncs = [await stack.published(schedule={"every_seconds": 7 * 24 * HOUR}) for _ in range(3)]
    await settled(stack)
    stack.shop.delete_customer(gone)
    for _ in range(2 * 24):
        await stack.advance(HOUR)
        await stack.drain()
    sweeps = [await stack.runs(sync, kind="sweep") for sync in syncs]
    assert all(len(runs) in (1, 2) and runs[0]["status"] == "succeeded" for runs in sweeps)
    for sync, runs in zip(syncs, sweeps, strict=True):
        due = datetime.fromisoformat(runs[0]["due_at"])
        assert due == next_sweep(UUID(sync["id"]), 24 * HOUR, due - timedelta(days=1))
    assert exact(stack)


async def test_a_changed_filter_is_applied_at_once_to_records_that_did_not_change(stack):
    old = stack.rt.clock.time() - 48 * HOUR
    for tags in (["a"], ["b"], ["a", "b"]):
        stack.shop.add_customer(email=f"{''.join(tags)}@example.com", tags=tags, updated_at=old)
    sync = await stack.published(filter="'a' in tags")
    await succeeds(stack, sync)
    stack.brevo.clear_records()
    await republish(stack, sync, filter="'b' in tags")
    assert [run["status"] for run in await stack.runs(sync, kind="sweep")] == ["succeeded"]
    assert listed(stack) == {"b@example.com", "ab@example.com"}
    assert sorted(write["email"] for write in written(stack)) == ["a@example.com", "b@example.com"]
