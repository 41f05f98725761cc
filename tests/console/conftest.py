import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.console.browser import WIDE, Console

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# This list replaces Playwright's, so it repeats those that matter here.
FEATURES_OFF = [
    # They call out.
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"),
    # It drops the first input after a page loads.
    "PaintHolding",
    # The browser's own toolbar, which takes longer to draw than our pages.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup"),
]
FLAGS = [
    f"--disable-features={','.join(FEATURES_OFF)}",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def chromium():
    if found := next(filter(None, map(shutil.which, NAMES)), None):
        return found
    message = "The console's tests need Chromium or Chrome on PATH."
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


@pytest.fixture
async def console(chromium, stack):
    """A browser. The test fails if a script throws, breaks the content security policy or leaves the host."""
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        console = Console(await browser.new_page(viewport=WIDE, locale="en-GB", timezone_id="UTC"), stack)
        yield console
        await browser.close()
    assert console.faults == []
