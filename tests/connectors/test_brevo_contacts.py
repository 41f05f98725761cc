import asyncio
from decimal import Decimal

import pytest

from app.contract import Channel, Consent
from tests.support.brevo_driver import people

IMPORT = "POST /contacts/import"
WITH_SMS = {"email": "email", "FIRSTNAME": "first_name", "SMS": "phone"}


@pytest.fixture(params=[0, 50], ids=["singly", "imported"])
def send(request, brevo):
    """Delivers the writes alone, or among enough others to make an import."""

    async def deliver(*writes):
        others = [brevo.upsert(person) for person in people(request.param)]
        before = brevo.calls(IMPORT)
        assert set(await brevo.deliver(*writes, *others)) == {"delivered"}
        assert (brevo.calls(IMPORT) > before) == bool(others)

    return deliver


async def test_names_arrive_intact_under_a_french_accounts_attributes(brevo, send):
    brevo.account.configure(language="fr")
    await brevo.publish()
    names = {"o'brien@example.com": "O'Brien", "a+b@example.com": "Zoë", "MIXED@Example.com": "山田"}
    await send(*(brevo.upsert({"email": e, "first_name": n, "last_name": n}) for e, n in names.items()))
    for email, name in names.items():
        assert brevo.account.contact(email)["attributes"] == {"PRENOM": name, "NOM": name}
        assert brevo.account.members(brevo.list_id).count(email.lower()) == 1


async def test_values_are_typed_changed_and_cleared(brevo, send):
    await brevo.publish(
        {"email": "email", "VIP": "vip", "SPENT": "total_spent", "SINCE": "created_at", "TAGS": "tags"}
    )
    record = {
        "vip": "true",
        "total_spent": Decimal("19.90"),
        "created_at": "2024-03-04",
        "tags": ['a;"b"', "c\nd"],
    }
    await send(brevo.upsert({"email": "a@example.com"} | record))
    stored = brevo.account.contact("a@example.com")["attributes"]
    assert stored == {"VIP": True, "SPENT": 19.9, "SINCE": "2024-03-04", "TAGS": 'a;"b", c\nd'}
    await send(brevo.upsert({"email": "a@example.com", "vip": "no"}))
    assert brevo.account.contact("a@example.com")["attributes"] == {"VIP": False}
    assert not brevo.calls(IMPORT) or not brevo.calls("POST /contacts")


async def test_a_choice_that_brevo_lacks_is_rejected_until_it_is_added(brevo):
    brevo.account.create_attribute("TAGS", "multiple-choice", ["a"])
    await brevo.publish({"email": "email", "TAGS": "tags"})
    record = {"email": "a@example.com", "tags": ["b", "a"]}
    assert await brevo.deliver(brevo.upsert(record)) == ["rejected"]
    brevo.account.delete_attribute("TAGS")
    brevo.account.create_attribute("TAGS", "multiple-choice", ["a", "b"])
    brevo.restart()
    assert await brevo.deliver(brevo.upsert(record)) == ["delivered"]
    assert brevo.account.contact("a@example.com")["attributes"] == {"TAGS": ["a", "b"]}


async def test_contacts_with_a_shared_or_bad_phone_arrive_without_it_and_say_why(brevo, send):
    await brevo.publish(WITH_SMS)
    phones = {"a@example.com": "+33612345678", "b@example.com": "+33612345678", "c@example.com": "12345"}
    writes = [brevo.upsert({"email": email, "phone": phone}) for email, phone in phones.items()]
    await send(*writes)
    stored = [brevo.account.contact(email)["attributes"].get("SMS") for email in phones]
    assert stored.count("33612345678") == 1
    assert "another contact" in writes[stored.index(None)].outcome.reason
    assert "country code" in brevo.shape(email="c@example.com", phone="12345").note


async def test_an_sms_withdrawal_is_carried_by_an_upsert_for_that_contact_only(brevo, send):
    await brevo.publish(WITH_SMS)
    brevo.account.add_contact("a@example.com", {"SMS": "+33612345678"})
    record = {"email": "a@example.com", "phone": "+33612345678"}
    await send(brevo.upsert(record, consent=Consent(Channel.EMAIL, Channel.SMS), block=Channel.SMS))
    (blocked,) = [contact for contact in brevo.account.contacts() if contact["smsBlacklisted"]]
    assert (blocked["email"], blocked["mailable"], blocked["attributes"]) == ("a@example.com", True, {})


async def test_a_resync_keeps_an_opt_out_and_other_lists(brevo, send):
    await brevo.publish()
    other = brevo.account.create_list("Other")
    brevo.account.add_contact("a@example.com", list_ids=[other], blocked=True)
    for _ in range(2):
        write = brevo.upsert({"email": "a@example.com"}, renewed=Channel.EMAIL)
        await send(write)
        assert "blocked in Brevo" in write.outcome.reason
    contact = brevo.account.contact("a@example.com")
    assert (contact["mailable"], contact["listIds"]) == (False, [brevo.list_id, other])


