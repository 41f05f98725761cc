import asyncio
import gzip
import socket
import tracemalloc
from contextlib import AsyncExitStack, suppress
from uuid import uuid4

import pytest

from app.core import outbound as outbound_module
from app.core.guard import Refused
from app.core.outbound import Network, ReplyTooLarge, Unreachable
from app.core.settings import Settings
from app.core.shares import OPERATOR_SHARE, Share
from tests.support.clock import skip_timers
from tests.support.shops import until


def reply(body=b"", *headers, status="200 OK"):
    lines = [f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", "Connection: close", *headers]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


@pytest.fixture
async def serve():
    """Starts loopback servers that answer with fixed bytes, and gives each one's URL and requests."""

    async def start(answer, hang=False):
        requests = []

        async def handle(reader, writer):
            with suppress(OSError, asyncio.IncompleteReadError):
                requests.append((await reader.readuntil(b"\r\n\r\n")).decode().lower())
                writer.write(answer)
                await (reader.read() if hang else writer.drain())
            writer.close()

        server = await asyncio.start_server(handle, "127.0.0.1", 0)
        stack.callback(server.close)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", requests

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
async def network():
    async with Network(Settings(allow_networks="127.0.0.0/8")) as network:
        yield network


@pytest.fixture
def http(network):
    return network.outbound(Share(uuid4())).guarded


async def test_a_compressed_reply_is_read(serve, http):
    url, requests = await serve(reply(gzip.compress(b'{"a":1}'), "Content-Encoding: gzip", "Retry-After: 3"))
    response = await http.request("GET", url + "/a%40b?x=1", params={"y": 2}, headers={"Api-Key": "k"})
    assert (response.json(), response.headers["retry-after"]) == ({"a": 1}, "3")
    assert requests[0].startswith("get /a%40b?x=1&y=2 ")
    assert "api-key: k" in requests[0]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_guard_stops_the_connection_itself(serve, scheme, host):
    url, requests = await serve(reply())
    async with Network(Settings(allow_networks="")) as network:
        outbound = network.outbound(OPERATOR_SHARE)
        assert (await outbound.trusted.request("GET", url)).status_code == 200
        with pytest.raises(Refused, match="ALLOW_NETWORKS") as caught:
            await outbound.guarded.request("GET", url.replace("http://127.0.0.1", f"{scheme}://{host}"))
    assert isinstance(caught.value, Unreachable) and not caught.value.sent
    assert len(requests) == 1


async def test_redirects_and_cookies_are_ignored(serve, http):
    elsewhere, followed = await serve(reply())
    url, requests = await serve(reply(b"", f"Location: {elsewhere}", "Set-Cookie: a=b", status="307 Moved"))
    for _ in range(2):
        assert (await http.request("GET", url.replace("127.0.0.1", "localhost"))).status_code == 307
    assert not followed
    assert "cookie" not in requests[1]


async def test_only_the_operators_urls_use_a_proxy(serve, monkeypatch):
    proxy, proxied = await serve(reply(b"proxy"))
    url, _ = await serve(reply(b"direct"))
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr(outbound_module, "_LOOPBACK", ())
    async with Network(Settings(allow_networks="127.0.0.0/8")) as network:
        outbound = network.outbound(OPERATOR_SHARE)
        assert (await outbound.trusted.request("GET", url)).text == "proxy"
        assert (await outbound.guarded.request("GET", url)).text == "direct"
    assert len(proxied) == 1


async def test_a_refused_connection_was_surely_not_sent(http):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="connection refused") as caught:
            await http.request("POST", f"http://127.0.0.1:{unheard.getsockname()[1]}/planted?planted")
    assert not caught.value.sent
    assert "planted" not in str(caught.value)


@pytest.mark.parametrize(
    ("answer", "hang"),
    [
        (b"", False),
        (b"", True),
        (b"planted\r\n\r\n", False),
        (reply(b"cut short")[:-3], False),
        (reply(b"cut short")[:-3], True),
        (reply(b"not gzip", "Content-Encoding: gzip"), False),
        (reply(gzip.compress(b"cut short", mtime=0)[:-3], "Content-Encoding: gzip"), False),
    ],
)
async def test_a_failure_after_sending_is_in_doubt(serve, http, answer, hang):
    url, requests = await serve(answer, hang)
    call = asyncio.create_task(http.request("POST", url + "/planted?planted", timeout=600))
    if hang:
        await until(lambda: requests)
        skip_timers(600)
    with pytest.raises(Unreachable) as caught:
        await call
    assert caught.value.sent
    assert len(requests) == 1
    assert "planted" not in str(caught.value)


@pytest.mark.parametrize("value", ["a\r\nInjected: 1", "\ud800"])
async def test_a_header_cannot_add_another(serve, http, value):
    url, requests = await serve(reply())
    with pytest.raises(Unreachable, match="header") as caught:
        await http.request("GET", url, headers={"X-Tenant": value})
    assert not caught.value.sent
    assert not requests


async def test_the_limit_on_a_reply_is_exact(serve, http):
    url, _ = await serve(reply(b"x" * 100))
    assert len((await http.request("GET", url, max_bytes=100)).content) == 100
    with pytest.raises(ReplyTooLarge):
        await http.request("GET", url, max_bytes=99)


async def test_a_small_reply_cannot_inflate_past_the_limit(serve, http):
    url, _ = await serve(reply(gzip.compress(bytes(20_000_000)), "Content-Encoding: gzip"))
    tracemalloc.start()
    try:
        with pytest.raises(ReplyTooLarge):
            await http.request("GET", url, max_bytes=100_000)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


async def test_a_hanging_host_holds_up_no_other(serve, monkeypatch):
    monkeypatch.setattr(outbound_module, "CONNECTIONS_PER_HOST", 2)
    hanging, received = await serve(b"", hang=True)
    healthy, _ = await serve(reply(b"ok"))
    async with Network(Settings(allow_networks="127.0.0.0/8")) as network:
        outbound = network.outbound(OPERATOR_SHARE)
        stuck = [asyncio.create_task(outbound.guarded.request("GET", hanging)) for _ in range(120)]
        await until(lambda: len(received) >= 2)
        with pytest.raises(Unreachable) as queued:
            await asyncio.create_task(outbound.guarded.request("GET", hanging, timeout=0.1))
        assert (await outbound.guarded.request("GET", healthy)).text == "ok"
        assert not queued.value.sent
        assert len(received) == 2
        for task in stuck:
            task.cancel()
        await asyncio.wait(stuck)


async def test_a_tenants_large_replies_are_read_one_after_another(serve, network):
    large = reply(b"x" * 1_000_000)
    stalling, asked = await serve(large[:-1], hang=True)
    whole, small = (await serve(large))[0], (await serve(reply(b"x")))[0]

    async def read(workspace, url, **options):
        http = network.outbound(Share(workspace)).guarded
        return len((await http.request("GET", url, **options)).content)

    stalled = asyncio.create_task(read("busy", stalling))
    await until(lambda: asked)
    for _ in range(3):
        assert await asyncio.create_task(read("other", whole)) == 1_000_000
    assert await asyncio.create_task(read("busy", small)) == 1
    with pytest.raises(Unreachable, match="did not answer"):
        await asyncio.create_task(read("busy", whole, timeout=0.2))
    stalled.cancel()
    assert await asyncio.create_task(read("busy", whole)) == 1_000_000
