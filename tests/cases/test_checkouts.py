"""Abandoned checkouts as Brevo events: one for each checkout at most, and none without consent."""

import asyncio
import random

import pytest
from brevo.event import CreateBatchEventsRequestEventsItem
from pydantic import TypeAdapter

from tests.support.scenes import EVERY, republish, short, succeeds, tick
from tests.support.shops import record, settled, until
from tests.support.stack import refused

CART = {"object": "events", "event_name": "cart_abandoned"}
SEND = "POST /events "


async def publish(stack, **parts):
    sync = await stack.published("checkouts", destination=CART, schedule=EVERY, **parts)
    await settled(stack)
    return sync


def abandon(stack, email="ann@example.com", lines=None, **customer):
    return stack.shop.add_checkout(lines, customer=stack.shop.add_customer(email=email, **customer))


def carts(stack):
    return sorted(event["event_properties"]["checkout_id"] for event in stack.brevo.events())


async def hours_pass(stack, sync, hours=2):
    for _ in range(4 * hours):
        await tick(stack, sync)


async def test_a_checkout_needs_no_mapping_and_arrives_with_its_link_and_items(stack):
    await publish(stack)
    stack.brevo.configure(record_requests=True, event_creates_blocked=True)
    mug = stack.shop.add_product([{"price": "9.95"}], title="Mug", image="https://cdn.example.com/mug.png")
    checkout = short(abandon(stack, lines=[{"product": mug, "quantity": 2}]))
    await stack.advance(900)
    await settled(stack)

    (event,) = stack.brevo.events()
    properties, (item,) = event["event_properties"], event["event_properties"]["items"]
    assert (event["event_name"], event["email"], event["mailable"]) == (
        "cart_abandoned",
        "ann@example.com",
        True,
    )
    assert properties["url"] == f"https://acme.example/checkouts/{checkout}/recover"
    assert (properties["total"], properties["currency"]) == ("19.9", "USD")
    assert (item["title"], item["quantity"], item["price"]) == ("Mug", 2, 9.95) and item["image_url"]
    (body,) = (one["body"] for one in stack.brevo.requests() if one["path"] == "/events")
    assert not TypeAdapter(CreateBatchEventsRequestEventsItem).validate_python(body).model_extra


async def test_nothing_that_happens_to_a_checkout_later_sends_it_again(stack):
    sync = await publish(stack)
    checkout = abandon(stack)
    shopper = stack.shop.checkouts()[0]["customer"]
    await tick(stack, sync)
    for state in ("SUBSCRIBED", "UNSUBSCRIBED", "SUBSCRIBED"):
        stack.shop.update_customer(shopper, email_state=state)
        stack.shop.update_checkout(checkout, lines=[{"title": state}])
        await tick(stack, sync)
    await republish(stack, sync, mapping={"locale": "locale"})
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[short(checkout)])
    for kind in ("sweep", "manual"):
        await succeeds(stack, sync, kind)
    await republish(
        stack, sync, destination=(await stack.sync(sync))["rule"]["destination"] | {"event_name": "x"}
    )
    await succeeds(stack, sync)
    assert carts(stack) == [short(checkout)]


async def test_no_event_is_sent_for_the_past_the_recovered_or_anyone_without_consent(stack):
    past = stack.shop.add_checkout(customer=stack.shop.add_customer(), created_at=stack.rt.clock.time() - 60)
    sync = await publish(stack)
    stack.brevo.add_contact("opted-out@example.com")
    stack.brevo.unsubscribe("opted-out@example.com")
    recovered = abandon(stack, "paid@example.com")
    stack.shop.complete_checkout(recovered)
    unwanted = {
        past: "before the sync began",
        recovered: "completed",
        stack.shop.add_checkout(): "no proof",
        abandon(stack, "never@example.com", email_state="NOT_SUBSCRIBED"): "no proof",
        abandon(stack, "left@example.com", email_state="UNSUBSCRIBED"): "unsubscribed",
        abandon(stack, "opted-out@example.com"): "blocked",
    }
    wanted = abandon(stack)
    await tick(stack, sync)
    await succeeds(stack, sync)
    assert carts(stack) == [short(wanted)]
    assert {contact["email"] for contact in stack.brevo.contacts()} == {
        "ann@example.com",
        "opted-out@example.com",
    }
    for checkout, why in unwanted.items():
        assert why in (await record(stack, sync, checkout))["reason"]


async def test_someone_who_opted_out_and_was_then_deleted_in_brevo_gets_no_event(stack):
    sync = await publish(stack)
    shopper = stack.shop.add_customer(email="ann@example.com")
    await succeeds(stack, await stack.published())
    stack.brevo.unsubscribe("ann@example.com")
    stack.brevo.delete_contact("ann@example.com")
    stack.shop.add_checkout(customer=shopper)
    await tick(stack, sync)
    assert (carts(stack), stack.brevo.contacts()) == ([], [])


