"""What customers, orders and products become, and the queries that fetch them."""

import os
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import graphql
import orjson
import pytest
from pydantic import ValidationError

from app.connectors.shopify import CONNECTOR
from app.connectors.shopify.client import Client
from app.connectors.shopify.streams import STREAMS
from app.contract import Channel, Consent, to_json
from tests.support.shopify_rig import shop_rig

DAY = 86_400


@pytest.fixture
def queries(monkeypatch):
    sent, post = [], Client._post

    def recording(self, content, token):
        sent.append(orjson.loads(content)["query"])
        return post(self, content, token)

    monkeypatch.setattr(Client, "_post", recording)
    return sent


async def one(rig, stream, id, **options):
    (record,) = await rig.source(stream, **options).fetch([id])
    return record


@pytest.mark.parametrize(
    ("email", "sms", "consent"),
    [
        ("SUBSCRIBED", "SUBSCRIBED", Consent(granted=Channel.EMAIL | Channel.SMS)),
        ("SUBSCRIBED", "UNSUBSCRIBED", Consent(Channel.EMAIL, Channel.SMS)),
        ("UNSUBSCRIBED", "SUBSCRIBED", Consent(Channel.SMS, Channel.EMAIL)),
        ("PENDING", "PENDING", Consent()),
        ("NOT_SUBSCRIBED", "NEVER_SUBSCRIBED", Consent()),
        ("INVALID", "REDACTED", Consent()),
    ],
)
async def test_only_subscribed_grants_and_only_unsubscribed_withdraws(rig, email, sms, consent):
    id = rig.add("customers", email_state=email, phone="+14155550101", sms_state=sms)
    assert replace((await one(rig, "customers", id, fields=())).consent, at=None) == consent


async def test_a_yes_bears_its_own_time_and_not_the_customers(rig, clock):
    id = rig.add("customers", email_consent_at=clock.time() - DAY)
    order = rig.add("orders", customer=id)
    given = clock.now().replace(microsecond=0) - timedelta(days=1)
    assert (await one(rig, "customers", id, fields=())).consent.at == given
    assert (await one(rig, "orders", order, fields=())).consent.at == given
    rig.shop.update_customer(id, email_state="UNSUBSCRIBED")
    assert (await one(rig, "customers", id, fields=())).consent.at is None


async def test_a_full_read_sees_consent_that_moved_no_timestamp(rig, clock):
    id = rig.add("customers", updated_at=clock.time() - DAY)
    cursor = (await rig.read()).cursor
    rig.shop.update_customer(id, touch=False, email_state="UNSUBSCRIBED")
    assert not (await rig.read(cursor=cursor)).records
    assert (await rig.read()).records[0].consent.withdrawn == Channel.EMAIL


async def test_only_the_fields_in_use_are_asked_for(rig, queries):
    rig.add("customers", first_name="Zoë", amount_spent="10.10")
    (record,) = (await rig.read(fields={"first_name", "total_spent", "no_such_field"})).records
    assert record.fields.keys() == {"id", "updated_at", "email", "first_name", "total_spent"}
    assert (record.fields["first_name"], record.fields["total_spent"]) == ("Zoë", Decimal("10.10"))
    assert "defaultAddress" not in queries[-1] and "phoneNumber" not in queries[-1]


@pytest.mark.parametrize("stream", ["customers", "orders", "products", "checkouts"])
async def test_every_described_field_can_be_read_alone_and_is_the_same_by_id(rig, stream):
    rig.shop.seed_customers(4)
    rig.shop.seed_products(4)
    rig.shop.seed_orders(4)
    rig.shop.seed_checkouts(4)
    records = (await rig.read(stream)).records
    ids = [record.id for record in records]
    assert await rig.source(stream).fetch(ids) == records
    assert to_json([record.fields for record in records])
    for field in await rig.source(stream).describe():
        alone = await rig.source(stream, {field.name}).fetch(ids)
        assert [r.fields[field.name] for r in alone] == [r.fields[field.name] for r in records]


async def test_fetch_leaves_out_what_is_gone_or_cannot_be_an_id(rig):
    rig.shop.seed_customers(300)
    gone, order = rig.add("customers"), rig.add("orders")
    rig.shop.delete_customer(gone)
    asked = [*rig.ids(), gone, order, "", "a@example.com", '1"} x', "abc", "9" * 40, "0"]
    assert {record.id for record in await rig.source(fields=()).fetch(asked)} == rig.ids()


async def test_an_order_has_all_300_lines_and_exact_shop_money(rig):
    lines = [{"sku": f"S{n}", "price": "0.10", "quantity": 3} for n in range(300)]
    id = rig.add("orders", lines=lines, presentment_currency="EUR", presentment_rate="0.9")
    rig.shop.refund_order(id, quantities=[1] + [0] * 299)
    (order,) = (await rig.read("orders")).records
    assert [line["sku"] for line in order.fields["lines"]] == [line["sku"] for line in lines]
    assert (order.fields["total"], order.fields["currency"]) == (Decimal("89.90"), "USD")
    assert (order.fields["status"], order.fields["lines"][0]["quantity"]) == ("partially_refunded", 2)
    assert order.occurred_at == order.fields["created_at"]
    rig.shop.cancel_order(id)
    assert (await one(rig, "orders", id)).fields["status"] == "cancelled"


