import random

import pytest

from app.sandbox.brevo.wire import iso

A, B, C = "a@example.com", "b@example.com", "c@example.com"


async def test_an_upsert_creates_once_and_then_answers_with_nothing(rig):
    created, updated = await rig.upsert("A+x@Example.com"), await rig.upsert("a+x@example.com")
    assert (created.status_code, updated.status_code, updated.content) == (201, 204, b"")
    assert (await rig.http.get("/contacts/a%2Bx%40example.com")).json()["id"] == created.json()["id"]
    plain = await rig.post("/contacts", email="a+x@example.com")
    assert (plain.json()["code"], plain.json()["metadata"]) == (
        "duplicate_parameter",
        {"duplicate_identifiers": ["email"]},
    )


async def test_a_clash_names_every_identifier_and_writes_nothing(rig):
    await rig.upsert(A, ext_id="1", attributes={"SMS": "+33612345678"})
    await rig.upsert(B)
    clash = await rig.upsert(B, ext_id="1", attributes={"SMS": "0033612345678", "FIRSTNAME": "B"})
    assert clash.json()["metadata"] == {"duplicate_identifiers": ["EXT_ID", "SMS"]}
    assert rig.account.contact(B)["attributes"] == {}
    assert (await rig.upsert(C, attributes={"SMS": "12345"})).json()["message"] == "Invalid phone number"
    await rig.upsert(A, attributes={"SMS": ""})
    assert (await rig.upsert(B, attributes={"SMS": "+33612345678"})).status_code == 204


async def test_unknown_and_mistyped_attributes_vanish_without_an_error(rig):
    rig.account.configure(language="fr")
    for name, kind in {"VIP": "boolean", "SPENT": "float", "BORN": "date"}.items():
        rig.account.create_attribute(name, kind)
    given = {"PRENOM": "Zoë", "FIRSTNAME": "Zoë", "nom": "x", "VIP": "true", "SPENT": 1.5, "BORN": "1/2/2000"}
    assert (await rig.upsert(A, attributes=given)).status_code == 201
    assert rig.account.contact(A)["attributes"] == {"PRENOM": "Zoë", "SPENT": 1.5}


async def test_a_rename_resubscribes_and_the_record_of_writes_shows_it(rig):
    await rig.upsert(A, ext_id="900", listIds=[rig.list_id])
    rig.account.unsubscribe(A)
    await rig.upsert(A, attributes={"FIRSTNAME": "A"})
    rename = {"attributes": {"EMAIL": B}, "emailBlacklisted": True}
    assert (await rig.http.put("/contacts/900", json=rename)).status_code == 404
    await rig.http.put("/contacts/900?identifierType=ext_id", json=rename)
    assert [(w["route"], w["email"], w["after"]["mailable"]) for w in rig.account.writes()] == [
        ("POST /contacts", A, True),
        ("unsubscribe", A, False),
        ("POST /contacts", A, False),
        ("PUT /contacts/{identifier}", B, True),
    ]
    assert rig.account.contact(A) is None


@pytest.mark.parametrize(("renames", "status", "emails"), [(True, 204, [B]), (False, 400, [A])])
async def test_a_known_ext_id_with_a_new_address_follows_its_switch(rig, renames, status, emails):
    rig.account.configure(ext_id_renames=renames)
    await rig.upsert(A, ext_id="1")
    assert (await rig.upsert(B, ext_id="1")).status_code == status
    assert [contact["email"] for contact in rig.account.contacts()] == emails


async def test_deleting_a_contact_erases_its_opt_out(rig):
    rig.account.add_contact(A, blocked=True)
    assert [(await rig.http.delete(f"/contacts/{A}")).status_code for _ in range(2)] == [204, 404]
    await rig.upsert(A)
    assert rig.account.contact(A)["mailable"]


