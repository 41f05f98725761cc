"""What a request may carry. A body is small, shallow JSON unless its route calls `allow_raw_body`."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from urllib.parse import parse_qsl
from uuid import NAMESPACE_URL, uuid5

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope

from app.api.common.limits import client_address
from app.core.shares import NoRoom, Room, Share
from app.services.problems import Problem, field_path, invalid

MAX_BODY_BYTES = 1024 * 1024
MAX_DEPTH = 32
# How long a large body may wait for room, and then how long it may take to arrive (if streamed, to go on).
PATIENCE_SECONDS = 60

# A body this small never waits: the server has buffered as much before we are asked.
_SMALL_BYTES = 64 * 1024
_CHECKED_ON_THE_LOOP_BYTES = 16 * 1024
# Parsed, a body takes many times its size.
_TENANT_BYTES, _PROCESS_BYTES = 8 * 1024 * 1024, 24 * 1024 * 1024
_STREAMED_BYTES = 2 * 1024 * 1024

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_BAD_TEXT = "Text must not hold a NUL character or a lone surrogate."
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
_CURL_DEFAULT = "application/x-www-form-urlencoded"


def allow_raw_body(request: Request, max_bytes: int, share: Share | None, *, streamed: bool = False) -> None:
    """Call it before `request.body()` or `request.stream()`. Past `max_bytes` they raise a 413.

    `share` is None where only the body can tell whose it is.
    `streamed` promises that the route holds only a megabyte or two of the body at a time.
    """
    request.state.raw_body = max_bytes, share, streamed


def check_target(scope: Scope) -> None:
    if _UNSTORABLE.search(scope["path"]):
        raise invalid("path", _BAD_TEXT)
    for name, value in parse_qsl(scope["query_string"].decode("latin-1"), errors="surrogateescape"):
        if _UNSTORABLE.search(name + value):
            raise invalid(field_path([_UNSTORABLE.sub("?", name)]), _BAD_TEXT)


def _check_value(value: object, path: tuple[object, ...]) -> None:
    if isinstance(value, dict | list):
        if len(path) >= MAX_DEPTH:
            raise invalid(field_path(path), _TOO_DEEP, "too_deep")
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_value(name, path)
            _check_value(item, (*path, name))
    elif isinstance(value, str) and _UNSTORABLE.search(value):
        raise invalid(field_path(path), _BAD_TEXT)
    elif isinstance(value, int | float) and not abs(value) < 2**53:
        raise invalid(field_path(path), "A number must be finite and below 2^53.")


def _check_json(body: bytes) -> None:
    try:
        value = json.loads(body)
    except RecursionError:
        raise invalid("body", _TOO_DEEP, "too_deep") from None
    except ValueError as error:
        where = (
            f" (line {error.lineno}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise invalid("body", f"It is not valid JSON in UTF-8{where}.", "invalid_json") from None
    _check_value(value, ())


class Rooms:
    """A JSON body is read before its key is checked. Strangers must not use up the tenants' room with it."""

    def __init__(self) -> None:
        self.tenants = Room(each=_TENANT_BYTES, total=_PROCESS_BYTES)
        self.unidentified = Room(each=2 * MAX_BODY_BYTES, total=16 * MAX_BODY_BYTES)


class Body:
    """Checks a body as the route reads it, so one that is too large is never read whole.

    Past its first few kilobytes it waits for room, and keeps that room until `held` is closed.
    """

    def __init__(self, scope: Scope, receive: Receive, rooms: Rooms, held: AsyncExitStack) -> None:
        headers = MutableHeaders(scope=scope)
        if headers.get("content-type", _CURL_DEFAULT) == _CURL_DEFAULT:
            headers["content-type"] = "application/json"
        self._state, self._receive, self._rooms, self._held = scope["state"], receive, rooms, held
        self._declared = int(headers.get("content-length", 0))
        # Stands in for the tenant where that is not known.
        caller = headers.get("authorization") or client_address(Request(scope))
        self._caller = Share(uuid5(NAMESPACE_URL, caller))
        self._received = 0
        self._parts: list[bytes] = []
        # Set while a body that has room is still arriving, so that a stalled sender cannot keep it.
        self._deadline: float | None = None

    async def read(self) -> Message:
        limit, share, streamed = self._state.get("raw_body", (MAX_BODY_BYTES, None, False))
        _check_size(self._declared, limit)
        message = await self._next()
        chunk, before = message.get("body", b""), self._received
        self._received += len(chunk)
        _check_size(self._received, limit)
        if before <= _SMALL_BYTES < self._received:
            size = min(self._declared or limit, _STREAMED_BYTES if streamed else limit)
            await self._wait_for_room(share, size)
        if self._received > _SMALL_BYTES and (self._deadline is None or streamed):
            self._deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        if chunk and "raw_body" not in self._state:
            self._parts.append(chunk)
        if not message.get("more_body"):
            self._deadline = None
            if self._parts and message["type"] == "http.request":
                await self._check_whole()
        return message

    async def _next(self) -> Message:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await self._receive()
        except TimeoutError:
            raise Problem(400, "bad_request", "The body arrived too slowly. Nothing was changed.") from None

    async def _wait_for_room(self, share: Share | None, size: int) -> None:
        room = self._rooms.tenants if share else self._rooms.unidentified
        try:
            await self._held.enter_async_context(room.hold(share or self._caller, size, PATIENCE_SECONDS))
        except NoRoom:
            detail = "Too many large requests are under way. Nothing was changed. Try again in 5 s."
            raise Problem(429, "rate_limited", detail, headers={"Retry-After": "5"}) from None

    async def _check_whole(self) -> None:
        body = b"".join(self._parts)
        self._parts.clear()
        if len(body) <= _CHECKED_ON_THE_LOOP_BYTES:
            _check_json(body)
        else:
            await self._caller.off_loop(_check_json, body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Problem(413, "body_too_large", f"The body is over {limit:,} bytes. Nothing was changed.")
