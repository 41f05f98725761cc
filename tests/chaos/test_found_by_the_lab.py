from urllib.parse import urlsplit

import pytest

from app.sandbox.service import ServiceProcess
from tests.support.links import SECRET_KEY
from tests.support.scenes import EVERY, fired, short
from tests.support.shops import exact, record, settled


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


async def test_a_server_that_turns_a_process_away_is_named_in_one_line(sandbox, postgres_server, tmp_path):
    absent = urlsplit(postgres_server)
    url = f"{absent.scheme}://{absent.netloc}/absent?{absent.query}"
    settings = {"database_url": url, "secret_key": SECRET_KEY, "data_dir": tmp_path}
    with pytest.raises(RuntimeError, match=r'Cannot use the database: database "absent" does not exist'):
        ServiceProcess(sandbox, tmp_path / "log", **settings).start()
    assert "Traceback" not in (tmp_path / "log").read_text()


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
