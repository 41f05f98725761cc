"""No button sends history or removes anybody before it has said how many."""

import asyncio
import re

from playwright.async_api import expect

from tests.support.shops import exact, settled, subscribed, to_receiver, until
from tests.support.stack import ok, refused


async def latest_run_ends(console, stack, sync):
    await console.status_is("Queued")
    return await stack.finish((await stack.runs(sync))[0])


async def test_run_now_sends_new_orders_and_history_has_its_own_button(console, stack):
    stack.brevo.activate_ecommerce("USD")
    stack.shop.seed_customers(3, subscribed=1)
    stack.shop.seed_products(1)
    stack.shop.seed_orders(7, days=30, guests=0)
    await stack.advance(3600)
    sync = await stack.create_sync("orders")
    await console.sign_in()
    await console.press("Test sync", "Preview and publish")
    await console.sees("Publishing sends only what is new")
    await console.press("Publish")
    await console.status_is("Healthy")
    await stack.advance(60)
    stack.shop.add_order(email="new@example.com")
    await console.press("Run now")
    await latest_run_ends(console, stack, sync)
    assert len(stack.brevo.orders()) == 1

    await console.press("Test sync", "Send history")
    await console.counted()
    await expect(console.button("Send 7 past records")).to_be_enabled()
    assert len(stack.brevo.orders()) == 1
    await console.audit("history")
    await console.press("Send 7 past records")
    await latest_run_ends(console, stack, sync)
    assert len(stack.brevo.orders()) == 8


async def test_an_edit_is_planned_and_its_hold_shows_who_would_go(console, stack):
    for number in range(15):
        stack.shop.add_customer(first_name="Stays" if number < 3 else "Goes", email=f"p{number}@example.com")
    sync = await stack.published()
    await stack.run(sync)
    narrower = sync["rule"] | {"filter": "first_name == 'Stays'"}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": narrower}))

    await console.sign_in()
    await console.press("Test sync", "Preview and publish")
    await expect(console.row("p14@example.com")).to_contain_text("Filtered")
    await console.press("Count and publish", "Cancel")
    await until(lambda: stack.runs(sync, kind="plan", status="cancelled"))
    await console.press("Count and publish")
    await console.counted()
    await expect(console.fact("Would be removed")).to_have_text("12")
    await console.page.get_by_text("Who would be removed").click()
    await expect(console.dialog.locator(".chips li").first).to_contain_text("@example.com")
    await console.audit("plan")
    await console.press("Publish")
    await console.sees("Version 2 is published")
    await settled(stack)
    await console.page.reload()
    await console.press("Review the run")
    await console.status_is("Held")
    await expect(console.fact("Would remove")).to_have_text("12")
    await console.page.get_by_text("Who would be removed").click()
    await console.audit("run-mass-change")
    await console.press("See them all")
    await expect(console.row("To be removed")).to_have_count(12)
    await expect(console.row("p14@example.com")).to_be_visible()
    assert "p14@example.com" in await console.download()
    viewer = await stack.as_role("viewer")
    refused(await viewer.get(f"/syncs/{sync['id']}/records", params={"emails": True}), 403)
    assert "@" not in (await viewer.get(f"/syncs/{sync['id']}/records")).text
    assert exact(stack)
    await console.page.go_back()
    await console.press("Approve", "Approve and continue")
    await console.status_is("Queued")
    await settled(stack)
    assert len(stack.brevo.members(stack.list_id)) == 3

    other_list = stack.brevo.create_list("Regulars")
    await console.press("Test sync", "Edit")
    await console.field("List").select_option(label="Regulars")
    await console.press("Save", "Count and publish")
    await console.counted()
    await console.field("Records that the last version leaves behind").select_option("keep")
    await console.press("Publish")
    await console.sees("Version 3 is published")
    await settled(stack)
    assert (await stack.get("/audit-log", action="sync.published"))["items"][0]["details"][
        "leftovers"
    ] == "keep"
    assert [len(stack.brevo.members(one)) for one in (stack.list_id, other_list)] == [3, 3]


async def test_drift_is_shown_and_repaired_and_waiting_opt_outs_are_announced(console, stack):
    stack.shop.seed_customers(6, subscribed=1)
    sync = await stack.published()
    await stack.run(sync)
    unlisted, gone, *_ = subscribed(stack.shop)
    stack.brevo.unlist_contact(unlisted, stack.list_id)
    stack.brevo.unsubscribe(gone)

    await console.sign_in()
    await console.press("Test sync", "Sweep")
    await console.counted()
    await console.press("Start the sweep")
    await latest_run_ends(console, stack, sync)
    await console.press("Test sync")
    await expect(console.fact("Missing")).to_have_text("1")
    await expect(console.fact("Opted out there")).to_have_text("1")
    await console.audit("sync-drift")
    await console.press("See what drifted")
    await expect(console.rows).to_have_text([re.compile("Missing at the destination")])
    assert "missing" in await console.download()
    await console.press("Test sync", "Repair", "Repair 1 contact")
    await console.sees("1 record will be written again")
    await stack.run(sync)
    assert exact(stack)

    await console.press("Pause", "Pause the sync")
    await console.sees("nothing but opt-outs")
    await console.press("Stop opt-outs too", "Stop opt-outs")
    await console.sees("Opt-outs are waiting")
    await console.audit("sync-opt-outs-waiting")


async def test_a_run_shows_progress_out_of_a_total_before_anything_has_settled(console, stack):
    stack.shop.seed_customers(30, subscribed=1)
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("hang")
    run = await stack.start(sync)
    assert (await stack.start(sync))["status"] == "skipped"
    working = asyncio.create_task(stack.drain())
    await console.sign_in()
    await console.press("Test sync")
    await console.sees("30 of about 30 read")
    await expect(console.card("Recent runs").locator("tbody tr")).to_have_count(1)
    await console.press("See the run")
    await console.sees("30 of about 30 read")
    assert (await stack.get(f"/runs/{run['id']}"))["counts"]["delivered"] == 0
    endpoint.release()
    await working
    await console.status_is("Succeeded")


async def test_a_run_that_advises_publishing_has_the_button(console, stack):
    stack.shop.add_customer()
    stack.brevo.create_attribute("NICKNAME")
    sync = await stack.published(mapping={"email": "email", "NICKNAME": "first_name"})
    stack.brevo.delete_attribute("NICKNAME")
    run = await stack.run(sync)
    await console.sign_in()
    await console.visit(f"/runs/{run['id']}")
    await console.status_is("Failed")
    await console.audit("run-failed")
    await console.press("Preview and publish")
    await console.sees("Each record's fate")
