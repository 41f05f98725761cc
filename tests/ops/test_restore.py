"""A restored ledger is older than the destination, and must not be believed."""

import pytest

from app.services.operations.backup import after_outside_restore, back_up, restore
from tests.support.scenes import EVERY, blocked, from_csv, mailable, republish, succeeds, upload
from tests.support.shops import exact, settled, to_receiver


async def resume(stack, sync):
    await stack.publish(sync)
    await settled(stack)


async def test_a_value_that_went_a_b_a_across_a_restore_ends_as_a(stack, database, archive, restored):
    customer = stack.shop.add_customer(first_name="A")
    sync, receiver = await to_receiver(stack, schedule=EVERY)
    await stack.drain()
    await back_up(database, archive)
    stack.shop.update_customer(customer, first_name="B")
    await stack.run(sync)
    stack.shop.update_customer(customer, touch=False, first_name="A")

    after = await restored()
    await after.advance(2 * 86400)
    await after.drain()
    paused = await after.sync(sync)
    assert (paused["state"], paused["pause_reason"], len(receiver.records())) == ("paused", "restore", 2)

    await resume(after, sync)
    await after.run(sync, "sweep")
    records = receiver.records()
    assert [record["data"]["name"] for record in records] == ["A", "B", "A"]
    assert records[0]["version"] < records[1]["version"] < records[2]["version"]
    assert len({record["key"] for record in records}) == 3


async def test_a_write_in_doubt_at_the_backup_does_not_reuse_its_old_version(
    stack, database, archive, restored
):
    customer = stack.shop.add_customer(first_name="A")
    sync, receiver = await to_receiver(stack)
    await stack.run(sync)
    await stack.rt.db.pool.execute("UPDATE ledger SET state = 'in_doubt'")
    await back_up(database, archive)
    stack.shop.update_customer(customer, first_name="B")
    await stack.run(sync)
    stack.shop.update_customer(customer, first_name="A")
    await resume(await restored(), sync)
    assert list(receiver.state(by_version=True).values()) == [{"name": "A"}]


async def test_a_removal_is_repeated_if_the_record_came_back_unseen(stack, database, archive, restored):
    customer = stack.shop.add_customer(email="a@example.com", first_name="in")
    sync = await stack.published(filter="first_name == 'in'")
    await stack.run(sync)
    stack.shop.update_customer(customer, first_name="out")
    await stack.run(sync)
    await back_up(database, archive)
    stack.shop.update_customer(customer, first_name="in")
    await stack.run(sync)
    stack.shop.update_customer(customer, first_name="out")
    assert stack.brevo.members(stack.list_id) == ["a@example.com"]
    await resume(await restored(), sync)
    assert stack.brevo.members(stack.list_id) == []


async def test_replacing_a_database_takes_back_what_was_first_sent_after_the_backup(
    stack, database, archive, blank, process
):
    stack.shop.add_customer(email="stays@example.com")
    wavering = stack.shop.add_customer(email_state="NOT_SUBSCRIBED")
    sync = await stack.published()
    await stack.run(sync)
    await back_up(database, archive)
    newcomer = stack.shop.add_customer()
    stack.shop.update_customer(wavering, email_state="SUBSCRIBED")
    await stack.run(sync)
    assert len(stack.brevo.members(stack.list_id)) == 3
    stack.shop.delete_customer(newcomer)
    stack.shop.update_customer(wavering, email_state="NOT_SUBSCRIBED")
    await back_up(database, latest := archive.with_name("latest"))
    await restore(blank, latest, stack.rt.keyring)

    await restore(blank, archive, stack.rt.keyring, replace=True)
    await resume(await process(blank), sync)
    assert stack.brevo.members(stack.list_id) == ["stays@example.com"]


