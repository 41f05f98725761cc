"""What a run holds at once is bounded in bytes, and not only in records."""

from tests.support.scenes import from_csv, succeeds
from tests.support.shops import to_receiver


async def swelling(stack, rows):
    """A sync whose rule makes half a megabyte of each small row."""
    source = await from_csv(stack, "id,name\n" + "".join(f"{n},{'x' * 700}\n" for n in range(rows)))
    mapping = {"name": "name | replace('x', name)"}
    return await to_receiver(stack, batching={"concurrency": 32}, source=source, mapping=mapping)


async def test_large_payloads_are_not_all_made_before_the_first_is_sent(stack, planned):
    sync, endpoint = await swelling(stack, 500)
    endpoint.fault("status", status=401, times=None)
    planned.clear()
    assert (await stack.run(sync))["status"] == "failed"
    assert 0 < len(planned) < 150


async def test_large_payloads_arrive_in_smaller_batches(stack):
    sync, endpoint = await swelling(stack, 20)
    assert (await succeeds(stack, sync))["counts"]["delivered"] == len(endpoint.state()) == 20
    assert len(endpoint.requests()) == 2
