"""The console as a person uses it: by the names of its buttons, links and fields."""

import os
from pathlib import Path

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

WIDE = {"width": 1280, "height": 800}
NARROW = {"width": 375, "height": 740}
SCREENSHOTS = os.environ.get("CONSOLE_SCREENSHOTS")

# Behind an open dialog, nothing can be pressed.
_REACHABLE = "xpath=(//a | //button)[ancestor::dialog or not(/html/body/dialog)]"
_VIOLATIONS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes[0].html}`)"""
_CUT_OFF = """[...document.querySelectorAll("button, a")]
    .filter((control) => control.getBoundingClientRect().left < 0).map((control) => control.textContent)"""


class Console:
    def __init__(self, page, stack):
        self.page, self.stack = page, stack
        self.faults = []
        self.may_reach = (stack.url + "/", f"blob:{stack.url}/", "data:")
        self.rows, self.dialog = page.locator("tbody tr"), page.get_by_role("dialog")
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._logged)
        page.on("request", self._requested)

    def _logged(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _requested(self, request):
        if not request.url.startswith(self.may_reach):
            self.faults.append(request.url)

    async def sign_in(self, key=None):
        await self.page.goto(f"{self.stack.url}/console/#key={key or self.stack.key}")
        await expect(self.button("Sign out")).to_be_visible()

    async def visit(self, path):
        """A page of the stack's workspace."""
        await self.page.goto(f"{self.stack.url}/console/#/w/{self.stack.workspace_id}{path}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def card(self, title):
        return self.page.locator(".card", has=self.page.get_by_role("heading", name=title, exact=True))

    def fact(self, name, within=None):
        return (within or self.page).locator(f'dt:text-is("{name}") + dd')

    async def download(self):
        async with self.page.expect_download() as started:
            await self.press("Download")
        return (await (await started.value).path()).read_text()

    async def counted(self):
        """Lets the plan that a dialog waits for run."""
        await expect(self.button("Counting…")).to_be_disabled()
        await self.stack.drain()

    async def press(self, *names):
        for name in names:
            await self.button(name).or_(self.link(name)).and_(self.page.locator(_REACHABLE)).first.click()

    async def sees(self, *texts):
        for text in texts:
            await expect(self.page.get_by_text(text).first).to_be_visible()

    async def status_is(self, status):
        await expect(self.page.locator(".heading .badge")).to_have_text(status)

    async def error_at(self, name, pattern):
        await expect(self.field(name)).to_have_attribute("aria-invalid", "true")
        await expect(self.field(name)).to_have_accessible_description(pattern)

    async def audit(self, name):
        """Wide and light, then narrow and dark: nothing serious for axe, and no sideways scrolling."""
        page = self.page
        if not await page.evaluate("'axe' in window"):
            await page.evaluate(Axe().axe_script)
        for size, scheme in ((NARROW, "dark"), (WIDE, "light")):
            await page.set_viewport_size(size)
            await page.emulate_media(color_scheme=scheme)
            if SCREENSHOTS:
                await page.screenshot(path=Path(SCREENSHOTS, f"{name}-{scheme}.png"), full_page=True)
            assert await page.evaluate(_VIOLATIONS) == [], (name, scheme)
            assert await page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
            assert await page.evaluate(_CUT_OFF) == [], name
