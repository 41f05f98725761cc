"""The simulated systems behind one port on the loopback interface."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from app.sandbox.brevo import Brevo
from app.sandbox.control import control_app
from app.sandbox.klaviyo import Klaviyo
from app.sandbox.receiver import Receiver
from app.sandbox.shopify import Shopify
from app.sandbox.urls import Urls

MAX_BODY_BYTES = 64 * 2**20
SHUTDOWN_SECONDS = 0.1


class Sandbox(Urls):
    def __init__(self, now: Callable[[], float] = time.time) -> None:
        self.shopify = Shopify(now)
        self.brevo = Brevo(now)
        self.klaviyo = Klaviyo(now)
        self.receiver = Receiver(now)

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.add_subapp("/shopify", self.shopify.app())
        app.add_subapp("/brevo", self.brevo.app())
        app.add_subapp("/klaviyo", self.klaviyo.app())
        app.add_subapp("/receiver", self.receiver.app())
        finders = {
            "shopify": self.shopify.get,
            "brevo": self.brevo.get,
            "klaviyo": self.klaviyo.get,
            "receiver": self.receiver.get,
        }
        app.add_subapp("/_control", control_app(finders))
        return app

    @asynccontextmanager
    async def serve(self, port: int = 0) -> AsyncIterator[str]:
        runner = web.AppRunner(self.app(), access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self.url
        finally:
            await runner.cleanup()
