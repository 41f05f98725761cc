import pytest

from tests.support.scenes import short
from tests.support.shops import to_receiver
from tests.support.stack import ok, refused


async def look_up(stack, sync, **query):
    return await stack.post(f"/syncs/{sync['id']}/records/lookup", **query)


async def listed(stack, sync, **filters):
    return await stack.every(f"/syncs/{sync['id']}/records", **filters)


async def test_pages_list_every_record_once_and_newest_first(stack):
    sync = await stack.published(filter="first_name != 'Out'")
    batches = []
    for _ in range(3):
        ids = {short(stack.shop.add_customer(first_name=name)) for name in ("In", "Out", "In", "In", "Out")}
        await stack.advance(5)
        batches.append((ids, await stack.run(sync)))
        await stack.advance(5)

    for limit in (1, 4, 5, 200):
        found = [record["id"] for record in await listed(stack, sync, limit=limit)]
        assert [set(found[at : at + 5]) for at in range(0, len(found), 5)] == [b[0] for b in batches[::-1]]
    assert [r["state"] for r in await listed(stack, sync, state="filtered", limit=4)] == ["filtered"] * 6
    ids, run = batches[1]
    assert {record["id"] for record in await listed(stack, sync, run_id=run["id"], limit=2)} == ids
    assert len(await listed(stack, sync, run_id=run["id"], state="filtered")) == 2


async def test_a_record_is_found_by_number_global_id_or_email(stack):
    gid = stack.shop.add_customer(email="one@example.com")
    sync = await stack.published()
    run = await stack.run(sync)

    for query in ({"id": gid}, {"id": short(gid)}, {"email": " ONE@example.com "}):
        record = await look_up(stack, sync, **query)
        assert (record["id"], record["state"], record["run_id"]) == (short(gid), "delivered", run["id"])
        assert record["at_destination"]
        assert "confirmed" in record["explanation"]
    unknown = await look_up(stack, sync, id=7)
    assert (unknown["id"], unknown["state"]) == ("7", "unseen")
    assert "has not met a record with this id" in unknown["explanation"]


async def test_a_lookup_says_what_keeps_the_whole_sync_from_sending(stack):
    async def explanation():
        return (await look_up(stack, sync, email="nobody@example.com"))["explanation"]

    for _ in range(3):
        stack.shop.add_customer()
    sync = await stack.create_sync(limits={"max_writes": 1})
    assert "never published" in await explanation()
    assert await listed(stack, sync) == []
    await stack.publish(sync)
    assert "not finished a full run" in await explanation()
    run = await stack.start(sync)
    assert "under way" in await explanation()
    await stack.finish(run)
    assert "approves or cancels" in await explanation()
    await stack.post(f"/syncs/{sync['id']}/pause")
    assert "paused by a person" in await explanation()
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": await stack.rule()}))
    assert "is a draft" in await explanation()


async def test_bad_requests_name_their_cause(stack):
    sync, other = await stack.published(), await stack.published()
    path = f"/syncs/{sync['id']}/records"
    for body in ({}, {"id": "1", "email": "a@example.com"}, {"email": "nobody"}, {"id": ""}, {"id": True}):
        refused(await stack.api.post(f"{path}/lookup", json=body), 422)
    for body in ({}, {"ids": []}, {"ids": ["1"], "state": "rejected"}, {"state": "unseen"}):
        refused(await stack.api.post(f"{path}/resend", json=body), 422)
    refused(await stack.api.get(path, params={"cursor": "abc"}), 422, "invalid_cursor")
    refused(await stack.api.get(path, params={"run_id": (await stack.start(other))["id"]}), 404)
    draft = await stack.create_sync()
    refused(await stack.api.post(f"/syncs/{draft['id']}/records/resend", json={"ids": ["1"]}), 409)
    stranger = await stack.new_workspace()
    refused(await stranger.api.get(path), 404)
    refused(await stranger.api.post(f"{path}/lookup", json={"id": "1"}), 404)
    refused(await stranger.api.post(f"{path}/resend", json={"ids": ["1"]}), 404)


@pytest.mark.parametrize("by", ["ids", "state"])
async def test_a_resent_record_is_written_though_it_has_not_changed(stack, by):
    gid = stack.shop.add_customer(email="again@example.com")
    sync = await stack.published()
    await stack.run(sync)
    written = len(stack.brevo.writes(api_only=True))

    body = {"ids": [gid]} if by == "ids" else {"state": "delivered"}
    assert ok(await stack.api.post(f"/syncs/{sync['id']}/records/resend", json=body), 202) == {"marked": 1}
    assert "tried again in a moment" in (await look_up(stack, sync, id=gid))["explanation"]
    await stack.drain()

    assert len(stack.brevo.writes(api_only=True)) == written + 1
    assert (await look_up(stack, sync, id=gid))["recheck_at"] is None


async def test_resending_does_not_get_past_the_consent_gate(stack):
    gid = stack.shop.add_customer(email_state="NOT_SUBSCRIBED")
    sync = await stack.published()
    await stack.run(sync)

    assert await stack.post(f"/syncs/{sync['id']}/records/resend", state="refused") == {"marked": 1}
    await stack.drain()

    assert stack.brevo.writes(api_only=True) == []
    record = await look_up(stack, sync, id=gid)
    assert (record["state"], record["recheck_at"]) == ("refused", None)
    assert "no proof that this person agreed" in record["explanation"]


async def test_an_email_that_several_records_share_is_answered_by_the_one_that_was_sent(stack):
    buyer = stack.shop.add_customer(email="buyer@example.com")
    sent = stack.shop.add_order(customer=buyer)
    left_out = stack.shop.add_order(customer=buyer, test=True)
    stack.brevo.activate_ecommerce("USD")
    sync = await stack.published("orders")
    await stack.run(sync)

    record = await look_up(stack, sync, email="buyer@example.com")

    assert (record["id"], [other["id"] for other in record["others"]]) == (short(sent), [short(left_out)])
    assert "2 records have this email" in record["explanation"]
    assert "only a manual run sends" in (await look_up(stack, sync, id=7))["explanation"]


async def test_a_rejected_record_says_when_it_is_tried_again(stack):
    gid = stack.shop.add_customer()
    sync, receiver = await to_receiver(stack)
    receiver.reject([short(gid)], "No thanks")
    await stack.run(sync)

    record = await look_up(stack, sync, id=gid)

    assert record["state"] == "rejected"
    assert "No thanks" in record["explanation"]
    assert f"at {record['recheck_at'][11:16]} UTC" in record["explanation"]


async def test_an_address_given_as_an_id_finds_its_record(stack):
    customer = stack.shop.add_customer(email="one@example.com")
    sync = await stack.published()
    await stack.run(sync)
    found = await stack.post(f"/syncs/{sync['id']}/records/lookup", id="one@example.com")
    assert (found["id"], found["state"]) == (customer.rpartition("/")[2], "delivered")
