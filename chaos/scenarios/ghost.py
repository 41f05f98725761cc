"""A real Ghost with two newsletters, behind a proxy that brings the sandbox's transport faults to it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any

import httpx
from aiohttp import web

from app.sandbox.faults import Faults, Faulty
from chaos.checker.evidence import Listing
from chaos.cluster import Cluster
from chaos.database import free_port
from chaos.scenarios.accounts import List, address, person_of
from chaos.tenant import Tenant
from tests.support.ghost import ABSENT, Site
from tests.support.ghost_server import KEY, ghost_server


class Proxy(Faulty):
    def __init__(self, site: Site, client: httpx.AsyncClient, running: Cluster) -> None:
        self.site, self.faults, self.port = site, Faults(), free_port()
        self._client, self._writing = client, running.vendors.writing
        self._connecting: asyncio.Task[str] | None = None
        self._late: set[asyncio.Task[web.Response]] = set()

    async def connection(self, tenant: Tenant) -> str:
        """One for both syncs, as docs/ghost.md asks."""
        config = {"url": f"http://127.0.0.1:{self.port}"}
        secret = {"admin_api_key": self.site.server.admin_api_key}
        self._connecting = self._connecting or asyncio.create_task(tenant.connect("ghost", config, secret))
        return await self._connecting

    def fault(self, kind: str, times: int | None = 1, match: str = "", after: int = 0, **args: Any) -> None:
        if kind == "rate_limited":
            kind, args = "status", {"status": 429}
        self.faults.add(kind, times, match, after, **args)

    async def handle(self, request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except ConnectionError:
            return web.Response(status=400)
        # Faults are aimed at writes by the word POST, and most of Ghost's are a PUT.
        fault = self.faults.take(
            "GET" if request.method == "GET" else "POST", "status", "latency", "drop", "late"
        )
        if fault is None:
            return await self._forward(request, body)
        if fault.kind == "late":
            task = asyncio.create_task(self._forward(request, body, fault.args["seconds"]))
            self._late.add(task)
            task.add_done_callback(self._late.discard)
            return web.Response(status=504)
        reply = await self._forward(request, body) if fault.args.get("when") == "after" else None
        if fault.kind == "latency":
            await asyncio.sleep(fault.args["seconds"])
            return await self._forward(request, body) if reply is None else reply
        if fault.kind == "drop" and request.transport:
            request.transport.abort()
        return web.Response(status=fault.args.get("status", 500))

    async def _forward(self, request: web.Request, body: bytes, after: float = 0) -> web.Response:
        await asyncio.sleep(after)
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        url, calls = self.site.server.url + request.raw_path, [] if request.method == "GET" else self._writing
        calls.append((0, "ghost"))
        try:
            reply = await self._client.request(request.method, url, content=body, headers=headers)
        except httpx.TransportError:
            return web.Response(status=502)
        finally:
            calls.remove((0, "ghost"))
        kept = {name: reply.headers[name] for name in ("Content-Type", "Date") if name in reply.headers}
        return web.Response(status=reply.status_code, body=reply.content, headers=kept)


class Newsletter(List):
    one_consent = False

    async def join(self, tenant: Tenant) -> dict[str, Any]:
        return {"connection_id": await self.account.connection(tenant)} | self.place

    async def mailable(self) -> set[int]:
        return set(map(person_of, await asyncio.to_thread(self.account.site.mailable, self.id)))

    async def unsubscribe(self, person: int) -> None:
        """A reader who is shown an error clicks again."""
        click = partial(asyncio.to_thread, self.account.site.unsubscribe, address(person), self.id)
        try:
            await click()
        except AssertionError as error:
            print(f"Ghost refused a reader's link once: {error}")
            await asyncio.sleep(1)
            await click()

    async def delete(self, person: int) -> None:
        await asyncio.to_thread(self.account.site.delete_member, address(person))

    async def describe(self, listing: Listing) -> None:
        listing.mailable = await self.mailable()
        for email, member in (await asyncio.to_thread(self.account.site.members)).items():
            person = person_of(email)
            listing.values[person] = member[self.field]
            for event in await asyncio.to_thread(self._events, member["id"]):
                ours, at = event["newsletter_id"] == self.id, datetime.fromisoformat(event["created_at"])
                what = f"{'this' if ours else 'the other'} newsletter, subscribed={event['subscribed']}"
                listing.log[person].append((at.timestamp(), f"{event['source']}: {what}"))
                if ours and event["source"] == "member" and not event["subscribed"]:
                    listing.opted_out.add(person)

    def _events(self, member_id: str) -> list[dict[str, Any]]:
        wanted = f"type:newsletter_event+data.member_id:'{member_id}'"
        found = self.account.site.admin("GET", "/members/events/", filter=wanted, limit=100)
        return [event["data"] for event in found["events"]]


@asynccontextmanager
async def ghost(running: Cluster) -> AsyncIterator[list[List]]:
    if not KEY.exists():
        raise SystemExit(ABSENT)
    async with AsyncExitStack() as closing:
        server = await asyncio.to_thread(closing.enter_context, ghost_server())
        options: dict[str, Any] = {"trust_env": False, "verify": False, "timeout": 120}
        site = Site(server, closing.enter_context(httpx.Client(**options)))
        site.domain = "example.com"
        proxy = Proxy(site, await closing.enter_async_context(httpx.AsyncClient(**options)), running)
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        closing.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", proxy.port).start()
        places = [{"newsletter_id": await asyncio.to_thread(site.create_newsletter)} for _ in range(2)]
        yield [
            Newsletter(proxy, server.admin_api_key, field, place)
            for field, place in zip(("name", "note"), places, strict=True)
        ]
