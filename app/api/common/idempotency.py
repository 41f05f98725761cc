"""`Idempotency-Key`. A creating route lists `IDEMPOTENT` in its `dependencies`, and that is all."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from starlette.datastructures import Headers
from starlette.types import Message, Send

from app.api.common.access import Bearer, Caller, Rt
from app.db.database import OUTAGE
from app.services.tenancy import idempotency
from app.services.tenancy.idempotency import Claim, Reply

REPLAYED = "Idempotent-Replayed"

_KEPT_HEADERS = ("content-type", "etag")
_Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Any unique text. For 24 hours, a repeat gets the first reply and creates nothing.",
    ),
]


class Replay(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


async def replay(_: Request, error: Exception) -> Response:
    assert isinstance(error, Replay)
    return Response(error.reply.body, error.reply.status, error.reply.headers | {REPLAYED: "true"})


async def _begin(request: Request, rt: Rt, caller: Caller, token: Bearer, key: _Key = None) -> None:
    if key is None:
        return
    body = json.loads(await request.body() or "null")
    asked = json.dumps([request.url.path, body], sort_keys=True).encode()
    workspace_id = caller.key.workspace_id if caller.key else None
    outcome = await idempotency.begin(rt.db.pool, token, workspace_id, key, asked)
    if isinstance(outcome, Reply):
        raise Replay(outcome)
    request.state.claim = outcome


IDEMPOTENT = Depends(_begin)


def remembering(request: Request, send: Send) -> Callable[[Message], Awaitable[None]]:
    """Holds back the reply to a claimed request until it is stored, so whoever has seen it can replay it."""
    held: list[Message] = []

    async def store_and_send(message: Message) -> None:
        claim: Claim | None = getattr(request.state, "claim", None)
        if claim is None:
            await send(message)
            return
        held.append(message)
        if message["type"] == "http.response.start" or message.get("more_body"):
            return
        start, *parts = held
        headers = {name: text for name, text in Headers(scope=start).items() if name in _KEPT_HEADERS}
        reply = Reply(start["status"], headers, b"".join(part["body"] for part in parts).decode())
        # The work is done, so its reply must go out even if it cannot be kept.
        with suppress(*OUTAGE):
            await idempotency.end(request.app.state.rt.db.pool, claim, reply)
        for part in held:
            await send(part)

    return store_and_send
