"""What every request passes through: an id, a log line, metrics, limits on content and the error handler."""

import re
import time
from contextlib import AsyncExitStack
from http import HTTPMethod
from uuid import uuid4

import structlog
from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bind_contextvars, clear_contextvars

from app.api.common import bodies, idempotency, problems
from app.core import metrics

log = structlog.get_logger()

_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{8,64}")
_PROBES = ("/healthz", "/readyz", "/metrics")


class RequestMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._rooms = bodies.Rooms()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request = Request(scope)
        given = request.headers.get("x-request-id", "")
        request_id = request.state.request_id = given if _REQUEST_ID.fullmatch(given) else str(uuid4())
        clear_contextvars()
        bind_contextvars(request_id=request_id)
        started, status = time.monotonic(), None

        async def stamp(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                metrics.REQUEST_SECONDS.observe(time.monotonic() - started)
                headers = MutableHeaders(scope=message)
                headers["X-Request-Id"] = request_id
                headers["X-Content-Type-Options"] = "nosniff"
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        reply = idempotency.remembering(request, stamp)
        try:
            bodies.check_target(scope)
            async with AsyncExitStack() as held:
                await self.app(scope, bodies.Body(scope, receive, self._rooms, held).read, reply)
        except Exception as error:
            if status is not None:
                raise
            await (await problems.answer(request, error))(scope, receive, reply)
        finally:
            # The route's template, since a path or a query can hold anything.
            route = getattr(scope.get("route"), "path", None)
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            metrics.REQUESTS.labels(method, route or "none", status or "none").inc()
            write = log.debug if route in _PROBES else log.info
            milliseconds = round((time.monotonic() - started) * 1000)
            write("request", method=method, route=route, status=status, ms=milliseconds)
