import asyncio

from app.watch import hourly
from tests.support.databases import WAITING_FOR_A_LOCK
from tests.support.shops import until
from tests.support.stack import ok
from tests.support.watching import DAY, HOUR, Watching

QUARTERLY = {"every_seconds": 900}


async def to_minute(stack, minute):
    now = stack.rt.clock.now()
    await stack.advance((minute * 60 + 10 - now.minute * 60 - now.second) % HOUR)


async def test_a_workspace_that_never_ran_alerts_once_and_its_first_success_resolves_it(stack, watch):
    await watch.channel()
    sync = await stack.published(schedule=QUARTERLY)
    await stack.advance(600)
    assert (await watch.check("silence"))["opened"] == 0

    await stack.advance(DAY)
    reports = await asyncio.gather(*(watch.check("silence") for _ in range(3)))
    assert sum(report["opened"] for report in reports) == 2
    assert {(alert["kind"], alert["sync_id"]) for alert in await watch.alerts()} == {
        ("workspace_silent", None),
        ("sync_silent", sync["id"]),
    }

    await stack.drain()
    assert await watch.alerts() == []
    both = [
        (f"alert.{to}", kind) for to in ("opened", "resolved") for kind in ("sync_silent", "workspace_silent")
    ]
    assert sorted(await watch.heard()) == sorted(await watch.heard("operator")) == both


async def test_a_healthy_sync_does_not_hide_a_silent_one(stack, watch):
    stack.brevo.activate_ecommerce("USD")
    healthy = await stack.published(schedule=QUARTERLY)
    silent = await stack.published("products", schedule=QUARTERLY)
    await stack.drain()
    await stack.advance(DAY + HOUR)
    stack.shop.fault("scope_withdrawn", times=None, scope="read_products")
    await stack.drain()

    await watch.check("silence")
    assert [alert["sync_id"] for alert in await watch.alerts(kind="sync_silent")] == [silent["id"]]
    assert await watch.alerts(kind="workspace_silent") == []
    assert [(await watch.health(sync))["status"] for sync in (healthy, silent)] == ["healthy", "failing"]


async def test_a_slow_schedule_is_late_only_when_overdue(stack, watch):
    due = stack.rt.clock.now()
    in_six_days = f"{due.minute} {due.hour} * * {(due.isoweekday() + 6) % 7}"
    weekly = await stack.published(schedule={"cron": in_six_days})
    daily = await stack.published(schedule={"every_seconds": DAY})
    await stack.drain()

    async def silent_after(seconds):
        await stack.advance(seconds)
        await watch.check("silence")
        return {alert["sync_id"] for alert in await watch.alerts(kind="sync_silent")}

    assert await silent_after(DAY + 600) == set()
    assert await silent_after(5 * DAY) == {daily["id"]}
    assert await silent_after(HOUR) == {daily["id"], weekly["id"]}

    # Its tick is taken and fails, so the next one is a week away.
    stack.shop.fault("scope_withdrawn", times=None)
    await stack.drain()
    assert await silent_after(HOUR) == {daily["id"], weekly["id"]}


async def test_a_sync_with_no_schedule_is_silent_if_it_never_ran_or_misses_its_sweeps(stack, watch):
    never_ran, swept = await stack.published(), await stack.published()
    expectant = await stack.published(policy={"silence_seconds": HOUR})
    await stack.run(swept)
    await stack.run(expectant)
    for seconds, silent in ((2 * HOUR, [expectant]), (DAY, [expectant, never_ran])):
        await stack.advance(seconds)
        await watch.check("silence")
        alerts = await watch.alerts(kind="sync_silent")
        assert {alert["sync_id"] for alert in alerts} == {sync["id"] for sync in silent}
    await stack.advance(DAY)
    await watch.check("silence")
    assert len(await watch.alerts(kind="sync_silent")) == 3


async def test_a_sync_sets_its_own_threshold_and_a_suspended_workspace_is_skipped(stack, watch):
    other = await stack.new_workspace()
    hasty = await stack.published(schedule=QUARTERLY, policy={"silence_seconds": HOUR})
    await stack.published(schedule=QUARTERLY)
    await other.published(schedule=QUARTERLY, policy={"silence_seconds": HOUR})
    await stack.rt.db.pool.execute(
        "UPDATE workspaces SET suspended_at = clock() WHERE id = $1", other.workspace_id
    )

    await stack.advance(2 * HOUR)
    await watch.check("silence")
    assert [alert["sync_id"] for alert in await watch.alerts(kind="sync_silent")] == [hasty["id"]]
    assert await Watching(other).kinds() == ["opt_outs_waiting"]


async def test_a_pause_that_replaces_silence_is_not_announced_as_a_recovery(stack, watch):
    sync = await stack.published(schedule=QUARTERLY)
    await stack.advance(2 * DAY)
    await watch.check("silence")
    ok(await stack.api.post(f"/syncs/{sync['id']}/pause"))

    assert await watch.alerts() == []
    [alert] = await watch.alerts("resolved", kind="sync_silent")
    assert "now paused" in alert["resolution"]


async def test_each_job_runs_once_an_hour_among_processes_and_catches_up(stack):
    async def jobs_run():
        reports = await asyncio.gather(*(hourly.run_due(stack.rt) for _ in range(3)))
        return sorted(name for report in reports for name in report)

    await to_minute(stack, 12)
    assert await jobs_run() == ["paused", "silence"]
    assert await jobs_run() == []
    await stack.advance(60)
    assert await jobs_run() == ["silence"]
    await stack.advance(30 * 60)
    assert await jobs_run() == ["paused"]
    await stack.advance(5 * HOUR)
    assert await jobs_run() == ["paused", "silence"]
    assert await jobs_run() == []


async def test_a_job_that_dies_halfway_is_taken_up_again(stack, watch):
    await stack.published(schedule=QUARTERLY)
    await stack.advance(2 * DAY)
    await to_minute(stack, 13)
    pool = stack.rt.db.pool
    async with stack.rt.db.transaction() as sql:
        await sql.execute("SELECT FROM syncs FOR NO KEY UPDATE")
        dying = asyncio.create_task(hourly.run_due(stack.rt))
        await until(lambda: pool.fetchval(WAITING_FOR_A_LOCK))
        dying.cancel()
        await asyncio.wait([dying])

    assert "silence" not in await hourly.run_due(stack.rt)
    await stack.advance(hourly.CLAIM_SECONDS)
    assert (await hourly.run_due(stack.rt))["silence"].opened == 2
