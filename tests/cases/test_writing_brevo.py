"""Ways in which a write to Brevo is lost, bent, or mails the wrong person."""

from tests.support.scenes import (
    add_people,
    blocked,
    both_ways,
    ever_mailable,
    listed,
    mailable,
    succeeds,
    succeeds_if_approved,
    written,
)
from tests.support.shops import exact, record, settled
from tests.support.stack import refused


@both_ways
async def test_names_and_addresses_arrive_intact_and_once_in_a_french_account(stack, crowd):
    stack.brevo.configure(language="fr")
    people = {"a+b@example.com": "O'Brien", "MIXED@Example.com": "Zoë", "kanji@example.com": "山田"}
    for email, name in people.items():
        stack.shop.add_customer(email=email, first_name=name, last_name="Fictif")
    add_people(stack.shop, "other", crowd)
    sync = await stack.published()
    await succeeds(stack, sync)
    await succeeds(stack, sync, "sweep")
    for email, name in people.items():
        assert stack.brevo.contact(email)["attributes"] == {"PRENOM": name, "NOM": "Fictif"}
    assert exact(stack)
    assert len(written(stack)) == stack.brevo.count_contacts() == crowd + 3
    assert bool(stack.brevo.processes()) == (crowd >= 50)


async def test_preview_names_an_attribute_that_is_missing_or_of_another_type(stack):
    stack.brevo.create_attribute("SINCE", "boolean")
    stack.shop.add_customer(email="a@example.com", locale="de")
    sync = await stack.create_sync(mapping={"email": "email", "SINCE": "created_at"})
    preview = await stack.preview(sync)
    assert any("SINCE" in warning["message"] for warning in preview["warnings"])
    refused(await stack.api.post(f"/syncs/{sync['id']}/publish", json={"digest": preview["digest"]}), 409)

    sync = await stack.create_sync(mapping={"email": "email", "LOCALE": "locale"})
    assert any("LOCALE" in warning["message"] for warning in (await stack.preview(sync))["warnings"])
    await stack.publish(sync)
    await succeeds(stack, sync)
    assert stack.brevo.contact("a@example.com")["attributes"] == {"LOCALE": "de"}


@both_ways
async def test_an_existing_contact_is_updated_in_its_types_and_keeps_its_other_list(stack, crowd):
    stack.brevo.create_attribute("MEMBER", "boolean")
    other = stack.brevo.create_list("Other")
    people = add_people(stack.shop, "member", crowd, note="true")
    stack.brevo.add_contacts([{"email": email, "list_ids": [other]} for email in people])
    sync = await stack.published(mapping={"email": "email", "MEMBER": "note"})
    assert (await succeeds(stack, sync))["counts"]["delivered"] == crowd
    assert all(contact["attributes"]["MEMBER"] is True for contact in stack.brevo.contacts())
    assert listed(stack) == listed(stack, other) == people.keys()

    for customer in people.values():
        stack.shop.update_customer(customer, email_state="UNSUBSCRIBED")
    assert (await succeeds(stack, sync))["counts"]["withdrawn"] == crowd
    assert (listed(stack), listed(stack, other), blocked(stack)) == (set(), people.keys(), people.keys())


async def test_a_number_that_a_single_call_does_not_clear_is_erased_by_an_import(stack):
    stack.brevo.configure(blank_clears_any_type=False)
    stack.brevo.create_attribute("SCORE", "float")
    stayer, mover, opted_out = add_people(stack.shop, "p", 3, note="12").values()
    sync = await stack.published(mapping={"email": "email", "SCORE": "note"})
    await succeeds(stack, sync)
    stack.brevo.unsubscribe("p2@example.com")
    for customer, changes in ((stayer, {}), (mover, {"email": "moved@example.com"}), (opted_out, {})):
        stack.shop.update_customer(customer, note=None, **changes)
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 3
    assert [contact["attributes"] for contact in stack.brevo.contacts()] == [{}] * 3
    assert mailable(stack) == {"p0@example.com", "moved@example.com"}
    # The change of address waited for the end of the read, so it has an import of its own.
    assert len(stack.brevo.processes()) == 2


@both_ways
async def test_a_shared_or_bad_phone_number_costs_only_the_number(stack, crowd):
    phones = {"a@example.com": "+12025550143", "b@example.com": "+12025550143", "c@example.com": "12345"}
    ids = {e: stack.shop.add_customer(email=e, phone=p, sms_state="SUBSCRIBED") for e, p in phones.items()}
    add_people(stack.shop, "other", crowd)
    sync = await stack.published(mapping={"email": "email", "SMS": "phone"})
    await succeeds(stack, sync)
    assert exact(stack)
    without = [email for email in phones if "SMS" not in stack.brevo.contact(email)["attributes"]]
    assert len(without) == 2 and "c@example.com" in without
    for email in without:
        entry = await record(stack, sync, ids[email])
        assert entry["state"] == "delivered" and "SMS" in entry["reason"]


