"""Webhooks are verified, and then only say what to look at."""

from dataclasses import replace

import pytest

from app.connectors.shopify import CONNECTOR
from app.contract import Hook, HookRefused, Notice
from tests.support.shopify_rig import shop_rig

DESTRUCTIVE = ["customers/redact", "customers/data_request", "shop/redact", "app/uninstalled"]
BIG_ID = 2**62 + 1


@pytest.fixture
async def rig(sandbox, settings, clock):
    secret = {"access_token": "shpat_acme", "webhook_secret": "secret-acme"}
    async with shop_rig(sandbox, settings, clock, secret) as rig:
        yield rig


async def receive(link, message, **headers):
    sent = {name.lower(): value for name, value in message["headers"].items()}
    sent |= {f"x-shopify-{name.replace('_', '-')}": value for name, value in headers.items()}
    return await CONNECTOR.receive(link, Hook(sent, message["body"].encode()))


def place(stream):
    return CONNECTOR.source_options(stream=stream, include_test=stream == "orders").place()


@pytest.mark.parametrize(
    "topic",
    [
        *(f"customers/{event}" for event in ("create", "update", "delete", "purchasing_summary")),
        *("customers_email_marketing_consent/update", "customers_marketing_consent/update"),
        *("customer.tags_added", "customer.tags_removed"),
        *(f"orders/{event}" for event in ("create", "updated", "cancelled", "delete")),
        *(f"products/{event}" for event in ("create", "update", "delete")),
    ],
)
async def test_a_change_names_its_record_with_a_big_id_intact(rig, topic):
    stream = "customers" if topic.startswith("customer") else topic.split("/")[0]
    message = rig.shop.webhook(topic, rig.add(stream, id=BIG_ID))
    assert await receive(rig.link, message) == Notice(
        id=message["headers"]["X-Shopify-Webhook-Id"], changed=((place(stream), str(BIG_ID)),)
    )


async def test_an_order_names_its_buyer_and_a_merge_names_both(rig):
    kept, gone = rig.add("customers"), rig.add("customers")
    order = rig.add("orders", customer=kept)
    notice = await receive(
        rig.link, rig.shop.webhook("orders/create", order, {"customer": {"id": int(kept)}})
    )
    assert notice.changed == ((place("orders"), order), (place("customers"), kept))
    merge = {
        "admin_graphql_api_customer_kept_id": f"gid://shopify/Customer/{kept}",
        "admin_graphql_api_customer_deleted_id": f"gid://shopify/Customer/{gone}",
    }
    notice = await receive(rig.link, rig.shop.webhook("customers/merge", kept, merge))
    assert notice.changed == ((place("customers"), kept), (place("customers"), gone))


async def test_privacy_and_uninstall_topics_ask_for_their_one_thing(rig):
    id = rig.add("customers", email="someone@example.com")
    notices = [
        await receive(rig.link, rig.shop.webhook(topic, id if topic.startswith("customers") else None))
        for topic in DESTRUCTIVE
    ]
    assert [replace(notice, id=None) for notice in notices] == [
        Notice(erase=("someone@example.com",), theirs=((place("customers"), id),)),
        Notice(disclose=("someone@example.com",)),
        Notice(forget=True),
        Notice(revoked=True),
    ]


@pytest.mark.parametrize("topic", DESTRUCTIVE)
async def test_a_destructive_topic_needs_its_own_body_from_this_shop(rig, sandbox, topic):
    other = sandbox.shopify.get("other")
    other.configure(client_secret="secret-acme")

    def body_of(shop, topic):
        return shop.webhook(topic, shop.add_customer() if topic.startswith("customers") else None)

    messages = [body_of(rig.shop, t) for t in [*DESTRUCTIVE, "customers/update"] if t != topic]
    for message in [*messages, body_of(other, topic)]:
        with pytest.raises(HookRefused) as error:
            await receive(rig.link, message, topic=topic, shop_domain="acme.myshopify.com")
        assert error.value.status == 422


@pytest.mark.parametrize(
    "headers", [{"hmac_sha256": ""}, {"hmac_sha256": "é"}, {"shop_domain": "other.myshopify.com"}]
)
async def test_a_wrong_signature_or_shop_is_a_401(rig, headers):
    with pytest.raises(HookRefused) as error:
        await receive(rig.link, rig.shop.webhook("shop/redact"), **headers)
    assert error.value.status == 401


async def test_the_secret_falls_back_to_the_clients_then_the_operators_and_never_to_none(rig):
    message = rig.shop.webhook("shop/redact")
    client = replace(rig.link, secret=CONNECTOR.secret(client_id="client-acme", client_secret="secret-acme"))
    bare = replace(rig.link, secret=CONNECTOR.secret(access_token="shpat_acme"))
    operators = replace(
        bare, settings=bare.settings.model_copy(update={"shopify_client_secret": "secret-acme"})
    )
    assert (await receive(client, message)).forget and (await receive(operators, message)).forget
    with pytest.raises(HookRefused, match="webhook_secret"):
        await receive(bare, message)


async def test_an_unknown_topic_is_ignored(rig):
    assert await receive(rig.link, rig.shop.webhook("shop/redact"), topic="themes/publish") == Notice()