async def test_replacing_a_database_keeps_its_noes_blocks_and_erasures(
    stack, database, archive, blank, process
):
    leaver = stack.shop.add_customer(email="no@example.com")
    stack.shop.add_customer(email="erased@example.com")
    sync = await stack.published()
    await stack.run(sync)
    await back_up(database, archive)
    stack.shop.update_customer(leaver, email_state="UNSUBSCRIBED")
    await stack.run(sync)
    await stack.post("/erasures", email="erased@example.com")
    await back_up(database, latest := archive.with_name("latest"))
    await restore(blank, latest, stack.rt.keyring)

    await restore(blank, archive, stack.rt.keyring, replace=True)

    after = await process(blank)
    for table in ("noes", "blocks"):
        kept, had = [await each.rt.db.pool.fetch(f"TABLE {table}") for each in (after, stack)]
        assert len(kept) == 1
        assert kept == had
    assert (await after.post("/consents/history", email="erased@example.com"))["items"] == []


@pytest.mark.parametrize("carried_before_the_restore", [True, False])
async def test_withdrawals_since_the_backup_hold(
    stack, database, archive, restored, carried_before_the_restore
):
    stack.shop.seed_customers(5, subscribed=1)
    known = stack.shop.add_customer(email="known@example.com")
    sync = await stack.published(schedule=EVERY)
    await stack.drain()
    await back_up(database, archive)
    stranger = stack.shop.add_customer(email="stranger@example.com")
    await stack.run(sync)
    for customer in (known, stranger):
        stack.shop.update_customer(customer, email_state="UNSUBSCRIBED")
    if carried_before_the_restore:
        await stack.run(sync)
    await resume(await restored(), sync)
    assert exact(stack)
    assert stack.brevo.contact("known@example.com")["emailBlacklisted"]
    assert stack.brevo.contact("stranger@example.com")["emailBlacklisted"]


async def test_a_consent_that_was_spent_since_the_backup_lifts_no_block_again(
    stack, database, archive, restored
):
    customer = stack.shop.add_customer(email="a@example.com", email_state="NOT_SUBSCRIBED")
    sync = await stack.published(destination={"resubscribe": "on_new_consent"})
    await stack.run(sync)
    await back_up(database, archive)
    stack.shop.update_customer(customer, email_state="SUBSCRIBED")
    await stack.run(sync)
    stack.brevo.unsubscribe("a@example.com")
    await resume(await restored(), sync)
    assert stack.brevo.contact("a@example.com")["emailBlacklisted"]


async def test_orders_from_before_the_restore_all_arrive_and_set_off_nothing(
    stack, database, archive, restored
):
    stack.brevo.activate_ecommerce("USD")
    stack.brevo.configure(resent_order_fires_again=True)
    stack.shop.add_customer(email="a@example.com")
    sync = await stack.published("orders", schedule=EVERY)
    await stack.drain()

    async def order_and_tick(stack):
        stack.shop.add_order(email="a@example.com")
        await stack.advance(900)
        await settled(stack)

    await order_and_tick(stack)
    await order_and_tick(stack)
    stack.shop.add_order(email="a@example.com")
    await back_up(database, archive)
    await stack.run(sync, "sweep")
    stack.shop.add_order(email="a@example.com")
    assert (len(stack.brevo.orders()), len(stack.brevo.automations())) == (3, 3)

    after = await restored()
    await resume(after, sync)
    assert (len(stack.brevo.orders()), len(stack.brevo.automations())) == (4, 3)
    await after.advance(2)
    await order_and_tick(after)
    assert (len(stack.brevo.orders()), len(stack.brevo.automations())) == (5, 4)


async def test_an_import_that_was_pending_at_the_backup_is_written_afresh(stack, database, archive, restored):
    stack.shop.seed_customers(300, subscribed=1)
    stack.brevo.configure(import_seconds=3600)
    sync = await stack.published()
    run = await stack.start(sync)
    await stack.drain()
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger WHERE state = 'pending'") == 300
    await back_up(database, archive)
    stack.brevo.configure(import_seconds=0)

    after = await restored()
    assert (await after.get(f"/runs/{run['id']}"))["status"] == "cancelled"
    await resume(after, sync)
    assert exact(stack)
    assert await after.rt.db.pool.fetchval("SELECT count(*) FROM ledger WHERE state = 'delivered'") == 300


