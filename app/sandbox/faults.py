"""Faults on demand, and the transport faults that every simulated system shares.

status   answer `status` (500) with `body` (none; text is sent as HTML, anything else as JSON)
         and `headers`
latency  wait `seconds` of real time
hang     hold the request until it is released
drop     close the connection without a reply
late     answer `status` (504; 0 closes the connection), and handle the request `seconds` (30)
         later by the sandbox's clock

All but `late` take `when`: "before" (the default) or "after" the request has been handled.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson
from aiohttp import web

Handler = Callable[[], web.Response]

TRANSPORT_ARGUMENTS = {
    "status": {"when", "status", "body", "headers"},
    "latency": {"when", "seconds"},
    "hang": {"when"},
    "drop": {"when"},
    "late": {"seconds", "status", "body", "headers"},
}
RELEASE_POLL_SECONDS = 0.005


@dataclass
class Fault:
    kind: str
    times: int | None
    match: str
    after: int
    args: dict[str, Any]


def reply(status: int, body: Any = None, headers: dict[str, str] | None = None) -> web.Response:
    """No body for None, HTML for text, JSON for anything else."""
    if body is None:
        return web.Response(status=status, headers=headers)
    if isinstance(body, str):
        return web.Response(status=status, headers=headers, text=body, content_type="text/html")
    return web.Response(
        status=status, headers=headers, body=orjson.dumps(body), content_type="application/json"
    )


class Faults:
    """The faults armed on one shop, account or endpoint. `kinds` are that system's own."""

    def __init__(self, now: Callable[[], float] = time.time, kinds: Collection[str] = ()) -> None:
        self.held = 0
        self._now = now
        self._kinds = {*TRANSPORT_ARGUMENTS, *kinds}
        self._armed: list[Fault] = []
        self._releases = 0
        self._scheduled: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._due: float | None = None

    def add(self, kind: str, times: int | None = 1, match: str = "", after: int = 0, **args: Any) -> None:
        """Let `after` matching requests pass, then strike `times` of them (None: until cleared)."""
        if kind not in self._kinds:
            raise ValueError(f"Unknown fault {kind!r}. Choose from {sorted(self._kinds)}.")
        known = TRANSPORT_ARGUMENTS.get(kind)
        if known is not None and not known.issuperset(args):
            raise ValueError(f"The fault {kind!r} takes {sorted(known)}, not {sorted(args)}.")
        if args.get("when", "before") not in ("before", "after"):
            raise ValueError("`when` is either 'before' or 'after'.")
        if times is None or times > 0:
            self._armed.append(Fault(kind, times, match, after, args))

    def take(self, line: str, *kinds: str) -> Fault | None:
        """Use up the oldest fault of these kinds that strikes `line` ("METHOD path")."""
        struck = None
        for fault in self._armed:
            if fault.kind not in kinds or fault.match not in line:
                continue
            if fault.after > 0:
                fault.after -= 1
            elif struck is None:
                struck = fault
        if struck is not None and struck.times is not None:
            struck.times -= 1
            self._armed = [fault for fault in self._armed if fault.times != 0]
        return struck

    def clear(self) -> None:
        """Disarm everything and release held requests. Late writes still land."""
        self._armed = []
        self.release()

    def release(self) -> None:
        self._releases += 1

    def time(self) -> float:
        """The present; inside scheduled work, the moment at which that work fell due."""
        return self._now() if self._due is None else self._due

    def schedule(self, seconds: float, work: Callable[[], object]) -> None:
        heapq.heappush(self._scheduled, (self.time() + seconds, next(self._order), work))

    def settle(self) -> None:
        """Run the scheduled work that is due, in the order in which it fell due."""
        while self._due is None and self._scheduled and self._scheduled[0][0] <= self._now():
            self._due, _, work = heapq.heappop(self._scheduled)
            try:
                work()
            finally:
                self._due = None

    async def serve(self, request: web.Request, handle: Handler, line: str = "") -> web.Response:
        """Answer with `handle`, unless a transport fault interferes. Read the body first."""
        self.settle()
        fault = self.take(line or f"{request.method} {request.path}", *TRANSPORT_ARGUMENTS)
        if fault is None:
            return handle()
        args = fault.args
        if fault.kind == "late":
            self.schedule(args.get("seconds", 30), handle)
            return _fail(request, args.get("status", 504), args)
        response = handle() if args.get("when") == "after" else None
        if fault.kind == "status":
            return _fail(request, args.get("status", 500), args)
        if fault.kind == "drop":
            return _fail(request, 0, args)
        await (self._hold() if fault.kind == "hang" else asyncio.sleep(args.get("seconds", 1)))
        self.settle()
        return handle() if response is None else response

    async def _hold(self) -> None:
        # Polled, so that another thread may release.
        releases = self._releases
        self.held += 1
        try:
            while releases == self._releases:  # noqa: ASYNC110
                await asyncio.sleep(RELEASE_POLL_SECONDS)
        finally:
            self.held -= 1


def _fail(request: web.Request, status: int, args: dict[str, Any]) -> web.Response:
    if not status and request.transport is not None:
        request.transport.abort()
    return reply(status or 500, args.get("body"), args.get("headers"))


class Faulty:
    """The fault controls of a shop, an account or an endpoint."""

    faults: Faults

    def fault(self, kind: str, times: int | None = 1, match: str = "", after: int = 0, **args: Any) -> None:
        self.faults.add(kind, times, match, after, **args)

    def clear_faults(self) -> None:
        self.faults.clear()

    def held(self) -> int:
        """How many requests a `hang` is holding."""
        return self.faults.held

    def release(self) -> None:
        """Let the held requests go on. One whose client has died is still handled."""
        self.faults.release()


FaultyT = TypeVar("FaultyT", bound=Faulty)


class System(Generic[FaultyT]):
    """A simulated system, with its shops, accounts or endpoints by name."""

    def __init__(self, now: Callable[[], float] = time.time) -> None:
        self._now = now
        self._named: dict[str, FaultyT] = {}

    async def shut_down(self, _: web.Application) -> None:
        for one in self._named.values():
            one.release()
