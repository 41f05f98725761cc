import re
from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

from tests.support.rest_api import rest_api
from tests.support.snowflake import snowflake as snowflake
from tests.support.stack import ok


@pytest.mark.settings(shopify_client_id="client-acme", shopify_client_secret="secret-acme")
@pytest.mark.shipping
async def test_a_shop_is_connected_by_approving_the_operators_app_from_either_side(console, stack):
    stack.rt.settings.__dict__["public_url"] = stack.url
    console.may_reach += (stack.rt.settings.shopify_url.format(shop="acme"),)
    _ = stack.shop
    await console.sign_in()
    await console.press("Connections", "New connection")
    await console.field("Kind").select_option("shopify")
    await console.press("Approve at Shopify")
    await console.error_at("Shop", re.compile("required"))
    await console.field("Shop").fill("acme")
    await console.press("Approve at Shopify")
    await console.sees("The account is connected")
    await expect(console.rows).to_contain_text(["acme"])
    assert "?" not in console.page.url

    await console.press("Delete Shopify", "Delete the connection")
    await console.sees("No connections yet")
    await console.press("Sign out")
    await console.page.goto(f"{stack.url}/v1/installs/shopify?{urlencode(stack.shop.open_app())}")
    await console.field("Key").fill(stack.key)
    await console.press("Sign in")
    await console.sees("Connect the shop acme?")
    await console.audit("claim")
    await console.press("Connect")
    await expect(console.rows).to_contain_text(["acme"])


async def test_every_connector_has_a_field_for_each_of_its_settings(console, stack):
    await console.sign_in()
    await console.press("Connections", "New connection")
    for connector in ok(await stack.operator.get("/v1/connectors"))["items"]:
        await console.field("Kind").select_option(connector["kind"])
        for part in ("config", "secret"):
            for name in connector[part]["properties"]:
                await expect(
                    console.dialog.locator(f'[data-field="{part}.{name}"] label').first
                ).to_be_visible()


@pytest.mark.shipping
async def test_snowflake_is_synced_to_anybodys_api_behind_oauth(console, stack, snowflake):
    await console.sign_in()
    await console.press("New sync", "Add a source")
    await console.field("Kind").select_option("snowflake")
    for name, value in snowflake.config.items():
        await console.field(name.title()).fill(value)
    await console.field("Private key").fill(snowflake.secret["private_key"])
    await console.press("Check and save")
    await console.field("Query").fill("SELECT 7 AS id, 'paid' AS plan")
    await console.field("Key").fill("id")

    async with rest_api() as api:
        api.oauth = "header"
        await console.press("Add a destination")
        await console.field("Kind").select_option("http")
        await console.field("URL").fill(api.url)
        await console.page.get_by_role("checkbox", name="OAuth 2").check()
        for name, value in zip(("Token URL", "Client ID", "Client secret"), api.oauth2.values(), strict=True):
            await console.field(name).fill(value)
        await console.audit("connection-oauth")
        await console.press("Check and save")

        await console.page.get_by_role("checkbox", name="Request").check()
        request = console.page.get_by_role("group", name="Request")
        await request.get_by_label("Method").select_option("PUT")
        await request.get_by_label("Path").fill("/users/{id}")
        await request.get_by_label("Body").fill("{'user': ")
        await console.field("Name of the sync").fill("Plans")
        await console.press("Save and preview")
        await expect(request.get_by_label("Body")).to_have_attribute("aria-invalid", "true")
        await console.audit("editor-request")
        await request.get_by_label("Body").fill("{'user': data}")
        await console.press("Save and preview")
        await console.page.get_by_text(f"PUT {api.url}/users/7").click()
        await console.audit("preview-requests")
        await console.press("Publish")
        await console.status_is("Healthy")
        await console.press("Edit")
        await expect(request.get_by_label("Path")).to_have_value("/users/{id}")
        await console.press("Save")
        await console.status_is("Healthy")
        await stack.run((await stack.every("/syncs"))[0])
    assert api.stored == {"/users/7": {"user": {"id": 7, "plan": "paid"}}}
