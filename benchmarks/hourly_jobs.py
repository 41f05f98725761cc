"""Times the two hourly jobs over a large fleet: all healthy, all alerting, and all recovering.

    python benchmarks/hourly_jobs.py [--syncs 25000]

It uses a temporary embedded database. Notifications are queued, for each workspace and for the operator,
and not sent. No sync has `auto_resume`, so nothing is probed. It exits with 1 if a job takes over 5 seconds.
"""

import argparse
import asyncio
import secrets
import sys
import tempfile
import time
from pathlib import Path

from app.core.settings import Settings
from app.db.locate import database_dsn
from app.runtime import Runtime, open_runtime
from app.watch import alerts, health, hourly

TARGET_SECONDS = 5
SYNCS_A_WORKSPACE = 5

FLEET = """
INSERT INTO workspaces (name, key) SELECT 'Workspace ' || n, '' FROM generate_series(1, {workspaces}) AS n;
INSERT INTO channels (workspace_id, kind, name, events)
SELECT id, 'webhook', 'Webhook', '{{alert.opened,alert.resolved}}' FROM workspaces;
INSERT INTO syncs (
    workspace_id, name, rule, schedule, state, state_since, version, digest, ledger_id, next_run_at,
    last_success_at, last_read
)
SELECT w.id, 'Sync ' || n, '{{}}',
    CASE WHEN n = 1 THEN '{{"cron": "0 * * * *"}}' ELSE '{{"every_seconds": 900}}' END::jsonb,
    'active', clock() - interval '30 days', 1, 'digest', nextval('ledger_ids'), clock(), clock(), 'quiet'
FROM workspaces w, generate_series(1, {each}) AS n;
INSERT INTO versions (
    sync_id, number, digest, draft, rule, source_id, source_identity, source_place,
    destination_id, destination_identity, destination_place, events, audience
)
SELECT id, 1, digest, rule, rule, id, '', '{{}}', id, '', '{{}}', false, true FROM syncs;
INSERT INTO runs (workspace_id, sync_id, version, kind, status, due_at, created_at, finished_at)
SELECT workspace_id, id, 1, 'scheduled', 'succeeded', due, due, due
FROM syncs, generate_series(clock() - interval '2 days 1 hour', clock() - interval '2 days', '15 min') AS due;
INSERT INTO ledger (key, ledger_id, state, version, held, consent, doubt, tries, run_id)
SELECT int8send(ledger_id) || int4send(n), ledger_id, CASE WHEN n = 1 THEN 'rejected' ELSE 'delivered' END,
    1, true, 1, 0, 3, id
FROM syncs, generate_series(1, 20) AS n;
ANALYZE;
"""

SILENT = "last_success_at = clock() - interval '2 days', next_run_at = clock() - interval '2 days'"
RECOVERED = "last_success_at = clock(), next_run_at = clock()"
PAUSED = """state = 'paused', pause_reason = 'failures',
    last_error = '{"code": "destination_unavailable", "message": "The destination answered HTTP 503."}'"""
STEPS = (
    ("silence", "all healthy", None),
    ("paused", "all healthy", None),
    ("silence", "all fall silent", SILENT),
    ("silence", "all still silent", None),
    ("silence", "all recover", RECOVERED),
    ("paused", "all are paused", PAUSED),
    ("paused", "all still paused", None),
    ("paused", "all resume", "state = 'active', pause_reason = NULL"),
)
JOBS = {"silence": hourly.check_silence, "paused": hourly.check_paused}


async def time_jobs(rt: Runtime) -> float:
    slowest = 0.0
    print(f"{'job':8} {'fleet':17} {'seconds':>7} {'opened':>7} {'resolved':>8}")
    for job, fleet, change in STEPS:
        if change:
            await rt.db.pool.execute(f"UPDATE syncs SET {change}")
        start = time.perf_counter()
        report = await JOBS[job](rt)
        seconds = time.perf_counter() - start
        slowest = max(slowest, seconds)
        print(f"{job:8} {fleet:17} {seconds:7.2f} {report.opened:7,} {report.resolved:8,}", flush=True)
    return slowest


async def time_lookups(rt: Runtime) -> None:
    sync_ids = [row["id"] for row in await rt.db.pool.fetch("SELECT id FROM syncs LIMIT 500")]
    start = time.perf_counter()
    for sync_id in sync_ids:
        await alerts.reconcile(rt, sync_id)
    print(f"Reconciling one unchanged sync: {(time.perf_counter() - start) / len(sync_ids) * 1000:.1f} ms")
    start = time.perf_counter()
    await health.worst_first(rt.db.pool, health.Scope(), limit=200, runs=10)
    await health.totals(rt.db.pool, health.Scope())
    print(f"The operator's worst 200 syncs, with totals: {(time.perf_counter() - start) * 1000:.0f} ms")


async def measure(settings: Settings, dsn: str, syncs: int) -> float:
    async with open_runtime(settings, dsn) as rt:
        await rt.db.pool.execute(FLEET.format(workspaces=syncs // SYNCS_A_WORKSPACE, each=SYNCS_A_WORKSPACE))
        slowest = await time_jobs(rt)
        print(f"Notifications queued: {await rt.db.pool.fetchval('SELECT count(*) FROM deliveries'):,}")
        await time_lookups(rt)
        return slowest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--syncs", type=int, default=25_000)
    syncs = parser.parse_args().syncs
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(
            database_url=None,
            data_dir=Path(folder),
            secret_key=secrets.token_hex(32),
            admin_token=secrets.token_hex(32),
            operator_webhook_url="https://operator.invalid/alerts",
        )
        with database_dsn(settings) as dsn:
            slowest = asyncio.run(measure(settings, dsn, syncs))
    sys.exit(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    main()
