"""Every list and lookup route, over a history that is seeded with SQL."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from benchmarks import fleet
from benchmarks.databases import Database
from benchmarks.meter import Figures, latencies, timed
from benchmarks.rig import Rig
from benchmarks.tenant import Json, call, expect
from benchmarks.workload import Sample, Target, Workload, worst

SYNCS, RUNS_A_SYNC, ROWS_A_SYNC = 25_000, 36, 160
# The one sync that is asked about has the rest of the million runs and five million rows.
ITS_RUNS, ITS_ROWS = 100_000, 1_000_000
REQUESTS, SECONDS_A_ROUTE = 120, 3
_W = "/v1/workspaces/{workspace_id}"
# A stream, a vendor's redirects, a call to a vendor, and probes.
_NOT_LOOKUPS = ("/events", "/callback", "/installs/shopify", "/{catalog}", "/healthz", "/readyz", "/metrics")
# A search that finds nothing has looked everywhere.
_FRUITLESS = (
    "/v1/admin/health?search=nothing",
    *(f"{_W}/syncs/{{sync_id}}/records?{name}=true" for name in ("drifted", "opted_out", "waiting")),
)
_EMPTY = (f"{_W}/disclosures/requests", *_FRUITLESS)
_FILTERED = (
    *_FRUITLESS,
    f"{_W}/syncs/{{sync_id}}/records?state=rejected",
    f"{_W}/syncs/{{sync_id}}/records?run_id={{run_id}}",
    f"{_W}/syncs/{{sync_id}}/runs?status=failed",
    f"{_W}/runs?kind=sweep",
    "/v1/admin/runs?error_code=destination_unavailable",
    "/v1/admin/alerts?state=resolved",
)

_OWNERS = """(
    SELECT id, workspace_id, ledger_id, CASE WHEN id = '{sync}' THEN {its} ELSE {each} END AS size FROM syncs
    ORDER BY ledger_id
) s, generate_series(1, size) n"""
_RUNS = """
INSERT INTO runs (
    workspace_id, sync_id, version, kind, status, error, tally, due_at, created_at, started_at, finished_at
)
SELECT workspace_id, id, 1, CASE WHEN n % 96 = 1 THEN 'sweep' ELSE 'scheduled' END,
    CASE WHEN n % 200 = 50 THEN 'failed' ELSE 'succeeded' END,
    CASE WHEN n % 200 = 50 THEN '{{"code": "destination_unavailable", "message": "HTTP 503."}}'::jsonb END,
    (SELECT tally FROM runs LIMIT 1), due, due, due, due
FROM {owners}, LATERAL (
    SELECT now() - interval '1 hour' - n * (interval '25 days' / size) - ledger_id * interval '2 s' AS due
) t"""
# Keys as `engine.keys` makes them for small numbers. Rows change in batches of 1,000.
_LEDGER = r"""
INSERT INTO ledger (
    key, ledger_id, state, digest, version, at_destination, consent, doubt, tries,
    email_hash, run_id, updated_at
)
SELECT substr(int8send(ledger_id), 3) || '\x00'::bytea || n::text::bytea, ledger_id,
    CASE WHEN n % 1000 = 500 THEN 'rejected' WHEN n % 5 < 2 THEN 'refused' ELSE 'delivered' END,
    n, 1, n % 5 >= 2, 1, 0, 0, hashint8extended(n, ledger_id), id,
    now() - interval '1 hour' - n / 1000 * interval '1 s'
FROM {owners}"""
_THE_REST = """
INSERT INTO alerts (workspace_id, sync_id, kind, state, message, opened_at, resolved_at)
SELECT workspace_id, id, 'sync_silent', 'resolved', 'No run has succeeded.', now() - n * interval '1 day',
    now()
