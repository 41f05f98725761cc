"""The operator's Shopify app: an install that Shopify starts, one token for a shop, one webhook address."""

import asyncio
from urllib.parse import parse_qsl

import pytest

from app.core.crypto import Keyring
from app.services.intake import webhooks
from app.services.operations import rotation
from tests.support.links import SECRET_KEY
from tests.support.scenes import listed, succeeds
from tests.support.shops import settled
from tests.support.stack import ok, refused

APP = {
    "public_url": "https://sync.example.com",
    "shopify_client_id": "client-acme",
    "shopify_client_secret": "secret-acme",
}
pytestmark = pytest.mark.settings(**APP)


def query_of(url):
    return dict(parse_qsl(url.partition("?")[2]))


async def from_shopify(stack, shop=None):
    """Opens the app and approves it. Returns the page that the browser ends on."""
    shop = shop or stack.shop
    opened = await stack.anonymous.get("/v1/installs/shopify", params=shop.open_app())
    assert opened.status_code == 303 and "/admin/oauth/authorize?" in opened.headers["location"]
    approval = shop.approve_install(query_of(opened.headers["location"])["state"])
    back = await stack.anonymous.get("/v1/installs/callback", params=approval)
    assert back.status_code == 303, back.text
    return back.headers["location"]


def claim(client, page):
    return client.post("/installs/claim", json={"claim": query_of(page)["claim"], "name": "Shop"})


async def installed(stack, shop=None):
    return ok(await claim(stack.api, await from_shopify(stack, shop)))["connection_id"]


async def works(stack, connection_id):
    return (await stack.api.post(f"/connections/{connection_id}/check")).is_success


async def rows(stack, table):
    return await stack.rt.db.pool.fetchval(f"SELECT count(*) FROM {table}")


async def test_an_install_from_shopify_lands_only_where_a_member_claims_it(stack):
    page = await from_shopify(stack)
    assert page.startswith("https://sync.example.com/console/#/claim?shop=acme&")
    assert await rows(stack, "connections") == 0
    refused(await claim(await stack.as_role("viewer"), page), 403)
    refused(await claim(stack.api, page + "x"), 422, "invalid_claim")

    stack.shop.fault("unavailable", times=None)
    refused(await claim(stack.api, page), 422)
    stack.shop.clear_faults()
    other = await stack.new_workspace()
    both = await asyncio.gather(claim(stack.api, page), claim(other.api, page))
    assert sorted(answer.status_code for answer in both) == [200, 422]
    assert await rows(stack, "connections") == 1


async def test_an_install_that_nobody_claims_is_forgotten(stack):
    page = await from_shopify(stack)
    await stack.advance(3601)
    refused(await claim(stack.api, page), 422, "invalid_claim")
    await webhooks.prune(stack.rt)
    assert await rows(stack, "installations") == 0

    connection_id = await installed(stack)
    await stack.advance(3601)
    await webhooks.prune(stack.rt)
    assert await works(stack, connection_id)


async def test_only_a_fresh_link_that_shopify_signed_starts_an_install(stack):
    signed = stack.shop.open_app()
    for query in ({}, signed | {"shop": "other.myshopify.com"}):
        refused(await stack.anonymous.get("/v1/installs/shopify", params=query), 401, "invalid_signature")
    await stack.advance(120)
    refused(await stack.anonymous.get("/v1/installs/shopify", params=signed), 401)
    assert await rows(stack, "pending_installs") == 0