async def test_list_changes_with_nothing_to_do_are_refused(rig):
    other = rig.account.create_list("Other")
    rig.account.add_contact(A, list_ids=[other])
    path = f"/contacts/lists/{rig.list_id}/contacts"
    added = await rig.post(f"{path}/add", emails=[A, B])
    assert added.json() == {"contacts": {"success": [A], "failure": [B]}}
    assert (await rig.post(f"{path}/add", emails=[A])).status_code == 400
    assert (await rig.post(f"{path}/remove", emails=[A] * 151)).status_code == 400
    rig.account.delete_list(rig.list_id)
    assert rig.account.contact(A)["listIds"] == [other]
    assert (await rig.upsert(A, listIds=[rig.list_id])).status_code == 404


async def test_no_op_writes_and_opt_outs_are_hidden_from_modified_since(rig):
    rig.account.add_contacts([{"email": email} for email in (A, B, C)])
    since = iso(rig.now)
    rig.now += 1
    await rig.upsert(A)
    rig.account.unsubscribe(B)
    await rig.upsert(C, attributes={"FIRSTNAME": "C"})
    listing = (await rig.http.get("/contacts", params={"modifiedSince": since})).json()
    assert [contact["email"] for contact in listing["contacts"]] == [C]


async def test_pages_agree_with_a_plain_filter_while_contacts_change(rig):
    dice, start = random.Random(1), rig.now
    for list_ids in ([], [rig.list_id], []):
        rig.account.seed_contacts(3000, list_ids)
        rig.now += 1
    for number in dice.sample(range(1, 9001), 24):
        rig.now += 1
        if number % 3:
            rig.account.add_contact(f"seed-{number}@example.com", list_ids=[rig.list_id])
        else:
            rig.account.delete_contact(f"seed-{number}@example.com")
        since, listed = iso(start + dice.choice([-1, 0, 2])), dice.random() < 0.5
        expected = [
            contact.id
            for contact in filter(None, rig.account.state.contacts.rows)
            if iso(contact.modified) > since and (contact.list_ids or not listed)
        ]
        sort, offset = dice.choice(["asc", "desc"]), dice.randrange(len(expected) + 20)
        params = {"modifiedSince": since, "sort": sort, "offset": offset, "limit": 1000}
        params["listIds"] = [rig.list_id] if listed else []
        page = (await rig.http.get("/contacts", params=params)).json()
        assert page["count"] == len(expected)
        assert [c["id"] for c in page["contacts"]] == sorted(expected, reverse=sort == "desc")[offset:][:1000]


@pytest.mark.parametrize(
    "query", ["limit=1001", "offset=-1", "modifiedSince=2026-01-01", "sort=up", "&".join(["ids=1"] * 21)]
)
async def test_a_bad_listing_is_refused(rig, query):
    assert (await rig.http.get(f"/contacts?{query}")).status_code == 400


async def test_an_import_lands_only_when_its_time_has_passed(rig):
    started, process_id = rig.now, await rig.start_import({A: {}})
    assert (await rig.http.get(f"/processes/{process_id}")).json()["status"] == "queued"
    assert rig.account.members(rig.list_id) == []
    rig.now += 60
    assert rig.account.members(rig.list_id) == [A]
    assert [(w["received_at"], w["time"]) for w in rig.account.writes()] == [(started, started + 2)]


async def test_a_slow_import_overwrites_a_later_one(rig):
    rig.account.fault("slow_import", seconds=100)
    await rig.start_import({A: {"FIRSTNAME": "Old"}})
    await rig.run_import({A: {"FIRSTNAME": "New"}})
    assert rig.account.contact(A)["attributes"] == {"FIRSTNAME": "New"}
    rig.now += 100
    assert rig.account.contact(A)["attributes"] == {"FIRSTNAME": "Old"}


async def test_an_import_keeps_blocks_blanks_and_true_unless_told_otherwise(rig):
    rig.account.create_attribute("VIP", "boolean")
    rig.account.add_contact(A, {"VIP": True, "FIRSTNAME": "A"}, blocked=True)
    rows = {A: {"VIP": False, "FIRSTNAME": ""}, B: {"VIP": False}}
    await rig.run_import(rows, emailBlacklist=False)
    assert [(c["attributes"], c["mailable"]) for c in rig.account.contacts()] == [
        ({"VIP": True, "FIRSTNAME": "A"}, False),
        ({"VIP": False}, True),
    ]
    await rig.run_import(rows, emailBlacklist=True, emptyContactsAttributes=True)
    assert rig.account.contact(A)["attributes"] == {"VIP": True}
    assert rig.account.members(rig.list_id, mailable_only=True) == []


