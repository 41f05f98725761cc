import re
from pathlib import Path

from playwright.async_api import expect

from tests.support.links import ADMIN_TOKEN
from tests.support.shops import exact, settled, subscribed
from tests.support.stack import BREVO_KEY

GUIDE = Path(__file__).parents[2] / "docs" / "merchant-guide.md"


async def test_the_guide_leads_from_nothing_to_a_live_sync(console, stack):
    """Uses each control that the guide names in bold, in its order."""
    stack.shop.seed_customers(12)
    _ = stack.list_id
    kinds = iter(["Shopify", "Brevo", "Slack"])
    typed = {
        "Key": ADMIN_TOKEN,
        "Name": "My shop",
        "Name of the sync": "Newsletter",
        "Shop": "acme.myshopify.com",
        "Client ID": "client-acme",
        "Client secret": "secret-acme",
        "API key": BREVO_KEY,
    }
    steps = GUIDE.read_text().partition("## Later")[0]
    await console.page.goto(stack.url)
    for name in re.findall(r"\*\*(.+?)\*\*", steps):
        if name in typed:
            await console.field(name).fill(typed[name])
        elif name == "Kind":
            await console.field(name).select_option(label=next(kinds))
        elif name == "List":
            await console.field(name).select_option(label="Customers")
        elif name == "Owner key":
            await expect(console.field(name)).to_have_value(re.compile("^swk_"))
        elif name == "Count first":
            await console.press(name)
            await console.counted()
            await expect(console.fact("Would be added")).to_have_text(str(len(subscribed(stack.shop))))
            assert stack.brevo.count_contacts() == 0
        elif name == "Run now":
            await console.press(name)
            await console.status_is("Queued")
            await settled(stack)
            await console.status_is("Succeeded")
        elif name == "Add the channel":
            await console.field("URL").fill(stack.sandbox.receiver_url("alerts"))
            await console.press(name)
        else:
            await console.press("Test Slack" if name == "Test" else name)
    await console.sees("accepted the test message")
    assert exact(stack) and subscribed(stack.shop)
