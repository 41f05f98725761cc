import pytest
from playwright.async_api import expect


@pytest.mark.shipping
async def test_the_interactive_docs_draw_and_call_the_api_with_no_other_host(console, stack):
    page = console.page
    await page.goto(f"{stack.url}/docs")
    await page.get_by_text("/healthz", exact=True).click()
    await page.get_by_role("button", name="Try it out").click()
    await page.get_by_role("button", name="Execute").click()
    await expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')
