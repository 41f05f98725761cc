"""Many tenants' syncs. A few are made through the API and run, and SQL copies them in bulk."""

from dataclasses import dataclass

from benchmarks.meter import Figures, latencies
from benchmarks.rig import Rig
from benchmarks.tenant import Json, Tenant, expect, until
from benchmarks.vendors import Brevo, Shop

EVERY_SECONDS = 900
SYNCS_A_WORKSPACE = 5


@dataclass(frozen=True)
class ShopSync:
    tenant: Tenant
    id: str
    rule: Json
    shop: Shop
    brevo: Brevo
    customers: int


def shop_syncs(rig: Rig, count: int = 1, customers: int = 20) -> list[ShopSync]:
    """Each has a workspace, a shop and a Brevo account of its own, and has finished its first load."""
    syncs = []
    for _ in range(count):
        # Setting up is not measured, so the vendors answer at once until it is done.
        tenant, shop, brevo = rig.tenant(), rig.shop(0), rig.brevo(0)
        subscribed = shop("seed_customers", n=customers)
        rule = {"source": shop.source(tenant), "destination": brevo.destination(tenant)}
        sync_id = tenant.publish(rule, {"every_seconds": EVERY_SECONDS})
        syncs.append((ShopSync(tenant, sync_id, rule, shop, brevo, customers), subscribed))
    for sync, subscribed in syncs:
        first = until("a first run", lambda sync=sync: sync.tenant.get(f"/syncs/{sync.id}/runs")["items"], 60)
        expect(
            "Contacts delivered", sync.tenant.succeeded(first[-1]["id"])["counts"]["delivered"], subscribed
        )
        sync.shop("configure", latency=0.1)
        sync.brevo("configure", latency=0.1)
    return [sync for sync, _ in syncs]


# A copy keeps its original's workspace key, so the sealed secrets and cursor still open.
# Its connection ids are its own, so no copy finds its rule already compiled. So are its accounts' identities,
# so each workspace is paced alone.
_COPY = """
CREATE TABLE fleet AS
SELECT n, gen_random_uuid() AS id, md5('workspace' || n % {workspaces})::uuid AS workspace_id,
    md5('source' || n % {workspaces})::uuid AS source_id,
    md5('destination' || n % {workspaces})::uuid AS destination_id,
    ('{{{originals}}}'::uuid[])[1 + n % {workspaces} % {count}] AS original
FROM generate_series(0, {size} - 1) n;

INSERT INTO workspaces (id, name, key)
SELECT f.workspace_id, 'Workspace ' || n, w.key
FROM fleet f JOIN syncs s ON s.id = original JOIN workspaces w ON w.id = s.workspace_id
WHERE n < {workspaces};

INSERT INTO connections (id, workspace_id, kind, name, config, secret, identity, label, details, state)
SELECT CASE WHEN c.id = v.source_id THEN f.source_id ELSE f.destination_id END, f.workspace_id,
    kind, name, config, secret, identity || f.workspace_id, label, details, state
FROM fleet f JOIN versions v ON v.sync_id = original
JOIN connections c ON c.id IN (v.source_id, v.destination_id)
WHERE n < {workspaces};

CREATE TEMPORARY TABLE copies AS
SELECT f.*, replace(
    replace(v.rule::text, v.source_id::text, f.source_id::text),
    v.destination_id::text, f.destination_id::text
)::jsonb AS rule
FROM fleet f JOIN versions v ON v.sync_id = original;

INSERT INTO syncs (
    id, workspace_id, name, rule, schedule, state, version, digest, ledger_id, began_at,
    next_run_at, next_sweep_at, last_success_at, last_read, last_news_at, audience
)
SELECT c.id, c.workspace_id, 'Sync ' || n, c.rule, schedule, state, version, digest, nextval('ledger_ids'),
    began_at, next_run_at, clock() + interval '1 day', last_success_at, last_read, last_news_at, audience
FROM copies c JOIN syncs s ON s.id = original;

INSERT INTO versions (
    sync_id, number, digest, draft, rule, destination_schema, source_id, source_identity, source_place,
    destination_id, destination_identity, destination_place, events, audience, field_types
)
SELECT c.id, number, digest, c.rule, c.rule, destination_schema, c.source_id,
    source_identity || c.workspace_id, source_place, c.destination_id, destination_identity || c.workspace_id,
    destination_place, events, audience, field_types
FROM copies c JOIN versions v ON v.sync_id = original;

INSERT INTO cursors SELECT id, lane, position FROM fleet JOIN cursors ON sync_id = original;
ANALYZE;
"""
_DUE_BY = """
SELECT status, (tally->'counts'->>'delivered')::int AS delivered, original::text,
    extract(epoch FROM started_at - due_at)::float8 AS lag,
    extract(epoch FROM finished_at - started_at)::float8 AS seconds
FROM runs r JOIN fleet f ON f.id = sync_id WHERE kind = 'scheduled' AND n < $1 AND finished_at IS NOT NULL
"""


def multiply(rig: Rig, originals: list[ShopSync], size: int) -> None:
    """The copies are listed in the table `fleet`. Their ledgers are empty, and none is due yet."""
    ids = ",".join(sync.id for sync in originals)
    workspaces = max(1, size // SYNCS_A_WORKSPACE)
    rig.database.execute(_COPY.format(size=size, workspaces=workspaces, originals=ids, count=len(originals)))


def set_off(rig: Rig, per_second: float, lead_seconds: float) -> float:
    """Makes the copies fall due one after another. Returns when the first does."""
    start = rig.database.value("SELECT extract(epoch FROM clock())::float8") + lead_seconds
    rig.database.execute(f"""
        UPDATE syncs s SET next_run_at = to_timestamp({start} + n / {per_second}::float8)
        FROM fleet f WHERE f.id = s.id""")
    return start


def first_runs(rig: Rig, count: int, changed: ShopSync | None = None) -> Figures:
    """Waits for the first `count` copies' runs. Only copies of `changed` may write, and each must."""
    until("the fleet's runs", lambda: len(rig.database.fetch(_DUE_BY, count)) >= count, 300)
    runs = rig.database.fetch(_DUE_BY, count)
    expect("Runs", len(runs), count)
    expect("How they ended", {run["status"] for run in runs}, {"succeeded"})
    wrong = [
        run for run in runs if (run["delivered"] or 0) != bool(changed and run["original"] == changed.id)
    ]
    expect("Runs that wrote too much or too little", len(wrong), 0)
    lags, lengths = ([run[name] for run in runs] for name in ("lag", "seconds"))
    return {"runs": count} | latencies("start_lag_", lags) | latencies("run_", lengths)
