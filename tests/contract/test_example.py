"""The example of docs/connectors.md, taken from the page and installed as a package would be."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from app.connectors import registered
from tests.support.scenes import succeeds
from tests.support.shops import to_receiver
from tests.support.stack import ok

PAGE = Path(__file__).parents[2] / "docs" / "connectors.md"


def first_block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    ((group, entries),) = tomllib.loads(first_block("toml"))["project"]["entry-points"].items()
    metadata = tmp_path / "site" / "json_feed-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: json-feed\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    (metadata.parent / "json_feed.py").write_text(first_block("python"))
    monkeypatch.syspath_prepend(metadata.parent)
    registered.cache_clear()
    yield
    registered.cache_clear()
    sys.modules.pop("json_feed", None)


@pytest.fixture
async def feed():
    feed = SimpleNamespace(status=200, items=[{"id": id, "name": f"Sample {id}"} for id in range(1, 6)])

    async def answer(_):
        return web.json_response(feed.items, status=feed.status)

    app = web.Application()
    app.router.add_get("/", answer)
    async with Server(app, host="127.0.0.1") as server:
        feed.url = str(server.make_url("/"))
        yield feed


async def test_the_examples_own_tests_pass_outside_this_repository(feed, tmp_path):
    site = tmp_path / "site"
    fixture = f"""
from types import SimpleNamespace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

@pytest.fixture
def feed():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(feed.status)
            self.end_headers()
            self.wfile.write({json.dumps(feed.items).encode()})

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        feed = SimpleNamespace(status=200, url=f"http://127.0.0.1:{{server.server_port}}")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield feed
        server.shutdown()
"""
    (site / "test_feed.py").write_text(first_block("py") + fixture)
    command = [sys.executable, "-m", "pytest", "-o", "asyncio_mode=auto", "-p", "asyncio"]
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=site, env=alone, capture_output=True, text=True
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


async def test_the_example_is_listed_and_syncs_changes_and_deletions(stack, feed):
    listing = ok(await stack.operator.get("/v1/connectors"))["items"]
    assert "json_feed" in [connector["kind"] for connector in listing]
    connection = await stack.connect("json_feed", config={"url": feed.url})
    sync, endpoint = await to_receiver(stack, source={"connection_id": connection["id"]}, mapping=None)
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 5
    feed.items = [{"id": 1, "name": "Edited"}, feed.items[1]]
    counts = (await succeeds(stack, sync))["counts"]
    assert (counts["delivered"], counts["unchanged"], counts["removed"]) == (1, 1, 3)
    assert endpoint.state() == {str(item["id"]): item for item in feed.items}
