"""Prometheus metrics: this process's counters, and gauges of the whole installation from the database."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import get_args

import asyncpg
from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest

from app.api.authoring.syncs import SyncState
from app.api.common.access import Operator, Rt
from app.api.running.runs import RunKind
from app.core.metrics import REGISTRY
from app.db.database import OUTAGE
from app.engine.queue.runs import READY
from app.engine.queue.transitions import UNFINISHED
from app.runtime import Runtime
from app.watch.findings import Kind

router = APIRouter(tags=["Probes"])

_DATABASE_SECONDS = 5
# A process that is too busy to queue its ticks must not look as if nothing were waiting.
_OLDEST_DUE = f"""
SELECT extract(epoch FROM clock() - least(
    (SELECT min(r.available_at) {READY}),
    (SELECT min(next_run_at) FROM syncs s JOIN workspaces w ON w.id = s.workspace_id
     WHERE state = 'active' AND next_run_at <= clock() AND w.suspended_at IS NULL)
))
"""


@dataclass(frozen=True)
class _Stored:
    """`query` gives the labels and then the value. Labels that it does not return read as zero."""

    name: str
    help: str
    labels: dict[str, Iterable[str]]
    query: str


_GAUGES = (
    _Stored("queue_depth", "Runs that are ready and wait for a worker.", {}, f"SELECT count(*) {READY}"),
    _Stored(
        "queue_oldest_seconds",
        "How long the oldest run that is due has waited, queued or not yet.",
        {},
        _OLDEST_DUE,
    ),
    _Stored(
        "unfinished_runs",
        "Runs that have not ended.",
        {"kind": get_args(RunKind), "status": UNFINISHED},
        "SELECT kind, status, count(*) FROM runs WHERE finished_at IS NULL GROUP BY 1, 2",
    ),
    _Stored(
        "syncs", "Syncs.", {"state": get_args(SyncState)}, "SELECT state, count(*) FROM syncs GROUP BY 1"
    ),
    _Stored(
        "open_alerts",
        "Alerts that are open.",
        {"kind": get_args(Kind)},
        "SELECT kind, count(*) FROM alerts WHERE state = 'open' GROUP BY 1",
    ),
    _Stored(
        "notification_backlog",
        "Notifications still to be sent: for the first time, or again after a failure.",
        {"stage": ("first", "retry")},
        """SELECT CASE WHEN attempts = 0 THEN 'first' ELSE 'retry' END, count(*)
        FROM deliveries d JOIN channels c ON c.id = d.channel_id
        WHERE state = 'pending' AND enabled GROUP BY 1""",
    ),
    _Stored(
        "worker_heartbeat_age_seconds",
        "Time since any process that runs syncs was last heard from.",
        {},
        "SELECT coalesce(extract(epoch FROM clock() - max(seen_at))::float8, 'Infinity') FROM heartbeats",
    ),
)


async def _read_gauges(rt: Runtime) -> CollectorRegistry:
    registry = CollectorRegistry()
    up = Gauge("syncward_database_up", "Whether the database answered this scrape.", registry=registry)
    try:
        async with asyncio.timeout(_DATABASE_SECONDS):
            results = [await rt.db.pool.fetch(stored.query) for stored in _GAUGES]
    except (*OUTAGE, asyncpg.PostgresError):
        return registry
    up.set(1)
    for stored, rows in zip(_GAUGES, results, strict=True):
        gauge = Gauge(f"syncward_{stored.name}", stored.help, list(stored.labels), registry=registry)
        zeros = [(*labels, 0) for labels in product(*stored.labels.values())]
        for *labels, value in (*zeros, *map(tuple, rows)):
            (gauge.labels(*labels) if labels else gauge).set(float(value or 0))
    return registry


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(rt: Rt, _: Operator) -> PlainTextResponse:
    """In Prometheus's text format. It answers while the database is down too."""
    text = generate_latest(REGISTRY) + generate_latest(await _read_gauges(rt))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
