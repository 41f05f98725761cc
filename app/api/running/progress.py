"""A run's progress as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from uuid import UUID

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse

from app.api.common.access import WORKSPACE, Bearer, Rt, Viewer
from app.api.common.limits import Limiter
from app.api.running.runs import Run, get_run
from app.api.spec.unions import ref
from app.db.database import OUTAGE
from app.runtime import Runtime
from app.services.audit import Actor
from app.services.problems import Problem
from app.services.tenancy import keys

router = APIRouter(prefix=WORKSPACE, tags=["Runs"])

POLL_SECONDS = 0.5
# Proxies close a connection that is silent for long.
_PING_SECONDS = 15
_EXAMPLE = (
    'event: run\ndata: {"status": "running", ...}\n\nevent: end\ndata: {"status": "succeeded", ...}\n\n'
)
_EVENT = {
    "type": "object",
    "properties": {
        "event": {"type": "string", "enum": ["run", "end"]},
        "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": ref("Run")},
    },
}
_STREAM = {
    "description": "Events named `run` and a last one named `end`. The data of each is a `Run`",
    "content": {"text/event-stream": {"schema": _EVENT, "example": _EXAMPLE}},
}


async def _count_as_open_stream(actor: Viewer, limits: Limiter) -> AsyncIterator[None]:
    with limits.stream(actor.workspace_id):
        yield


def _event(run: Run) -> str:
    return f"event: {'end' if run.finished_at else 'run'}\ndata: {run.model_dump_json()}\n\n"


async def _events(rt: Runtime, actor: Actor, token: str, run: Run, stop: asyncio.Event) -> AsyncIterator[str]:
    """Each look borrows a connection and gives it back, also when the client leaves during it."""
    yield _event(run)
    sent_at = rt.clock.time()
    # The status has been sent, so a refusal can only close the stream. Connecting again shows the cause.
    with suppress(Problem, *OUTAGE):
        while not run.finished_at:
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), POLL_SECONDS)
                return
            before, run = run, await asyncio.shield(get_run(run.id, rt, actor))
            if run != before or rt.clock.time() - sent_at >= _PING_SECONDS:
                await asyncio.shield(keys.authenticate(rt, token))
                yield _event(run) if run != before else ": ping\n\n"
                sent_at = rt.clock.time()


@router.get(
    "/runs/{run_id}/events",
    response_class=StreamingResponse,
    responses={200: _STREAM},
    dependencies=[Depends(_count_as_open_stream)],
)
async def watch_run(
    run_id: UUID, request: Request, rt: Rt, actor: Viewer, token: Bearer
) -> StreamingResponse:
    """The run now and after each change. If the stream closes without an `end` event, connect again."""
    events = _events(rt, actor, token, await get_run(run_id, rt, actor), request.app.state.stopping)
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