async def test_a_page_of_long_orders_takes_one_more_request_and_not_one_each(rig):
    lengths = {rig.add("orders", lines=[{}] * length): length for length in range(20, 60, 3)}
    before = rig.shop.stats()["requests"]
    orders = (await rig.read("orders")).records
    assert {order.id: len(order.fields["lines"]) for order in orders} == lengths
    assert rig.shop.stats()["requests"] - before == 2


async def test_guests_orders_without_an_address_and_gone_products_are_all_read(rig):
    product = rig.add("products")
    guest = rig.add("orders", email="guest@example.com", lines=[{"product": product, "title": "Gone"}])
    nameless = rig.add("orders", email=None)
    rig.shop.delete_product(product)
    orders = {record.id: record for record in (await rig.read("orders")).records}
    assert (orders[guest].fields["customer_id"], orders[guest].consent) == (None, Consent())
    assert [(line["title"], line["product_id"]) for line in orders[guest].fields["lines"]] == [("Gone", None)]
    assert orders[nameless].fields["email"] is None


@pytest.mark.parametrize(
    ("address", "granted"), [("BUYER@example.com", Channel.EMAIL), ("other@example.com", Channel.NONE)]
)
async def test_a_buyers_consent_counts_only_for_their_own_address(rig, address, granted):
    id = rig.add("orders", customer=rig.add("customers", email="buyer@example.com"), email=address)
    assert replace((await one(rig, "orders", id, fields=())).consent, at=None) == Consent(granted)


async def test_test_orders_are_excluded_unless_asked_for(rig):
    id = rig.add("orders", test=True)
    assert "test order" in (await one(rig, "orders", id, fields=())).excluded
    assert (await one(rig, "orders", id, include_test=True)).excluded is None


async def test_history_without_read_all_orders_warns_and_raises_no_alarm(sandbox, settings, clock):
    scopes = ["read_orders", "read_customers", "read_products"]
    async with shop_rig(sandbox, settings, clock, scopes=scopes) as rig:
        times = [clock.time() - days * DAY for days in (59, 61)]
        recent, _ = [rig.add("orders", created_at=time, updated_at=time) for time in times]
        read = await rig.read("orders")
        assert (read.ids, read.verdict) == ({recent}, "complete")
        (finding,) = await rig.source("orders").check()
        assert read.pages[0].warnings == (finding,) and "60 days" in finding.message and not finding.blocking
        assert not (await rig.read("orders", since=clock.now() - timedelta(days=1))).pages[0].warnings
        assert rig.source("orders").events


async def test_a_missing_scope_blocks_only_a_rule_that_needs_it(rig):
    rig.shop.configure(scopes=["read_orders", "read_all_orders", "write_customers"])
    assert await rig.source("orders", {"total"}).check() == []
    (finding,) = await rig.source("orders", {"lines"}).check()
    assert finding.blocking and "read_products" in finding.message


async def test_a_product_has_all_its_variants_and_hidden_ones_say_why(rig):
    variants = [{"sku": f"V{n}", "price": f"{n + 1}.50"} for n in range(280)]
    variants[0]["image"] = "https://cdn.example.com/first.png"
    ids = [
        rig.add("products", variants=variants),
        *(rig.add("products", status=s) for s in ("DRAFT", "ARCHIVED")),
    ]
    products = {record.id: record for record in (await rig.read("products")).records}
    fields = products[ids[0]].fields
    assert [variant["sku"] for variant in fields["variants"]] == [variant["sku"] for variant in variants]
    first = fields["variants"][0]
    assert (first["url"], first["image_url"]) == (
        f"{fields['url']}?variant={first['id']}",
        "https://cdn.example.com/first_1024x1024.png",
    )
    assert (fields["price"], fields["sku"]) == (Decimal("1.50"), "V0")
    assert [products[id].excluded for id in ids] == [
        None,
        "The product is a draft.",
        "The product is archived.",
    ]


async def test_a_products_stock_is_its_variants_though_its_own_total_lags(rig):
    id = rig.add("products", variants=[{"inventory_quantity": 5}])
    rig.shop.update_product(id, variants=[{"inventory_quantity": 1}] * 30)
    assert (await one(rig, "products", id, fields={"stock"})).fields["stock"] == 30


