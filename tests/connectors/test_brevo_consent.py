"""Withdrawals, removals and changes of address."""

from contextlib import suppress

import pytest

from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.stored import Directory
from app.contract import Channel, Former, Halt, Stop
from tests.support.brevo_driver import people

OLD, NEW, PHONE = "old@example.com", "new@example.com", "33612345678"
MAPPING = {"email": "email", "FIRSTNAME": "first_name", "SMS": "phone"}


@pytest.fixture
async def brevo(brevo):
    await brevo.publish(MAPPING)
    return brevo


def move(brevo, former=OLD):
    return brevo.upsert({"email": NEW, "phone": PHONE}, former=[former], held=True)


def ever_mailable(brevo):
    return {write["email"] for write in brevo.account.writes(api_only=True) if write["after"]["mailable"]}


async def test_a_subscriber_who_changes_address_stays_one_contact(brevo):
    id = brevo.account.add_contact(OLD, {"SMS": PHONE}, [brevo.list_id], sms_blocked=True)
    assert await brevo.deliver(move(brevo)) == ["delivered"]
    (contact,) = brevo.account.contacts()
    assert (contact["id"], contact["email"], contact["smsBlacklisted"]) == (id, NEW, True)


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize("calls_before_crash", range(2, 9))
async def test_an_opt_out_follows_a_change_of_address_at_every_moment(brevo, taken, calls_before_crash):
    brevo.account.add_contact(OLD, {"SMS": PHONE}, [brevo.list_id], blocked=True)
    if taken:
        brevo.account.add_contact(NEW)
    pace, allowed = brevo.link.pace, iter(range(calls_before_crash))

    async def crashing(quota):
        if next(allowed, None) is None:
            raise Halt

    pace.call = crashing
    with suppress(Halt):
        await brevo.deliver(move(brevo))
    del pace.call
    brevo.restart()
    write = move(brevo)
    assert await brevo.deliver(write) == ["delivered"]
    assert "blocked in Brevo" in write.outcome.reason
    assert ever_mailable(brevo) == set()
    assert brevo.account.members(brevo.list_id) == [NEW]
    assert brevo.account.contact(NEW)["attributes"] == {"SMS": PHONE}


# The new address and the old one, the list and the attributes, and the old address once more.
READS = 5


@pytest.mark.parametrize(
    "fault",
    [None, {"match": "PUT /contacts/old", "when": "after"}, {"match": "PUT /contacts/new"}],
    ids=["answered", "rename unanswered", "block unanswered"],
)
async def test_an_opt_out_between_the_read_and_the_rename_is_restored(brevo, fault):
    id = brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    brevo.opt_out_before_call(OLD, READS)
    if fault:
        brevo.account.fault("status", **fault)
    write = move(brevo)
    assert await brevo.deliver(write) == ["delivered"]
    assert [(c["id"], c["email"], c["mailable"]) for c in brevo.account.contacts()] == [(id, NEW, False)]
    assert "blocked in Brevo" in write.outcome.reason


async def test_an_opt_out_that_an_unanswered_rename_lifted_follows_the_next_change_of_address(brevo):
    brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    brevo.opt_out_before_call(OLD, READS)
    brevo.account.fault("status", match="PUT /contacts/old", when="after")
    await brevo.destination.write([move(brevo)])
    await brevo.deliver(brevo.upsert({"email": "third@example.com"}, former=[NEW, OLD], held=True))
    assert [(c["email"], c["mailable"]) for c in brevo.account.contacts()] == [("third@example.com", False)]


@pytest.mark.parametrize("deferral", ["rate_limited", "too_early"])
async def test_a_rename_that_had_to_wait_reads_the_contact_again(brevo, deferral):
    brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    brevo.account.fault(deferral, match="PUT /contacts/old")
    brevo.opt_out_before_call(OLD, READS + 1)
    assert await brevo.deliver(move(brevo)) == ["delivered"]
    assert (ever_mailable(brevo), brevo.account.members(brevo.list_id)) == (set(), [NEW])


