import asyncio

import pytest

from app.watch import hourly
from tests.support.shops import to_receiver, until
from tests.support.stack import ok, refused
from tests.support.watching import HOUR

pytestmark = pytest.mark.settings(retry_waits=(), pause_after_failures=1)
AUTO = {"auto_resume": True}


async def break_down(stack, *syncs):
    for sync in syncs:
        assert (await stack.run(sync))["status"] == "failed"
        assert (await stack.sync(sync))["pause_reason"] == "failures"


async def states(stack, *syncs):
    return [(await stack.sync(sync))["state"] for sync in syncs]


async def test_failures_alert_at_once_and_publishing_resolves_it(stack, watch):
    await watch.channel(events=["alert.opened", "alert.resolved", "sync.paused", "sync.resumed"])
    stack.shop.add_customer()
    sync = await stack.published()
    stack.brevo.fault("status", times=None, status=503)
    await break_down(stack, sync)

    [alert] = await watch.alerts()
    assert alert["kind"] == "sync_paused" and "nothing but opt-outs" in alert["message"]
    health = await watch.health(sync)
    assert (health["status"], health["consecutive_failures"], health["open_alerts"]) == ("broken", 1, [alert])
    assert health["last_error"]["code"] == "destination_unavailable" and health["last_error"]["advice"]

    stack.brevo.clear_faults()
    await stack.publish(sync)
    assert await watch.alerts() == []
    assert sorted(await watch.heard()) == [
        ("alert.opened", "sync_paused"),
        ("alert.resolved", "sync_paused"),
        ("sync.paused", None),
        ("sync.resumed", None),
    ]


async def test_the_hourly_job_reports_what_a_person_left_stopped_but_not_a_new_draft(stack, watch):
    paused, edited = await stack.published(), await stack.published()
    await stack.create_sync()
    ok(await stack.api.post(f"/syncs/{paused['id']}/pause"))
    ok(
        await stack.api.patch(
            f"/syncs/{edited['id']}", json={"rule": await stack.rule(filter="orders_count > 0")}
        )
    )
    await hourly.run_due(stack.rt)
    assert await watch.alerts() == []

    await stack.advance(HOUR)
    await hourly.run_due(stack.rt)
    assert {alert["kind"]: alert["sync_id"] for alert in await watch.alerts()} == {
        "sync_paused": paused["id"],
        "sync_left_in_draft": edited["id"],
    }
    await stack.publish(edited)
    assert await watch.kinds() == ["sync_paused"]


@pytest.mark.parametrize("broken", ["destination", "source", "empty answer"])
async def test_a_probe_resumes_only_once_the_cause_has_cleared_and_writes_nothing(stack, watch, broken):
    stack.shop.seed_customers(5, subscribed=1)
    sync = await stack.published(policy=AUTO)
    system = stack.brevo if broken == "destination" else stack.shop
    system.fault("empty" if broken == "empty answer" else "drop", times=None)
    await break_down(stack, sync)

    report = await watch.check("paused")
    assert (report["probed"], report["resumed"]) == (1, 0)
    system.clear_faults()
    assert (await watch.check("paused"))["resumed"] == 1

    now = await stack.sync(sync)
    assert (now["state"], now["digest"], now["version"]) == ("active", sync["digest"], 1)
    assert stack.brevo.writes(api_only=True) == []
    assert await watch.alerts(kind="sync_paused") == []


async def test_a_probe_needs_auto_resume_and_never_lifts_a_pause_made_while_it_ran(stack, watch):
    stack.shop.add_customer()
    plain, taken_over = await stack.published(), await stack.published(policy=AUTO)
    stack.brevo.fault("status", times=None, status=503)
    await break_down(stack, plain, taken_over)
    stack.brevo.clear_faults()

    stack.brevo.fault("hang")
    checking = asyncio.create_task(watch.check("paused"))
    await until(stack.brevo.held)
    ok(await stack.api.post(f"/syncs/{taken_over['id']}/pause"))
    stack.brevo.release()
    report = await checking

    assert (report["probed"], report["resumed"]) == (1, 0)
    assert (await watch.check("paused"))["probed"] == 0
    assert await states(stack, plain, taken_over) == ["paused", "paused"]


async def test_the_operator_resumes_what_one_outage_paused_and_nothing_else(stack, watch):
    stack.shop.add_customer()
    earlier, hit, by_hand, other_cause = [await stack.published() for _ in range(4)]
    stack.brevo.fault("status", times=None, status=503)
    await break_down(stack, earlier)
    await stack.advance(HOUR)
    outage = {"error_code": "destination_unavailable", "paused_after": stack.rt.clock.now().isoformat()}
    await break_down(stack, hit, by_hand)
    ok(await stack.api.post(f"/syncs/{by_hand['id']}/pause"))
    stack.shop.fault("empty", times=None)
    await break_down(stack, other_cause)

    async def resume(**body):
        return await stack.operator.post("/v1/admin/syncs/resume", json=body)

    refused(await resume(), 422)
    listed = await watch.admin("syncs", pause_reason="failures", error_code="destination_unavailable")
    assert {sync["id"] for sync in listed} == {earlier["id"], hit["id"]}
    failed = await watch.admin("runs", error_code="source_unreadable", workspace_id=stack.workspace_id)
    assert [run["sync_id"] for run in failed] == [other_cause["id"]]
    assert ok(await resume(**outage, dry_run=True)) == {"matched": [hit["id"]], "resumed": []}
    assert ok(await resume(**outage))["resumed"] == [hit["id"]]
    assert await states(stack, earlier, hit, by_hand, other_cause) == ["paused", "active", "paused", "paused"]
    assert (await stack.sync(hit))["digest"] == hit["digest"]
    assert await watch.alerts(sync_id=hit["id"]) == []


async def test_a_sync_whose_connection_now_leads_elsewhere_is_not_resumed(stack, watch):
    stack.shop.add_customer()
    sync = await stack.published(policy=AUTO)
    stack.brevo.fault("status", times=None, status=503)
    await break_down(stack, sync)
    stack.brevo.clear_faults()
    stack.sandbox.brevo.get("another-key").create_list()
    path = f"/connections/{await stack.connection_id('brevo')}"
    ok(await stack.api.patch(path, json={"secret": {"api_key": "another-key"}}))

    assert (await watch.check("paused"))["resumed"] == 0
    reply = await stack.operator.post(
        "/v1/admin/syncs/resume", json={"error_code": "destination_unavailable"}
    )
    assert ok(reply) == {"matched": [sync["id"]], "resumed": []}


async def test_an_endpoint_is_probed_with_an_empty_batch(stack, watch):
    stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack, policy=AUTO)
    endpoint.fault("status", times=None, status=503)
    await break_down(stack, sync)
    assert (await watch.check("paused"))["resumed"] == 0

    endpoint.clear_faults()
    assert (await watch.check("paused"))["resumed"] == 1
    assert endpoint.requests()[-1]["json"] == {"records": []} and endpoint.records() == []