@pytest.mark.parametrize(
    ("date_format", "born"), [("dd-mm-yyyy", "2000-02-01"), ("mm-dd-yyyy", "2000-01-02")]
)
async def test_a_csv_import_reads_yes_no_and_dates_in_the_accounts_format(rig, date_format, born):
    rig.account.configure(date_format=date_format)
    rig.account.create_attribute("VIP", "boolean")
    rig.account.create_attribute("BORN", "date")
    rig.account.add_contact(A, {"VIP": True})
    text = f'EMAIL;VIP;BORN;FIRSTNAME\n{A};No;01-02-2000;"x;007"\n'
    await rig.post("/contacts/import", fileBody=text, listIds=[rig.list_id])
    rig.now += 2
    assert rig.account.contact(A)["attributes"] == {"VIP": False, "BORN": born, "FIRSTNAME": "x;007"}


async def test_a_completed_import_may_have_left_rows_out(rig):
    rig.account.fault("dropped_rows", emails=[C])
    phone = {"SMS": "+33612345678"}
    process = await rig.run_import({A: phone, B: phone, C: {}, "nobody": {}, "d@example.com": {"SMS": "1"}})
    assert (process["status"], rig.account.members(rig.list_id)) == ("completed", [A])
    reports = {name: (await rig.http.get(url)).text for name, url in process["info"]["import"].items() if url}
    assert reports == {"invalid_emails": "EMAIL\nnobody\n", "duplicate_phone_id": f"EMAIL\n{B}\n"}


async def test_a_failed_import_may_have_applied_some_rows(rig):
    rig.account.fault("failed_import", rows=1)
    assert (await rig.run_import({A: {}, B: {}}))["status"] == "failed"
    assert rig.account.members(rig.list_id) == [A]


@pytest.mark.parametrize(("size", "status"), [(9_000_000, 202), (10_000_000, 400)])
async def test_an_import_may_weigh_ten_megabytes(rig, size, status):
    rows = [{"email": A, "attributes": {"FIRSTNAME": "x" * size}}]
    assert (await rig.post("/contacts/import", jsonBody=rows, listIds=[rig.list_id])).status_code == status


async def test_statistics_tell_a_block_by_the_api_from_the_persons_own(rig):
    async def events(email):
        statistics = (await rig.http.get(f"/contacts/{email}")).json()["statistics"]
        statistics |= statistics.pop("unsubscriptions", {})
        return {kind: len(found) for kind, found in statistics.items() if found}

    await rig.upsert(A)
    assert await events(A) == {}
    for _ in range(2):
        await rig.upsert(A, emailBlacklisted=True)
    assert await events(A) == {"adminUnsubscription": 1}
    rig.account.unsubscribe(A)
    assert await events(A) == {"adminUnsubscription": 1, "userUnsubscription": 1}

    await rig.upsert(B)
    rig.account.complain(B)
    rig.account.hard_bounce(B)
    assert await events(B) == {"complaints": 1, "hardBounces": 1}
    assert not rig.account.contact(B)["mailable"]

    rig.account.configure(import_seconds=0)
    lists = [rig.account.create_list()]
    await rig.post("/contacts/import", jsonBody=[{"email": C}], listIds=lists, emailBlacklist=True)
    assert await events(C) == {"adminUnsubscription": 1}


async def test_staff_edit_unlist_and_delete_contacts(rig):
    list_id = rig.account.create_list()
    for email in (A, B, C):
        await rig.upsert(email, listIds=[list_id])
    rig.account.edit_contact(A, {"FIRSTNAME": "Edited"})
    rig.account.unlist_contact(B, list_id)
    rig.account.delete_contact(C)
    listed = (await rig.http.get("/contacts", params={"listIds": list_id})).json()["contacts"]
    assert [(c["email"], c["attributes"]) for c in listed] == [(A, {"FIRSTNAME": "Edited"})]
    assert rig.account.count_contacts() == 2
