"""The two hourly jobs over a fleet seeded with SQL: all healthy, all alerting, and all recovering.

The process only serves the API, so notifications are queued and not sent. Nothing is probed.
"""

from benchmarks.fleet import SYNCS_A_WORKSPACE
from benchmarks.rig import Rig
from benchmarks.tenant import call, expect
from benchmarks.workload import Sample, Target, Workload, worst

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
INSERT INTO ledger (key, ledger_id, state, version, at_destination, consent, doubt, tries, run_id)
SELECT int8send(ledger_id) || int4send(n), ledger_id, CASE WHEN n = 1 THEN 'rejected' ELSE 'delivered' END,
    1, true, 1, 0, 3, id
FROM syncs, generate_series(1, 20) AS n;
ANALYZE;
"""

SILENT = "last_success_at = clock() - interval '2 days', next_run_at = clock() - interval '2 days'"
RECOVERED = "last_success_at = clock(), next_run_at = clock()"
PAUSED = """state = 'paused', pause_reason = 'failures',
    last_error = '{"code": "destination_unavailable", "message": "The destination answered HTTP 503."}'"""
# The job, the fleet, how it gets so, and whether every sync then has an open alert.
STEPS = (
    ("silence", "all healthy", None, False),
    ("paused", "all healthy", None, False),
    ("silence", "all fall silent", SILENT, True),
    ("silence", "all still silent", None, True),
    ("silence", "all recover", RECOVERED, False),
    ("paused", "all are paused", PAUSED, True),
    ("paused", "all still paused", None, True),
    ("paused", "all resume", "state = 'active', pause_reason = NULL", False),
)
_OPEN = "SELECT count(*) FROM alerts WHERE state = 'open' AND kind IN ('sync_silent', 'sync_paused')"


def hourly_jobs(rig: Rig) -> Sample:
    rig.serve(role="api", operator_webhook_url=rig.endpoint().url)
    workspaces = rig.scaled(25_000 // SYNCS_A_WORKSPACE)
    rig.database.execute(FLEET.format(workspaces=workspaces, each=SYNCS_A_WORKSPACE))
    sample = {}
    for job, fleet, change, alerting in STEPS:
        if change:
            rig.database.execute(f"UPDATE syncs SET {change}")
        with rig.measure() as sample[f"{job}: {fleet}"]:
            call(rig.operator, "POST", f"/v1/admin/checks/{job}")
        expect(f"Alerts when {fleet}", rig.database.value(_OPEN), alerting * workspaces * SYNCS_A_WORKSPACE)
    return sample


WORKLOADS = (
    Workload(
        "hourly",
        "The hourly checks over 25,000 syncs",
        hourly_jobs,
        (Target("Slowest check", worst("seconds"), "s", "under", 5),),
    ),
)