async def test_someone_who_opted_out_and_came_back_stays_mailable_under_a_new_address(brevo):
    brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    brevo.account.unsubscribe(OLD)
    brevo.account.add_contact(OLD, blocked=False)
    await brevo.deliver(move(brevo))
    assert [(c["email"], c["mailable"]) for c in brevo.account.contacts()] == [(NEW, True)]


@pytest.mark.parametrize(
    ("former", "members"),
    [(Former(OLD, in_account=True), [NEW]), (Former(OLD, in_account=True, in_place=True), [NEW, OLD])],
)
async def test_an_address_that_another_record_holds_is_not_renamed(brevo, former, members):
    id = brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    await brevo.deliver(move(brevo, former))
    assert (brevo.account.contact(OLD)["id"], brevo.account.members(brevo.list_id)) == (id, members)


async def test_two_who_swap_addresses_both_stay_listed_with_their_own_phones(brevo):
    brevo.account.add_contact(OLD, {"SMS": PHONE}, [brevo.list_id])
    brevo.account.add_contact(NEW, {"SMS": "33687654321"}, [brevo.list_id])
    await brevo.deliver(move(brevo), brevo.upsert({"email": OLD, "phone": "+33687654321"}, former=[NEW]))
    phones = {c["email"]: c["attributes"]["SMS"] for c in brevo.account.contacts(brevo.list_id)}
    assert phones == {NEW: PHONE, OLD: "33687654321"}


async def test_a_block_does_not_pass_down_a_chain_of_moves(brevo):
    brevo.account.add_contact(OLD, list_ids=[brevo.list_id], blocked=True)
    brevo.account.add_contact(NEW, list_ids=[brevo.list_id])
    await brevo.deliver(move(brevo), brevo.upsert({"email": "third@example.com"}, former=[NEW]))
    assert brevo.account.members(brevo.list_id, mailable_only=True) == ["third@example.com"]


@pytest.mark.parametrize(
    ("existing", "held", "state", "written"),
    [
        ({}, False, "delivered", 1),
        ({"blocked": True}, True, "delivered", 0),
        (None, True, "delivered", 1),
        (None, False, "refused", 0),
    ],
    ids=["from an earlier tool", "blocked already", "a late write could create it", "nobody there"],
)
async def test_a_withdrawal_leaves_nobody_mailable_and_writes_no_more_than_it_must(
    brevo, existing, held, state, written
):
    if existing is not None:
        brevo.account.add_contact(OLD, **existing)
    assert await brevo.deliver(brevo.withdraw(OLD, held=held)) == [state]
    assert len(brevo.account.writes(api_only=True)) == written
    assert [contact["mailable"] for contact in brevo.account.contacts()] == [False] * (state == "delivered")


@pytest.mark.parametrize(("on_withdraw", "mailable"), [("block", False), ("unlist", True)])
async def test_a_withdrawal_covers_former_addresses_and_leaves_other_lists(brevo, on_withdraw, mailable):
    await brevo.publish(MAPPING, on_withdraw=on_withdraw)
    other = brevo.account.create_list("Other")
    for email in (OLD, NEW, "passed-on@example.com"):
        brevo.account.add_contact(email, list_ids=[brevo.list_id, other])
    formers = [OLD, Former("passed-on@example.com", True, True)]
    assert await brevo.deliver(brevo.withdraw(NEW, formers, held=True)) == ["delivered"]
    assert [contact["mailable"] for contact in brevo.account.contacts(other)] == [mailable, mailable, True]
    assert brevo.account.members(brevo.list_id) == ["passed-on@example.com"]


async def test_an_sms_withdrawal_alone_blocks_only_sms_and_creates_nobody(brevo):
    brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    await brevo.deliver(
        brevo.withdraw(OLD, block=Channel.SMS), brevo.withdraw(NEW, block=Channel.SMS, held=True)
    )
    (contact,) = brevo.account.contacts()
    assert (contact["smsBlacklisted"], contact["mailable"], contact["listIds"]) == (
        True,
        True,
        [brevo.list_id],
    )


async def test_an_opt_out_is_carried_although_the_list_is_gone(brevo):
    brevo.account.add_contact(OLD, list_ids=[brevo.list_id])
    brevo.account.delete_list(brevo.list_id)
    assert await brevo.deliver(brevo.withdraw(OLD, held=True)) == ["delivered"]
    assert not brevo.account.contact(OLD)["mailable"]