async def test_only_renewed_consent_lifts_a_block_and_only_where_the_rule_allows(brevo, send):
    await brevo.publish(resubscribe="on_new_consent")
    for email in ("a@example.com", "b@example.com"):
        brevo.account.add_contact(email, blocked=True, sms_blocked=True)
    await send(
        brevo.upsert({"email": "a@example.com"}, renewed=Channel.EMAIL),
        brevo.upsert({"email": "b@example.com"}),
    )
    renewed, other = brevo.account.contacts(limit=2)
    assert (renewed["mailable"], renewed["smsBlacklisted"], other["mailable"]) == (True, True, False)


async def test_one_changed_contact_takes_four_calls_and_none_from_the_hourly_quota(brevo):
    await brevo.publish()
    brevo.account.add_contact("a@example.com")
    brevo.account.clear_records()
    assert await brevo.deliver(brevo.upsert({"email": "a@example.com", "first_name": "A"})) == ["delivered"]
    assert (brevo.account.calls()["total"], brevo.account.calls()["other"]) == (4, 0)


async def test_imports_in_flight_share_one_reading_of_each_new_contact(brevo):
    brevo.account.configure(record_requests=False, import_seconds=0)
    await brevo.publish()
    batches = [[brevo.upsert(person) for person in people(2000, start)] for start in (0, 2000, 4000)]
    for batch in batches:
        await brevo.destination.write(batch)
    await asyncio.gather(*map(brevo.resolve, batches))
    assert {write.outcome.state for batch in batches for write in batch} == {"delivered"}
    assert brevo.calls("GET /contacts") == 6
    assert brevo.calls("GET /processes") <= 1


async def test_an_import_is_confirmed_while_the_hourly_quota_is_spent(brevo):
    await brevo.publish()
    brevo.account.configure(unlimited=False, tier="extended", import_seconds=20)
    brevo.account.exhaust("other")
    assert set(await brevo.deliver(*map(brevo.upsert, people(60)))) == {"delivered"}
    assert brevo.link.clock.offset < 60


async def test_rows_that_change_nothing_are_confirmed_by_listing_and_only_once_the_import_has_ended(brevo):
    await brevo.publish()
    await brevo.deliver(*map(brevo.upsert, people(60)))
    brevo.account.fault("slow_import", seconds=3600)
    assert set(await brevo.deliver(*map(brevo.upsert, people(60)), restarting=True)) == {"delivered"}
    assert {process["status"] for process in brevo.account.processes()} == {"completed"}
    assert brevo.calls("GET /contacts/{identifier}") == brevo.calls("POST /contacts") == 0
    assert brevo.calls("GET /processes") < 40


async def test_older_contacts_that_change_behind_the_reading_are_found(brevo):
    await brevo.publish()
    await brevo.deliver(*map(brevo.upsert, people(120)))
    await brevo.link.clock.sleep(60)
    brevo.restart()
    for start in (60, 0):
        assert set(await brevo.deliver(*map(brevo.upsert, people(60, start, last_name="New")))) == {
            "delivered"
        }
    assert (brevo.calls(IMPORT), brevo.calls("GET /contacts/{identifier}")) == (3, 0)


async def test_rows_that_a_completed_import_dropped_are_sent_singly(brevo):
    await brevo.publish()
    brevo.account.fault("dropped_rows", every=10)
    assert set(await brevo.deliver(*map(brevo.upsert, people(100)))) == {"delivered"}
    assert (brevo.account.count_contacts(brevo.list_id), brevo.calls("POST /contacts")) == (100, 10)


@pytest.mark.parametrize(("failures", "singles"), [(1, 0), (2, 50)])
async def test_a_failed_import_gets_one_more_try(brevo, failures, singles):
    await brevo.publish()
    brevo.account.fault("failed_import", times=failures)
    assert set(await brevo.deliver(*map(brevo.upsert, people(50)))) == {"delivered"}
    assert (brevo.calls(IMPORT), brevo.calls("POST /contacts")) == (2, singles)


async def test_an_import_that_is_refused_outright_is_sent_singly(brevo):
    await brevo.publish()
    brevo.account.fault("status", match=IMPORT, status=400, body={"code": "invalid_parameter"})
    assert set(await brevo.deliver(*map(brevo.upsert, people(50)))) == {"delivered"}
    assert brevo.account.count_contacts(brevo.list_id) == 50


async def test_a_lost_handle_waits_for_running_imports_and_only_reads(brevo):
    await brevo.publish()
    brevo.account.fault("slow_import", seconds=100)
    sent, unsent = [brevo.upsert(p) for p in people(50)], brevo.upsert({"email": "a@example.com"})
    await brevo.destination.write(sent)
    brevo.restart()
    await brevo.destination.resolve(None, [*sent, unsent])
    assert unsent.outcome.state == "pending"
    await brevo.resolve([*sent, unsent])
    assert ({write.outcome.state for write in sent}, unsent.outcome.state) == ({"delivered"}, "in_doubt")
    assert len(brevo.account.writes(api_only=True)) == 50


async def test_wide_rows_are_split_to_fit_an_import(brevo):
    brevo.account.configure(record_requests=False)
    await brevo.publish()
    assert set(await brevo.deliver(*map(brevo.upsert, people(55, last_name="x" * 200_000)))) == {"delivered"}
    assert (brevo.calls(IMPORT), brevo.calls("POST /contacts")) == (3, 0)
