import pytest

from app.engine.ledger.upkeep import prune
from app.services.operations import after_restore
from tests.support.scenes import abandoned_import, from_csv, upload
from tests.support.shops import exact, record, settled, to_receiver
from tests.support.stack import ok, refused

DAY = 86400


async def listed(stack, sync, **filters):
    return await stack.every(f"/syncs/{sync['id']}/repairs", **filters)


async def resend(stack, sync, state="delivered"):
    await stack.post(f"/syncs/{sync['id']}/records/resend", state=state)
    await stack.drain()


async def changed_after_a_doubt(stack):
    """A sync, its endpoint, and a customer whose first write went unanswered and who has changed since."""
    customer = stack.shop.add_customer(first_name="First")
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("drop", when="after")
    await stack.advance(2)
    await stack.run(sync)
    stack.shop.update_customer(customer, first_name="Second")
    await stack.advance(2)
    await stack.run(sync)
    endpoint.clear_records()
    return sync, endpoint, customer


async def one_of_two_deleted(stack):
    """A sync, its endpoint, and the customer whose deletion it has delivered."""
    stack.shop.add_customer()
    deleted = stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    await stack.run(sync)
    stack.shop.delete_customer(deleted)
    await stack.run(sync, "sweep")
    endpoint.clear_records()
    return sync, endpoint, deleted


async def test_each_deliberate_repeat_is_listed_with_its_version_and_cause(stack):
    stack.shop.seed_customers(2, subscribed=1)
    sync, endpoint, gid = await changed_after_a_doubt(stack)
    assert await listed(stack, sync) == []

    sweep = await stack.run(sync, "sweep")
    await stack.advance(2)
    await resend(stack, sync)

    repairs = await listed(stack, sync, limit=1)
    assert [repair["cause"] for repair in repairs] == ["resend"] * 3 + ["late_write"]
    sent = {(record["id"], record["version"]) for record in endpoint.records()}
    assert {(repair["id"], repair["version"]) for repair in repairs} == sent
    assert await listed(stack, sync, run_id=sweep["id"]) == repairs[3:]
    assert await listed(stack, sync, cause="resend") == repairs[:3]
    found = await stack.post(f"/syncs/{sync['id']}/records/lookup", id=gid)
    assert found["repairs"] == [repair for repair in repairs if repair["id"] == repairs[3]["id"]]

    path = f"/syncs/{sync['id']}/repairs"
    refused(await stack.api.get(path, params={"cursor": "abc"}), 422, "invalid_cursor")
    refused(await (await stack.new_workspace()).api.get(path), 404)


async def test_what_a_restore_sends_again_is_listed_as_that(stack):
    sync, endpoint, _ = await one_of_two_deleted(stack)
    async with stack.rt.db.session() as session, session.begin():
        await after_restore.make_safe(session, after_restore.Refusals(), revoke_all_keys=False)
    await stack.publish(sync)
    await stack.drain()
    assert sorted(record["op"] for record in endpoint.records()) == ["delete", "upsert"]
    assert [repair["cause"] for repair in await listed(stack, sync)] == ["restore", "restore"]


@pytest.mark.parametrize("end", ["erasure", "age", "another list", "the sync", "the workspace"])
async def test_a_repair_goes_no_later_than_its_record(stack, end):
    stack.shop.add_customer(email="gone@example.com")
    sync = await stack.published()
    await stack.run(sync)
    await resend(stack, sync)
    await stack.advance(6.9 * DAY)
    await prune.prune(stack.rt)
    assert len(await listed(stack, sync)) == 1

    if end == "erasure":
        await stack.post("/erasures", email="gone@example.com")
    elif end == "age":
        await stack.advance(0.2 * DAY)
    elif end == "another list":
        rule = await stack.rule(destination={"list_id": stack.brevo.create_list("Other")})
        ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule}))
        await stack.publish(sync)
        assert await listed(stack, sync) == []
    elif end == "the sync":
        ok(await stack.api.delete(f"/syncs/{sync['id']}"), 204)
    else:
        ok(await stack.operator.delete(str(stack.api.base_url).rstrip("/")), 204)
    if end in ("age", "another list"):
        await prune.prune(stack.rt)
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM repairs") == 0