async def test_a_checkout_has_its_link_its_items_and_its_shoppers_consent(rig):
    product = rig.add("products", title="Mug", image="https://cdn.example.com/mug.png")
    shopper = rig.add("customers", email="ann@example.com")
    id = rig.add("checkouts", customer=shopper, lines=[{"product": product, "quantity": 2}] * 30)
    checkout = await one(rig, "checkouts", id)
    fields, line = checkout.fields, checkout.fields["lines"][29]
    assert (fields["email"], fields["total"], fields["currency"]) == ("ann@example.com", 600, "USD")
    assert id in fields["recovery_url"] and checkout.consent.granted == Channel.EMAIL
    assert (line["title"], line["quantity"], line["product_id"]) == ("Mug", 2, product)
    rig.shop.complete_checkout(id)
    assert "completed" in (await one(rig, "checkouts", id)).excluded
    assert (await one(rig, "checkouts", rig.add("checkouts"))).consent == Consent()


@pytest.mark.parametrize(
    ("kind", "text", "type", "value"),
    [
        ("single_line_text_field", "007", "text", "007"),
        ("boolean", "false", "boolean", False),
        ("number_integer", "9007199254740991", "integer", 9007199254740991),
        ("number_integer", "many", "integer", "many"),
        ("number_decimal", "0.10", "decimal", Decimal("0.10")),
        ("date", "1990-05-17", "date", date(1990, 5, 17)),
        ("date_time", "2026-01-02T03:04:05", "datetime", datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)),
        ("money", '{"amount":"5.90","currency_code":"USD"}', "decimal", Decimal("5.90")),
        ("list.number_integer", "[1,2]", "list", [1, 2]),
        ("list.date", '["1990-05-17"]', "list", [date(1990, 5, 17)]),
        ("json", '{"a":[1]}', "any", {"a": [1]}),
    ],
)
async def test_a_metafield_has_the_type_of_its_definition(rig, kind, text, type, value):
    rig.shop.define_metafield("custom.tier", kind)
    id = rig.add("customers", metafields={"custom.tier": text})
    chosen = ["custom.tier", "other.un-set"]
    record = await one(rig, "customers", id, metafields=chosen)
    assert record.fields["metafields"] == {"custom": {"tier": value}, "other": {"un-set": None}}
    for fields in (await rig.source().on_offer(), await rig.source(metafields=chosen).describe()):
        assert {field.name: field.type for field in fields}["metafields.custom.tier"] == type


async def test_metafields_are_asked_for_only_by_a_rule_that_uses_them(rig, queries):
    source = rig.source(fields={"first_name"}, metafields=["custom.tier"])
    await source.describe()
    await source.fetch([rig.add("customers")])
    assert queries and not any("metafield" in query for query in queries)
    assert "metafields" not in CONNECTOR.source_options(stream="customers").model_dump()


@pytest.mark.parametrize("name", ["tier", 'a.b") { id } #', "a.b.c", "a.b\n"])
def test_a_metafields_name_cannot_alter_the_query(name):
    with pytest.raises(ValidationError):
        CONNECTOR.source_options(stream="customers", metafields=[name])


def real_schema():
    text = Path(os.environ["SYNCWARD_VENDOR_SPECS"], "shopify-admin-2026-10.graphql").read_text()
    return graphql.build_schema(text, assume_valid=True, no_location=True)


@pytest.mark.skipif(not os.environ.get("SYNCWARD_VENDOR_SPECS"), reason="needs Shopify's schema")
async def test_every_query_is_valid_in_the_real_schema_with_nothing_deprecated(rig, queries):
    rig.add("orders", lines=[{}] * 260)
    rig.add("products", variants=[{}] * 260)
    rig.add("checkouts", lines=[{}] * 260)
    await rig.source(metafields=["custom.tier"]).describe()
    await rig.source(metafields=["custom.tier"]).fetch(["1"])
    cursor = (await rig.read()).cursor
    rig.add("orders")
    await rig.read(cursor=cursor)
    for stream in ("customers", "orders", "products", "checkouts"):
        getattr(rig.shop, f"seed_{stream}")(14)
        rig.shop.fault("empty")
        await rig.read(stream)
        read = await rig.read(stream, page_size=1)
        await rig.source(stream).fetch(list(read.ids))
        await rig.source(stream).check()
    schema = real_schema()
    for stream in STREAMS.values():
        for column in (c for c in stream.columns if c.choices and len(c.paths) == 1):
            kind = schema.type_map[stream.type_name]
            for step in column.paths[0].split("."):
                kind = graphql.get_named_type(kind.fields[step].type)
            assert set(kind.values) <= set(map(str.upper, column.choices)), column.name
    rules = [*graphql.specified_rules, graphql.NoDeprecatedCustomRule]
    for shape in (
        "newest:",
        "earlier:",
        "c1:",
        "nodes(ids",
        "parent: node",
        "on Product { variants",
        "shop {",
    ):
        assert any(shape in query for query in queries)
    for shape in ("metafieldDefinitions(", "metafield(", "ordered:", "dated:", "updatedAt customer { id }"):
        assert any(shape in query for query in queries)
    for query in set(queries):
        assert graphql.validate(schema, graphql.parse(query), rules) == [], query
