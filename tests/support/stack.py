"""The real application over real HTTP, in the test's loop, with no scheduler: `drain` runs what is due."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property

import httpx
import uvicorn

from app.api.common.protocol import HttpProtocol
from app.main import create_app
from app.worker import Worker
from tests.support.reuse import reuse_routes

BREVO_KEY = "sandbox-key"
DEFAULT_CONNECTIONS = {
    "shopify": {"config": {"shop": "acme"}, "secret": {"access_token": "shpat_acme"}},
    "brevo": {"secret": {"api_key": BREVO_KEY}},
}


def ok(response, status=None):
    """The JSON of a reply that must have succeeded."""
    expected = response.status_code == status if status else response.is_success
    assert expected, f"{response.request.method} {response.url.path}: {response.status_code} {response.text}"
    return response.json() if response.content else None


def refused(response, status, code=None):
    """The problem document of a reply that must have failed."""
    problem = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert code is None or problem["code"] == code, problem
    return problem


class Stack:
    """One workspace. `api` has its owner key and paths relative to it: `stack.api.get("/syncs")`.

    `operator` has the operator's token and `anonymous` none. Their paths start at the root.
    """

    def __init__(self, rt, sandbox, app, url, closing):
        self.rt, self.sandbox, self.app, self.url = rt, sandbox, app, url
        self._closing = closing
        self._connections = {}
        self.operator = self.client(rt.settings.admin_token.get_secret_value())
        self.anonymous = self.client()

    def client(self, key=None, path=""):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Plain HTTP only: not loading certificates saves most of a test's time.
        client = httpx.AsyncClient(
            base_url=self.url + path, headers=headers, trust_env=False, verify=False, timeout=60
        )
        self._closing.push_async_callback(client.aclose)
        return client

    async def new_workspace(self, name="Other tenant"):
        """Another `Stack` on the same server and sandbox."""
        other = Stack(self.rt, self.sandbox, self.app, self.url, self._closing)
        workspace = ok(await self.operator.post("/v1/workspaces", json={"name": name}))
        other.workspace_id, other.key = workspace["id"], workspace["api_key"]
        other.path = f"/v1/workspaces/{other.workspace_id}"
        other.api = self.client(other.key, other.path)
        return other

    async def as_role(self, role):
        """Like `api`, with a new key of that role."""
        key = ok(await self.api.post("/api-keys", json={"name": role, "role": role}))
        return self.client(key["key"], self.path)

    @cached_property
    def shop(self):
        shop = self.sandbox.shopify.get("acme")
        shop.configure(unlimited=True)
        return shop

    @cached_property
    def brevo(self):
        account = self.sandbox.brevo.get(BREVO_KEY)
        account.configure(unlimited=True, import_seconds=0, order_batch_seconds=0)
        return account

    @cached_property
    def list_id(self):
        return self.brevo.create_list()

    async def get(self, path, **params):
        return ok(await self.api.get(path, params=params or None))

    async def every(self, path, **filters):
        """The items of all of a list's pages."""
        items, cursor = [], ""
        while cursor is not None:
            page = await self.get(path, cursor=cursor, **filters)
            items, cursor = items + page["items"], page["next_cursor"]
        return items

    async def post(self, path, **body):
        return ok(await self.api.post(path, json=body or None))

    async def connect(self, kind, **body):
        """A new connection. `shopify` and `brevo` lead to `shop` and `brevo` unless told otherwise."""
        _ = self.shop, self.brevo
        body = {"kind": kind, "name": kind} | DEFAULT_CONNECTIONS.get(kind, {}) | body
        return await self.post("/connections", **body)

    async def connection_id(self, kind):
        """Of this workspace's default connection of that kind, made on first use."""
        if kind not in self._connections:
            self._connections[kind] = (await self.connect(kind))["id"]
        return self._connections[kind]

    async def rule(self, stream="customers", source=None, destination=None, **rest):
        """That stream to its Brevo object. An end with no `connection_id` is added to the default one."""
        source, destination = source or {}, destination or {}
        if "connection_id" not in source:
            source = {"connection_id": await self.connection_id("shopify"), "stream": stream} | source
        if "connection_id" not in destination:
            contacts = stream == "customers"
            place = {"object": "contacts", "list_id": self.list_id} if contacts else {"object": stream}
            destination = {"connection_id": await self.connection_id("brevo")} | place | destination
        return {"source": source, "destination": destination} | rest

    async def create_sync(self, stream="customers", *, name="Test sync", schedule=None, policy=None, **parts):
        """Takes a whole `rule=`, or its parts as `rule()` does."""
        rule = parts.get("rule") or await self.rule(stream, **parts)
        return await self.post("/syncs", name=name, rule=rule, schedule=schedule, policy=policy or {})

    async def preview(self, sync):
        return await self.post(f"/syncs/{sync['id']}/preview")

    async def publish(self, sync):
        return await self.post(f"/syncs/{sync['id']}/publish", digest=(await self.preview(sync))["digest"])

    async def published(self, *args, **kwargs):
        return await self.publish(await self.create_sync(*args, **kwargs))

    async def sync(self, sync):
        """The sync as it is now."""
        return await self.get(f"/syncs/{sync['id']}")

    async def runs(self, sync, **filters):
        return (await self.get(f"/syncs/{sync['id']}/runs", **filters))["items"]

    async def drain(self):
        """Start what is due, and execute runs until none is ready."""
        await Worker(self.rt).drain()

    async def start(self, sync, kind="manual", **options):
        return await self.post(f"/syncs/{sync['id']}/runs", kind=kind, **options)

    async def run(self, sync, kind="manual", **options):
        """Start a run and `finish` it."""
        return await self.finish(await self.start(sync, kind, **options))

    async def finish(self, run):
        """Drain, jumping the clock over the run's waits, until it has ended or is held."""
        for _ in range(100):
            await self.drain()
            run = await self.get(f"/runs/{run['id']}")
            if run["status"] not in ("queued", "waiting"):
                return run
            wait = "SELECT extract(epoch FROM available_at - clock())::float8 FROM runs WHERE id = $1"
            await self.advance(max(0, await self.rt.db.pool.fetchval(wait, run["id"])) + 0.01)
        raise AssertionError(f"The run never ended: {run}")

    async def advance(self, seconds):
        await self.rt.clock.advance(seconds)


@asynccontextmanager
async def open_stack(rt, sandbox):
    app = create_app(rt)
    reuse_routes(app)
    # By default both ends drop an idle connection after 5 s, and a request at that moment is lost.
    config = uvicorn.Config(
        app,
        http=HttpProtocol,
        lifespan="off",
        log_config=None,
        access_log=False,
        ws="none",
        timeout_keep_alive=3600,
    )
    config.load()
    server = uvicorn.Server(config)

    def protocol():
        return config.http_protocol_class(config=config, server_state=server.server_state, app_state={})

    # Uvicorn's protocol without its main loop, which polls and would add 0.2 s to every test.
    listener = await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", 0, family=socket.AF_INET)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        async with AsyncExitStack() as closing:
            yield await Stack(rt, sandbox, app, url, closing).new_workspace("Test tenant")
    finally:
        listener.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        for task in server.server_state.tasks:
            task.cancel()
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)
