"""Keys, the audit log, usage, and what the operator does to a workspace."""

import re

from playwright.async_api import expect

from tests.support.links import ADMIN_TOKEN
from tests.support.stack import ok, refused


async def test_an_owner_makes_a_key_sees_who_did_what_and_revokes_it(console, stack):
    sync = await stack.published()
    page = console.page
    await console.sign_in()
    await console.press("API keys", "New key")
    await console.field("Name").fill("Agency")
    await console.field("Role").select_option("editor")
    await console.field("Expires").select_option(label="In 30 days")
    await console.press("Create the key")
    await expect(console.field("API key")).to_be_visible()
    for _ in range(3):
        await page.keyboard.press("Escape")
        await expect(console.field("API key")).to_be_visible()
    agency = stack.client(await console.field("API key").input_value(), stack.path)
    await console.press("Done")
    await expect(console.row("Agency")).to_contain_text(re.compile("Editor.*in 30 days"))
    await console.audit("keys")

    ok(await agency.post(f"/syncs/{sync['id']}/pause"))
    await console.press("Revoke Agency", "Revoke the key")
    await expect(console.row("Agency")).to_contain_text("Revoked")
    refused(await agency.get("/syncs"), 401)

    await console.press("Audit log")
    await expect(console.row("API key revoked")).to_contain_text("Agency")
    await console.audit("audit-log")
    await console.field("Who").select_option(label="Agency")
    await expect(console.rows).to_have_text([re.compile("Sync pausedTest syncAgency")])
    await console.field("What").select_option(label="Sync deleted")
    await console.sees("No entry matches")


async def test_the_operator_sees_whose_alert_and_usage_it_is_and_suspends_a_workspace(console, stack):
    stack.shop.seed_customers(3, subscribed=1)
    other = await stack.new_workspace("Bakery")
    await stack.run(await stack.published())
    await other.run(await other.published(name="Buns", limits={"max_writes": 1}))
    await console.sign_in(ADMIN_TOKEN)
    await console.sees("Run held: Buns · Bakery")

    await console.press("All usage")
    await expect(console.row("Buns")).to_contain_text("Bakery")
    await expect(console.fact("Runs")).to_have_text("2")
    await console.audit("usage")
    await console.press("Test tenant")
    await expect(console.rows).to_have_count(1)
    await expect(console.fact("Records delivered")).to_have_text("3")
    await console.field("From").fill("2999-01-01")
    await console.sees("Nothing ran on these days")
    await console.audit("usage-empty")

    await console.press("Workspaces", "Edit Bakery")
    await console.field("Syncs, at most").fill("5")
    await console.press("Save", "Suspend Bakery")
    await console.sees("Its 1 sync will stop")
    await console.press("Suspend the workspace")
    await expect(console.row("Bakery")).to_contain_text("Suspended")
    assert ok(await stack.operator.get(other.path))["quotas"]["syncs"] == 5
    await console.press("Delete Bakery", "Delete the workspace")
    await expect(console.rows).to_have_count(1)
    await console.press("All usage")
    await expect(console.row("Deleted")).to_contain_text(other.workspace_id)

    await console.press("Sign out")
    third = await stack.new_workspace("Third")
    for key, name in [(stack.key, "Test tenant"), (third.key, "Third")]:
        await console.field("Key").fill(key)
        await console.press("Sign in")
        await expect(console.page.get_by_role("heading", level=1)).to_have_text(name)
        await console.press("Connections", "Sign out")
