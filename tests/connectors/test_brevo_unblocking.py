"""Lifting a block of ours, while the person, another sync or a late call changes it too."""

from copy import copy

import pytest

from app.contract import Channel
from app.kit.audience import Block
from tests.support.brevo_driver import order, people

ANN = "ann@example.com"


@pytest.fixture
async def brevo(brevo):
    await brevo.publish({"email": "email", "FIRSTNAME": "first_name"})
    return brevo


def once_lifted(brevo, act):
    """Acts before the first call that finds ANN mailable, which is the unblocking's read-back."""
    pace, call = brevo.link.pace, brevo.link.pace.call

    async def interrupted(quota):
        if brevo.account.contact(ANN)["mailable"]:
            pace.call = call
            await act()
        await call(quota)

    pace.call = interrupted


@pytest.mark.parametrize("calls", range(5))
async def test_an_opt_out_at_any_moment_of_an_unblocking_stands(brevo, calls):
    brevo.account.add_contact(ANN, list_ids=[brevo.list_id])
    await brevo.deliver(brevo.withdraw(ANN, held=True))
    brevo.opt_out_before_call(ANN, calls)
    for _ in range(2):
        assert await brevo.deliver(brevo.upsert({"email": ANN})) == ["delivered"]
    assert [(c["email"], c["mailable"]) for c in brevo.account.contacts()] == [(ANN, False)]


@pytest.mark.parametrize("calls", range(5))
async def test_an_opt_out_at_any_moment_of_a_buyers_unblocking_stands(brevo, calls):
    brevo.account.add_contact(ANN, list_ids=[brevo.list_id])
    await brevo.deliver(brevo.withdraw(ANN, held=True))
    brevo.account.activate_ecommerce("USD")
    await brevo.publish(object="orders", fields={})
    brevo.opt_out_before_call(ANN, calls)
    for number in range(2):
        assert await brevo.deliver(brevo.upsert(order(number, email=ANN))) == ["delivered"]
        brevo.restart()
    assert [(c["email"], c["mailable"]) for c in brevo.account.contacts()] == [(ANN, False)]
    assert not (await brevo.memory.recall([ANN]))[ANN].blocks[Channel.EMAIL].ours


async def test_a_block_of_ours_that_lands_just_after_an_unblocking_is_still_ours(brevo):
    brevo.account.add_contact(ANN, list_ids=[brevo.list_id])
    await brevo.deliver(brevo.withdraw(ANN, held=True))

    async def block_again():
        await brevo.link.clock.sleep(1)
        await brevo.deliver(brevo.withdraw(ANN, held=True, stays=True))

    once_lifted(brevo, block_again)
    for mailable in (False, True):
        assert await brevo.deliver(brevo.upsert({"email": ANN})) == ["delivered"]
        assert brevo.account.contact(ANN)["mailable"] is mailable


@pytest.mark.parametrize("restarting", [False, True])
@pytest.mark.parametrize("polls_before_the_block", range(3))
async def test_a_block_of_ours_made_while_an_import_runs_is_still_ours(
    brevo, polls_before_the_block, restarting
):
    crowd = people(60)
    await brevo.deliver(*map(brevo.upsert, crowd))
    brevo.account.configure(import_seconds=4)
    writes = [brevo.upsert(person | {"first_name": "Changed"}, held=True) for person in crowd]
    await brevo.destination.write(writes)
    for _ in range(polls_before_the_block):
        await brevo.link.clock.sleep(1)
        await brevo.destination.resolve(writes[0].outcome.handle, writes)
    assert {write.outcome.state for write in writes} == {"pending"}

    # Another sync carries a no, which its source has taken back by the time that the import ends.
    await brevo.deliver(brevo.withdraw(crowd[0]["email"], held=True, stays=True))
    await brevo.resolve(writes, restarting)
    assert set(await brevo.deliver(*writes, brevo.upsert(crowd[0], held=True))) == {"delivered"}
    assert len(brevo.account.members(brevo.list_id, mailable_only=True)) == 60


@pytest.mark.parametrize("by_an_order", [False, True])
async def test_an_unblocking_that_is_noted_late_does_not_forget_the_next_block(brevo, by_an_order):
    brevo.account.add_contact(ANN, list_ids=[brevo.list_id])
    await brevo.deliver(brevo.withdraw(ANN, held=True))
    other, note = copy(brevo), brevo.memory.note

    async def block_again_first(notes):
        if any(each.event == "unblocked" for each in notes):
            del brevo.memory.note
            await brevo.link.clock.sleep(1)
            await other.deliver(other.withdraw(ANN, held=True, stays=True))
        await note(notes)

    brevo.memory.note = block_again_first
    if by_an_order:
        brevo.account.activate_ecommerce("USD")
        await brevo.publish(object="orders", fields={})
    await brevo.deliver(brevo.upsert(order(1, email=ANN) if by_an_order else {"email": ANN}))
    assert not brevo.account.contact(ANN)["mailable"]
    await other.deliver(other.upsert({"email": ANN}))
    assert brevo.account.contact(ANN)["mailable"]


async def test_an_unanswered_block_that_lands_just_after_an_unblocking_is_still_ours(brevo):
    brevo.account.add_contact(ANN, list_ids=[brevo.list_id])
    brevo.account.fault("status", match="PUT ", times=2)
    await brevo.deliver(brevo.withdraw(ANN, held=True))
    late = Block(key="late", address=ANN, channels=Channel.EMAIL, unlist=False)
    once_lifted(brevo, lambda: brevo.destination.apply([late]))
    for mailable in (False, True):
        assert await brevo.deliver(brevo.upsert({"email": ANN})) == ["delivered"]
        assert brevo.account.contact(ANN)["mailable"] is mailable


@pytest.mark.parametrize("lifted_by", ["us", "staff"])
async def test_a_block_that_is_only_remembered_costs_no_second_write(brevo, lifted_by):
    crowd = people(60)
    first = crowd[0]["email"]
    await brevo.deliver(*map(brevo.upsert, crowd))
    brevo.account.fault("status", match="PUT ", times=2)
    await brevo.deliver(brevo.withdraw(first, held=True))
    if lifted_by == "us":
        await brevo.deliver(brevo.upsert(crowd[0]))
    else:
        brevo.account.edit_contact(first, blocked=False)
    brevo.restart()
    brevo.account.clear_records()
    writes = [brevo.upsert(person | {"first_name": "Changed"}, held=True) for person in crowd]
    assert set(await brevo.deliver(*writes)) == {"delivered"}
    assert len(brevo.account.writes(api_only=True)) == 60
