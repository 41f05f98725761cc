"""One tenant does all that the limits allow: what another tenant feels, and how much memory it takes."""

import base64
import json
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import httpx

from app.core import signing
from benchmarks.meter import Figures, timed
from benchmarks.rig import Rig
from benchmarks.tenant import UNFINISHED, Json, Tenant, call, epoch, expect, until
from benchmarks.workload import Sample, Target, Workload, worst
from benchmarks.workloads.rows import table_sync

MEGABYTE = 1024 * 1024
TICK_SECONDS = 1
_SECRET = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
_API_PAUSE = 0.02

Work = Callable[[], object]


def _push(rig: Rig, tenant: Tenant, body: bytes, status: int = 200) -> Work:
    url = f"{rig.service.url}/v1/hooks/{tenant.connect('push', secret={'signing_secret': _SECRET})}"

    def push() -> None:
        headers = signing.sign(_SECRET, secrets.token_hex(), datetime.now(UTC), body)
        while (reply := tenant.client.post(url, content=body, headers=headers)).status_code == 429:
            time.sleep(int(reply.headers["Retry-After"]))
        expect("A push's status", reply.status_code, status)

    return push


def _upload(tenant: Tenant, body: bytes, status: int = 200) -> Work:
    path = f"/connections/{tenant.connect('csv')}/file"
    return lambda: expect("An upload's status", tenant.client.put(path, content=body).status_code, status)


def _people(count: int) -> list[Json]:
    return [
        {"id": n, "email": f"person{n}@example.com", "name": f"Sample {n}", "seats": n % 50}
        for n in range(count)
    ]


def _csv(people: list[Json]) -> bytes:
    rows = [people[0], *(person.values() for person in people)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def _batch(records: list[Json]) -> bytes:
    return json.dumps({"records": records}, separators=(",", ":")).encode()


def _small_sync(tenant: Tenant, destination: Json, schedule: Json | None = None) -> str:
    file = tenant.connect("csv")
    call(tenant.client, "PUT", f"/connections/{file}/file", content=_csv(_people(10)))
    rule = {"source": {"connection_id": file, "key": "id"}, "destination": destination}
    return tenant.publish(rule | {"mapping": {"name": "name"}}, schedule)


def _run_answered_with(rig: Rig, tenant: Tenant, reply: bytes) -> Work:
    """One attempt of a run whose endpoint answers every call with this, whatever comes of it."""
    answered = threading.Event()

    class Answer(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            answered.set()
            self.connection.sendall(reply)

        def log_message(self, *_: object) -> None: ...

    server = rig.closing.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Answer))
    server.handle_error = lambda *_: None  # The service hangs up on a reply that is too large.
    threading.Thread(target=server.serve_forever).start()
    rig.closing.callback(server.shutdown)
    endpoint = tenant.connect("http", config={"url": f"http://127.0.0.1:{server.server_port}"})
    sync_id = _small_sync(tenant, {"connection_id": endpoint, "batch_size": 1, "concurrency": 8})

    def run() -> None:
        answered.clear()
        path = f"/runs/{tenant.start(sync_id)}"
        until("a call to the endpoint", answered.is_set)
        until("the attempt to end", lambda: tenant.get(path)["status"] != "running")

    return run


def _at_once(works: Sequence[Work]) -> None:
    with ThreadPoolExecutor(len(works)) as pool:
        list(pool.map(lambda work: work(), works))


def _beside_a_neighbour(rig: Rig, neighbour: Tenant, sync_id: str, works: Sequence[Work]) -> Figures:
    began, waits = time.time(), []
    with rig.measure() as figures, ThreadPoolExecutor(1) as pool:
        flood = pool.submit(_at_once, works)
        while not (waits and flood.done()):
            waits.append(timed(lambda: neighbour.get(f"/syncs/{sync_id}")))
            time.sleep(_API_PAUSE)
        flood.result()
    ended = time.time()

    def starts() -> list[float]:
        runs = neighbour.get(f"/syncs/{sync_id}/runs", limit=200, status="succeeded")["items"]
        return sorted(epoch(run["started_at"]) for run in runs)

    until("the neighbour's next run", lambda: starts()[-1] > ended)
    # A tick was skipped where two runs in a row are two intervals apart.
    gaps = [later - earlier for earlier, later in pairwise(starts()) if later > began]
    skipped = sum(max(0, int(gap / TICK_SECONDS + 0.25) - 1) for gap in gaps)
    return figures | {"slowest_request_ms": 1000 * max(waits), "skipped_ticks": skipped}