async def test_only_a_person_resumes_after_a_restore_with_other_tools(stack, database):
    stack.shop.seed_customers(10, subscribed=1)
    sync = await stack.published(policy={"auto_resume": True})
    await stack.run(sync, "test", limit=3)
    draft = await stack.create_sync()
    assert (await after_outside_restore(database)).paused_syncs == 1

    await stack.advance(7200)
    await stack.operator.post("/v1/admin/checks/paused")
    await stack.operator.post("/v1/admin/syncs/resume", json={})
    assert [(await stack.sync(each))["state"] for each in (sync, draft)] == ["paused", "draft"]
    alerts = (await stack.get("/alerts", state="open"))["items"]
    assert sorted(alert["kind"] for alert in alerts) == ["opt_outs_waiting", "sync_paused"]
    assert all("restored from a backup" in alert["message"] for alert in alerts)

    await resume(stack, sync)
    assert len(stack.brevo.members(stack.list_id)) == 3, "a sync that was only tried out sends no more"


async def test_replacing_a_database_remembers_whom_it_wrote_after_the_backup(
    stack, database, archive, blank, process
):
    def rows(**words):
        lines = [f"{name}@example.com,{word}" for name, word in ({"stays": "true"} | words).items()]
        return "\n".join(["email,ok", *lines, ""])

    source = await from_csv(stack, rows(), key="email")
    sync = await stack.published(source=source, consent="ok", mapping={"email": "email"})
    await succeeds(stack, sync)
    await back_up(database, archive)
    for word in ("true", ""):
        await upload(stack, source, rows(gone="true", wavers=word))
        await succeeds(stack, sync)
    stack.brevo.unsubscribe("gone@example.com")
    stack.brevo.delete_contact("gone@example.com")
    await back_up(database, latest := archive.with_name("latest"))
    await restore(blank, latest, stack.rt.keyring)

    for _ in range(2):
        await restore(blank, archive, stack.rt.keyring, replace=True)

    after = await process(blank)
    histories = [
        [await each.post("/consents/history", email=f"{name}@example.com") for name in ("stays", "wavers")]
        for each in (after, stack)
    ]
    await upload(after, source, rows(gone="true", wavers="false"))
    await resume(after, sync)
    assert (mailable(stack), blocked(stack)) == ({"stays@example.com"}, {"wavers@example.com"})
    assert histories[0] == histories[1]


async def test_history_from_a_replaced_database_hides_no_opt_out_and_no_edit(
    stack, database, archive, blank, process
):
    source = await from_csv(stack, "id,email,ok\n1,old@example.com,true\n")
    sync = await stack.published(source=source, consent="ok", mapping={"email": "email"})
    await succeeds(stack, sync)
    await back_up(database, archive)
    await republish(stack, sync, filter="email != ''")
    await upload(stack, source, "id,email,ok\n1,new@example.com,true\n")
    await settled(stack)
    await succeeds(stack, sync)
    stack.brevo.unsubscribe("new@example.com")
    await back_up(database, latest := archive.with_name("latest"))
    await restore(blank, latest, stack.rt.keyring)
    await restore(blank, archive, stack.rt.keyring, replace=True)

    after = await process(blank)
    assert await after.rt.db.pool.fetchval("SELECT max(version) FROM consent_events") == 1
    await resume(after, sync)
    await after.run(sync, "sweep")
    assert mailable(stack) == set()


async def test_an_address_that_came_and_went_after_the_backup_can_be_used_again(
    stack, database, archive, blank, process
):
    head = "id,email,ok\n1,stays@example.com,true\n"
    source = await from_csv(stack, head)
    sync = await stack.published(source=source, consent="ok", mapping={"email": "email"})
    await succeeds(stack, sync)
    await back_up(database, archive)
    for name in ("first", "second"):
        await stack.advance(60)
        await upload(stack, source, f"{head}2,{name}@example.com,true\n")
        await succeeds(stack, sync)
    await back_up(database, latest := archive.with_name("latest"))
    await restore(blank, latest, stack.rt.keyring)
    await restore(blank, archive, stack.rt.keyring, replace=True)

    after = await process(blank)
    await upload(after, source, f"{head}2,second@example.com,true\n3,first@example.com,true\n")
    await resume(after, sync)
    await after.run(sync, "sweep")
    assert mailable(stack) == {f"{name}@example.com" for name in ("stays", "first", "second")}
