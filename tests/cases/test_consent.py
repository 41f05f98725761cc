"""One shop's customers, from their first consent to their deletion."""

import pytest

from tests.support.scenes import (
    add_people,
    approved,
    blocked,
    both_ways,
    ever_mailable,
    from_csv,
    held_run,
    listed,
    mailable,
    republish,
    succeeds,
    succeeds_if_approved,
    written,
)
from tests.support.shops import exact, record, settled
from tests.support.stack import refused

RESUBSCRIBE = {"resubscribe": "on_new_consent"}


def edit(stack, people, **fields):
    for customer in people.values():
        stack.shop.update_customer(customer, **fields)


def with_phones(stack, name, count, **fields):
    people = add_people(stack.shop, name, count, **fields)
    for number, customer in enumerate(people.values(), len(stack.shop.customers())):
        stack.shop.update_customer(customer, phone=f"+1202555{number:04}")
    return people


@both_ways
@pytest.mark.parametrize(
    ("options", "blocks"),
    [({}, True), ({"on_withdraw": "unlist"}, False), (RESUBSCRIBE, True)],
    ids=["default", "unlist", "resubscribe"],
)
async def test_a_withdrawal_and_a_new_consent_do_what_the_rule_says(stack, crowd, options, blocks):
    explicit, lapsed = add_people(stack.shop, "explicit", crowd), add_people(stack.shop, "lapsed", 1)
    people = explicit | lapsed
    sync = await stack.published(destination=options)
    await succeeds(stack, sync)
    edit(stack, explicit, email_state="UNSUBSCRIBED")
    edit(stack, lapsed, email_state="NOT_SUBSCRIBED")
    counts = (await succeeds(stack, sync))["counts"]
    assert (counts["withdrawn"], counts["removed"]) == (crowd, 1)
    assert (listed(stack), blocked(stack)) == (set(), explicit.keys() if blocks else set())
    assert (await record(stack, sync, explicit["explicit0@example.com"]))["state"] == "withdrawn"
    assert (await record(stack, sync, lapsed["lapsed0@example.com"]))["state"] == "removed"

    stack.brevo.clear_records()
    await succeeds(stack, sync, "sweep")
    assert written(stack) == []
    edit(stack, people, email_state="SUBSCRIBED")
    await succeeds_if_approved(stack, sync)
    assert (listed(stack), mailable(stack)) == (people.keys(), people.keys())


@both_ways
async def test_only_consent_seen_turning_on_lifts_a_block(stack, crowd):
    people = add_people(stack.shop, "blocked", crowd, tags=["vip"])
    stack.brevo.add_contacts([{"email": email, "blocked": True} for email in people])
    sync = await stack.published(destination=RESUBSCRIBE, filter="'vip' in tags")
    for change in ({"first_name": "Edited"}, {"tags": []}, {"tags": ["vip"]}):
        await succeeds_if_approved(stack, sync)
        edit(stack, people, **change)
    await succeeds(stack, sync, "sweep")
    assert listed(stack) == people.keys()
    assert ever_mailable(stack) == set()


async def test_a_wider_consent_expression_is_not_new_consent(stack):
    source = await from_csv(stack, "id,email,newsletter,vip\n1,a@example.com,yes,no\n")
    stack.brevo.add_contact("a@example.com", blocked=True)
    parts = {"source": source, "destination": RESUBSCRIBE, "mapping": {"email": "email"}}
    sync = await stack.published(consent="newsletter and vip", **parts)
    await succeeds(stack, sync)
    await republish(stack, sync, consent="newsletter")
    await approved(stack, await held_run(stack, sync))
    assert (listed(stack), mailable(stack)) == ({"a@example.com"}, set())