async def test_a_repair_whose_reply_was_lost_is_not_made_a_second_time(stack):
    sync, endpoint, _ = await changed_after_a_doubt(stack)
    endpoint.fault("drop", when="after")
    for _ in range(2):
        await stack.run(sync, "sweep")
    repair, retry = endpoint.records()
    assert repair["key"] == retry["key"]


async def test_a_deletion_is_repaired_once_though_other_runs_look_at_it(stack):
    source = await from_csv(stack, "id,name\n1,Kept\n2,Deleted")
    sync, endpoint = await to_receiver(stack, source=source, mapping={"name": "name"})
    endpoint.fault("drop", when="after")
    await stack.run(sync)
    await upload(stack, source, "id,name\n1,Kept")
    endpoint.clear_records()
    for kind in ("manual", "manual", "sweep") * 3:
        await stack.run(sync, kind)
    assert [write["op"] for write in endpoint.records()] == ["delete", "delete"]


async def test_the_rewrite_after_a_withdrawal_passed_an_import_is_recorded(stack):
    sync, people = await abandoned_import(stack)
    leaver = people["person0@example.com"]
    stack.shop.update_customer(leaver, email_state="UNSUBSCRIBED")
    await stack.advance(2)
    await stack.run(sync)
    assert (await record(stack, sync, leaver))["repairs"] == []
    await stack.advance(1200)
    await settled(stack)
    assert [repair["cause"] for repair in (await record(stack, sync, leaver))["repairs"]] == ["overtaken"]
    assert exact(stack)


async def test_a_no_whose_address_changes_passes_its_own_import_and_each_import_is_repaired(stack):
    async def left_pending(seconds, ok, first="p0"):
        names = [first, *(f"p{number}" for number in range(1, 55))]
        rows = "".join(f"{number},{name}@example.com,{ok},{seconds}\n" for number, name in enumerate(names))
        await upload(stack, source, f"id,email,ok,n\n{rows}")
        stack.brevo.configure(import_seconds=seconds)
        run = await stack.start(sync)
        await stack.drain()
        await stack.api.post(f"/runs/{run['id']}/cancel")

    source = await from_csv(stack, "id,email,ok,n\n0,p0@example.com,true,1\n")
    rule = {"consent": "ok", "mapping": {"email": "email", "FIRSTNAME": "n"}}
    sync = await stack.published(source=source, limits={"guard_mass_change": False}, **rule)
    await left_pending(0, "true")
    await left_pending(600, "true")
    await left_pending(3000, "false")
    await left_pending(0, "false", first="moved")
    await left_pending(0, "true", first="moved")
    for _ in range(2):
        await stack.advance(1500)
        await stack.run(sync)
    await settled(stack)

    assert [repair["cause"] for repair in (await record(stack, sync, "0"))["repairs"]] == ["overtaken"] * 2
    assert "moved@example.com" in stack.brevo.members(stack.list_id, mailable_only=True)


async def test_a_deletions_repair_that_is_left_in_doubt_is_sent_again_with_its_key(stack):
    sync, endpoint, deleted = await one_of_two_deleted(stack)
    endpoint.fault("drop", when="after", times=None)
    await resend(stack, sync, "removed")
    endpoint.clear_faults()
    await stack.advance(3600)
    unanswered = len(endpoint.records())
    await settled(stack)
    assert len(endpoint.records()) == unanswered + 1
    [repair] = (found := await record(stack, sync, deleted))["repairs"]
    assert {write["version"] for write in endpoint.records()} == {repair["version"]}
    assert found["state"] == "removed"
