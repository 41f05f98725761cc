import base64
import hashlib
from dataclasses import fields

import pytest
from standardwebhooks import Webhook

from app.watch import facts, notify
from tests.support.links import ADMIN_TOKEN
from tests.support.stack import ok, refused
from tests.support.watching import DAY

QUARTERLY = {"every_seconds": 900}


async def ticks(stack, number):
    for _ in range(number):
        await stack.advance(901)
        await stack.drain()


def add_unfit(stack, number, name="bad"):
    return [stack.shop.add_customer(email=f"{name} {n}") for n in range(number)]


def mend(stack, ids):
    for id in ids:
        stack.shop.update_customer(id, email=f"mended-{id.rpartition('/')[2]}@example.com")


@pytest.mark.parametrize(
    ("fault", "kind"), [("empty", "source_unreadable"), ("missing_record", "short_read")]
)
async def test_a_bad_read_alerts_on_its_first_attempt_and_only_once(stack, watch, fault, kind):
    await watch.channel()
    stack.shop.seed_customers(20)
    sync = await stack.published()
    stack.shop.fault(fault, times=None)
    run = await stack.start(sync)
    await stack.drain()
    [alert] = await watch.alerts()
    assert (alert["kind"], alert["run_id"], alert["sync_id"]) == (kind, run["id"], sync["id"])

    await stack.finish(run)
    stack.shop.clear_faults()
    assert (await stack.run(sync))["status"] == "succeeded"
    assert await watch.heard() == [("alert.opened", kind), ("alert.resolved", kind)]

    await notify.prune(stack.rt)
    assert (await stack.get(f"/alerts/{alert['id']}"))["state"] == "resolved"
    await stack.advance(31 * DAY)
    await notify.prune(stack.rt)
    assert await watch.alerts("resolved") == []


@pytest.mark.settings(operator_email="operator@example.com")
async def test_a_held_run_reaches_the_operator_signed_and_by_mail_until_it_is_approved(stack, watch, mailbox):
    stack.shop.seed_customers(10, subscribed=1)
    sync = await stack.published(limits={"max_writes": 3})
    run = await stack.run(sync)
    assert await watch.kinds() == ["run_held"]
    assert (await watch.health(sync))["status"] == "held"
    await watch.flush()

    secret = "whsec_" + base64.b64encode(hashlib.sha256(ADMIN_TOKEN.encode()).digest()).decode()
    [sent] = watch.endpoint("operator").requests()
    assert Webhook(secret).verify(sent["body"], sent["headers"])["data"]["run_id"] == run["id"]
    [(recipients, letter)] = mailbox.letters
    assert recipients == ["operator@example.com"] and "Approve it" in letter.get_content()
    assert [each["state"] for each in await watch.admin("channels/email/deliveries")] == ["delivered"]

    await stack.post(f"/runs/{run['id']}/approve")
    assert await watch.alerts() == []


async def test_rejections_alert_as_a_share_and_do_not_flap(stack, watch):
    await watch.channel()
    stack.shop.seed_customers(40, subscribed=1)
    bad = add_unfit(stack, 4)
    sync = await stack.published()
    assert (await stack.run(sync))["counts"]["rejected"] == 4
    assert await watch.alerts() == []

    async def after(change):
        await stack.advance(2)
        change()
        await stack.advance(2)
        await stack.run(sync)
        return await watch.kinds()

    assert await after(lambda: bad.extend(add_unfit(stack, 1, "worse"))) == ["records_rejected"]
    assert await after(lambda: mend(stack, bad[:1])) == ["records_rejected"]
    assert await after(lambda: mend(stack, bad[1:3])) == []
    assert len(await watch.heard()) == 2


async def test_a_run_of_mostly_rejections_alerts_in_a_large_healthy_sync_also_after_a_crash(
    stack, watch, monkeypatch
):
    stack.shop.seed_customers(300, subscribed=1)
    add_unfit(stack, 8, "old")
    sync = await stack.published()
    await stack.run(sync)
    assert (await stack.run(sync, "sweep"))["status"] in ("succeeded", "partial")
    assert await watch.alerts() == []

    async def dead(*_):
        pass

    bad = add_unfit(stack, 6)
    await stack.advance(2)
    with monkeypatch.context() as crashing:
        crashing.setattr("app.worker.reconcile", dead)
        run = await stack.run(sync)
        await stack.run(sync)
    assert await watch.alerts() == []
    await watch.check("silence")
    assert [(alert["kind"], alert["run_id"]) for alert in await watch.alerts()] == [
        ("records_rejected", run["id"])
    ]

    mend(stack, bad)
    await stack.advance(2)
    await stack.run(sync)
    await watch.check("silence")
    assert await watch.alerts() == []


