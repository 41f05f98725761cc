import asyncio
from uuid import uuid4

import pytest

from app.engine.queue import ticks
from app.services.intake import tasks, webhooks
from tests.support.hooks import listening_shop, push, push_connection, send
from tests.support.shops import exact, record, settled, to_receiver, until
from tests.support.stack import ok, refused

WEEKLY = {"cron": "0 9 * * 1", "timezone": "UTC"}


@pytest.fixture
async def hook(stack):
    path = await listening_shop(stack)

    async def hook(topic, id=None):
        return ok(await send(stack, path, stack.shop.webhook(topic, id)))

    hook.path = path
    return hook


async def count(stack, table):
    return await stack.rt.db.pool.fetchval(f"SELECT count(*) FROM {table}")


async def actions(stack):
    return [entry["action"] for entry in (await stack.get("/audit-log"))["items"]]


async def test_a_webhook_is_only_a_reason_to_fetch_the_record_as_it_is_now(stack, hook):
    sync = await stack.published()
    gid = stack.shop.add_customer()
    stale = stack.shop.webhook("customers/update", gid)
    await hook("customers/create", gid)
    await stack.drain()
    assert (await record(stack, sync, gid))["state"] == "delivered"

    stack.shop.update_customer(gid, email_state="UNSUBSCRIBED")
    ok(await send(stack, hook.path, stale))
    await stack.drain()

    assert stack.brevo.members(stack.list_id) == []
    assert [run["kind"] for run in await stack.runs(sync)] == ["recheck", "recheck"]


async def test_a_repeat_is_acknowledged_and_dropped_until_its_receipt_is_pruned(stack, hook):
    sync = await stack.published()
    message = stack.shop.webhook("customers/create", stack.shop.add_customer())
    for _ in range(2):
        for response in await asyncio.gather(*(send(stack, hook.path, message) for _ in range(3))):
            ok(response)
        await stack.drain()
        await webhooks.prune(stack.rt)
    assert len(await stack.runs(sync)) == 1

    await stack.advance(8 * 86_400)
    await webhooks.prune(stack.rt)
    assert await count(stack, "hook_receipts") == 0


async def test_what_is_refused_or_of_no_concern_stores_nothing(stack, hook):
    await stack.published()
    message = stack.shop.webhook("customers/create", stack.shop.add_customer())

    refused(await send(stack, hook.path, message | {"body": "{}"}), 401, "invalid_signature")
    too_large = message | {"body": " " * (webhooks.MAX_BODY_BYTES + 1)}
    refused(await send(stack, hook.path, too_large), 413, "body_too_large")
    refused(await send(stack, hook.path, stack.shop.webhook("customers/create")), 422)
    for unknown in (uuid4(), await stack.connection_id("brevo")):
        refused(await send(stack, f"/v1/hooks/{unknown}", message), 404)
    await hook("themes/publish")

    assert (await count(stack, "rechecks"), await count(stack, "hook_receipts")) == (0, 0)


async def test_a_webhook_that_could_not_be_stored_is_not_acknowledged_nor_its_retry_dropped(stack, hook):
    await stack.published()
    message = stack.shop.webhook("customers/create", stack.shop.add_customer())
    await stack.rt.db.pool.execute("ALTER TABLE rechecks ADD CONSTRAINT refuses CHECK (false)")
    assert (await send(stack, hook.path, message)).is_server_error
    await stack.rt.db.pool.execute("ALTER TABLE rechecks DROP CONSTRAINT refuses")

    ok(await send(stack, hook.path, message))
    await stack.drain()

    assert exact(stack)


async def test_a_burst_becomes_one_run_and_marks_only_its_own_stream(stack, hook):
    stack.brevo.activate_ecommerce("USD")
    sync, products = await stack.published(), await stack.published("products")
    await asyncio.gather(*(hook("customers/create", stack.shop.add_customer()) for _ in range(40)))
    await settled(stack)

    assert exact(stack)
    assert [run["counts"]["delivered"] for run in await stack.runs(sync)] == [40]
    assert await stack.runs(products) == []


async def test_a_scheduled_sync_that_has_not_begun_is_not_started_by_a_webhook(stack, hook):
    sync = await stack.published(schedule=WEEKLY)
    await stack.run(sync, "test")
    await hook("customers/create", stack.shop.add_customer())
    await stack.drain()
    assert stack.brevo.writes(api_only=True) == []

    await stack.run(sync)
    await hook("customers/create", stack.shop.add_customer())
    await stack.drain()
    assert exact(stack)


@pytest.mark.parametrize("obstacle", ["paused", "draft", "suspended"])
async def test_a_webhook_waits_for_a_sync_that_may_not_write(stack, hook, obstacle):
    sync = await stack.published()
    if obstacle == "paused":
        await stack.post(f"/syncs/{sync['id']}/pause")
    elif obstacle == "draft":
        ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": await stack.rule(filter="true")}))
    else:
        ok(await stack.operator.patch(stack.path, json={"suspended": True}))

    await hook("customers/create", stack.shop.add_customer())
    await stack.drain()
    assert stack.brevo.writes(api_only=True) == []

    ok(await stack.operator.patch(stack.path, json={"suspended": False}))
    await stack.publish(sync)
    await stack.drain()
    assert exact(stack)


