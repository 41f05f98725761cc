"""Every source with every destination that makes sense."""

import csv
import io

import pytest

from tests.support.hooks import push, push_connection
from tests.support.scenes import blocked, from_csv, listed, succeeds, upload, written
from tests.support.stack import refused
from tests.support.warehouse import warehouse  # noqa: F401

# Columns that can stand for a contact, an order or a product.
ROW = {"first_name": "Before", "agreed": True, "created_at": "2026-01-01T00:00:00Z"}
MAPPINGS = {
    "http": {"name": "first_name"},
    "contacts": {"email": "email", "FIRSTNAME": "first_name"},
    "orders": {
        "id": "id",
        "email": "email",
        "createdAt": "created_at",
        "status": "first_name",
        "amount": "1",
    },
    "products": {"id": "id", "name": "first_name"},
}


async def open_csv(stack, _):
    source = await from_csv(stack, "id,email\n0,a@example.com\n")

    async def replace(rows, gone):
        text = io.StringIO()
        writer = csv.DictWriter(text, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
        await upload(stack, source, text.getvalue())

    return source, replace


async def open_push(stack, _):
    connection_id = await push_connection(stack)

    async def replace(rows, gone):
        deletions = [{"id": id, "_deleted": True} for id in gone]
        assert (await push(stack, connection_id, rows + deletions)).is_success

    return {"connection_id": connection_id, "key": "id"}, replace


async def open_postgres(stack, database):
    connection = await stack.connect("postgres", config=database.config, secret=database.secret)
    await database.db.execute(
        "CREATE TABLE t (id int, email text, first_name text, agreed bool, created_at text)"
    )

    async def replace(rows, gone):
        await database.db.execute("TRUNCATE t")
        await database.db.copy_records_to_table("t", records=[tuple(row.values()) for row in rows])

    return {"connection_id": connection["id"], "query": "SELECT * FROM t", "key": "id"}, replace


async def open_shopify(stack, _):
    async def replace(rows, gone):
        known = {customer["email"] for customer in stack.shop.customers()}
        for row in rows:
            fields = {"email": row["email"], "first_name": row["first_name"]}
            fields["email_state"] = "SUBSCRIBED" if row["agreed"] else "UNSUBSCRIBED"
            if row["email"] in known:
                stack.shop.update_customer(str(row["id"]), **fields)
            else:
                stack.shop.add_customer(id=row["id"], **fields)
        for id in gone:
            stack.shop.delete_customer(str(id))

    return {}, replace


async def open_destination(stack, kind):
    """A rule's destination, and ways to see the names that it holds and how many writes it has had."""
    brevo = stack.brevo
    brevo.activate_ecommerce("USD")
    if kind == "http":
        endpoint = stack.sandbox.receiver.get("hook")
        connection = await stack.connect("http", config={"url": stack.sandbox.receiver_url("hook")})
        end = {"connection_id": connection["id"]}
        return end, lambda: [data["name"] for data in endpoint.state().values()], endpoint.records
    names = {
        "contacts": lambda: [each["attributes"]["FIRSTNAME"] for each in brevo.contacts(stack.list_id)],
        "orders": lambda: [each["status"] for each in brevo.orders()],
        "products": lambda: [each["name"] for each in brevo.products() if not each["isDeleted"]],
    }
    end = {"connection_id": await stack.connection_id("brevo"), "object": kind}
    return end | ({"list_id": stack.list_id} if kind == "contacts" else {}), names[kind], brevo.writes


OPENERS = {"shopify": open_shopify, "postgres": open_postgres, "csv": open_csv, "push": open_push}
PAIRS = [
    (source, destination)
    for source in OPENERS
    for destination in MAPPINGS
    if source != "shopify" or destination in ("http", "contacts")
]


@pytest.mark.parametrize(("source_kind", "destination_kind"), PAIRS)
async def test_a_load_an_edit_a_withdrawal_and_a_deletion_arrive_and_nothing_is_sent_twice(
    stack,
    warehouse,  # noqa: F811
    source_kind,
    destination_kind,
):
    source, replace = await OPENERS[source_kind](stack, warehouse)
    destination, names, writes = await open_destination(stack, destination_kind)
    rows = [{"id": id, "email": f"p{id}@example.com"} | ROW for id in (1, 2, 3, 4)]
    await replace(rows, gone=[])
    contacts = destination_kind == "contacts"
    consent = {"consent": "agreed"} if contacts and source_kind != "shopify" else {}
    mapping = MAPPINGS[destination_kind]
    sync = await stack.published(source=source, destination=destination, mapping=mapping, **consent)
    await succeeds(stack, sync)
    assert names() == ["Before"] * 4

    await replace([rows[0] | {"first_name": "After"}, rows[1] | {"agreed": False}, rows[2]], gone=[4])
    await succeeds(stack, sync)
    if source_kind == "shopify":
        await succeeds(stack, sync, "sweep")
    left = {"contacts": 1, "orders": 3}.get(destination_kind, 2)
    assert sorted(names()) == ["After"] + ["Before"] * left
    assert not contacts or blocked(stack) == {"p2@example.com"}

    sent = len(writes())
    await succeeds(stack, sync)
    await succeeds(stack, sync, "sweep")
    assert len(writes()) == sent


@pytest.mark.parametrize("stream", ["orders", "products"])
async def test_a_shops_orders_and_products_go_whole_to_an_endpoint(stack, stream):
    product = stack.shop.add_product([{"price": "19.90"}])
    stack.shop.add_order([{"product": product}], email="a@example.com")
    destination, _, writes = await open_destination(stack, "http")
    sync = await stack.published(stream, destination=destination)
    await succeeds(stack, sync)
    await succeeds(stack, sync, "sweep")
    (sent,) = writes()
    assert sent["data"]["lines" if stream == "orders" else "variants"][0]["price"] in ("19.9", "19.90")


EXPORT = '''\
Customer ID,First Name,Email,Accepts Email Marketing,Default Address Zip,Phone,\
Accepts SMS Marketing,Total Spent,Note
'7000000000001,Zoë,One@Example.com,yes,'01001,'+12025550141,yes,1204.50,"Two
lines, and ""quotes"""
'7000000000002,O'Test,two@example.com,yes,T12 X2Y3,'+12025550142,no,0.00,
'7000000000003,Sample,three@example.com,no,,,no,9.90,
'7000000000004,Sample,,no,,'+12025550144,yes,0.00,
'''


async def test_a_customer_export_goes_to_brevo_as_it_is_and_only_with_a_consent_expression(stack):
    source = await from_csv(stack, EXPORT, key="customer_id")
    mapping = {"email": "email", "ZIP": "default_address_zip", "SMS": "phone", "SPENT": "total_spent"}
    mapping |= {"FIRSTNAME": "first_name", "NOTE": "note"}
    rule = await stack.rule(source=source, mapping=mapping)
    response = await stack.api.post("/syncs", json={"name": "No consent", "rule": rule, "schedule": None})
    if response.is_success:
        digest = (await stack.preview(response.json()))["digest"]
        response = await stack.api.post(f"/syncs/{response.json()['id']}/publish", json={"digest": digest})
    assert "consent" in str(refused(response, response.status_code)["errors"])
    assert written(stack) == []

    rule |= {"consent": "accepts_email_marketing == 'yes'", "sms_consent": "accepts_sms_marketing"}
    counts = (await succeeds(stack, await stack.published(rule=rule)))["counts"]
    assert (counts["delivered"], counts["refused"]) == (2, 2)
    assert listed(stack) == {"one@example.com", "two@example.com"}
    assert stack.brevo.contact("one@example.com")["attributes"] == {
        "FIRSTNAME": "Zoë",
        "ZIP": "01001",
        "SMS": "12025550141",
        "SPENT": 1204.5,
        "NOTE": 'Two\nlines, and "quotes"',
    }
    assert "SMS" not in stack.brevo.contact("two@example.com")["attributes"]
