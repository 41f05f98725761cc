"""The two hourly jobs. Each turn is done once by one process, late if need be. Repeating one is harmless."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog
from pydantic import with_config

from app.db.database import OUTAGE
from app.runtime import Runtime
from app.watch import alerts
from app.watch.facts import Facts
from app.watch.findings import Kind
from app.watch.probe import probe_paused

log = structlog.get_logger(__name__)

# Longer than a job takes, probes included. After a crash another process waits this long.
CLAIM_SECONDS = 300
# On the timetable, a pause or an edit this recent is somebody still at work.
AT_WORK_SECONDS = 900


# The API replies with it, so its docstrings are in the OpenAPI document.
@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True, slots=True)
class CheckReport:
    checked: int
    """Syncs that were looked at."""
    opened: int
    resolved: int
    probed: int
    resumed: int


async def check_silence(rt: Runtime) -> CheckReport:
    """It also opens and resolves the alerts that `alerts.reconcile` missed in a crash."""

    def opens(kind: Kind, sync: Facts) -> bool:
        return kind == "sync_silent" or alerts.at_once(kind, sync)

    sync_ids = [row["id"] for row in await rt.db.pool.fetch("SELECT id FROM syncs ORDER BY id")]
    changes = await alerts.review(rt, sync_ids, opens)
    changes.resolved += await alerts.resolve_workspaces(rt)
    changes.opened += await alerts.open_workspaces(rt)
    return CheckReport(len(sync_ids), changes.opened, changes.resolved, probed=0, resumed=0)


_STOPPED = """
SELECT id FROM syncs WHERE state <> 'active'
UNION
SELECT sync_id FROM alerts WHERE state = 'open' AND kind IN ('sync_paused', 'sync_left_in_draft')
ORDER BY 1
"""


async def check_paused(rt: Runtime, grace_seconds: float = 0) -> CheckReport:
    def opens(kind: Kind, sync: Facts) -> bool:
        stood = (sync.now - sync.state_since).total_seconds() >= grace_seconds
        return alerts.at_once(kind, sync) or (stood and kind in ("sync_paused", "sync_left_in_draft"))

    sync_ids = [row["id"] for row in await rt.db.pool.fetch(_STOPPED)]
    changes = await alerts.review(rt, sync_ids, opens)
    probed, resumed = await probe_paused(rt)
    changes.add(await alerts.review(rt, resumed))
    return CheckReport(len(sync_ids), changes.opened, changes.resolved, probed, len(resumed))


# By name: the minute past each hour, and the job.
_TIMETABLE: dict[str, tuple[int, Callable[[Runtime], Awaitable[CheckReport]]]] = {
    "silence": (13, check_silence),
    "paused": (43, lambda rt: check_paused(rt, AT_WORK_SECONDS)),
}

_TURN = "date_bin('1 hour', clock(), timestamptz '2000-01-01 00:00Z' + make_interval(mins => $2))"
_CLAIM = f"""
INSERT INTO checks AS c (name, claimed_until) VALUES ($1, clock() + make_interval(secs => {CLAIM_SECONDS}))
ON CONFLICT (name) DO UPDATE SET claimed_until = excluded.claimed_until
WHERE (c.done_for IS NULL OR c.done_for < {_TURN}) AND (c.claimed_until IS NULL OR c.claimed_until <= clock())
RETURNING {_TURN}
"""
_DONE = "UPDATE checks SET done_for = greatest(done_for, $2), claimed_until = NULL WHERE name = $1"


async def _take_turn(rt: Runtime, name: str) -> CheckReport | None:
    minute, job = _TIMETABLE[name]
    try:
        turn = await rt.db.pool.fetchval(_CLAIM, name, minute)
        if turn is None:
            return None
        report = await job(rt)
        await rt.db.pool.execute(_DONE, name, turn)
    except OUTAGE:
        log.warning("the database is away; an hourly job will be taken up again", job=name)
        return None
    except Exception:
        log.exception("an hourly job failed and will be taken up again", job=name)
        return None
    log.info("an hourly job is done", job=name, opened=report.opened, resolved=report.resolved)
    return report


async def run_due(rt: Runtime) -> dict[str, CheckReport]:
    """Every process calls this every minute. It returns the reports of the jobs that it completed."""
    reports = await asyncio.gather(*(_take_turn(rt, name) for name in _TIMETABLE))
    return {name: report for name, report in zip(_TIMETABLE, reports, strict=True) if report}
