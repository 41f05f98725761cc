"""Rule 6: spend caps and the mass-change guard."""

import pytest

from tests.support.shops import exact, settled, to_receiver


async def approved(stack, run):
    return await stack.finish(await stack.post(f"/runs/{run['id']}/approve"))


@pytest.mark.parametrize("cap", [1, 7, 260])
async def test_a_capped_run_never_exceeds_its_cap_and_finishes_after_approval(stack, cap):
    stack.shop.seed_customers(300)
    sync, endpoint = await to_receiver(stack, limits={"max_writes": cap}, batching={"batch_size": 50})
    run = await stack.run(sync)
    assert (run["status"], len(endpoint.records())) == ("held", cap)
    await stack.advance(3600)
    await stack.drain()
    assert len(endpoint.records()) == cap
    run = await approved(stack, run)
    assert (run["status"], run["counts"]["read"], run["counts"]["delivered"]) == ("succeeded", 300, 300)
    assert len(endpoint.records()) == 300


async def test_a_run_that_fits_its_cap_exactly_is_not_held(stack):
    stack.shop.seed_customers(5)
    sync, _ = await to_receiver(stack, limits={"max_writes": 5})
    assert (await stack.run(sync))["status"] == "succeeded"


@pytest.mark.parametrize("cap", [1, 4])
async def test_a_cap_on_calls_is_never_exceeded(stack, cap):
    stack.shop.seed_customers(9, subscribed=1)
    sync = await stack.published(limits={"max_calls": cap})

    def calls():
        return stack.brevo.calls()["total"] + len(stack.shop.requests())

    before = calls()
    run = await stack.run(sync)
    assert (run["status"], run["counts"]["vendor_calls"], calls() - before) == ("held", cap, cap)
    assert (await approved(stack, run))["status"] == "succeeded"
    assert exact(stack)


@pytest.mark.parametrize("limits", [{"max_writes": 1}, {"max_calls": 1}])
async def test_no_cap_holds_back_a_withdrawal_that_was_read(stack, limits):
    stack.shop.seed_customers(5, subscribed=1)
    stack.shop.add_customer(email="gone@example.com", email_state="UNSUBSCRIBED")
    stack.brevo.add_contact("gone@example.com")
    run = await stack.run(await stack.published(limits=limits))
    assert (run["status"], run["counts"]["withdrawn"]) == ("held", 1)
    assert not stack.brevo.contact("gone@example.com")["mailable"]


@pytest.mark.parametrize("limits", [{"max_writes": 1}, {"max_calls": 1}])
async def test_no_cap_holds_back_an_sms_opt_out_of_someone_who_keeps_email(stack, limits):
    others = [stack.shop.add_customer() for _ in range(3)]
    texted = stack.shop.add_customer(email="sms@example.com", phone="+33612345678", sms_state="SUBSCRIBED")
    sync = await stack.published(
        limits=limits, mapping={"email": "email", "FIRSTNAME": "first_name", "SMS": "phone"}
    )
    await approved(stack, await stack.run(sync))
    for customer in others:
        stack.shop.update_customer(customer, first_name="Changed")
    stack.shop.update_customer(texted, sms_state="UNSUBSCRIBED")
    assert (await stack.run(sync))["status"] == "held"
    assert stack.brevo.contact("sms@example.com")["smsBlacklisted"]
    changed = [each for each in stack.brevo.contacts() if each["attributes"].get("FIRSTNAME") == "Changed"]
    assert len(changed) == limits.get("max_writes", 0)


@pytest.fixture
async def mostly_deleted(stack):
    stack.shop.seed_customers(300)
    sync, endpoint = await to_receiver(stack, batching={"batch_size": 20})
    await stack.run(sync)
    for customer in stack.shop.customers()[30:]:
        stack.shop.delete_customer(customer["id"])
    return sync, endpoint, await stack.run(sync, "sweep")


async def test_a_mass_deletion_is_held_before_anything_is_deleted(stack, mostly_deleted):
    _, endpoint, run = mostly_deleted
    assert (run["status"], len(endpoint.state())) == ("held", 300)
    assert "270 of the sync's 300" in str(run)
    assert (await approved(stack, run))["counts"]["removed"] == 270
    assert len(endpoint.state()) == 30


async def test_cancelling_a_held_deletion_deletes_nothing(stack, mostly_deleted):
    sync, endpoint, run = mostly_deleted
    await stack.post(f"/runs/{run['id']}/cancel")
    await stack.advance(3600)
    await settled(stack)
    assert (await stack.run(sync))["status"] == "succeeded"
    assert len(endpoint.state()) == 300


async def test_a_filter_that_drops_most_records_is_held_before_any_is_removed(stack):
    stack.shop.seed_customers(300)
    sync, endpoint = await to_receiver(stack, batching={"batch_size": 20})
    await stack.run(sync)
    await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": sync["rule"] | {"filter": "false"}})
    await stack.publish(sync)
    await stack.drain()
    (run,) = await stack.runs(sync, kind="sweep")
    assert (run["status"], len(endpoint.state())) == ("held", 300)
    assert (await approved(stack, run))["counts"]["removed"] == 300


async def test_a_record_that_only_the_listing_misses_is_not_deleted(stack):
    stack.shop.seed_customers(20)
    sync, endpoint = await to_receiver(stack)
    await stack.run(sync)
    stack.shop.fault("missing_record", times=None)
    run = await stack.run(sync, "sweep")
    assert (run["read"], run["counts"]["removed"], len(endpoint.state())) == ("short", 0, 20)


async def test_an_order_that_ages_out_of_sight_is_not_deleted(stack):
    order = stack.shop.add_order(email="a@example.com").rpartition("/")[2]
    stack.shop.configure(scopes=["read_orders", "read_customers"])
    sync, endpoint = await to_receiver(stack, stream="orders", mapping={"total": "total"})
    await stack.run(sync)
    await stack.advance(61 * 86400)
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[order])
    await settled(stack)
    assert list(endpoint.state()) == [order]
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM rechecks") == 0


async def test_a_run_shows_limit_reached_for_as_long_as_it_is_held(stack):
    stack.shop.seed_customers(3, subscribed=1)
    sync = await stack.published(limits={"max_writes": 1})
    held = await stack.run(sync)
    assert held["error"] == {"code": "limit_reached", "message": held["hold"]["message"]}
    listed = await stack.operator.get("/v1/admin/runs", params={"error_code": "limit_reached"})
    assert [run["id"] for run in listed.json()["items"]] == [held["id"]]
    assert (await stack.get(f"/syncs/{sync['id']}/health"))["recent_runs"][0]["error_code"] == "limit_reached"
    assert (await stack.post(f"/runs/{held['id']}/approve"))["error"] is None
