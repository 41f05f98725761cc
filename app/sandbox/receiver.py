"""A simulated HTTP endpoint, for batches of records and for any other webhook."""

import asyncio
import copy
import math
from collections import Counter
from collections.abc import Callable, Sequence
from email.utils import formatdate
from functools import partial
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict

from app.sandbox.faults import Faults, Faulty, System, reply
from app.sandbox.wire import Json, parsed

COUNTS = ("requests", "batches", "records", "rejected", "bytes", "throttled", "peak_concurrency")


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # Real seconds that every call takes.
    latency: float = 0
    # Keep counts only, for benchmarks.
    light: bool = False
    # A larger request is a 413.
    max_bytes: int | None = None
    max_records: int | None = None
    # A request beyond these is a 429 with Retry-After.
    per_second: int | None = None


class Endpoint(Faulty):
    """Public methods take and give plain JSON."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.faults = Faults(now)
        self._config = Config()
        self._rejected: dict[str, str] = {}
        self._refused: dict[str, int] = {}
        self._requests: list[Json] = []
        self._landed: list[Json] = []
        self._counts: Counter[str] = Counter()
        self._in_flight = 0
        self._window_ends, self._window_used = 0.0, 0

    def configure(self, **settings: Any) -> Json:
        """Change any fields of `Config`, and return them all."""
        self._config = Config(**self._config.model_dump() | settings)
        return self._config.model_dump()

    def fault(self, kind: str, times: int | None = 1, match: str = "", after: int = 0, **args: Any) -> None:
        """Arm a transport fault, or `rate_limited`: a 429 whose Retry-After is `seconds` (1)."""
        if kind == "rate_limited":
            headers = {"Retry-After": str(args.pop("seconds", 1))}
            kind, args = "status", {"status": 429, "headers": headers} | args
        self.faults.add(kind, times, match, after, **args)

    def reject(self, ids: Sequence[str | int], reason: str = "not acceptable") -> None:
        """List these records under `rejected`, and take the rest of their batch."""
        self._rejected |= dict.fromkeys(map(str, ids), reason)

    def refuse(self, ids: Sequence[str | int], status: int = 400) -> None:
        """Refuse any batch that holds one of these records, without saying which."""
        self._refused |= dict.fromkeys(map(str, ids), status)

    def accept_all(self) -> None:
        self._rejected, self._refused = {}, {}

    def requests(self) -> list[Json]:
        """`time`, `method`, `headers` (names in lower case), `body` (text), `json` and `status`."""
        self.faults.settle()
        return [copy.deepcopy(entry) | {"json": parsed(entry["body"])} for entry in self._requests]

    def records(self, after: int = 0, limit: int | None = None) -> list[Json]:
        """Every record taken, repeats included, each with its `sequence`, `time` and `received_at`."""
        self.faults.settle()
        return copy.deepcopy(self._landed[after:][:limit])

    def take_records(self) -> list[Json]:
        """As `records`, and forget them and their requests, for a caller that keeps its own account."""
        self.faults.settle()
        taken, self._landed, self._requests = self._landed, [], []
        return taken

    def state(self, by_version: bool = False) -> Json:
        """Each live record's data by id. The last to arrive wins, or the highest version."""
        self.faults.settle()
        landed = sorted(self._landed, key=lambda r: r.get("version", 0)) if by_version else self._landed
        latest = {str(record["id"]): record for record in landed}
        return copy.deepcopy({key: r.get("data") for key, r in latest.items() if r.get("op") != "delete"})

    def stats(self) -> dict[str, int]:
        self.faults.settle()
        return {name: self._counts[name] for name in COUNTS}

    def clear_records(self) -> None:
        self.faults.settle()
        for record in (self._requests, self._landed, self._counts):
            record.clear()

    async def _serve(self, request: web.Request) -> web.Response:
        self._in_flight += 1
        self._counts["peak_concurrency"] = max(self._counts["peak_concurrency"], self._in_flight)
        try:
            raw, now = await request.read(), self.faults.time()
            self._counts.update(requests=1, bytes=len(raw))
            entry: Json = {"time": now, "method": request.method, "status": None}
            if not self._config.light:
                entry["headers"] = {name.lower(): value for name, value in request.headers.items()}
                entry["body"] = raw.decode(errors="replace")
                self._requests.append(entry)
            response = self._throttle(now)
            if response is None:
                if self._config.latency:
                    await asyncio.sleep(self._config.latency)
                response = await self.faults.serve(request, partial(self._take, raw, now))
            entry["status"] = response.status
            return response
        finally:
            self._in_flight -= 1

    def _throttle(self, now: float) -> web.Response | None:
        if now >= self._window_ends:
            self._window_ends, self._window_used = now + 1, 0
        self._window_used += 1
        if self._config.per_second is None or self._window_used <= self._config.per_second:
            return None
        self._counts["throttled"] += 1
        return reply(429, headers={"Retry-After": str(math.ceil(self._window_ends - now))})

    def _take(self, raw: bytes, received_at: float) -> web.Response:
        config = self._config
        if config.max_bytes is not None and len(raw) > config.max_bytes:
            return reply(413, {"error": "The request is too large."})
        body = parsed(raw)
        if raw and body is None:
            return reply(400, {"error": "The body is not JSON."})
        if not isinstance(body, dict) or "records" not in body:
            return reply(200, {})
        records = body["records"]
        if not isinstance(records, list) or not all(type(r) is dict and "id" in r for r in records):
            return reply(400, {"error": "`records` must be a list of objects, each with an id."})
        if config.max_records is not None and len(records) > config.max_records:
            return reply(413, {"error": "The batch holds too many records."})
        for record in records if self._refused else ():
            if status := self._refused.get(str(record["id"])):
                return reply(status, {"error": "The batch holds a record that cannot be taken."})
        return self._land(records, received_at)

    def _land(self, records: list[Json], received_at: float) -> web.Response:
        rejected = []
        if self._rejected:
            rejected = [
                {"id": record["id"], "key": record.get("key"), "reason": self._rejected[str(record["id"])]}
                for record in records
                if str(record["id"]) in self._rejected
            ]
            records = [record for record in records if str(record["id"]) not in self._rejected]
        self._counts.update(batches=1, records=len(records), rejected=len(rejected))
        if not self._config.light:
            times = {"time": self.faults.time(), "received_at": received_at}
            for record in records:
                self._landed.append(record | times | {"sequence": len(self._landed) + 1})
        return reply(200, {"rejected": rejected} if rejected else {})


class Receiver(System[Endpoint]):
    def get(self, name: str) -> Endpoint:
        if name not in self._named:
            self._named[name] = Endpoint(self._now)
        return self._named[name]

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_route("*", "/{name}", self._serve)
        app.on_shutdown.append(self.shut_down)
        return app

    async def _serve(self, request: web.Request) -> web.Response:
        response = await self.get(request.match_info["name"])._serve(request)
        response.headers["Date"] = formatdate(self._now(), usegmt=True)
        return response
