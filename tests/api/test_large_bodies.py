"""Bodies wait for their own tenant's room, and for nobody else's."""

import asyncio

from tests.support.hooks import push, push_connection
from tests.support.shops import until
from tests.support.stack import ok, refused

RECORDS = [{"id": n, "note": "x" * 1000} for n in range(100)]


async def test_a_stalled_sender_holds_up_only_its_own_workspace(stack, monkeypatch):
    neighbour = await stack.new_workspace()
    ours, theirs = await push_connection(stack), await push_connection(neighbour)
    go_on = asyncio.Event()

    async def stalling():
        """With no length announced, it counts as the largest push that there can be."""
        yield b" " * 100_000
        await go_on.wait()

    stalled = asyncio.create_task(stack.anonymous.post(f"/v1/hooks/{ours}", content=stalling()))

    async def is_turned_away():
        return (await push(stack, ours, RECORDS)).status_code == 429

    # Once a round trip has passed, the stalled one has its room and its full minute.
    for _ in range(3):
        ok(await push(neighbour, theirs, RECORDS))
    monkeypatch.setattr("app.api.common.bodies.PATIENCE_SECONDS", 0.05)
    await until(is_turned_away)
    ok(await push(stack, ours, RECORDS[:1]))
    monkeypatch.setattr("app.api.common.bodies.PATIENCE_SECONDS", 60)
    ok(await push(neighbour, theirs, RECORDS))

    waiting = asyncio.create_task(push(stack, ours, RECORDS))
    go_on.set()
    refused(await stalled, 401)
    ok(await waiting)


async def test_a_large_body_that_stops_arriving_is_refused(stack, monkeypatch):
    monkeypatch.setattr("app.api.common.bodies.PATIENCE_SECONDS", 0.05)
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.anonymous.base_url.port)
    writer.write(
        b"POST /v1/workspaces HTTP/1.1\r\nHost: a\r\nContent-Length: 900000\r\n\r\n" + b" " * 100_000
    )
    assert b" 400 " in await reader.readuntil(b"arrived too slowly")
    writer.close()
