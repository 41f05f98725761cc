"""Two shops write one Brevo account. Neither takes away what the other holds."""

from types import SimpleNamespace

import pytest

from tests.support.scenes import blocked, listed, mailable, second_shop, succeeds

BOTH = "both@example.com"


@pytest.fixture(params=["one list", "two lists"])
async def shops(stack, request):
    """One person is a subscriber of both shops, and both syncs have run."""
    outlet, source = await second_shop(stack)
    one_list = request.param == "one list"
    other_list = stack.list_id if one_list else stack.brevo.create_list("Outlet")

    async def open_both(**options):
        here = stack.shop.add_customer(email=BOTH, phone="+12025550143")
        there = outlet.add_customer(email=BOTH)
        stack.shop.add_customer(email_state="PENDING")
        outlet.add_customer(email_state="PENDING")
        sync = await stack.published(destination=options, filter="'left' not in tags")
        other = await stack.published(source=source, destination=options | {"list_id": other_list})
        await succeeds(stack, sync)
        await succeeds(stack, other)
        return here, there, sync, other

    kept = {BOTH} if one_list else set()
    return SimpleNamespace(open=open_both, outlet=outlet, other_list=other_list, kept=kept)


async def test_an_address_stays_until_its_last_holder_lets_it_go(stack, shops):
    here, there, sync, other = await shops.open()
    stack.shop.update_customer(here, email="new@example.com")
    await succeeds(stack, sync)
    assert mailable(stack) == {"new@example.com"} | shops.kept

    stack.shop.update_customer(here, email=BOTH)
    await succeeds(stack, sync)
    stack.shop.delete_customer(here)
    await succeeds(stack, sync, "sweep")
    assert (listed(stack), mailable(stack, shops.other_list)) == (shops.kept, {BOTH})

    shops.outlet.delete_customer(there)
    await succeeds(stack, other, "sweep")
    assert listed(stack) == listed(stack, shops.other_list) == blocked(stack) == set()


async def test_leaving_the_filter_with_an_sms_opt_out_leaves_the_other_shops_subscriber(stack, shops):
    here, _, sync, _ = await shops.open()
    stack.shop.update_customer(here, tags=["left"], sms_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    assert (listed(stack), mailable(stack, shops.other_list)) == (shops.kept, {BOTH})
    assert blocked(stack, "smsBlacklisted") == {BOTH}


async def test_a_withdrawal_under_a_new_address_only_unlists_the_one_that_the_other_shop_holds(stack, shops):
    here, _, sync, _ = await shops.open()
    stack.shop.update_customer(here, email="new@example.com", email_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    assert (listed(stack), mailable(stack, shops.other_list)) == (shops.kept, {BOTH})


@pytest.mark.parametrize("on_withdraw", ["block", "unlist"])
async def test_a_withdrawal_in_one_shop_is_carried_and_the_others_sweep_does_not_undo_it(
    stack, shops, on_withdraw
):
    here, _, sync, other = await shops.open(on_withdraw=on_withdraw)
    stack.shop.update_customer(here, email_state="UNSUBSCRIBED")
    await succeeds(stack, sync)
    await succeeds(stack, other, "sweep")
    assert listed(stack) == set()
    assert mailable(stack, shops.other_list) == (set() if on_withdraw == "block" else {BOTH} - shops.kept)
