import re

import pytest
from playwright.async_api import expect

from tests.support.shops import exact, subscribed
from tests.support.stack import BREVO_KEY


async def add_brevo(console):
    await console.press("Add a destination")
    await console.field("API key").fill(BREVO_KEY)
    await console.press("Check and save")
    await console.field("List").select_option(label="Customers")


@pytest.mark.shipping
async def test_an_empty_workspace_gets_to_a_finished_run(console, stack):
    stack.shop.seed_customers(12)
    assert stack.brevo.members(stack.list_id) == []
    await console.sign_in()
    await console.sees("No syncs yet")
    await console.audit("overview-empty")

    await console.press("Make the first sync", "Add a source")
    await console.field("Kind").select_option("shopify")
    await console.field("Shop").fill("acme")
    await console.field("Access token").fill("wrong")
    await console.press("Check and save")
    await expect(console.page.locator("dialog .error")).to_be_visible()
    await console.audit("connection-refused")
    await console.field("Access token").fill("shpat_acme")
    await console.press("Check and save")
    await add_brevo(console)

    await console.field("Name of the sync").fill("Newsletter")
    await console.sees("The source's fields", "The destination's fields")
    await console.field("Use the destination's default mapping").uncheck()
    await console.press("Add a field")
    await console.field("Source field or expression").last.fill("spent")
    await console.field("Destination field").last.fill("SPENT")
    await console.field("Filter").fill("order_count >= 0")
    await console.field("Runs").select_option(label="Only when started")
    await console.press("Save and preview")
    await console.error_at("Filter", re.compile("The nearest is orders_count"))
    expression = console.field("Source field or expression").last
    await expect(expression).to_have_accessible_description(re.compile("no field spent"))
    await console.audit("editor")
    await expression.fill("total_spent")
    await console.field("Filter").fill("orders_count >= 0")
    await console.press("Save and preview")

    delivered = console.page.get_by_role("row").filter(has_text="Would be delivered")
    await expect(delivered).to_have_count(len(subscribed(stack.shop)))
    await console.audit("preview")
    assert stack.brevo.members(stack.list_id) == []
    await console.press("Publish", "Run now")
    await console.status_is("Queued")
    await stack.finish((await stack.get("/runs"))["items"][0])
    await console.status_is("Succeeded")
    assert exact(stack)
    assert {"FIRSTNAME", "SPENT"} <= set(stack.brevo.contact(subscribed(stack.shop)[0])["attributes"])


@pytest.mark.settings(retry_waits="1")
async def test_a_paused_sync_gets_back_to_healthy(console, stack):
    stack.shop.seed_customers(8)
    sync = await stack.published(policy={"pause_after_failures": 2})
    await stack.run(sync)
    await stack.advance(3600)
    await stack.run(sync)
    stack.shop.fault("unavailable", times=None)
    await stack.run(sync)
    await stack.run(sync)
    stack.shop.add_customer()

    await console.sign_in()
    await console.sees("1 of 1 sync needs attention", "Sync paused")
    await console.audit("overview-failing")
    await console.press("Test sync")
    await console.status_is("Broken")
    await console.sees((await stack.sync(sync))["last_error"]["message"], "What to do")
    marks = console.page.locator(".chart")
    await expect(marks.get_by_role("link", name="Quiet")).to_have_count(1)
    await expect(marks.get_by_role("link", name="Source unreadable")).to_have_count(2)
    await console.audit("sync-paused")
    await console.press("Publish again")
    await console.sees("The preview failed")
    await expect(console.button("Publish")).to_have_count(0)

    stack.shop.clear_faults()
    await console.press("Test sync", "Publish again", "Publish", "Run now")
    await console.status_is("Queued")
    await stack.finish((await stack.runs(sync))[0])
    await console.press("Test sync")
    await console.status_is("Healthy")
    assert exact(stack)


@pytest.mark.shipping
async def test_a_csv_file_is_uploaded_and_needs_consent(console, stack):
    _ = stack.list_id
    await console.sign_in()
    await console.press("New sync", "Add a source")
    rows = b"Email,Newsletter\nyes@example.com,yes\nno@example.com,no\n"
    await console.field("Kind").select_option("csv")
    await console.field("File").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": rows})
    await console.press("Check and save")
    await console.sees("Read 2 rows", "The source's fields (2)")
    await console.field("Key").fill("email")
    await add_brevo(console)
    await console.field("Name of the sync").fill("Fair leads")
    await console.press("Save and preview")
    await console.error_at("Email consent", re.compile("no consent of its own"))
    await console.field("Email consent").fill("newsletter == 'yes'")
    await console.press("Save and preview")
    fates = console.page.get_by_role("row")
    await expect(fates.filter(has_text="yes@example.com")).to_contain_text("Would be delivered")
    await expect(fates.filter(has_text="no@example.com")).to_contain_text("Refused")

    await console.press("Connections")
    await expect(console.page.locator("tbody tr")).to_have_count(2)
    await console.audit("connections")