@pytest.mark.settings(empty_runs=3)
async def test_proven_empty_runs_reach_only_the_operator_and_never_for_orders_or_a_new_sync(stack, watch):
    await watch.channel()
    stack.brevo.activate_ecommerce("USD")
    stack.shop.add_customer()
    customers = await stack.published(schedule=QUARTERLY)
    await stack.published(schedule=QUARTERLY, policy={"empty_runs": 50})
    for stream in ("orders", "products"):
        await stack.published(stream, schedule=QUARTERLY)
    await ticks(stack, 1)
    stack.shop.add_order()
    await ticks(stack, 2)
    assert await watch.admin("alerts") == []
    await ticks(stack, 3)

    [alert] = await watch.admin("alerts", state="open")
    assert (alert["kind"], alert["sync_id"], alert["operator_only"]) == ("empty_runs", customers["id"], True)
    assert await watch.alerts() == (await watch.health(customers))["open_alerts"] == []
    refused(await stack.api.get(f"/alerts/{alert['id']}"), 404)

    stack.shop.add_customer()
    await ticks(stack, 1)
    assert await watch.heard("operator") == [("alert.opened", "empty_runs"), ("alert.resolved", "empty_runs")]
    assert await watch.heard() == []


@pytest.mark.settings(empty_runs=2)
async def test_the_customer_is_told_once_emptiness_is_unproven(stack, watch):
    await watch.channel()
    stack.shop.add_customer()
    await stack.published(schedule=QUARTERLY)
    await ticks(stack, 3)
    assert await watch.alerts() == []

    await stack.rt.db.pool.execute("UPDATE syncs SET last_read = 'unproven'")
    await watch.check("silence")
    await ticks(stack, 1)
    assert await watch.heard() == [("alert.opened", "empty_runs")]


@pytest.mark.settings(retry_waits=(), pause_after_failures=2)
async def test_health_lists_the_worst_first_and_keeps_tenants_apart(stack, watch):
    stack.shop.seed_customers(5, subscribed=1)
    healthy, failing, broken, stopped = [await stack.published() for _ in range(4)]
    await stack.create_sync()
    ok(await stack.api.post(f"/syncs/{stopped['id']}/pause"))
    for sync in (healthy, healthy):
        await stack.run(sync)
    stack.shop.fault("empty", times=None)
    for sync in (failing, broken, broken):
        await stack.run(sync)
    other = await stack.new_workspace()
    await other.create_sync()

    first = await stack.get("/health", limit=3)
    rest = await stack.get("/health", cursor=first["next_cursor"])
    statuses = [each["status"] for each in first["items"] + rest["items"]]
    assert statuses == ["broken", "failing", "stopped", "draft", "healthy"] and rest["next_cursor"] is None
    assert first["totals"] == dict.fromkeys(statuses, 1) | {"held": 0, "warning": 0}
    volumes = [
        (run["read"], run["counts"]["delivered"]) for run in (await watch.health(healthy))["recent_runs"]
    ]
    assert volumes == [("quiet", 0), ("complete", 5)]
    assert first["items"][1]["recent_runs"][0]["read"] == "unreadable"

    assert len(await watch.admin("health", status="draft")) == 2
    nothing = await stack.get("/health", status="held")
    assert (nothing["items"], nothing["totals"]) == ([], first["totals"])
    assert (await other.get("/alerts"))["items"] == []
    refused(await other.api.get(f"/syncs/{broken['id']}/health"), 404)
    for path in ("alerts", "syncs", "runs", "health", "channels"):
        refused(await stack.client(stack.key).get(f"/v1/admin/{path}"), 403)
    for path in ("checks/silence", "checks/paused", "syncs/resume"):
        refused(await stack.client(stack.key).post(f"/v1/admin/{path}", json={}), 403)


@pytest.mark.settings(retry_waits=())
@pytest.mark.parametrize(
    ("fault", "kind"), [("unavailable", "source_unreadable"), ("missing_record", "short_read")]
)
async def test_a_quiet_tick_does_not_resolve_what_only_a_sweep_meets(stack, watch, fault, kind):
    await watch.channel()
    old = stack.shop.add_customer(updated_at=stack.rt.clock.time() - 9 * DAY)
    stack.shop.add_customer(updated_at=stack.rt.clock.time() - 8 * DAY)
    sync = await stack.published(schedule=QUARTERLY)
    await stack.drain()
    stack.shop.fault(fault, times=None, **({"id": old} if kind == "short_read" else {}))
    await stack.run(sync, "sweep")
    if kind == "source_unreadable":
        stack.shop.clear_faults()
    await ticks(stack, 1)
    assert (await stack.runs(sync, kind="scheduled"))[0]["read"] == "quiet"
    assert await watch.heard() == [("alert.opened", kind)]

    stack.shop.clear_faults()
    await stack.advance(2 * DAY)
    await stack.drain()
    assert await watch.heard() == [("alert.opened", kind), ("alert.resolved", kind)]


async def test_a_sweep_does_not_resolve_what_only_the_schedule_meets(stack, watch):
    await watch.channel()
    for days in (9, 5):
        stack.shop.add_customer(updated_at=stack.rt.clock.time() - days * DAY)
    sync = await stack.published(schedule=QUARTERLY)
    await stack.drain()
    stack.shop.fault("ignored_filter", times=None, warn=False)
    await ticks(stack, 1)
    await stack.advance(2 * DAY)
    await stack.drain()
    assert (await stack.runs(sync, kind="sweep"))[0]["status"] == "succeeded"
    assert await watch.heard() == [("alert.opened", "source_unreadable")]


async def test_facts_are_selected_in_the_order_of_their_fields(rt):
    async with rt.db.pool.acquire() as connection:
        columns = (await connection.prepare(facts._FACTS)).get_attributes()
    assert [column.name for column in columns] == [field.name for field in fields(facts.Facts)]