@pytest.mark.parametrize("first_from", ["an install", "a token of its own"])
async def test_a_second_install_on_a_shop_keeps_the_first_connection_working(stack, first_from):
    if first_from == "an install":
        first = await installed(stack)
    else:
        app = {"client_id": "client-acme", "client_secret": "secret-acme", "expiring": "1"}
        url = stack.sandbox.shopify_url.format(shop="acme") + "/admin/oauth/access_token"
        granted = await stack.anonymous.post(url, data=app | {"code": stack.shop.approve_install("")["code"]})
        first = (await stack.connect("shopify", secret={"refresh_token": granted.json()["refresh_token"]}))[
            "id"
        ]
    page = await from_shopify(stack)
    other = await stack.new_workspace()
    for _ in range(2):
        stack.shop.expire_tokens()
        assert await works(stack, first)
    second = ok(await claim(other.api, page))["connection_id"]

    for _ in range(3):
        await stack.advance(2 * 3600)
        before = stack.shop.stats()["token"]
        assert await asyncio.gather(works(stack, first), works(other, second)) == [True, True]
        assert stack.shop.stats()["token"] == before + 1
    ok(await stack.api.delete(f"/connections/{first}"))
    await stack.advance(2 * 3600)
    assert await works(other, second)


async def test_an_uninstalled_connection_is_not_revived_by_anothers_install(stack):
    first = await installed(stack)
    stack.shop.uninstall()
    other = await stack.new_workspace()
    assert await works(other, await installed(other)) and not await works(stack, first)
    forged = {
        "kind": "shopify",
        "name": "x",
        "config": {"shop": "acme"},
        "secret": {"refresh_token": "guess"},
    }
    refused(await stack.api.post("/connections", json=forged), 422)
    assert await installed(stack) == first and await works(stack, first)


async def test_a_new_secret_key_wraps_the_installation_too(stack):
    await installed(stack)
    async with stack.rt.db.transaction() as sql:
        await rotation._rewrap(stack.rt, sql, await rotation._lock_proof(sql), SECRET_KEY[::-1])
    assert Keyring(SECRET_KEY[::-1]).unwrap(await stack.rt.db.pool.fetchval("SELECT key FROM installations"))


async def test_one_address_takes_every_shops_webhooks_to_that_shops_connections(stack):
    outlet = stack.sandbox.shopify.get("outlet")
    outlet.configure(client_id="client-acme", client_secret="secret-acme")
    tenants = [
        (stack, stack.shop),
        (await stack.new_workspace(), stack.shop),
        (await stack.new_workspace(), outlet),
    ]
    for tenant, shop in tenants:
        source = {"connection_id": await installed(tenant, shop), "stream": "customers"}
        await succeeds(tenant, await tenant.published(source=source))
        shop.configure(webhook_url=f"{stack.url}/v1/hooks/shopify")
    own_app = {"access_token": "shpat_acme", "webhook_secret": "another"}
    await stack.connect("shopify", secret=own_app)

    ann = stack.shop.add_customer(email="ann@example.com")
    outlet.add_customer(email="bob@example.com")
    assert [hook["status"] for shop in (stack.shop, outlet) for hook in await shop.sent_webhooks()] == [
        200
    ] * 2
    await settled(stack)
    assert [listed(tenant) for tenant, _ in tenants] == [{"ann@example.com"}] * 2 + [{"bob@example.com"}]

    assert await stack.shop.send_webhook("customers/redact", ann) == [200]
    erased = "SELECT array_agg(workspace_id::text) FROM erasures"
    assert set(await stack.rt.db.pool.fetchval(erased)) == {tenant.workspace_id for tenant, _ in tenants[:2]}


async def test_the_shared_address_checks_the_signature_before_it_looks_for_a_shop(stack):
    async def send(hook, **headers):
        return await stack.anonymous.post(
            "/v1/hooks/shopify", content=hook["body"], headers=hook["headers"] | headers
        )

    hook = stack.shop.webhook("shop/redact")
    ok(await send(hook), 200)
    refused(await send(hook, **{"X-Shopify-Hmac-Sha256": "AAAA"}), 401)

    outlet = stack.sandbox.shopify.get("outlet")
    outlet.configure(client_id="client-acme", client_secret="secret-acme")
    await installed(stack, outlet)
    refused(await send(hook, **{"X-Shopify-Shop-Domain": outlet.domain}), 422)
