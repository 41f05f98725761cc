import pytest

from app.engine import prune
from app.services import rewind
from tests.support.shops import to_receiver
from tests.support.stack import ok, refused

DAY = 86400


async def listed(stack, sync, **filters):
    return await stack.every(f"/syncs/{sync['id']}/repairs", **filters)


async def resend(stack, sync):
    await stack.post(f"/syncs/{sync['id']}/records/resend", state="delivered")
    await stack.drain()


async def test_each_deliberate_repeat_is_listed_with_its_version_and_cause(stack):
    gid = stack.shop.add_customer(email="twice@example.com", first_name="First")
    stack.shop.seed_customers(2, subscribed=1)
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("drop", when="after")
    await stack.advance(2)
    await stack.run(sync)
    stack.shop.update_customer(gid, first_name="Second")
    await stack.advance(2)
    await stack.run(sync)
    assert await listed(stack, sync) == []

    endpoint.clear_records()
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
    stack.shop.add_customer()
    deleted = stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    await stack.run(sync)
    stack.shop.delete_customer(deleted)
    await stack.run(sync, "sweep")
    async with stack.rt.db.session() as session, session.begin():
        await rewind.make_safe(session, rewind.Refusals(), revoke_all_keys=False)
    endpoint.clear_records()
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
