"""Syncs of one list write the same person at the same moment, as they do after one webhook."""

import asyncio
import os
import random
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import pytest

from app.contract import IN_DOUBT, Wait
from app.engine.run.writing import deliver, in_flight
from app.kit.audience.destination import Audience
from app.worker import Worker
from tests.support.audiences import AUDIENCES
from tests.support.ghost import ghost_server as ghost_server
from tests.support.scenes import blocked, from_csv, mailable, succeeds, upload
from tests.support.shops import settled, until

HISTORIES = int(os.environ.get("CONSENT_HISTORIES", "3"))
HOUR = 3600
ANN, BOB = "ann@example.com", "bob@example.com"
DEPARTURES = ["deleted", "filtered out", "moved", "moved and unsubscribed"]
# The real steps, whatever a test puts in their place.
RESERVE, WRITE = deliver.reserve, Audience.write


class Gate:
    """Stops the first call that comes to it, until the test opens it."""

    def __init__(self):
        self.reached = self.open = False

    async def stop_first(self):
        """Returns whether this call was the first."""
        if self.reached:
            return False
        self.reached = True
        await until(lambda: self.open)
        return True

    def before(self, real):
        async def step(*arguments):
            await self.stop_first()
            await real(*arguments)

        return step

    def after(self, real):
        async def step(*arguments):
            await real(*arguments)
            await self.stop_first()

        return step


@asynccontextmanager
async def sweep_stopped_at(stack, sync, gate):
    """The sweep waits at the gate while the block runs, and then goes on until its attempt ends."""
    run, worker = await stack.start(sync, "sweep"), Worker(stack.rt)

    async def attempt_has_ended():
        return (await stack.get(f"/runs/{run['id']}"))["status"] != "running"

    try:
        await worker.claim()
        await until(lambda: gate.reached)
        yield worker
        gate.open = True
        await until(attempt_has_ended)
    finally:
        await worker.close()


async def sweep_together(stack, syncs):
    runs = [await stack.start(sync, "sweep") for sync in syncs]
    await settled(stack)
    for run in runs:
        assert (await stack.get(f"/runs/{run['id']}"))["status"] == "succeeded"


async def sweep_in_step(stack, syncs, monkeypatch, name):
    """Both sweeps come to that step of their batch before either takes it."""
    real, came = getattr(deliver, name), []

    async def step(ctx, batch):
        came.append(ctx.run.sync_id)
        await until(lambda: len(came) > 1)
        await real(ctx, batch)

    monkeypatch.setattr(deliver, name, step)
    await sweep_together(stack, syncs)
    assert came[0] != came[1]


async def repairs(stack, sync):
    return [repair["cause"] for repair in await stack.every(f"/syncs/{sync['id']}/repairs")]


@pytest.fixture(params=AUDIENCES)
async def pair(stack, request):
    """Each sync takes the people with its tag. One person has both, and so has a bystander."""
    async with AUDIENCES[request.param](stack, request) as audience:
        person, bystander, moved = map(audience.address, range(3))
        id = stack.shop.add_customer(email=person, tags=["a", "b"])
        stack.shop.add_customer(email=bystander, tags=["a", "b"])
        destination = await audience.destination(0)
        syncs = [await stack.published(destination=destination, filter=f"'{tag}' in tags") for tag in "ab"]
        for sync in syncs:
            await succeeds(stack, sync)

        async def listed():
            return await audience.listed(0) - {bystander}

        assert await listed() == {person}
        yield SimpleNamespace(
            audience=audience, id=id, person=person, moved=moved, syncs=syncs, listed=listed
        )


def depart(stack, pair, how):
    """Returns who should be listed afterwards."""
    if how == "deleted":
        stack.shop.delete_customer(pair.id)
    elif how == "filtered out":
        stack.shop.update_customer(pair.id, tags=[])
    else:
        state = "SUBSCRIBED" if how == "moved" else "UNSUBSCRIBED"
        stack.shop.update_customer(pair.id, email=pair.moved, email_state=state)
    return {pair.moved} if how == "moved" else set()


async def hand_over(stack, pair):
    """The person is the first sync's alone, and has just become the second's."""
    stack.shop.update_customer(pair.id, tags=["a"])
    await succeeds(stack, pair.syncs[1], "sweep")
    stack.shop.update_customer(pair.id, tags=["b"])
    return pair.syncs


@pytest.mark.parametrize("how", DEPARTURES)
async def test_an_address_that_both_leave_at_once_is_taken_off_the_list(stack, pair, monkeypatch, how):
    expected = depart(stack, pair, how)
    await sweep_in_step(stack, pair.syncs, monkeypatch, "reserve")
    assert await pair.listed() == expected


