from dataclasses import replace

import pytest
from pydantic import ValidationError

from app.connectors import registered
from app.connectors.brevo import CONNECTOR
from app.contract import Fault, Invalid, Retry, Stop, Wait
from tests.support.brevo_driver import people


async def test_identity_is_the_organization_whichever_key_is_used(brevo):
    brevo.account.add_key("second")
    link = replace(brevo.link, secret=CONNECTOR.secret(api_key=" second\n"))
    assert (await registered()["brevo"].identify(link)).identity == brevo.account.organization_id()
    brevo.account.revoke_key("second")
    with pytest.raises(Stop, match="does not accept the API key"):
        await CONNECTOR.identify(link)


async def test_catalogs_show_every_list_and_attribute(brevo):
    for number in range(60):
        brevo.account.create_list(f"List {number}")
    assert len(await CONNECTOR.catalogs["lists"](brevo.link)) == 61
    attributes = await CONNECTOR.catalogs["attributes"](brevo.link)
    assert {"name": "FIRSTNAME", "type": "text", "writable": True} in attributes


def test_a_list_is_required_for_contacts_and_is_their_place():
    with pytest.raises(ValidationError, match="list_id is required"):
        CONNECTOR.destination_options(object="contacts")
    options = CONNECTOR.destination_options(list_id=7, on_withdraw="unlist")
    assert options.place() == {"object": "contacts", "list_id": 7}


async def test_preview_names_a_missing_list_and_a_missing_email(brevo):
    with pytest.raises(Invalid) as no_list:
        await brevo.inspect(list_id=999)
    with pytest.raises(Invalid) as no_email:
        await brevo.inspect({"FIRSTNAME": "first_name"})
    assert (no_list.value.field, no_email.value.field) == ("rule.destination.list_id", "rule.mapping.email")


async def test_preview_reports_every_attribute_that_would_lose_values(brevo):
    brevo.account.create_attribute("JOINED", "boolean")
    brevo.account.create_attribute("SCORE", "float")
    mapping = {"Email": "email", "spent": "total_spent", "JOINED": "created_at", "SCORE": "last_name"}
    mapping |= {"ext_id": "email", "emailBlacklisted": "vip", "MY NAME": "email", "SPENT": "vip"}
    findings = (await brevo.inspect(mapping)).findings
    assert {f.field.removeprefix("rule.mapping."): (f.code, f.blocking) for f in findings} == {
        "spent": ("attribute_missing", False),
        "JOINED": ("attribute_mistyped", True),
        "SCORE": ("attribute_mistyped", False),
        "ext_id": ("attribute_reserved", True),
        "emailBlacklisted": ("attribute_reserved", True),
        "MY NAME": ("attribute_invalid", True),
        "SPENT": ("attribute_repeated", True),
    }
    assert "SPENT" not in brevo.account.attributes()


async def test_publishing_creates_attributes_typed_by_the_field_or_the_sample(brevo):
    mapping = {"email": "email", "spent": "total_spent", "BIG": "total_spent > 9", "UNSEEN": "a ~ b"}
    await brevo.publish(mapping, sample=[{"total_spent > 9": True}])
    await brevo.destination.prepare()
    created = {"SPENT": "float", "BIG": "boolean", "UNSEEN": "text"}
    assert created.items() <= brevo.account.attributes().items()
    assert (await brevo.inspect(mapping)).schema == {name: {"type": kind} for name, kind in created.items()}


@pytest.mark.parametrize("count", [1, 60])
@pytest.mark.parametrize("gone", ["list", "attribute"])
async def test_a_list_or_attribute_that_is_gone_stops_the_run_and_blames_no_record(brevo, gone, count):
    await brevo.publish()
    if gone == "list":
        brevo.account.delete_list(brevo.list_id)
    else:
        brevo.account.delete_attribute("LASTNAME")
    writes = [brevo.upsert(person) for person in people(count)]
    with pytest.raises(Stop, match="no longer exists"):
        await brevo.deliver(*writes)
    assert {write.outcome for write in writes} == {None}


