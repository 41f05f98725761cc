"""The sandbox, in the lab's own process, with a note of every call whose caller got no verdict."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from app.sandbox.server import Sandbox
from chaos.checker.evidence import Span


class Vendors(Sandbox):
    def __init__(self) -> None:
        super().__init__()
        # By the receiver's name or the vendor's key.
        self.unanswered: dict[str, list[Span]] = defaultdict(list)
        # The writes in flight: the caller's port, and the receiver's name or the vendor's key.
        self.writing: list[tuple[int, str]] = []

    def app(self) -> web.Application:
        app = super().app()
        app.middlewares.append(self._watch)
        return app

    @web.middleware
    async def _watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "GET" or request.path.startswith("/shopify"):
            return await handler(request)
        try:
            await request.read()
        except ConnectionError:
            return web.Response(status=400)
        start, status = time.time(), 500
        key = request.headers.get("Authorization", "").partition("Klaviyo-API-Key ")[2]
        name = key or request.headers.get("api-key") or request.path.rpartition("/")[2]
        call = (request.get_extra_info("peername", (None, 0))[1], name)
        self.writing.append(call)
        try:
            response = await handler(request)
            status = response.status
            return response
        finally:
            self.writing.remove(call)
            if status >= 500 or request.transport is None or request.transport.is_closing():
                self.unanswered[name].append(Span("unanswered call", start, time.time()))


@asynccontextmanager
async def vendors() -> AsyncIterator[Vendors]:
    sandbox = Vendors()
    async with sandbox.serve():
        yield sandbox