@both_ways
async def test_email_and_sms_are_withdrawn_apart(stack, crowd):
    no_texts = with_phones(stack, "no-texts", crowd, sms_state="SUBSCRIBED")
    no_mail = with_phones(stack, "no-mail", crowd, sms_state="SUBSCRIBED")
    with_phones(stack, "never", 1)
    sync = await stack.published(mapping={"email": "email", "SMS": "phone"})
    await succeeds(stack, sync)
    edit(stack, no_texts, sms_state="UNSUBSCRIBED")
    edit(stack, no_mail, email_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    assert (blocked(stack), blocked(stack, "smsBlacklisted")) == (no_mail.keys(), no_texts.keys())
    assert {c["email"] for c in stack.brevo.contacts() if "SMS" in c["attributes"]} == no_mail.keys()
    assert exact(stack)

    edit(stack, no_mail, sms_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    assert blocked(stack, "smsBlacklisted") == (no_mail | no_texts).keys()
    assert exact(stack)


@both_ways
async def test_the_first_sweep_carries_unread_sms_opt_outs_and_changes_nothing_else(stack, crowd):
    opted_out = with_phones(stack, "out", crowd, sms_state="UNSUBSCRIBED")
    unwritten = with_phones(stack, "unwritten", 1, sms_state="UNSUBSCRIBED", email_state="NOT_SUBSCRIBED")
    texted = with_phones(stack, "texted", 2, sms_state="SUBSCRIBED")
    with_phones(stack, "never", 2)
    stack.brevo.add_contact("unwritten0@example.com", list_ids=[stack.list_id])
    stack.brevo.add_contact("texted0@example.com", blocked=True, sms_blocked=True)
    sync = await stack.published(destination=RESUBSCRIBE)
    await succeeds(stack, sync)
    assert blocked(stack, "smsBlacklisted") == {"texted0@example.com"}
    members = listed(stack)

    stack.brevo.clear_records()
    await succeeds(stack, sync, "sweep")
    assert {write["email"] for write in written(stack)} == (opted_out | unwritten).keys()
    edit(stack, texted, first_name="Edited")
    await succeeds(stack, sync)
    assert blocked(stack, "smsBlacklisted") == {*opted_out, *unwritten, "texted0@example.com"}
    assert (listed(stack), blocked(stack)) == (members, {"texted0@example.com"})


@both_ways
async def test_leaving_the_filter_or_the_shop_unlists_and_never_blocks_or_deletes(stack, crowd):
    leavers, deleted, quitters = (add_people(stack.shop, name, crowd, tags=["vip"]) for name in "ldq")
    sync = await stack.published(filter="'vip' in tags", limits={"guard_mass_change": False})
    await succeeds(stack, sync)
    edit(stack, leavers | quitters, tags=[])
    for customer in deleted.values():
        stack.shop.delete_customer(customer)
    assert (await succeeds(stack, sync, "sweep"))["counts"]["removed"] == 3 * crowd
    assert (listed(stack), blocked(stack), stack.brevo.count_contacts()) == (set(), set(), 3 * crowd)

    edit(stack, leavers, tags=["vip"])
    edit(stack, quitters, email_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    assert (listed(stack), blocked(stack)) == (leavers.keys(), quitters.keys())


async def test_a_merge_leaves_one_contact_listed_and_keeps_an_opt_out(stack):
    shop = stack.shop
    people = add_people(shop, "p", 4)
    keep, gone, heir, opted_out = people.values()
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.brevo.unsubscribe("p3@example.com")
    shop.merge_customers(keep, gone)
    shop.merge_customers(heir, opted_out)
    shop.update_customer(heir, email="p3@example.com")
    await succeeds(stack, sync, "sweep")
    assert exact(stack) and mailable(stack) == {"p0@example.com"}


async def test_a_withdrawal_reaches_the_address_that_we_wrote_however_the_record_changes(stack):
    stack.brevo.create_attribute("SCORE", "float")
    moved, emptied, broken = add_people(stack.shop, "p", 3).values()
    sync = await stack.published(mapping={"email": "email", "SCORE": "note"})
    await succeeds(stack, sync)
    stack.shop.update_customer(moved, email="new@example.com", email_state="UNSUBSCRIBED")
    stack.shop.update_customer(emptied, email=None)
    stack.shop.update_customer(broken, note="plenty", email_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    assert listed(stack) == set()
    assert blocked(stack) >= {"p0@example.com", "p2@example.com"}
    assert "p1@example.com" not in blocked(stack)


@pytest.mark.parametrize("failing", ["GET /contacts/", "PUT /contacts/"], ids=["unsent", "unanswered"])
@pytest.mark.parametrize("state", ["SUBSCRIBED", "PENDING"], ids=["written", "from-before"])
async def test_a_withdrawal_that_was_read_is_carried_though_the_customer_is_deleted_first(
    stack, failing, state
):
    stack.brevo.add_contact("a@example.com", list_ids=[stack.list_id])
    customer = stack.shop.add_customer(email="a@example.com", email_state=state)
    stack.shop.add_customer()
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.shop.update_customer(customer, email_state="UNSUBSCRIBED")
    stack.brevo.fault("status", status=503, match=failing, times=None)
    await stack.start(sync)
    await stack.drain()
    stack.shop.delete_customer(customer)
    stack.brevo.clear_faults()
    await settled(stack)
    await succeeds(stack, sync, "sweep")
    assert exact(stack) and blocked(stack) == {"a@example.com"}


async def test_orders_cannot_feed_contacts_since_they_would_miss_an_opt_out(stack):
    rule = await stack.rule(source={"stream": "orders"})
    response = await stack.api.post("/syncs", json={"name": "Buyers", "rule": rule})
    assert "rule.source" in refused(response, 422, "invalid_rule")["detail"]


async def test_preview_warns_of_a_narrower_consent_expression_which_only_unlists(stack):
    def warned(preview):
        return [each["field"] for each in preview["warnings"] if each["code"] == "consent_changed"]

    stack.shop.add_customer(email="a@example.com")
    sync = await stack.published()
    await succeeds(stack, sync)
    rule = await stack.rule(consent="'vip' in tags")
    assert warned(await stack.post("/previews", name="New", rule=rule)) == []
    change = await stack.post("/previews", name="Edit", rule=rule, sync_id=sync["id"])
    assert warned(change) == ["rule.consent"]
    await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule})
    assert warned(await stack.preview(sync)) == ["rule.consent"]

    await stack.publish(sync)
    await settled(stack)
    assert (listed(stack), blocked(stack)) == (set(), set())
    assert warned(await stack.preview(sync)) == []