@pytest.mark.shipping
async def test_an_edit_keeps_what_it_does_not_touch_and_shows_as_a_diff(console, stack):
    stack.shop.seed_customers(3)
    sync = await stack.published(
        mapping={"email": "email", "FIRSTNAME": "first_name | trim"},
        limits={"max_calls": 900},
        schedule={"cron": "0 9 * * 1", "timezone": "Europe/Rome"},
        policy={"auto_resume": True, "empty_runs": 3},
    )
    await console.sign_in()
    await console.press("Test sync", "Edit")
    await console.sees("The source's fields", "The destination's fields")
    await console.field("Name of the sync").fill("Renamed")
    await console.press("Save")
    await console.status_is("Healthy")
    kept = ("state", "rule", "schedule", "policy")
    now = await stack.sync(sync)
    assert [now[name] for name in kept] == [sync[name] for name in kept]

    await console.press("Edit")
    await console.sees("The destination's fields")
    await console.field("Filter").fill("orders_count > 1")
    await console.press("Save", "Count and publish")
    await console.counted()
    await console.press("Publish", "Version 2")
    await expect(console.page.get_by_role("dialog").locator("ins")).to_have_text("orders_count > 1")
    await console.audit("version")
    await console.press("Close", "Version 1", "Restore and preview", "Count and publish")
    await console.counted()
    await console.press("Publish", "Pause", "Pause the sync")
    await console.status_is("Stopped")
    assert (await stack.sync(sync))["rule"] == sync["rule"]


@pytest.mark.shipping
async def test_a_held_run_is_approved_and_a_waiting_one_cancelled(console, stack):
    for _ in range(5):
        stack.shop.add_customer()
    sync = await stack.published(limits={"max_writes": 2})
    run = await stack.run(sync)
    await console.sign_in()
    await console.press("Run held: Test sync", "Approve")
    await expect(console.page.get_by_role("dialog")).to_contain_text(run["hold"]["message"])
    await console.audit("run-held")
    await console.press("Approve and continue")
    await console.status_is("Queued")
    await stack.finish(run)
    await console.status_is("Succeeded")
    assert exact(stack)

    stack.shop.fault("unavailable", times=None)
    await console.press("Test sync", "Run now")
    await console.status_is("Queued")
    await stack.drain()
    await console.sees("Why it waits", "Attempt 1 of 5 failed")
    await console.audit("run-waiting")
    await console.press("Cancel run", "Cancel the run")
    await console.status_is("Cancelled")


@pytest.mark.shipping
async def test_products_and_checkouts_need_no_list_and_the_missing_channel_can_be_added(console, stack):
    stack.shop.seed_products(2)
    stack.brevo.activate_ecommerce("USD")
    await stack.rule()
    await console.sign_in()
    await console.press("New sync")
    await console.field("Name of the sync").fill("Catalogue")
    await console.field("Stream").select_option("products")
    await console.field("Object").select_option("products")
    await console.press("Save and preview", "Publish")
    await console.sees("no channel", "Every 15 minutes")

    await console.press("Overview", "New sync")
    await console.field("Name of the sync").fill("Carts")
    await console.field("Stream").select_option("checkouts")
    await console.field("Object").select_option("events")
    await console.field("Event name").fill("cart_left")
    await console.press("Save and preview", "Publish")
    await expect(console.fact("Destination: event name")).to_have_text("cart_left")
    await expect(console.button("Send history")).to_have_count(0)
    await console.press("Records")
    await console.sees("This list is empty")
    await console.audit("records-empty")

    await console.press("Channels", "New channel")
    await console.field("Kind").select_option("webhook")
    await console.field("Name").fill("On call")
    await console.field("URL").fill(stack.sandbox.receiver_url("alerts"))
    await console.press("Add the channel")
    await expect(console.field("Signing secret")).to_have_value(re.compile("^whsec_"))
    await console.press("Done", "Test On call")
    await console.sees("The endpoint accepted the test message")
    await console.audit("channels")
    assert len(stack.sandbox.receiver.get("alerts").requests()) == 1
