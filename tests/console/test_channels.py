import pytest
from playwright.async_api import expect

from tests.support.mailbox import open_mailbox


@pytest.fixture
async def mailbox():
    async with open_mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def settings(settings, mailbox):
    return settings.model_copy(update={"smtp_url": mailbox.url})


async def test_a_retried_save_makes_one_channel_and_its_test_names_who_refused(console, stack, mailbox):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await console.sign_in()
    await console.press("Channels", "New channel")
    await console.field("Name").fill("Team")
    await console.field("To").fill("ann@example.com, bob@example.org")
    await console.page.route("**/channels", lose_the_answer, times=1)
    await console.press("Add the channel")
    await console.sees("Syncward cannot be reached")
    await console.press("Add the channel")
    await expect(console.dialog).to_have_count(0)
    assert len(await stack.every("/channels")) == 1

    mailbox.unknown = {"bob@example.org"}
    await console.press("Test Team")
    await expect(console.page.locator("#toasts .bad")).to_contain_text("1 of 2 recipients: b…@example.org")
