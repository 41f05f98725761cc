"""The sandbox as judged by Brevo's own SDK and OpenAPI file."""

import pytest
from brevo import AsyncBrevo
from brevo.core.api_error import ApiError

from app.sandbox.brevo.service import ROUTES
from tests.support.brevo_rig import KEY, order
from tests.support.brevo_spec import validate_request, validate_requests, validate_response
from tests.support.openapi import needs_spec

A, B = "a+1@example.com", "b@example.com"


async def tour_contacts(rig, client):
    contacts = client.contacts
    assert (await client.account.get_account()).organization_id == rig.account.organization_id()
    folder = (await contacts.create_folder(name="Shop")).id
    list_id = (await contacts.create_list(name="Buyers", folder_id=folder)).id
    assert (await contacts.get_folders(limit=10, offset=0)).count == 2
    assert (await contacts.get_folder(folder)).name == "Shop"
    assert (await contacts.get_folder_lists(folder)).count == 1
    assert (await contacts.get_lists()).lists[0].id == list_id
    assert (await contacts.get_list(list_id)).folder_id == folder
    await contacts.create_attribute("normal", "VIP", type="boolean")
    assert "VIP" in [attribute.name for attribute in (await contacts.get_attributes()).attributes]

    contact_id = (await contacts.create_contact(email=A, ext_id="7", attributes={"VIP": True})).id
    await contacts.update_contact("7", identifier_type="ext_id", email_blacklisted=True)
    assert (await contacts.get_contact_info(A)).email_blacklisted is True
    assert (await contacts.add_contact_to_list(list_id, request={"emails": [A]})).contacts.success == [A]
    started = await contacts.import_contacts(json_body=[{"email": B}, {"email": "x"}], list_ids=[list_id])
    rig.now += 1
    assert (await client.process.get_process(started.process_id)).status == "in_process"
    rig.now += 1
    assert (await client.process.get_processes()).processes[0].status == "completed"
    assert (await contacts.get_contacts(list_ids=[list_id], sort="asc")).contacts[1].email == B
    assert (await contacts.get_contacts(ids=[contact_id, 99])).count == 1
    await contacts.remove_contact_from_list(list_id, request={"ids": [contact_id]})
    assert (await contacts.get_contacts_from_list(list_id)).count == 1

    await contacts.delete_contact(B)
    with pytest.raises(ApiError) as missing:
        await contacts.get_contact_info(B)
    assert missing.value.status_code == 404
    await contacts.delete_attribute("normal", "VIP")
    await contacts.delete_list(list_id)
    await contacts.delete_folder(folder)
    assert rig.account.contact(A)["attributes"] == {"EXT_ID": "7"}


async def tour_ecommerce(rig, shop):
    await shop.activate_the_e_commerce_app()
    rig.now += 300
    await shop.set_config_display_currency(code="USD")
    assert (await shop.get_the_iso4217compliant_display_currency_code_for_your_brevo_account()).code == "USD"
    single = order("1")
    await shop.create_order(created_at=single.pop("createdAt"), updated_at=single.pop("updatedAt"), **single)
    assert (await shop.create_batch_order(orders=[order("2")], historical=True)).batch_id
    rig.now += 2
    await shop.get_orders(limit=100)
    assert len(rig.account.orders()) == 2

    await shop.create_update_category(id="mugs", name="Mugs")
    assert (
        await shop.create_update_batch_category(categories=[{"id": "cups", "name": "Cups"}])
    ).created_count
    assert (await shop.get_categories()).count == 2
    assert (await shop.get_category_info("mugs")).name == "Mugs"
    assert (await shop.create_update_product(id="21", name="Mug", price=12.5, brand="Example")).id == "21"
    assert (
        await shop.create_update_batch_products(products=[{"id": "22", "name": "Cup"}])
    ).created_count == 1
    assert (await shop.get_products(ids=["22"])).products[0].name == "Cup"
    assert (await shop.get_product_info("21")).price == 12.5


async def tour(rig):
    client = AsyncBrevo(base_url=rig.url, api_key=KEY, httpx_client=rig.http, max_retries=0)
    await tour_contacts(rig, client)
    await tour_ecommerce(rig, client.ecommerce)


async def test_the_official_client_works_on_every_route(rig):
    await tour(rig)
    events = AsyncBrevo(base_url=rig.url, api_key=KEY, httpx_client=rig.http, max_retries=0).event
    for _ in range(2):
        await events.create_event(event_name="cart", identifiers={"email_id": B}, event_properties={"n": 1})
    assert (await events.get_events()).count == 0
    rig.now += 2
    assert [e.event_properties for e in (await events.get_events(event_name="cart")).events] == [{"n": 1}] * 2
    assert set(rig.account.calls()["routes"]) == {route for route in ROUTES if not route.startswith("*")}


@needs_spec
async def test_replies_and_the_official_clients_requests_agree_with_the_contract(rig):
    async def check(response):
        body = response.json() if await response.aread() else None
        validate_response(response.request.method, response.url.path, response.status_code, body)

    rig.account.configure(record_requests=True)
    rig.http.event_hooks["response"].append(check)
    await tour(rig)
    validate_requests(rig.account)


@needs_spec
@pytest.mark.parametrize(
    "request_",
    [
        ("PATCH", "/contacts", {}, {}),
        ("GET", "/contacts", {"limit": "1001"}, None),
        ("GET", "/contacts", {"listId": "2"}, None),
        ("POST", "/contacts", {}, {"email": B, "updateEnable": True}),
        ("POST", "/contacts", {}, {"email": B, "attributes": {"FIRSTNAME": None}}),
        ("POST", "/contacts/import", {}, {"listIds": [2], "jsonBody": [{"email": B, "ext_id": "1"}]}),
        ("POST", "/orders/status", {}, order("1", products=[{"productId": "1", "price": 1}])),
    ],
)
def test_the_contract_check_refuses_a_wrong_request(request_):
    with pytest.raises(AssertionError):
        validate_request(*request_)