@both_ways
async def test_an_opt_out_in_brevo_outlasts_a_resync_and_a_new_address(stack, crowd):
    people = add_people(stack.shop, "gone", crowd)
    sync = await stack.published()
    await succeeds(stack, sync)
    for email in people:
        stack.brevo.unsubscribe(email)
    stack.brevo.clear_records()

    await stack.post(f"/syncs/{sync['id']}/records/resend", state="delivered")
    await settled(stack)
    assert len(written(stack)) == crowd
    assert "blocked" in (await record(stack, sync, people["gone0@example.com"]))["reason"]
    for prefix in ("new-", "newer-"):
        for email, customer in people.items():
            stack.shop.update_customer(customer, email=prefix + email)
        await succeeds_if_approved(stack, sync)
        assert exact(stack)
    assert ever_mailable(stack) == set()


@both_ways
async def test_addresses_that_change_swap_or_pass_on_leave_everyone_on_the_list(stack, crowd):
    shop = stack.shop
    movers, left, right, reborn = (add_people(shop, name, crowd) for name in ("m", "l", "r", "b"))
    sync = await stack.published()
    await succeeds(stack, sync)
    contact_id = stack.brevo.contact("m0@example.com")["id"]

    for email, customer in movers.items():
        shop.update_customer(customer, email=f"new-{email}")
    for one, other in zip(left, right, strict=True):
        shop.update_customer(left[one], email=other, first_name="Left")
        shop.update_customer(right[other], email=one, first_name="Right")
    for email, customer in reborn.items():
        shop.delete_customer(customer)
        shop.add_customer(email=email, first_name="Again")
    await succeeds_if_approved(stack, sync)
    await succeeds(stack, sync, "sweep")

    assert exact(stack) and blocked(stack) == set()
    assert stack.brevo.count_contacts() == 4 * crowd
    assert stack.brevo.contact("new-m0@example.com")["id"] == contact_id
    names = [stack.brevo.contact(f"{name}0@example.com")["attributes"]["FIRSTNAME"] for name in "lrb"]
    assert names == ["Right", "Left", "Again"]


@both_ways
async def test_an_opt_out_from_before_the_sync_blocks_only_a_contact_that_exists(stack, crowd):
    known = add_people(stack.shop, "known", crowd, email_state="UNSUBSCRIBED")
    add_people(stack.shop, "stranger", crowd, email_state="UNSUBSCRIBED")
    undecided = add_people(stack.shop, "undecided", 1, email_state="NOT_SUBSCRIBED")
    stack.brevo.add_contacts([{"email": email, "list_ids": [stack.list_id]} for email in known | undecided])
    sync = await stack.published(filter="'vip' in tags")
    assert (await succeeds(stack, sync))["counts"]["withdrawn"] == crowd
    assert (blocked(stack), listed(stack)) == (known.keys(), undecided.keys())
    assert stack.brevo.count_contacts() == crowd + 1
    assert ever_mailable(stack) == set()


@both_ways
async def test_a_consenting_buyer_whose_order_goes_first_is_not_blocked(stack, crowd):
    stack.brevo.activate_ecommerce("USD")
    buyers = add_people(stack.shop, "buyer", crowd)
    undecided = add_people(stack.shop, "undecided", 1, email_state="NOT_SUBSCRIBED")
    sales = await stack.published("orders")
    now = stack.rt.clock.time()
    for number, customer in enumerate((buyers | undecided).values()):
        stack.shop.add_order(customer=customer, created_at=now - 86_400 * bool(number))
    await succeeds(stack, sales)
    await succeeds(stack, await stack.published())
    assert (mailable(stack), blocked(stack)) == (buyers.keys(), undecided.keys())


async def test_a_buyer_who_confirms_after_ordering_becomes_mailable(stack):
    stack.brevo.activate_ecommerce("USD")
    buyer = stack.shop.add_customer(email="late@example.com", email_state="PENDING")
    stack.shop.add_order(customer=buyer)
    await succeeds(stack, await stack.published("orders"))
    assert blocked(stack) == {"late@example.com"}
    stack.shop.update_customer(buyer, email_state="SUBSCRIBED")
    await succeeds(stack, await stack.published())
    assert mailable(stack) == {"late@example.com"}
