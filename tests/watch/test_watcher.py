"""Who watches the watcher: the real timetable, its heartbeat and `/readyz`."""

import pytest

from app import jobs
from tests.support.shops import until
from tests.support.stack import ok, refused


@pytest.mark.parametrize("how", ["pause", "shutdown"])
async def test_a_scheduler_that_stops_ends_the_heartbeat_and_fails_readyz(stack, monkeypatch, how):
    monitor = stack.sandbox.receiver.get("monitor")
    monkeypatch.setattr(stack.rt.settings, "heartbeat_url", stack.sandbox.receiver_url("monitor"))
    monkeypatch.setattr(jobs, "_STALLED_SECONDS", 600)
    async with jobs.running(stack.rt) as timetable:
        stack.app.state.timetable = timetable
        await until(monitor.requests)
        ok(await stack.anonymous.get("/readyz"))

        getattr(timetable.scheduler, how)()
        if how == "pause":
            monkeypatch.setattr(jobs, "_STALLED_SECONDS", 0.05)
        ok(await stack.anonymous.get("/healthz"))
        # A look for due runs that was under way still counts as a sign of life.
        await until(lambda: timetable._tasks["start due runs"].done() and timetable.problem())
        refused(await stack.anonymous.get("/readyz"), 503, "scheduler_stalled")
        await timetable._ping()
        assert [request["method"] for request in monitor.requests()] == ["GET"]
