"""What a request may carry. A body is small, shallow JSON unless its route calls `allow_raw_body`."""

import json
import re
from urllib.parse import parse_qsl

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope

from app.services.problems import Problem, field_path, invalid

MAX_BODY_BYTES = 1024 * 1024
MAX_DEPTH = 32

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_BAD_TEXT = "Text must not hold a NUL character or a lone surrogate."
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
_CURL_DEFAULT = "application/x-www-form-urlencoded"


def allow_raw_body(request: Request, max_bytes: int) -> None:
    """Call it before `request.body()` or `request.stream()`. Past `max_bytes` they raise a 413."""
    request.state.raw_body_bytes = max_bytes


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


def guarded(scope: Scope, receive: Receive) -> Receive:
    """Checks the body as the route reads it, so one that is too large is never read whole."""
    headers = MutableHeaders(scope=scope)
    if headers.get("content-type", _CURL_DEFAULT) == _CURL_DEFAULT:
        headers["content-type"] = "application/json"
    declared = int(headers.get("content-length", 0))
    received = 0
    parts: list[bytes] = []

    def check_size(size: int) -> None:
        limit = scope["state"].get("raw_body_bytes", MAX_BODY_BYTES)
        if size > limit:
            raise Problem(413, "body_too_large", f"The body is over {limit:,} bytes. Nothing was changed.")

    async def read() -> Message:
        nonlocal received
        check_size(declared)
        message = await receive()
        if chunk := message.get("body"):
            received += len(chunk)
            check_size(received)
            if "raw_body_bytes" not in scope["state"]:
                parts.append(chunk)
        if parts and message["type"] == "http.request" and not message.get("more_body"):
            _check_json(b"".join(parts))
        return message

    return read
