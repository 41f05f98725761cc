"""Customers into contacts, through the API: rules 1 and 2 on a good day."""

import pytest

from tests.support.scenes import EVERY
from tests.support.shops import exact, record, settled


@pytest.mark.parametrize("customers", [12, 700])
async def test_a_first_run_fills_the_list_and_a_second_writes_nothing(stack, customers):
    stack.shop.seed_customers(customers)
    sync = await stack.published(schedule=EVERY)
    await stack.drain()
    (first,) = await stack.runs(sync)
    assert (first["kind"], first["status"], first["read"]) == ("scheduled", "succeeded", "complete")
    assert exact(stack)
    counts = first["counts"]
    assert counts["read"] == customers == counts["delivered"] + counts["refused"]
    assert counts["delivered"] == len(stack.brevo.members(stack.list_id))

    brevo_calls = stack.brevo.calls()["total"]
    await stack.advance(900)
    await stack.drain()
    second = (await stack.runs(sync))[0]
    assert (second["status"], second["read"], second["counts"]["vendor_calls"]) == ("succeeded", "quiet", 1)
    assert stack.brevo.calls()["total"] == brevo_calls


async def test_a_replay_from_the_start_writes_nothing_twice(stack):
    stack.shop.seed_customers(300)
    sync = await stack.published()
    first = await stack.run(sync)
    writes = len(stack.brevo.writes())
    replay = await stack.run(sync, from_start=True)
    assert replay["counts"]["unchanged"] == first["counts"]["delivered"] > 0
    assert replay["counts"]["read"] == 300
    assert len(stack.brevo.writes()) == writes


async def test_neither_a_test_nor_a_manual_run_moves_the_scheduled_cursor(stack):
    stack.shop.seed_customers(30, subscribed=1)
    sync = await stack.published(schedule={"cron": "0 9 1 7 *"})
    trial = await stack.run(sync, "test", limit=5)
    assert (trial["status"], trial["counts"]["delivered"]) == ("succeeded", 5)
    await stack.run(sync)
    await stack.run(sync, "sweep")
    assert [row["lane"] for row in await stack.rt.db.pool.fetch("SELECT lane FROM cursors")] == ["manual"]


async def test_manual_runs_with_a_limit_go_on_from_each_other(stack):
    stack.shop.seed_customers(25, subscribed=1)
    sync = await stack.published()
    assert [(await stack.run(sync, limit=10))["counts"]["delivered"] for _ in range(3)] == [10, 10, 5]


async def test_a_sync_that_was_only_tried_out_never_sends_the_rest(stack):
    stack.shop.seed_customers(30, subscribed=1)
    sync = await stack.published()
    await stack.run(sync, "test", limit=3)
    await stack.advance(3 * 86400)
    await stack.drain()
    assert len(stack.brevo.members(stack.list_id)) == 3


async def test_a_value_cleared_at_the_source_is_cleared_at_the_destination(stack):
    customer = stack.shop.add_customer(email="a@example.com", first_name="Ada")
    sync = await stack.published()
    await stack.run(sync)
    assert stack.brevo.contact("a@example.com")["attributes"]["FIRSTNAME"] == "Ada"
    stack.shop.update_customer(customer, first_name=None)
    await stack.run(sync)
    assert not stack.brevo.contact("a@example.com")["attributes"].get("FIRSTNAME")


@pytest.mark.parametrize("state", ["NOT_SUBSCRIBED", "PENDING", "UNSUBSCRIBED", "INVALID"])
async def test_nobody_without_provable_consent_is_created(stack, state):
    customer = stack.shop.add_customer(email="a@example.com", email_state=state)
    sync = await stack.published(consent="true")
    run = await stack.run(sync)
    assert (run["status"], run["counts"]["refused"]) == ("succeeded", 1)
    assert stack.brevo.count_contacts() == 0
    assert (await record(stack, sync, customer))["state"] == "refused"


async def test_consent_does_not_carry_over_to_another_address(stack):
    stack.shop.add_customer(email="a@example.com", note="b@example.com")
    run = await stack.run(await stack.published(mapping={"email": "note"}))
    assert (run["counts"]["refused"], stack.brevo.count_contacts()) == (1, 0)


async def test_a_corrected_mapping_writes_the_affected_records_and_only_those(stack):
    stack.shop.add_customer(email="a@example.com", first_name="ada")
    stack.shop.add_customer(email="b@example.com", first_name="BO")
    sync = await stack.published(mapping={"email": "email", "FIRSTNAME": "first_name"}, schedule=EVERY)
    await stack.drain()
    before = len(stack.brevo.writes())
    rule = await stack.rule(mapping={"email": "email", "FIRSTNAME": "first_name | upper"})
    await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule})
    await stack.publish(sync)
    await settled(stack)
    assert stack.brevo.contact("a@example.com")["attributes"]["FIRSTNAME"] == "ADA"
    assert len(stack.brevo.writes()) == before + 1
    assert len(await stack.runs(sync, kind="sweep")) == 1


async def test_another_list_starts_afresh(stack):
    stack.shop.seed_customers(8, subscribed=1)
    sync = await stack.published(schedule=EVERY)
    await stack.drain()
    other = stack.brevo.create_list("Other")
    await stack.api.patch(
        f"/syncs/{sync['id']}", json={"rule": await stack.rule(destination={"list_id": other})}
    )
    await stack.publish(sync)
    await stack.drain()
    assert (len(stack.brevo.members(other)), stack.brevo.members(stack.list_id)) == (8, [])


async def test_missed_ticks_collapse_into_one(stack):
    sync = await stack.published(schedule=EVERY)
    await stack.drain()
    await stack.advance(10 * 900)
    await stack.drain()
    assert len(await stack.runs(sync, kind="scheduled")) == 2
