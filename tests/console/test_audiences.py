"""Connectors whose forms the console has never heard of: they come from the schemas alone."""

import pytest

from tests.support.clock import JumpingClock
from tests.support.ghost import ghost_server as ghost_server
from tests.support.ghost import site as site


@pytest.fixture
def clock():
    """Ghost keeps real time."""
    return JumpingClock()


async def add_destination(console, stack, kind, typed):
    await stack.connection_id("shopify")
    await console.sign_in()
    await console.press("New sync", "Add a destination")
    await console.field("Kind").select_option(kind)
    for name, value in typed.items():
        await console.field(name).fill(value)
    await console.press("Check and save")


async def publish_and_run(console, stack):
    await console.field("Name of the sync").fill("Readers")
    await console.press("Save and preview", "Publish")
    await console.status_is("Healthy")
    await stack.run((await stack.every("/syncs"))[0])


@pytest.mark.shipping
async def test_a_shop_is_synced_to_klaviyo(console, stack):
    account = stack.sandbox.klaviyo.get("synthetic-key")
    account.configure(unlimited=True)
    list_id = account.create_list("Regulars")
    stack.shop.add_customer(email="ann@example.com")
    await add_destination(console, stack, "klaviyo", {"Private API key": "synthetic-key"})
    await console.field("List").select_option(label="Regulars")
    await publish_and_run(console, stack)
    assert account.members(list_id, mailable_only=True) == ["ann@example.com"]


@pytest.mark.shipping
async def test_a_shop_is_synced_to_ghost(console, stack, site):
    stack.shop.add_customer(email=site.address("ann"))
    await add_destination(
        console, stack, "ghost", {"API URL": site.url, "Admin API key": site.server.admin_api_key}
    )
    await console.field("Newsletter").select_option(site.newsletter_id)
    await publish_and_run(console, stack)
    assert list(site.mailable()) == [site.address("ann")]