@pytest.mark.parametrize("lists", ["one list", "two lists"])
async def test_the_old_address_of_one_who_moved_and_said_no_to_both_is_blocked(stack, monkeypatch, lists):
    id = stack.shop.add_customer(email=ANN)
    second = stack.list_id if lists == "one list" else stack.brevo.create_list("Second")
    syncs = [await stack.published(destination={"list_id": each}) for each in (stack.list_id, second)]
    for sync in syncs:
        await succeeds(stack, sync)
    stack.shop.update_customer(id, email=BOB, email_state="UNSUBSCRIBED")
    await sweep_in_step(stack, syncs, monkeypatch, "reserve")
    assert ANN in blocked(stack)


async def test_an_address_that_one_keeps_stays_while_both_write_at_once(stack, pair, monkeypatch):
    stack.shop.update_customer(pair.id, tags=["b"], first_name="Edited")
    await sweep_in_step(stack, pair.syncs, monkeypatch, "deliver")
    assert (await pair.listed(), await repairs(stack, pair.syncs[1])) == ({pair.person}, [])


@pytest.mark.parametrize("how", DEPARTURES)
async def test_a_run_that_dies_after_the_other_left_it_the_address_still_takes_it_off(
    stack, pair, monkeypatch, how
):
    """It decides first, reserves last, and dies before it can look again."""
    dying, other = pair.syncs
    expected, deciding, reserved = depart(stack, pair, how), Gate(), Gate()

    async def reserve(ctx, batch):
        first = await deciding.stop_first()
        await RESERVE(ctx, batch)
        if first:
            await reserved.stop_first()

    async def settle_nothing(*_, **__):
        return False

    monkeypatch.setattr(deliver, "reserve", reserve)
    async with sweep_stopped_at(stack, dying, deciding) as worker:
        await succeeds(stack, other, "sweep")
        assert pair.person in await pair.listed()
        deciding.open = True
        await until(lambda: reserved.reached)
        await stack.advance(901)
        await Worker(stack.rt).reap()
        with monkeypatch.context() as dead:
            dead.setattr(in_flight, "settle", settle_nothing)
            await worker.close()
    await settled(stack)
    assert await pair.listed() == expected


async def test_an_address_comes_back_whose_other_removal_was_never_sent(stack, pair, monkeypatch):
    gate = Gate()

    async def write(self, writes):
        if await gate.stop_first():
            raise Wait(600, "Rate limit.")
        await WRITE(self, writes)

    monkeypatch.setattr(Audience, "write", write)
    depart(stack, pair, "filtered out")
    async with sweep_stopped_at(stack, pair.syncs[1], gate):
        await succeeds(stack, pair.syncs[0], "sweep")
    assert await pair.listed() == set()
    stack.shop.update_customer(pair.id, tags=["b"])
    await settled(stack)
    assert await pair.listed() == {pair.person}


async def test_a_yes_in_a_batch_that_frees_an_address_answers_no_newer_no(stack, monkeypatch):
    ann, bob = (stack.shop.add_customer(email=each, tags=["in"]) for each in (ANN, BOB))
    slow, other = syncs = [await stack.published(filter="'in' in tags") for _ in range(2)]
    await sweep_together(stack, syncs)
    stack.shop.update_customer(ann, email_state="UNSUBSCRIBED")
    await sweep_together(stack, syncs)
    await stack.advance(2 * HOUR)
    stack.shop.update_customer(ann, email_state="SUBSCRIBED")
    stack.shop.update_customer(bob, tags=[])
    gate = Gate()
    monkeypatch.setattr(deliver, "reserve", gate.before(RESERVE))
    async with sweep_stopped_at(stack, slow, gate):
        stack.shop.update_customer(ann, email_state="UNSUBSCRIBED")
        await succeeds(stack, other, "sweep")
    await settled(stack)
    assert mailable(stack) == set()


@pytest.mark.parametrize("removal", ["answered", "unanswered"])
async def test_a_removal_that_lands_after_the_other_listed_the_person_is_made_good(
    stack, pair, monkeypatch, removal
):
    leaver, taker = await hand_over(stack, pair)
    gate, removals = Gate(), count()

    async def write(self, writes):
        number = next(removals) if writes[0].op == "remove" else None
        if number == 1:
            raise Wait(600, "Rate limit.")
        await gate.before(WRITE)(self, writes)
        if number == 0 and removal == "unanswered":
            writes[0].outcome = IN_DOUBT

    monkeypatch.setattr(Audience, "write", write)
    async with sweep_stopped_at(stack, leaver, gate):
        await succeeds(stack, taker, "sweep")
    await settled(stack)
    assert (await pair.listed(), await repairs(stack, taker)) == ({pair.person}, ["overtaken"])


