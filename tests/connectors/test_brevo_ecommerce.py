import asyncio
from decimal import Decimal

import pytest

from app.contract import Channel, Consent, Invalid, Stop, Unfit
from tests.support.brevo_driver import order
from tests.support.shops import until

BATCH = "POST /orders/status/batch"
NO_CONSENT, EMAIL_CONSENT = Consent(), Consent(Channel.EMAIL)


@pytest.fixture
async def orders(brevo):
    brevo.account.activate_ecommerce("USD")
    await brevo.publish(object="orders", fields={})
    return brevo


@pytest.fixture
async def products(brevo):
    brevo.account.activate_ecommerce("USD")
    await brevo.publish(object="products", fields={})
    return brevo


def past(driver, count, start=0, consent=NO_CONSENT):
    return [driver.upsert(order(n), consent=consent, history=True) for n in range(start, start + count)]


def product(number, variants=("S", "M"), **fields):
    items = [{"id": f"{number}{title}", "title": title, "price": Decimal("5.50")} for title in variants]
    return {"id": str(number), "title": "Shirt", "url": "https://shop.example/s", "variants": items} | fields


def offered(driver):
    return {item["id"] for item in driver.account.products() if not item["isDeleted"]}


async def test_inactive_ecommerce_is_reported_and_never_activated(brevo):
    assert [f.code for f in (await brevo.inspect(object="orders", fields={})).findings] == [
        "ecommerce_inactive"
    ]
    await brevo.publish(object="orders", fields={})
    write = brevo.upsert(order(1), consent=NO_CONSENT)
    with pytest.raises(Stop, match="Activate"):
        await brevo.deliver(write)
    assert (write.outcome, brevo.calls("POST /ecommerce/activate")) == (None, 0)


async def test_a_mapping_overrides_single_entries_and_preview_warns_of_the_currency(orders):
    mapping = {"Amount": "subtotal", "metainfo.name": "name", "colour": "x"}
    inspection = await orders.inspect(mapping, object="orders", fields={}, source={"currency": "EUR"})
    assert {"amount": "subtotal", "metaInfo.name": "name", "id": "id"}.items() <= inspection.mapping.items()
    assert [(f.code, f.blocking) for f in inspection.findings] == [
        ("unknown_field", True),
        ("currency_mismatch", False),
    ]
    with pytest.raises(Invalid, match="requires createdAt"):
        await orders.inspect(object="orders", fields={"id": "text"})


async def test_a_live_order_arrives_whole_and_fires_once(orders):
    lines = [{"product_id": None, "title": "Gift wrap", "quantity": Decimal("0.5"), "price": 1}] * 300
    billing = {"city": "Paris", "post_code": "07500", "region": None}
    assert await orders.deliver(orders.upsert(order(1, lines=lines, billing=billing, coupons=["HI"]))) == [
        "delivered"
    ]
    (stored,) = orders.account.orders()
    assert stored["products"] == [{"productId": "Gift wrap", "quantityFloat": 0.5, "price": 1}] * 300
    assert (stored["amount"], stored["coupons"]) == (19.9, ["HI"])
    assert stored["billing"] == {"city": "Paris", "postCode": "07500"}
    assert len(orders.account.automations()) == 1


async def test_an_order_needs_an_email_or_a_phone(orders):
    assert await orders.deliver(orders.upsert(order(1, email=None, phone="+33612345678"))) == ["delivered"]
    assert orders.account.contacts()[0]["smsBlacklisted"] is False
    with pytest.raises(Unfit, match="no email"):
        orders.shape(**order(2, email=None))


@pytest.mark.parametrize(("count", "history"), [(2, False), (8, True)])
async def test_a_consenting_buyer_is_not_blocked_by_their_order_and_an_opt_out_stays(orders, count, history):
    orders.account.add_contact("buyer-0@example.com", blocked=True)
    writes = [orders.upsert(order(n), consent=EMAIL_CONSENT, history=history) for n in range(count)]
    await orders.deliver(*writes, orders.upsert(order(99), consent=NO_CONSENT))
    mailable = {contact["email"] for contact in orders.account.contacts() if contact["mailable"]}
    assert mailable == {f"buyer-{n}@example.com" for n in range(1, count)}
    assert not [write for write in orders.account.writes(kind="contact") if write["before"]]
    assert orders.account.members(orders.list_id) == []


async def test_an_order_waits_for_its_buyer_and_consent_is_no_part_of_its_payload(orders):
    orders.account.fault("status", match="POST /contacts ")
    write = orders.upsert(order(1), consent=EMAIL_CONSENT)
    await orders.destination.write([write])
    assert (write.outcome.state, orders.account.orders()) == ("in_doubt", [])
    assert write.body == orders.upsert(order(1), consent=NO_CONSENT).body


@pytest.mark.parametrize("order_times", ["order", "arrival"])
async def test_history_fires_nothing_and_each_batch_reads_back_only_its_own_pages(orders, order_times):
    orders.account.configure(order_times=order_times, record_requests=False)
    for start in (0, 300, 600):
        assert set(await orders.deliver(*past(orders, 300, start))) == {"delivered"}
        await orders.link.clock.sleep(5)
    assert (len(orders.account.orders()), orders.account.automations()) == (900, [])
    assert orders.calls("GET /orders") <= 10