@pytest.mark.parametrize("count", [1, 60])
async def test_a_list_deleted_in_mid_run_blames_no_record(brevo, count):
    await brevo.publish()
    await brevo.deliver(brevo.upsert({"email": "a@example.com"}))
    brevo.account.delete_list(brevo.list_id)
    writes = [brevo.upsert(person) for person in people(count)]
    with pytest.raises(Stop, match="no longer exists"):
        await brevo.deliver(*writes)
    assert {write.outcome for write in writes} == {None}


@pytest.mark.parametrize("fault", ["rate_limited", "too_early"])
async def test_a_call_that_brevo_puts_off_is_sent_again_after_the_wait(brevo, clock, fault):
    await brevo.publish()
    brevo.account.fault(fault, match="POST /contacts ")
    write = brevo.upsert({"email": "a@example.com"})
    await brevo.destination.write([write])
    assert write.outcome.state == "delivered"
    assert clock.pauses == [1]


async def test_a_long_rate_limit_is_a_wait_that_leaves_no_doubt(brevo):
    await brevo.publish()
    brevo.account.fault("rate_limited", match="POST /contacts ", seconds=900)
    write = brevo.upsert({"email": "a@example.com"})
    with pytest.raises(Wait):
        await brevo.destination.write([write])
    assert write.outcome is None


async def test_a_higher_tier_is_learnt_from_the_headers(brevo):
    brevo.account.configure(unlimited=False, tier="extended")
    await brevo.publish()
    quota, _ = brevo.link.pace.reports[-1]
    assert quota.name == "contacts"
    assert 50 < quota.rate < 60


async def test_an_unrecognised_ip_in_mid_run_keeps_confirmations_and_blames_no_record(brevo):
    await brevo.publish()
    brevo.account.fault("unrecognised_ip", times=None, match="POST /contacts ", after=3)
    writes = [brevo.upsert(person) for person in people(12)]
    with pytest.raises(Stop, match=r"IP address 203\.0\.113\.7") as raised:
        await brevo.destination.write(writes)
    assert raised.value.code == "connection_invalid"
    assert [write.outcome.state for write in writes if write.outcome] == ["delivered"] * 3


@pytest.mark.parametrize("fault", ["timeout_page", "drop", "late"])
async def test_a_write_without_a_verdict_is_left_in_doubt_and_not_repeated(brevo, fault):
    await brevo.publish()
    brevo.account.fault(fault, match="POST /contacts ")
    write = brevo.upsert({"email": "a@example.com"})
    await brevo.destination.write([write])
    assert (write.outcome.state, brevo.calls("POST /contacts")) == ("in_doubt", 1)


async def test_an_outage_ends_the_attempt_after_a_few_calls(brevo):
    await brevo.publish()
    brevo.account.fault("status", times=None, match="POST /contacts ")
    with pytest.raises(Retry, match="HTTP 500"):
        await brevo.destination.write([brevo.upsert(person) for person in people(40)])
    assert brevo.calls("POST /contacts") < 10


async def test_a_rejection_does_not_quote_the_address(brevo):
    await brevo.publish()
    body = {"code": "invalid_parameter", "message": "a@example.com is not allowed"}
    brevo.account.fault("status", match="POST /contacts ", status=400, body=body)
    write = brevo.upsert({"email": "a@example.com"})
    assert await brevo.deliver(write) == ["rejected"]
    assert write.outcome.reason == "Brevo refused the contact: [email] is not allowed."


async def test_a_firewalls_page_is_named_as_the_cause_and_blames_no_record(brevo):
    await brevo.publish()
    page = "<html><h1>Sorry, you have been blocked</h1></html>"
    brevo.account.fault("status", match="POST /contacts ", status=403, body=page)
    write = brevo.upsert({"email": "a@example.com"})
    with pytest.raises(Retry, match="A firewall or proxy in front of Brevo"):
        await brevo.destination.write([write])
    assert write.outcome is None


@pytest.mark.parametrize("status", [302, 400, 401, 402, 403, 404, 500])
@pytest.mark.parametrize("code", ["permission_denied", "Zebedee"])
async def test_no_fault_quotes_what_brevo_says(brevo, status, code):
    body = {"code": code, "message": "Zebedee of IP address Zebedee is not allowed"}
    brevo.account.fault("status", times=None, status=status, body=body)
    with pytest.raises(Fault) as raised:
        await CONNECTOR.identify(brevo.link)
    assert "Zebedee" not in raised.value.message