@pytest.mark.parametrize("obstacle", ["a refusal", "an unknown choice", "a missing attribute"])
async def test_an_sms_opt_out_is_carried_although_its_upsert_cannot_be(brevo, obstacle):
    brevo.account.create_attribute("TAGS", "multiple-choice", ["known"])
    await brevo.publish(MAPPING | {"TAGS": "tags"})
    brevo.account.add_contact(OLD, {"SMS": PHONE}, [brevo.list_id])
    if obstacle == "a refusal":
        brevo.account.fault("status", status=400, match="POST /contacts ")
    elif obstacle == "a missing attribute":
        brevo.account.delete_attribute("FIRSTNAME")
    tags = ["unknown" if obstacle == "an unknown choice" else "known"]
    write = brevo.upsert({"email": OLD, "tags": tags}, block=Channel.SMS, held=True)
    with suppress(Stop):
        await brevo.deliver(write)
    assert brevo.account.contact(OLD)["smsBlacklisted"]
    assert (write.outcome and write.outcome.state) == (
        None if obstacle == "a missing attribute" else "rejected"
    )


async def test_a_withdrawal_half_done_is_in_doubt(brevo):
    for email in (OLD, NEW):
        brevo.account.add_contact(email, list_ids=[brevo.list_id])
    brevo.account.fault("status", match="PUT /contacts/old")
    write = brevo.withdraw(NEW, [OLD], held=True)
    await brevo.destination.write([write])
    assert write.outcome.state == "in_doubt"


async def test_many_withdrawals_take_no_call_per_person(brevo):
    emails = [person["email"] for person in people(600)]
    for email in emails[:200]:
        brevo.account.add_contact(email, {"FIRSTNAME": "Kept"})
    brevo.account.clear_records()
    states = await brevo.deliver(*map(brevo.withdraw, emails[:400]))
    states += await brevo.deliver(*map(brevo.withdraw, emails[400:]))
    assert states == ["delivered"] * 200 + ["refused"] * 400
    assert [c["attributes"] for c in brevo.account.contacts()] == [{"FIRSTNAME": "Kept"}] * 200
    assert (ever_mailable(brevo), brevo.account.members(brevo.list_id)) == (set(), [])
    assert brevo.account.calls()["total"] < 15


@pytest.mark.parametrize("count", [5, 60])
async def test_a_contact_written_after_the_account_was_listed_is_still_withdrawn(brevo, count):
    await brevo.deliver(*(brevo.withdraw(person["email"]) for person in people(10, 1000)))
    await brevo.deliver(*map(brevo.upsert, people(count)))
    states = await brevo.deliver(*(brevo.withdraw(person["email"]) for person in people(count)))
    assert set(states) == {"delivered"}
    assert [(c["mailable"], c["listIds"]) for c in brevo.account.contacts()] == [(False, [])] * count


async def test_deletions_during_a_listing_hide_nobody(brevo):
    brevo.account.seed_contacts(1500)
    directory = Directory(Client(brevo.link), brevo.list_id, {})
    page, doomed = directory.page, [f"seed-{n}@example.com" for n in range(1, 51)]

    async def shifting(offset, **arguments):
        while offset and doomed:
            brevo.account.delete_contact(doomed.pop())
        return await page(offset, **arguments)

    directory.page = shifting
    wanted = {f"seed-{n}@example.com" for n in range(51, 1501)}
    assert (await directory.find(wanted)).keys() == wanted


async def test_removed_contacts_leave_the_list_in_bulk_and_stay_mailable(brevo):
    brevo.account.seed_contacts(200, [brevo.list_id])
    brevo.account.clear_records()
    writes = [brevo.remove(f"seed-{n}@example.com") for n in range(2, 402)]
    states = await brevo.deliver(*writes, brevo.remove(Former("seed-1@example.com", True, True)))
    assert set(states) == {"delivered"}
    assert brevo.account.members(brevo.list_id) == ["seed-1@example.com"]
    assert [contact["mailable"] for contact in brevo.account.contacts()] == [True] * 200
    assert brevo.account.calls()["total"] == 3
