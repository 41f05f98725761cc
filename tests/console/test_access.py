import re

from playwright.async_api import expect

from tests.support.links import ADMIN_TOKEN
from tests.support.stack import ok


async def test_the_operator_signs_in_by_keyboard_and_makes_a_workspace(console, stack):
    await stack.published(name="First tenant's")
    page = console.page
    await page.goto(stack.url)
    await expect(console.field("Key")).to_be_focused()
    await page.keyboard.type("wrong\n")
    await console.error_at("Key", re.compile("not"))
    await console.audit("sign-in")
    await console.field("Key").clear()
    await page.keyboard.type(ADMIN_TOKEN + "\n")
    await expect(page.get_by_role("row").filter(has_text="First tenant's")).to_contain_text("Test tenant")
    await console.audit("all-syncs")

    await console.link("Workspaces").press("Enter")
    await console.sees("Created")
    await console.audit("workspaces")
    await console.button("New workspace").press("Enter")
    await page.keyboard.type("Second\n")
    key = await console.field("Owner key").input_value()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Second")
    assert ok(await stack.client(key).get("/v1/me"))["workspace_id"] in page.url

    await console.press("Sign out")
    await expect(console.field("Key")).to_be_visible()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_viewer_sees_nothing_to_press_and_is_signed_out_when_revoked(console, stack):
    for _ in range(2):
        stack.shop.add_customer()
    run = await stack.run(await stack.published(limits={"max_writes": 1}))
    key = await stack.post("/api-keys", name="Reader", role="viewer")
    await console.sign_in(key["key"])
    assert key["key"] not in console.page.url
    controls = console.page.locator("main").locator("button:not(.tile), a.button")

    await console.sees("Run held: Test sync")
    await expect(controls).to_have_count(0)
    await console.press("Test sync")
    await expect(controls).to_have_text(["Records", "Review the run", "Look up", "Version 1"])
    for name, value in [
        ("Destination: list", "Customers"),
        ("Most writes in one run", "1"),
        ("Time between sweeps", "1 day"),
    ]:
        await expect(console.fact(name)).to_have_text(value)
    await console.audit("sync-viewer")
    await console.press("Review the run")
    await console.sees("Held: spend cap")
    await expect(controls).to_have_count(0)
    await console.press("Connections")
    await console.sees("Account")
    await expect(controls).to_have_count(0)
    await console.visit(f"/syncs/{run['sync_id']}/edit")
    await console.sees("cannot change them")
    await expect(console.link("API keys")).to_have_count(0)
    await console.visit("/keys")
    await console.sees("needs the role owner")
    await console.visit(f"/syncs/{run['id']}")
    await console.sees("There is no such sync")
    await console.audit("not-found")

    ok(await stack.api.delete(f"/api-keys/{key['id']}"))
    await console.press("Overview")
    await console.sees("You were signed out")
