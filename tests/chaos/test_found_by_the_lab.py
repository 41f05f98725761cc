from urllib.parse import urlsplit

import pytest

from app.sandbox.service import ServiceProcess
from tests.support.links import SECRET_KEY
from tests.support.scenes import EVERY, abandoned_import, fired, short
from tests.support.shops import exact, record, settled, to_receiver
from tests.support.stack import ok


async def test_an_import_is_not_judged_by_a_listing_from_before_it(stack):
    ids = [stack.shop.add_customer(first_name="Old") for _ in range(100)]
    sync = await stack.published()
    await stack.run(sync)
    await stack.advance(60)
    # The withdrawals have the account listed, and push the first changed rows behind the read-back's offset.
    for customer in ids[-8:]:
        stack.shop.update_customer(customer, email_state="UNSUBSCRIBED")
    for customer in ids[:80]:
        stack.shop.update_customer(customer, first_name="New")
    stack.brevo.configure(import_seconds=5)
    stack.brevo.clear_records()
    await stack.advance(2)
    await stack.run(sync)
    assert exact(stack)
    assert len(stack.brevo.writes()) == 88


async def test_a_repair_whose_reply_was_lost_is_not_made_a_second_time(stack):
    customer = stack.shop.add_customer(first_name="First")
    sync, endpoint = await to_receiver(stack)
    endpoint.fault("drop", when="after")
    await stack.advance(2)
    await stack.run(sync)
    stack.shop.update_customer(customer, first_name="Second")
    await stack.advance(2)
    await stack.run(sync)
    endpoint.clear_records()
    endpoint.fault("drop", when="after")
    for _ in range(2):
        await stack.run(sync, "sweep")
    repair, retry = endpoint.records()
    assert repair["key"] == retry["key"]


async def test_a_server_that_turns_a_process_away_is_named_in_one_line(sandbox, postgres_server, tmp_path):
    absent = urlsplit(postgres_server)
    url = f"{absent.scheme}://{absent.netloc}/absent?{absent.query}"
    settings = {"database_url": url, "secret_key": SECRET_KEY, "data_dir": tmp_path}
    with pytest.raises(RuntimeError, match=r'Cannot use the database: database "absent" does not exist'):
        ServiceProcess(sandbox, tmp_path / "log", **settings).start()
    assert "Traceback" not in (tmp_path / "log").read_text()


async def test_a_deletion_is_repaired_once_though_other_runs_look_at_it(stack):
    async def upload(*rows):
        content = "\n".join(["id,name", *rows])
        ok(await stack.api.put(f"/connections/{file['id']}/file", content=content))

    file = await stack.connect("csv")
    await upload("1,Kept", "2,Deleted")
    source = {"connection_id": file["id"], "key": "id"}
    sync, endpoint = await to_receiver(stack, source=source, mapping={"name": "name"})
    endpoint.fault("drop", when="after")
    await stack.run(sync)
    await upload("1,Kept")
    endpoint.clear_records()
    for kind in ("manual", "manual", "sweep") * 3:
        await stack.run(sync, kind)
    assert [write["op"] for write in endpoint.records()] == ["delete", "delete"]


async def test_a_resumed_scheduled_run_does_not_wait_behind_its_own_pending_history(stack):
    stack.brevo.activate_ecommerce("USD")
    old = stack.shop.add_order(email="past@example.com", created_at=stack.rt.clock.time() - 30 * 86400)
    sync = await stack.published("orders", schedule=EVERY)
    await settled(stack)
    stack.shop.refund_order(old)
    stack.brevo.configure(order_batch_seconds=10**5)
    await stack.advance(EVERY["every_seconds"])
    await stack.drain()
    # As if it had been interrupted after parking that batch, with an hour until it is next looked for.
    (run, *_), pool = await stack.runs(sync, kind="scheduled"), stack.rt.db.pool
    parked = "UPDATE reservations SET check_at = clock() + interval '1 hour' WHERE run_id = $1"
    assert await pool.execute(parked, run["id"]) == "UPDATE 1"
    resumed = "UPDATE runs SET status = 'queued', finished_at = NULL, cursor = NULL WHERE id = $1"
    await pool.execute(resumed, run["id"])

    live = stack.shop.add_order(email="live@example.com")
    await stack.advance(5)
    await stack.drain()
    assert fired(stack) == [short(live)]
    assert (await record(stack, sync, old))["state"] == "pending"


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


async def test_a_deletions_repair_that_is_left_in_doubt_is_sent_again_with_its_key(stack):
    stack.shop.add_customer()
    deleted = stack.shop.add_customer()
    sync, endpoint = await to_receiver(stack)
    await stack.run(sync)
    stack.shop.delete_customer(deleted)
    await stack.run(sync, "sweep")
    endpoint.clear_records()
    endpoint.fault("drop", when="after", times=None)
    await stack.post(f"/syncs/{sync['id']}/records/resend", state="removed")
    await stack.drain()
    endpoint.clear_faults()
    await stack.advance(3600)
    unanswered = len(endpoint.records())
    await settled(stack)
    assert len(endpoint.records()) == unanswered + 1
    [repair] = (found := await record(stack, sync, deleted))["repairs"]
    assert {write["version"] for write in endpoint.records()} == {repair["version"]}
    assert found["state"] == "removed"
