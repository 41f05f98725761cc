import json
from contextlib import asynccontextmanager

import pytest

from app.api.common import limits
from app.api.running import progress
from tests.support.shops import until
from tests.support.stack import ok, refused


@pytest.fixture
async def run(stack, monkeypatch):
    monkeypatch.setattr(progress, "POLL_SECONDS", 0.01)
    stack.shop.seed_customers(5, subscribed=1)
    return await stack.start(await stack.published())


@asynccontextmanager
async def watching(client, run):
    """The events after the first, which shows the run as queued."""

    async def events(response):
        async for line in response.aiter_lines():
            if line.startswith("event: "):
                name = line.removeprefix("event: ")
            elif line.startswith("data: "):
                yield name, json.loads(line.removeprefix("data: "))

    async with client.stream("GET", f"/runs/{run['id']}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        stream = events(response)
        assert await anext(stream) == ("run", run)
        yield stream


@pytest.mark.settings(database_pool_size=2)
async def test_streams_hold_no_connection_and_end_with_their_run(stack, run):
    async with watching(stack.api, run) as first, watching(stack.api, run), watching(stack.api, run):
        ended = await stack.finish(run)
        assert [event async for event in first][-1] == ("end", ended)
    assert (await stack.api.get(f"/runs/{run['id']}/events")).text.startswith("event: end\n")


async def test_a_stream_closes_when_its_key_is_revoked_or_the_server_stops(stack, run):
    key = await stack.post("/api-keys", name="Viewer")
    async with (
        watching(stack.client(key["key"], stack.path), run) as revoked,
        watching(stack.api, run) as other,
    ):
        ok(await stack.api.delete(f"/api-keys/{key['id']}"))
        await stack.advance(20)
        assert [event async for event in revoked] == []
        stack.app.state.stopping.set()
        assert [event async for event in other] == []


async def test_streams_are_capped_and_one_that_is_left_frees_its_place(stack, run, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STREAMS", 1)
    async with watching(stack.api, run):
        refused(await stack.api.get(f"/runs/{run['id']}/events"), 429, "rate_limited")
    await until(lambda: not stack.app.state.limits.streams and not stack.rt.db.engine.pool.checkedout())