FROM syncs, generate_series(1, 2) n;
INSERT INTO deliveries (channel_id, type, data, state, attempts, created_at)
SELECT id, 'alert.opened', '{}', 'delivered', 1, now() - n * interval '1 min'
FROM channels, generate_series(1, 1000) n;
INSERT INTO repairs (key, version, sync_id, run_id, cause, created_at)
SELECT key, 1, run_id, run_id, 'late_write', updated_at FROM ledger WHERE digest % 100 = 2;
"""


def _bulk(database: Database, table: str, insert: str) -> None:
    """Building the indexes afterwards is several times quicker. Each comes back as the schema has it."""
    indexes = database.fetch(
        """SELECT indexname, indexdef FROM pg_indexes
        WHERE tablename = $1 AND indexname NOT IN (SELECT conname FROM pg_constraint)""",
        table,
    )
    drop, create = [f"DROP INDEX {name}" for name, _ in indexes], [sql for _, sql in indexes]
    settings = "SET session_replication_role = replica; SET maintenance_work_mem = '400MB'"
    database.execute(";".join([settings, *drop, insert, *create]))
    database.execute(f"VACUUM ANALYZE {table}")


def _seed(rig: Rig, sync: fleet.ShopSync) -> Figures:
    database = rig.database
    rig.service.stop()
    fleet.multiply(rig, [sync], rig.scaled(SYNCS))
    owners = partial(_OWNERS.format, sync=sync.id)
    inserts = {
        "runs": _RUNS.format(owners=owners(its=rig.scaled(ITS_RUNS, least=200), each=RUNS_A_SYNC)),
        "ledger": _LEDGER.format(owners=owners(its=rig.scaled(ITS_ROWS, least=1000), each=ROWS_A_SYNC)),
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_bulk, database), inserts, inserts.values()))
    database.execute(_THE_REST + "UPDATE syncs SET next_run_at = clock() + interval '15 min'")
    database.execute("VACUUM ANALYZE syncs, alerts, deliveries, repairs")
    database.execute("CHECKPOINT")
    rig.service.start()
    return {f"{table}_rows": database.value(f"SELECT count(*) FROM {table}") for table in inserts}


def _lookups(rig: Rig) -> Iterator[str]:
    """From the contract, so that a new route is measured without being named here."""
    for path, methods in call(rig.operator, "GET", "/openapi.json")["paths"].items():
        if "get" in methods and not path.endswith(_NOT_LOOKUPS):
            yield path
    yield from _FILTERED


def _time(client: httpx.Client, method: str, path: str, body: Json | None = None) -> Figures:
    waits, deadline = [], time.monotonic() + SECONDS_A_ROUTE
    while len(waits) < REQUESTS and time.monotonic() < deadline:
        waits.append(timed(lambda: call(client, method, path, json=body)))
    return {"requests": len(waits)} | latencies("", waits)


def routes(rig: Rig) -> Sample:
    rig.serve(operator_webhook_url=rig.endpoint(0).url)
    [sync] = fleet.shop_syncs(rig)
    tenant = sync.tenant
    ids = {"workspace_id": tenant.id, "sync_id": sync.id, "number": 1, "kind": "webhook"}
    ids["connection_id"] = sync.rule["source"]["connection_id"]
    ids["run_id"] = tenant.get("/runs")["items"][0]["id"]
    ids["channel_id"] = tenant.post("/channels", kind="webhook", url=rig.endpoint(0).url)["id"]
    sample = {"seeded": _seed(rig, sync)}
    ids["alert_id"] = tenant.get("/alerts", state="resolved")["items"][0]["id"]

    owner = rig.client(tenant.key)
    for route in _lookups(rig):
        client, path = owner if route.startswith(_W) else rig.operator, route.format(**ids)
        answer = call(client, "GET", path)
        if "items" in answer:
            expect(f"Whether {route} lists anything", bool(answer["items"]), route not in _EMPTY)
        sample[route.replace(_W, "W")] = _time(client, "GET", path)

    email = sync.brevo("members", list_id=sync.rule["destination"]["list_id"])[0]
    path = f"/syncs/{sync.id}/records/lookup"
    for name, value in (("id", "777"), ("email", email)):
        expect(f"The record found by {name}", tenant.post(path, **{name: value})["state"], "delivered")
        sample[f"record lookup by {name}"] = _time(tenant.client, "POST", path, {name: value})
    return sample


WORKLOADS = (
    Workload(
        "11",
        "Lists and lookups over 1 million runs and 5 million ledger rows",
        routes,
        (Target("Slowest route, p99", worst("p99_ms"), "ms", "under", 50),),
    ),
)