@pytest.mark.parametrize("schedule", [None, WEEKLY])
async def test_a_push_starts_a_run_and_is_not_lost_behind_an_unfinished_one(stack, schedule):
    source = await push_connection(stack)
    ends = {"source": {"connection_id": source, "key": "id"}, "mapping": {"id": "id"}}
    ok(await push(stack, source, [{"id": 1}]))
    sync, receiver = await to_receiver(stack, schedule=schedule, **ends)
    receiver.fault("hang")
    ok(await push(stack, source, [{"id": 2}]))
    running = asyncio.create_task(stack.drain())
    await until(receiver.held)

    ok(await push(stack, source, [{"id": 3}]))
    await ticks.start_due(stack.rt)
    receiver.release()
    await running
    await stack.drain()

    runs = await stack.runs(sync)
    assert sorted((run["status"], run["counts"]["delivered"]) for run in runs) == [
        ("succeeded", 1),
        ("succeeded", 2),
    ]


async def test_an_uninstall_is_believed_only_once_access_is_gone(stack, hook):
    sync = await stack.published()
    await hook("app/uninstalled")
    assert (await stack.sync(sync))["state"] == "active"

    stack.shop.uninstall()
    await stack.advance(20)
    await tasks.run_due(stack.rt)

    sync = await stack.sync(sync)
    assert (sync["state"], sync["last_error"]["code"]) == ("paused", "connection_invalid")
    alerts = (await stack.get("/alerts", state="open"))["items"]
    assert sorted(alert["kind"] for alert in alerts) == ["opt_outs_waiting", "sync_paused"]
    assert all("was taken away" in alert["message"] for alert in alerts)
    assert await count(stack, "errands") == 0


async def test_a_shop_is_forgotten_only_once_access_is_gone(stack, hook):
    other = await stack.connect("shopify", config={"shop": "other"}, secret={"access_token": "shpat_other"})
    stack.sandbox.shopify.get("other").add_customer(email="elsewhere@example.com")
    stack.shop.add_customer()
    sync = await stack.published()
    kept = await stack.published(source={"connection_id": other["id"], "stream": "customers"})
    await stack.run(sync)
    await stack.run(kept)

    await hook("shop/redact")
    for _ in range(3):
        await stack.advance(120)
        await tasks.run_due(stack.rt)
    assert (await count(stack, "ledger"), await count(stack, "errands")) == (2, 0)

    stack.shop.fault("frozen", times=None)
    await hook("shop/redact")
    assert (await count(stack, "ledger"), await count(stack, "errands")) == (2, 1)

    stack.shop.clear_faults()
    stack.shop.uninstall()
    await stack.advance(20)
    await tasks.run_due(stack.rt)
    assert (await stack.get(f"/syncs/{sync['id']}/records"))["items"] == []
    assert (await count(stack, "ledger"), await count(stack, "cursors")) == (1, 1)
    assert await count(stack, "consent_events") == 1
    assert [(await stack.sync(each))["state"] for each in (sync, kept)] == ["paused", "active"]
    assert "connection.forgotten" in await actions(stack)


async def test_a_privacy_request_reaches_the_owner_and_a_redaction_erases_it_too(stack, hook):
    gid = stack.shop.add_customer(email="private@example.com")
    sync = await stack.published()
    await stack.run(sync)

    await hook("customers/data_request", gid)
    [request] = (await stack.get("/disclosures/requests"))["items"]
    assert request["email"] == "private@example.com"
    refused(await (await stack.as_role("editor")).get("/disclosures/requests"), 403)

    await hook("customers/redact", gid)
    await stack.advance(120)
    await tasks.run_due(stack.rt)
    assert (stack.brevo.members(stack.list_id), stack.brevo.count_contacts()) == ([], 1)
    assert (await stack.post(f"/syncs/{sync['id']}/records/lookup", email="private@example.com"))["erased"]
    assert (await stack.get("/disclosures/requests"))["items"] == []
    assert {"disclosure.requested", "person.erased"} <= set(await actions(stack))
    assert "private@" not in (await stack.api.get("/audit-log")).text
    assert await count(stack, "errands") == 0


async def test_a_redaction_reaches_the_records_that_it_names_under_their_earlier_addresses(stack, hook):
    gid = stack.shop.add_customer(email="first@example.com")
    friend = stack.shop.add_customer(email="friend@example.com")
    stack.shop.add_order(customer=gid)
    stack.shop.add_order(customer=gid, email="friend@example.com")
    stack.shop.update_customer(gid, email="second@example.com")
    contacts = await stack.published()
    source = {"stream": "orders"}
    orders, endpoint = await to_receiver(stack, source=source, mapping={"email": "email"})
    for sync in (contacts, orders):
        await stack.run(sync)
    stack.shop.update_customer(gid, email="third@example.com")

    await hook("customers/redact", gid)
    assert await count(stack, "ledger") == 2
    assert (await record(stack, contacts, friend))["state"] == "delivered"
    assert stack.brevo.members(stack.list_id) == ["friend@example.com"]
    await stack.run(orders, from_start=True)
    assert (len(endpoint.records()), await count(stack, "ledger")) == (2, 2)
