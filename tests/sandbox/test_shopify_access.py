"""The simulated shop's tokens and webhooks."""

import base64
import hmac
import json
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from app.sandbox.server import Sandbox

APP = {"client_id": "client-acme", "client_secret": "secret-acme"}


@pytest.fixture
async def world():
    world = SimpleNamespace(now=1_800_000_000.0)
    sandbox = Sandbox(lambda: world.now)
    world.shop = sandbox.shopify.get("acme")
    async with (
        sandbox.serve() as url,
        httpx.AsyncClient(base_url=f"{url}/shopify/acme/admin", trust_env=False, timeout=60) as world.http,
    ):
        yield world


async def grant(world, **form):
    return await world.http.post("/oauth/access_token", data=APP | form)


async def works(world, token):
    response = await world.http.post(
        "/api/2026-10/graphql.json",
        json={"query": "{ shop { id } }"},
        headers={"X-Shopify-Access-Token": token},
    )
    return {200: True, 401: False}[response.status_code]


async def test_a_client_token_ends_with_its_lifetime_or_its_successor(world):
    first, second = [(await grant(world, grant_type="client_credentials")).json() for _ in range(2)]
    assert not await works(world, first["access_token"])
    assert await works(world, second["access_token"])
    world.now += second["expires_in"]
    assert not await works(world, second["access_token"])
    assert await works(world, "shpat_acme")


async def test_the_token_endpoint_refuses_as_shopify_does(world):
    assert (await grant(world, client_secret="wrong")).json()["error"] == "invalid_client"
    world.shop.fault("token_502")
    assert (await grant(world, grant_type="client_credentials")).status_code == 502
    world.shop.configure(same_organisation=False)
    assert "shop_not_permitted" in (await grant(world, grant_type="client_credentials")).text


async def test_an_install_is_signed_and_its_code_works_once(world):
    asked = {"client_id": "client-acme", "redirect_uri": "https://app.example/back", "state": "s1"}
    response = await world.http.get("/oauth/authorize", params=asked)
    query = dict(httpx.URL(response.headers["Location"]).params)
    signature = query.pop("hmac")
    message = "&".join(f"{key}={value}" for key, value in sorted(query.items()))
    assert signature == hmac.digest(b"secret-acme", message.encode(), "sha256").hex()
    assert (query["shop"], query["state"]) == ("acme.myshopify.com", "s1")
    assert [(await grant(world, code=query["code"])).status_code for _ in range(2)] == [200, 400]


async def test_a_refresh_token_lasts_until_its_successor_is_used(world):
    async def refresh(pair):
        return await grant(world, grant_type="refresh_token", refresh_token=pair["refresh_token"])

    first = (await grant(world, code=world.shop.approve_install("s")["code"], expiring="1")).json()
    assert (await refresh(first)).status_code == 200
    second = (await refresh(first)).json()
    third = (await refresh(second)).json()
    assert await works(world, third["access_token"])
    assert (await refresh(first)).status_code == 401
    world.shop.uninstall()
    assert (await refresh(third)).status_code == 401
    assert not await works(world, "shpat_acme")


async def test_edits_send_signed_webhooks(world):
    received = []

    async def receive(request):
        received.append((request.headers, await request.read()))
        return web.Response()

    async with RawTestServer(receive, host="127.0.0.1") as server:
        world.shop.configure(webhook_url=str(server.make_url("/hook")))
        customer = world.shop.add_customer()
        world.shop.update_customer(customer, email_state="UNSUBSCRIBED", touch=False)
        assert await world.shop.send_webhook("customers/redact", customer, copies=2) == [200, 200]
        world.shop.delete_customer(customer)
        assert len(await world.shop.sent_webhooks()) == 5

    for headers, body in received:
        assert base64.b64decode(headers["X-Shopify-Hmac-Sha256"]) == hmac.digest(
            b"secret-acme", body, "sha256"
        )
    assert len({headers["X-Shopify-Webhook-Id"] for headers, _ in received}) == 4
    payloads = {headers["X-Shopify-Topic"]: json.loads(body) for headers, body in received}
    consent = payloads["customers_email_marketing_consent/update"]["email_marketing_consent"]
    assert consent["state"] == "unsubscribed"
    assert "customers/update" not in payloads
    assert "email" not in payloads["customers/delete"]
