"""The example of docs/connectors.md, taken from the page and installed as a package would be."""

import re
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from app.connectors import registered
from tests.contract.suite import SourceContract, SourceRig
from tests.support.links import linked, sandbox_settings
from tests.support.scenes import succeeds
from tests.support.shops import to_receiver
from tests.support.stack import ok

PAGE = Path(__file__).parents[2] / "docs" / "connectors.md"


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    ((group, entries),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    metadata = tmp_path / "site" / "json_feed-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: json-feed\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    (metadata.parent / "json_feed.py").write_text(blocks["python"])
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


class TestJsonFeed(SourceContract):
    @pytest.fixture
    async def rig(self, feed, sandbox, clock):
        connector, ids = registered()["json_feed"], {str(item["id"]) for item in feed.items}
        async with linked(connector, {"url": feed.url}, {}, sandbox_settings(sandbox), clock) as link:
            yield SourceRig(connector, link, {}, lambda: setattr(feed, "status", 500), ids)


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