async def test_history_goes_on_where_it_was_after_hours_of_waiting_and_leaves_calls_to_others(orders):
    orders.account.configure(unlimited=False, other_per_hour=20, record_requests=False)
    assert set(await orders.deliver(*past(orders, 1000), restarting=True)) == {"delivered"}
    assert orders.link.clock.offset > 3600
    assert (orders.calls(BATCH), orders.calls("GET /orders"), orders.account.calls()["throttled"]) == (
        1,
        11,
        0,
    )


@pytest.mark.parametrize(("times", "state"), [(1, "delivered"), (None, "rejected")])
async def test_an_order_that_a_batch_loses_is_sent_once_more_as_history(orders, times, state):
    orders.account.fault("dropped_orders", times=times, ids=["1"])
    assert await orders.deliver(*past(orders, 3)) == ["delivered", state, "delivered"]
    assert (orders.calls(BATCH), orders.account.automations()) == (2, [])


async def test_an_older_version_of_an_order_does_not_confirm_its_update(orders):
    await orders.deliver(*past(orders, 1))
    orders.account.fault("dropped_orders")
    await orders.deliver(orders.upsert(order(0, status="refunded"), history=True))
    assert (orders.account.orders()[0]["status"], orders.calls(BATCH)) == ("refunded", 3)


async def test_one_bad_order_does_not_sink_its_batch(orders):
    writes = past(orders, 8)
    writes[5].body = writes[5].body.replace(b'"buyer-5@example.com"', b'"buyer-5@example"')
    assert await orders.deliver(*writes) == ["delivered"] * 5 + ["rejected"] + ["delivered"] * 2


async def test_after_a_crash_an_order_that_arrived_is_not_sent_again(orders):
    arrived, unsent = orders.upsert(order(1)), orders.upsert(order(2))
    await orders.deliver(arrived)
    orders.restart()
    await orders.destination.resolve(None, [arrived, unsent])
    assert (arrived.outcome.state, unsent.outcome.state) == ("delivered", "in_doubt")


async def test_after_a_crash_the_version_before_does_not_confirm_an_unsent_rewrite(orders):
    await orders.deliver(orders.upsert(order(1), history=True))
    orders.restart()
    rewrite = orders.upsert(order(1, coupons=["SPRING"]), history=True, held=True)
    await orders.destination.resolve(None, [rewrite])
    assert rewrite.outcome.state == "in_doubt"


async def test_variants_and_products_are_retired_under_their_names_and_can_return(products):
    await products.deliver(products.upsert(product(1, description="Soft")))
    assert offered(products) == {"1", "1S", "1M"}
    await products.deliver(products.upsert(product(1, ["S"]), former=["1M"], held=True))
    assert offered(products) == {"1", "1S"}
    await products.deliver(products.remove("1", "1S"))
    assert offered(products) == set()
    assert {item["name"] for item in products.account.products()} == {"Shirt", "Shirt - S", "Shirt - M"}
    await products.deliver(products.upsert(product(1), held=True))
    stored = {item["id"]: item for item in products.account.products() if not item["isDeleted"]}
    assert (stored["1"]["description"], stored["1M"]["parentId"], stored["1M"]["price"]) == ("", "1", 5.5)


async def test_many_products_go_in_batches_whose_counts_are_checked(products):
    products.account.fault(
        "status", match="POST /products/batch", after=1, status=201, body={"createdCount": 19}
    )
    assert set(await products.deliver(*(products.upsert(product(n)) for n in range(40)))) == {"delivered"}
    assert len(offered(products)) == 120
    assert (products.calls("POST /products/batch"), products.calls("POST /products")) == (2, 20)


async def test_a_product_batch_that_hangs_does_not_hold_up_the_next(products):
    products.account.fault("hang", match="POST /products/batch", after=1)
    sending = asyncio.create_task(products.deliver(*(products.upsert(product(n)) for n in range(100))))
    await until(lambda: len(offered(products)) >= 200 and products.account.held())
    products.account.release()
    assert (set(await sending), products.calls("POST /products/batch")) == ({"delivered"}, 3)


async def test_products_go_singly_while_the_hourly_quota_is_spent(products):
    products.account.configure(unlimited=False, tier="extended")
    products.account.exhaust("other")
    assert set(await products.deliver(*(products.upsert(product(n)) for n in range(7)))) == {"delivered"}
    assert len(offered(products)) == 21


async def test_a_product_with_one_refused_variant_or_anothers_id_is_rejected(products):
    products.account.fault("status", match="POST /products ", after=2, status=400, body={"message": "No"})
    assert (
        await products.deliver(products.upsert(product(1)), products.upsert(product("1S", [])))
        == ["rejected"] * 2
    )


async def test_a_refused_call_lifts_no_doubt_that_another_call_left(products):
    products.account.fault("unrecognised_ip", match="POST /products ", after=1)
    products.account.fault("status", match="POST /products ")
    write = products.upsert(product(1, ["S"]))
    with pytest.raises(Stop):
        await products.destination.write([write])
    assert write.outcome.state == "in_doubt"