async def test_a_removal_is_made_good_before_the_others_write_is_settled(stack, pair, monkeypatch):
    leaver, taker = await hand_over(stack, pair)
    written = Gate()
    monkeypatch.setattr(Audience, "write", written.after(WRITE))
    async with sweep_stopped_at(stack, taker, written):
        await succeeds(stack, leaver, "sweep")
        assert await pair.listed() == set()
    await settled(stack)
    assert (await pair.listed(), await repairs(stack, taker)) == ({pair.person}, ["overtaken"])


async def test_making_a_removal_good_undoes_no_opt_out(stack, pair, monkeypatch):
    leaver, taker = await hand_over(stack, pair)
    gate, real = Gate(), Audience._decide

    async def decide(self, writes):
        decided = await real(self, writes)
        await gate.stop_first()
        return decided

    monkeypatch.setattr(Audience, "_decide", decide)
    async with sweep_stopped_at(stack, leaver, gate):
        await succeeds(stack, taker, "sweep")
        assert await pair.audience.opt_out(pair.person)
    await settled(stack)
    assert await repairs(stack, taker) == ["overtaken"]
    assert pair.person not in await pair.audience.mailable()


async def test_making_a_removal_good_undoes_no_no_that_only_unlists(stack, monkeypatch):
    """A removal is slow to settle. Meanwhile one sync lists the person, and another's no takes them off."""
    id, unlist = stack.shop.add_customer(email=ANN, tags=["a"]), {"on_withdraw": "unlist"}
    leaver, taker = [await stack.published(destination=unlist, filter=f"'{tag}' in tags") for tag in "ab"]
    source = await from_csv(stack, f"email,ok\n{BOB},true\n", key="email")
    file = await stack.published(source=source, destination=unlist, consent="ok", mapping={"email": "email"})
    await sweep_together(stack, [leaver, taker, file])
    stack.shop.update_customer(id, tags=["b"])
    gate = Gate()
    monkeypatch.setattr(Audience, "write", gate.after(WRITE))
    async with sweep_stopped_at(stack, leaver, gate):
        await succeeds(stack, taker, "sweep")
        for ok in ("true", "false"):
            await upload(stack, source, f"email,ok\n{BOB},true\n{ANN},{ok}\n")
            await succeeds(stack, file)
    await settled(stack)
    assert mailable(stack) == {BOB}


@pytest.mark.parametrize("seed", range(HISTORIES))
@pytest.mark.parametrize("kind", ["brevo", "klaviyo"])
async def test_the_list_holds_whom_any_sync_wants_however_their_writes_interleave(
    stack, request, monkeypatch, kind, seed
):
    draw, delays, numbers = random.Random(seed), random.Random(seed), count()

    def dawdling(real):
        async def step(*arguments):
            await asyncio.sleep(delays.choice([0, 0.01, 0.04]))
            await real(*arguments)
            await asyncio.sleep(delays.choice([0, 0.01, 0.04]))

        return step

    monkeypatch.setattr(deliver, "reserve", dawdling(RESERVE))
    monkeypatch.setattr(Audience, "write", dawdling(WRITE))
    async with AUDIENCES[kind](stack, request) as audience:
        changes = [
            lambda: {"tags": draw.sample("abc", draw.randint(0, 3))},
            lambda: {"email": audience.address(next(numbers))},
            lambda: {"email_state": draw.choice(["SUBSCRIBED", "UNSUBSCRIBED"])},
        ]
        ids = [stack.shop.add_customer(**changes[0]() | changes[1]()) for _ in range(8)]
        destination = await audience.destination(0)
        syncs = [await stack.published(destination=destination, filter=f"'{tag}' in tags") for tag in "abc"]
        for _ in range(5):
            await sweep_together(stack, syncs)
            wanted = [each for each in stack.shop.customers() if each["tags"]]
            assert await audience.listed(0) == {
                e["email"] for e in wanted if e["email_state"] == "SUBSCRIBED"
            }
            await stack.advance(2 * HOUR)
            for id in ids:
                for change in draw.choices(changes, [3, 1, 1], k=draw.randint(0, 2)):
                    stack.shop.update_customer(id, **change())