async def test_consent_counts_only_for_its_own_address_and_not_weeks_later(stack):
    sync = await publish(stack, mapping={"email": "first_name or email"})
    abandon(stack, first_name="other@example.com")
    abandon(stack, "late@example.com", email_state="NOT_SUBSCRIBED")
    await tick(stack, sync)
    await stack.advance(8 * 86_400)
    stack.shop.update_customer(stack.shop.customers()[1]["id"], email_state="SUBSCRIBED")
    await succeeds(stack, sync, "sweep")
    assert carts(stack) == []


@pytest.mark.parametrize(
    ("fault", "arrives"),
    [
        ({"kind": "drop", "when": "after"}, True),
        ({"kind": "status", "status": 502, "when": "after"}, True),
        ({"kind": "late", "seconds": 1800}, True),
        ({"kind": "drop"}, False),
    ],
)
async def test_an_event_without_an_answer_is_read_back_and_never_sent_again(stack, fault, arrives):
    sync = await publish(stack)
    stack.brevo.fault(**fault, match=SEND)
    doubted = abandon(stack)
    await tick(stack, sync)
    stack.shop.update_checkout(doubted, discount="1")
    later = abandon(stack, "bob@example.com")
    await tick(stack, sync)
    assert short(later) in carts(stack)
    await hours_pass(stack, sync)
    await succeeds(stack, sync, "sweep")

    found = await record(stack, sync, doubted)
    assert found["state"] == "delivered" if arrives else "Unconfirmed" in found["reason"]
    calls = stack.brevo.calls()["routes"]
    assert (len(carts(stack)), calls["POST /events"]) == (1 + arrives, 2) and calls["GET /events"] <= 12


async def test_a_call_that_brevo_turned_away_is_no_doubt(stack):
    sync = await publish(stack)
    stack.brevo.fault("rate_limited", seconds=120, match=SEND)
    stack.brevo.fault("drop", match="POST /contacts ")
    checkout = abandon(stack)
    await tick(stack, sync)
    assert carts(stack) == [short(checkout)] and "GET /events" not in stack.brevo.calls()["routes"]


async def test_a_run_that_is_cut_off_during_the_call_does_not_send_it_again(stack):
    sync = await publish(stack)
    checkout = abandon(stack)
    stack.brevo.fault("hang", when="after", match=SEND)
    await stack.advance(900)
    worker = asyncio.create_task(stack.drain())
    await until(stack.brevo.events)
    worker.cancel()
    await asyncio.wait([worker])
    stack.brevo.release()
    await hours_pass(stack, sync)
    assert carts(stack) == [short(checkout)] and (await record(stack, sync, checkout))["state"] == "delivered"


@pytest.mark.settings(pause_after_failures=100)
@pytest.mark.parametrize("seed", range(3))
async def test_under_random_faults_each_checkout_is_sent_once_or_says_that_it_is_unconfirmed(stack, seed):
    rng, sync, consenting = random.Random(seed), await publish(stack), []
    for turn in range(4):
        for number in range(rng.randint(1, 6)):
            state = rng.choice(["SUBSCRIBED", "SUBSCRIBED", "PENDING"])
            checkout = abandon(stack, f"p{turn}-{number}@example.com", email_state=state)
            consenting += [checkout] * (state == "SUBSCRIBED")
        for checkout in rng.sample(consenting, len(consenting) // 2):
            stack.shop.update_checkout(checkout, discount=str(turn))
        match = rng.choice([SEND, SEND, "GET /events", "/contacts"])
        stack.brevo.fault(
            rng.choice(["drop", "status"]), rng.randint(1, 4), match, when=rng.choice(["before", "after"])
        )
        await tick(stack, sync)
    stack.brevo.clear_faults()
    await hours_pass(stack, sync)
    found = {short(checkout): await record(stack, sync, checkout) for checkout in consenting}
    assert carts(stack) == sorted(id for id, one in found.items() if one["state"] == "delivered")
    assert all(one["state"] == "delivered" or "Unconfirmed" in one["reason"] for one in found.values())


async def test_a_cart_too_full_for_brevo_goes_with_the_items_that_fit(stack):
    sync = await publish(stack)
    abandon(stack, lines=[{"title": "x" * 200}] * 300)
    await tick(stack, sync)
    assert 150 < len(stack.brevo.events()[0]["event_properties"]["items"]) < 300


async def test_an_event_rule_needs_a_name_that_brevo_takes(stack):
    for destination in ({"object": "events"}, CART | {"event_name": "a b"}, CART | {"object": "orders"}):
        rule = await stack.rule("checkouts", destination=destination)
        refused(await stack.api.post("/syncs", json={"name": "Carts", "rule": rule}), 422)
    customers = await stack.rule("customers", destination=CART | {"list_id": None})
    refused(await stack.api.post("/syncs", json={"name": "Carts", "rule": customers}), 422, "invalid_rule")
