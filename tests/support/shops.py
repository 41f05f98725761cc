"""What end-to-end tests ask of a `Stack`'s shop and account."""

import asyncio


def subscribed(shop):
    return sorted(
        c["email"].lower() for c in shop.customers() if c["email"] and c["email_state"] == "SUBSCRIBED"
    )


def exact(stack):
    """The list holds the shop's subscribers and nobody else."""
    return sorted(stack.brevo.members(stack.list_id)) == subscribed(stack.shop)


async def record(stack, sync, identifier):
    return await stack.post(f"/syncs/{sync['id']}/records/lookup", id=identifier.rpartition("/")[2])


async def settled(stack):
    """Drain, jumping the clock over every wait, until no run is queued or waiting but behind a held one."""
    query = """SELECT extract(epoch FROM min(available_at) - clock())::float8 FROM runs r
        WHERE status IN ('queued', 'waiting') AND (
            kind IN ('plan', 'opt_outs')
            OR NOT EXISTS (SELECT FROM runs WHERE sync_id = r.sync_id AND status = 'held')
        )"""
    for _ in range(100):
        await stack.drain()
        if (wait := await stack.rt.db.pool.fetchval(query)) is None:
            return
        await stack.advance(max(0, wait) + 0.01)
    unfinished = await stack.rt.db.pool.fetch(
        "SELECT kind, status, error FROM runs WHERE finished_at IS NULL"
    )
    raise AssertionError(f"Some run never ended: {unfinished}")


async def until(condition, seconds=120):
    """Wait for something that another task or process brings about."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


async def to_receiver(stack, name="hook", batching=None, **parts):
    """A published sync of the shop's customers to an HTTP endpoint, and that endpoint."""
    connection = await stack.connect("http", config={"url": stack.sandbox.receiver_url(name)})
    destination = {"connection_id": connection["id"]} | (batching or {})
    parts.setdefault("mapping", {"name": "first_name"})
    return await stack.published(destination=destination, **parts), stack.sandbox.receiver.get(name)
