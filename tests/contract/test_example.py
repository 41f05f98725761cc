"""The examples of docs/connectors.md, taken from the page and installed as a package would be."""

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
from tests.support import postbox
from tests.support.scenes import from_csv, succeeds, upload
from tests.support.shops import to_receiver
from tests.support.stack import ok

PAGE = Path(__file__).parents[2] / "docs" / "connectors.md"


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


(FEED, POSTBOX), (FEED_TESTS, POSTBOX_TESTS) = blocks("python"), blocks("py")
SERVER = """
@pytest.fixture
def server():
    with serve_postbox() as server:
        yield server
"""


def run_alone(folder, *options):
    """pytest's output in that folder, with none of this repository's settings and fixtures."""
    command = [sys.executable, "-m", "pytest", "-o", "asyncio_mode=auto", "-p", "asyncio", *options]
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "300"}
    return subprocess.run(command, cwd=folder, env=alone, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    ((group, entries),) = tomllib.loads(blocks("toml")[0])["project"]["entry-points"].items()
    entries["postbox"] = "postbox:CONNECTOR"
    metadata = tmp_path / "site" / "json_feed-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: json-feed\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    (metadata.parent / "json_feed.py").write_text(FEED)
    (metadata.parent / "postbox.py").write_text(POSTBOX)
    monkeypatch.syspath_prepend(metadata.parent)
    registered.cache_clear()
    yield
    registered.cache_clear()
    for name in entries:
        sys.modules.pop(name, None)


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
    (site / "test_feed.py").write_text(FEED_TESTS + fixture)
    done = await asyncio.to_thread(run_alone, site)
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


def write_postbox_tests(folder, module="postbox"):
    tests = POSTBOX_TESTS.replace("from postbox", f"from {module}")
    (folder / f"test_{module}.py").write_text(Path(postbox.__file__).read_text() + tests + SERVER)


def test_the_audience_is_short_and_passes_the_contract_suite(tmp_path):
    assert len(POSTBOX.splitlines()) < 150
    write_postbox_tests(tmp_path / "site")
    done = run_alone(tmp_path / "site")
    assert done.returncode == 0 and " passed" in done.stdout and "skipped" not in done.stdout, done.stdout


# What is replaced in the example, by what, and what the suite must then say.
FLAWS = {
    "only_unlists": ('"blocked": True, ', "", "A withdrawal left the person mailable"),
    "ignores_blocks": ("case Block():", "case Block():\n                return {}", "A withdrawal left"),
    "always_unblocks": ("if Channel.EMAIL in change.block | change.unblock:", "if True:", "had opted out"),
    "never_unblocks": ("change.block | change.unblock:", "change.block:", "A yes did not lift"),
    "shows_its_key": ('label="Postbox"', "label=link.secret.api_key.get_secret_value()", "assert not"),
}


def test_the_contract_suite_fails_each_flawed_audience(tmp_path):
    site = tmp_path / "site"
    for name, (right, wrong, _) in FLAWS.items():
        assert POSTBOX.count(right) == 1
        (site / f"{name}.py").write_text(POSTBOX.replace(right, wrong))
        write_postbox_tests(site, name)
    output = run_alone(site, "--tb=no", "-k", "withdrawal or opt_out or secrets").stdout
    for name, (_, _, complaint) in FLAWS.items():
        assert re.search(f"^FAILED test_{name}.py.* - .*{complaint}", output, re.MULTILINE), (name, output)


async def test_the_audience_gets_the_whole_consent_policy_from_the_kit(stack):
    def people(*rows):
        return "\n".join(["id,email,name,ok", *(f"{id},{id}@example.com,{rest}" for id, rest in rows)])

    with postbox.serve_postbox() as server:
        secret = {"api_key": server.api_key}
        connection = await stack.connect("postbox", config={"url": server.url}, secret=secret)
        source = await from_csv(stack, people(("a", "A,true"), ("b", "B,true"), ("c", ",true")))
        sync = await stack.published(
            source=source,
            destination={"connection_id": connection["id"], "list_id": "news"},
            mapping={"email": "email", "name": "name"},
            consent="ok",
        )
        await succeeds(stack, sync)
        assert len(server.mailable()) == 3
        server.unsubscribe("b@example.com", at=stack.rt.clock.now())
        await upload(stack, source, people(("a", "A,false"), ("b", "Edited,true"), ("c", ",true")))
        await succeeds(stack, sync)
        assert server.mailable() == {"c@example.com"}
        await upload(stack, source, people(("a", "A,true"), ("b", "B,true"), ("c", ",true")))
        await succeeds(stack, sync)
        assert server.mailable() == {"a@example.com", "c@example.com"}
        audit = (await succeeds(stack, sync, "sweep"))["audit"]
        assert audit == {"checked": 3, "missing": 0, "different": 0, "opted_out": 1, "foreign": 0}
