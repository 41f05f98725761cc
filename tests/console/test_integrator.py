import re

import pytest
from playwright.async_api import expect

from tests.support.hooks import PUSH_SECRET, push
from tests.support.stack import ok
from tests.support.warehouse import warehouse as warehouse


async def published(console, stack):
    await console.field("Name of the sync").fill("Plans")
    await console.field("Runs").select_option(label="Only when started")
    await console.press("Save and preview", "Publish")
    await console.status_is("Healthy")
    (sync,) = (await stack.get("/syncs"))["items"]
    return sync


@pytest.mark.shipping
async def test_a_query_goes_to_an_endpoint_is_resent_and_is_deleted(console, stack, warehouse):
    endpoint = stack.sandbox.receiver.get("crm")
    await console.sign_in()
    await console.press("New sync", "Add a source")
    await console.field("Kind").select_option("postgres")
    for name, value in (warehouse.config | warehouse.secret).items():
        await console.field(name.title()).fill(str(value))
    await console.press("Check and save")
    await console.field("Query").fill("SELECT 7 AS id, 'paid' AS plan")
    await console.field("Key").fill("id")
    await console.press("Add a destination")
    await console.field("Kind").select_option("http")
    await console.field("URL").fill(stack.sandbox.receiver_url("crm"))
    await console.press("Check and save")
    await console.field("Batch size").fill("10")
    sync = await published(console, stack)
    await stack.run(sync)

    await console.field("Email or source id").fill("7")
    await console.press("Look up", "Send again")
    await console.sees("It will be fetched afresh")
    await stack.run(sync)
    assert [record["data"] for record in endpoint.records()] == [{"id": 7, "plan": "paid"}] * 2
    await console.press("Look up")
    await expect(console.page.locator(".answer")).to_contain_text("Somebody asked for it")

    await console.press("Pause", "Pause the sync")
    await expect(console.page.get_by_role("cell", name="Somebody asked for it")).to_be_visible()
    await console.audit("sync-repairs")
    await console.press("Delete", "Delete the sync")
    await console.sees("No syncs yet")
    await console.press("Connections", "Delete HTTP endpoint", "Delete the connection")
    await expect(console.page.locator("tbody tr")).to_have_count(1)


@pytest.mark.shipping
async def test_a_sync_is_made_from_a_push_connection_before_anything_is_pushed(console, stack):
    await stack.connect("http", config={"url": stack.sandbox.receiver_url("crm")})
    await console.sign_in()
    await console.press("New sync", "Add a source")
    await console.field("Kind").select_option("push")
    await console.field("Signing secret").fill("too short")
    await console.press("Check and save")
    await console.error_at("Signing secret", re.compile("whsec_"))
    await console.field("Signing secret").fill(PUSH_SECRET)
    await console.press("Check and save")
    await console.field("Key").fill("account")
    sync = await published(console, stack)

    source = sync["rule"]["source"]["connection_id"]
    ok(await push(stack, source, [{"account": 7, "plan": "paid"}]))
    await stack.run(sync)
    assert stack.sandbox.receiver.get("crm").state() == {"7": {"account": 7, "plan": "paid"}}
    await console.press("Connections")
    await console.sees(f"/v1/hooks/{source}")
