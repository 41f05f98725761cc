"""A write that lands late, at an address that has passed to another record."""

import pytest

from tests.support.scenes import from_csv, mailable, second_shop, succeeds, upload, written

ADDRESS = "passed-on@example.com"
UNLIST = {"on_withdraw": "unlist"}
UNLISTING = "/contacts/remove"


@pytest.mark.parametrize("leaving", ["withdraws", "is deleted"])
async def test_a_late_unlisting_does_not_cost_the_next_holder_of_the_address_their_place(stack, leaving):
    first, second = stack.shop.add_customer(email=ADDRESS), stack.shop.add_customer()
    sync = await stack.published(destination=UNLIST)
    await succeeds(stack, sync)
    if leaving == "withdraws":
        stack.shop.update_customer(first, email="elsewhere@example.com", email_state="UNSUBSCRIBED")
    else:
        stack.shop.delete_customer(first)
    stack.brevo.fault("late", seconds=400, match=UNLISTING)
    await succeeds(stack, sync, "sweep")
    stack.shop.update_customer(second, email=ADDRESS)
    await succeeds(stack, sync)
    assert mailable(stack) == {ADDRESS}
    await stack.advance(7200)
    assert mailable(stack) == set()

    await succeeds(stack, sync, "sweep")
    assert mailable(stack) == {ADDRESS}
    stack.brevo.clear_records()
    await succeeds(stack, sync, "sweep")
    assert written(stack) == []


@pytest.mark.parametrize("swept_first", [False, True])
async def test_a_late_unlisting_is_repaired_for_a_record_of_another_sync(stack, swept_first):
    outlet, source = await second_shop(stack)
    leaver = stack.shop.add_customer(email=ADDRESS)
    stack.shop.add_customer(email_state="PENDING")
    sync, other = await stack.published(), await stack.published(source=source)
    await succeeds(stack, sync)
    stack.shop.delete_customer(leaver)
    stack.brevo.fault("late", seconds=400, match=UNLISTING)
    await succeeds(stack, sync, "sweep")
    outlet.add_customer(email=ADDRESS)
    await succeeds(stack, other)
    await stack.advance(7200)
    assert mailable(stack) == set()
    if swept_first:
        await succeeds(stack, sync, "sweep")
        # As pruning does after a week.
        await stack.rt.db.pool.execute("DELETE FROM ledger WHERE deleted_at IS NOT NULL")

    await succeeds(stack, other, "sweep")
    assert mailable(stack) == {ADDRESS}
    stack.brevo.clear_records()
    for each in (sync, other):
        await succeeds(stack, each, "sweep")
    assert written(stack) == []


async def test_two_syncs_that_both_hold_an_address_do_not_keep_repairing_each_other(stack):
    customer = stack.shop.add_customer(email=ADDRESS)
    syncs = [await stack.published(destination={"list_id": stack.brevo.create_list()}) for _ in range(2)]
    stack.brevo.fault("drop", when="after", match="POST /contacts ")
    await succeeds(stack, syncs[0])
    stack.shop.update_customer(customer, first_name="Edited")
    for kind in ("manual", "sweep", "sweep"):
        stack.brevo.clear_records()
        for sync in syncs:
            await stack.advance(600)
            await succeeds(stack, sync, kind)
    assert written(stack) == []


async def test_a_doubtful_withdrawal_is_not_undone_for_an_older_record_at_the_same_address(stack):
    rows = f"id,email,agreed\n1,{ADDRESS},yes\n2,{ADDRESS},"
    source = await from_csv(stack, rows + "yes")
    sync = await stack.published(
        source=source, destination=UNLIST, consent="agreed", mapping={"email": "email"}
    )
    await succeeds(stack, sync)
    await upload(stack, source, rows + "no")
    stack.brevo.fault("drop", when="after", match=UNLISTING)
    await succeeds(stack, sync)
    assert mailable(stack) == set()
    await succeeds(stack, sync, "sweep")
    assert mailable(stack) == set()