def flood(rig: Rig) -> Sample:
    rig.serve(min_interval_seconds=TICK_SECONDS)
    tenant, neighbour = rig.tenant(), rig.tenant()
    file = _csv(_people(rig.scaled(130_000, least=100)))
    rejected = [{"id": n % 10, "reason": f"Row {n} is not acceptable"} for n in range(rig.scaled(230_000))]
    floods = {
        "pushes": [_push(rig, tenant, _batch(_people(10_000)))] * rig.scaled(30),
        "uploads": [_upload(tenant, file) for _ in range(10)],
        "replies": [_run_answered_with(rig, tenant, json.dumps({"rejected": rejected}).encode())],
    }
    sync_id = _small_sync(neighbour, rig.endpoint(0).destination(neighbour), {"every_seconds": TICK_SECONDS})
    until("the neighbour's first run", lambda: neighbour.get(f"/syncs/{sync_id}")["last_success_at"])
    return {name: _beside_a_neighbour(rig, neighbour, sync_id, works) for name, works in floods.items()}


def _wide_rows(rig: Rig, table: str, rows: int, size: int) -> dict[str, Work]:
    sync = table_sync(rig, rows, 0, {"id": "n", "text": f"repeat(md5(n::text), {size // 32})"}, table)
    path = f"/syncs/{sync.id}"

    def resend() -> None:
        before = sync.endpoint.received()
        sync.tenant.post(f"{path}/records/resend", ids=[str(n + 1) for n in range(min(rows, 1000))])
        until("the records again", lambda: sync.endpoint.received() - before >= min(rows, 1000))
        until("the run", lambda: sync.tenant.get(f"{path}/runs")["items"][0]["status"] not in UNFINISHED)

    return {
        "load": partial(sync.run, rows),
        "resend": resend,
        "preview": partial(sync.tenant.post, f"{path}/preview"),
    }


def _alone(rig: Rig, *works: Work) -> Figures:
    """In a new process, since the allocator keeps some of what earlier steps took."""
    rig.service.stop()
    rig.service.start()
    with rig.measure() as figures:
        _at_once(works)
    return figures


def memory(rig: Rig) -> Sample:
    tenants = [rig.tenant() for _ in range(4)]
    tenant, times = tenants[0], rig.scaled(8, least=2)
    # For its size, a list of empty objects takes the most memory once parsed.
    dense = _batch([{"id": n, "all": [{}] * 80_000} for n in range(33)])
    sample = {
        "8 MB pushes": _alone(rig, *[_push(rig, each, dense) for each in tenants] * times),
        "6 MB uploads": _alone(rig, *(_upload(each, _csv(_people(130_000))) for each in tenants * times)),
        "30 MB replies": _alone(rig, _run_answered_with(rig, tenant, b"[" + b"{}," * 10 * MEGABYTE + b"{}]")),
        "too large a push": _refused(rig, tenant, "POST", f"{rig.service.url}/v1/hooks/{{}}", "push"),
        "too large an upload": _refused(rig, tenant, "PUT", "/connections/{}/file", "csv"),
    }
    sample["8 MB rows, preview"] = _alone(rig, _wide_rows(rig, "wider", 50, 8_000_000)["preview"])
    wide = _wide_rows(rig, "wide", rig.scaled(1500), 1_000_000)
    return sample | {f"1 MB rows, {step}": _alone(rig, wide[step]) for step in ("load", "resend")}


def _refused(rig: Rig, tenant: Tenant, method: str, path: str, kind: str) -> Figures:
    """Announces a gigabyte, and times the answer without sending any of it."""
    secret = {"signing_secret": _SECRET} if kind == "push" else {}
    url: httpx.URL = tenant.client.build_request(method, path.format(tenant.connect(kind, secret=secret))).url
    with closing(HTTPConnection(url.host, url.port, timeout=60)) as connection, rig.measure() as figures:
        headers = {"Authorization": f"Bearer {tenant.key}", "Content-Length": str(1024 * MEGABYTE)}
        connection.request(method, url.path, headers=headers)
        expect("The refusal", connection.getresponse().status, 413)
    return figures | {"refusal_ms": 1000 * figures["seconds"]}


_MEMORY = Target("Peak memory", worst("memory_mb"), "MB", "under", 500)

WORKLOADS = (
    Workload(
        "13",
        "Another tenant, while one floods with pushes, uploads and huge replies",
        flood,
        (
            Target("Slowest request", worst("slowest_request_ms"), "ms", "under", 500),
            Target("Skipped ticks", worst("skipped_ticks"), "", "at most", 0),
            _MEMORY,
        ),
    ),
    Workload(
        "memory",
        "The largest inputs that the limits allow, and larger ones",
        memory,
        (_MEMORY, Target("Slowest refusal", worst("refusal_ms"), "ms", "under", 500)),
    ),
)
