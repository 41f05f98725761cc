from playwright.async_api import expect

from tests.support.shops import to_receiver

NAME = "<img src=x onerror=alert(1)>"
VENDOR_ERROR = "<b>Refused</b><script>alert(2)</script>"


async def test_markup_from_customers_and_vendors_shows_as_text(console, stack):
    customer = stack.shop.add_customer(first_name=NAME, email="marked@example.com")
    stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    endpoint.reject([customer.rpartition("/")[2]], reason=VENDOR_ERROR)
    await stack.api.patch(f"/syncs/{sync['id']}", json={"name": NAME})
    run = await stack.run(sync)
    markup = console.page.locator("main img, main script, main b:text-is('Refused')")
    await console.sign_in()

    await console.press(NAME)
    await console.field("Email or source id").fill("marked@example.com")
    await console.press("Look up")
    await expect(console.page.locator(".answer")).to_contain_text(VENDOR_ERROR)
    await expect(markup).to_have_count(0)
    await console.audit("sync-lookup")

    await console.visit(f"/runs/{run['id']}")
    await expect(console.page.get_by_role("cell", name=VENDOR_ERROR).first).to_be_visible()
    await expect(markup).to_have_count(0)
    await console.audit("run-rejected")

    await console.visit(f"/syncs/{sync['id']}/preview")
    await expect(console.page.get_by_role("cell", name=NAME)).to_be_visible()
    await expect(markup).to_have_count(0)
