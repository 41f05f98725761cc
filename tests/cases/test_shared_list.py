"""Two syncs keep one list, and write the same person at the same moment, as after one webhook."""

import asyncio
import os
import random
from itertools import count
from types import SimpleNamespace

import pytest

from app.engine.run.writing import deliver
from app.kit.audience.destination import Audience
from app.worker import Worker
from tests.support.audiences import AUDIENCES
from tests.support.ghost import ghost_server as ghost_server
from tests.support.scenes import succeeds
from tests.support.shops import settled, until

HISTORIES = int(os.environ.get("CONSENT_HISTORIES", "3"))
HOUR = 3600
# The vendor's own `write`, whatever a test puts in its place.
WRITE = Audience.write


@pytest.fixture(params=AUDIENCES)
async def pair(stack, request):
    """Each sync takes the people with its tag. One person has both, and a bystander keeps the shop alive."""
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
        yield SimpleNamespace(id=id, person=person, moved=moved, syncs=syncs, listed=listed)


async def sweep_together(stack, syncs):
    runs = [await stack.start(sync, "sweep") for sync in syncs]
    await settled(stack)
    assert [(await stack.get(f"/runs/{run['id']}"))["status"] for run in runs] == ["succeeded"] * len(runs)


def in_step(monkeypatch, name):
    """The first two calls of that step of a batch both begin before either is made."""
    real, arrived = getattr(deliver, name), []

    async def step(*arguments):
        arrived.append(True)
        await until(lambda: len(arrived) > 1, seconds=30)
        await real(*arguments)

    monkeypatch.setattr(deliver, name, step)


DEPARTURES = {
    "deleted": None,
    "filtered out": {"tags": []},
    "moved": {"email": True},
    "moved and unsubscribed": {"email": True, "email_state": "UNSUBSCRIBED"},
}


def depart(stack, pair, how):
    """Returns who should be listed afterwards."""
    if (changes := DEPARTURES[how]) is None:
        stack.shop.delete_customer(pair.id)
    else:
        stack.shop.update_customer(pair.id, **changes | ({"email": pair.moved} if "email" in changes else {}))
    return {pair.moved} if how == "moved" else set()


@pytest.mark.parametrize("how", DEPARTURES)
async def test_an_address_that_both_leave_at_once_is_taken_off_the_list(stack, pair, monkeypatch, how):
    expected = depart(stack, pair, how)
    in_step(monkeypatch, "reserve")
    await sweep_together(stack, pair.syncs)
    assert await pair.listed() == expected


async def test_an_address_that_one_keeps_stays_while_both_write_at_once(stack, pair, monkeypatch):
    stack.shop.update_customer(pair.id, tags=["b"], first_name="Edited")
    in_step(monkeypatch, "deliver")
    await sweep_together(stack, pair.syncs)
    assert await pair.listed() == {pair.person}
    assert not (await stack.get(f"/syncs/{pair.syncs[1]['id']}/repairs"))["items"]


@pytest.mark.parametrize("arrival", ["settled", "in flight"])
async def test_a_person_who_passes_from_one_sync_to_the_other_ends_on_the_list(
    stack, pair, monkeypatch, arrival
):
    """The removal is decided before the other's write, and lands after it."""
    leaver, taker = pair.syncs
    stack.shop.update_customer(pair.id, tags=["a"])
    await succeeds(stack, taker, "sweep")
    stack.shop.update_customer(pair.id, tags=["b"])
    decided, written = asyncio.Event(), asyncio.Event()

    async def has_ended(sync):
        return not (await stack.sync(sync))["current_run"]

    async def write(self, writes):
        if writes[0].op == "remove":
            decided.set()
            await (until(lambda: has_ended(taker)) if arrival == "settled" else written.wait())
            await WRITE(self, writes)
        else:
            await decided.wait()
            await WRITE(self, writes)
            written.set()
            await until(lambda: arrival == "settled" or has_ended(leaver))

    monkeypatch.setattr(Audience, "write", write)
    await sweep_together(stack, pair.syncs)
    assert await pair.listed() == {pair.person}
    repairs = (await stack.get(f"/syncs/{taker['id']}/repairs"))["items"]
    assert [repair["cause"] for repair in repairs] == ["overtaken"]


@pytest.mark.parametrize("how", DEPARTURES)
async def test_a_run_that_dies_after_the_other_spared_the_address_still_takes_it_off(
    stack, pair, monkeypatch, how
):
    """It decides first, reserves last, and dies before it can look again."""
    dying, other = pair.syncs
    expected = depart(stack, pair, how)
    decided, others_done, reserved = asyncio.Event(), asyncio.Event(), asyncio.Event()
    real = deliver.reserve

    async def reserve(ctx, batch):
        if decided.is_set():
            return await real(ctx, batch)
        decided.set()
        await others_done.wait()
        await real(ctx, batch)
        reserved.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(deliver, "reserve", reserve)
    await stack.start(dying, "sweep")
    worker = Worker(stack.rt)
    await worker.claim()
    await decided.wait()
    await succeeds(stack, other, "sweep")
    assert pair.person in await pair.listed()
    others_done.set()
    await reserved.wait()
    await stack.advance(901)
    await Worker(stack.rt).reap()
    await worker.close()
    await settled(stack)
    assert await pair.listed() == expected


@pytest.mark.parametrize("seed", range(HISTORIES))
@pytest.mark.parametrize("kind", ["brevo", "klaviyo"])
async def test_the_list_holds_whom_any_sync_wants_however_their_writes_interleave(
    stack, request, monkeypatch, kind, seed
):
    draw, numbers = random.Random(seed), count()

    def dawdling(real):
        async def step(*arguments):
            await asyncio.sleep(draw.choice([0, 0.01, 0.04]))
            await real(*arguments)
            await asyncio.sleep(draw.choice([0, 0.01, 0.04]))

        return step

    monkeypatch.setattr(deliver, "reserve", dawdling(deliver.reserve))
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
            people = stack.shop.customers()
            wanted = {
                each["email"] for each in people if each["tags"] and each["email_state"] == "SUBSCRIBED"
            }
            assert await audience.listed(0) == wanted
            await stack.advance(2 * HOUR)
            for id in ids:
                for change in draw.choices(changes, [3, 1, 1], k=draw.randint(0, 2)):
                    stack.shop.update_customer(id, **change())
