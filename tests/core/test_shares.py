import asyncio
import random
import threading
from collections import Counter
from uuid import uuid4

import pytest

from app.core.shares import NoRoom, Room, Share


async def as_tenant(workspace_id, work):
    return await Share(workspace_id).off_loop(work)


async def test_a_tenant_has_one_thread_however_much_it_asks_and_cancels():
    busy, go, began = uuid4(), threading.Event(), []

    def heavy():
        began.append(1)
        go.wait(30)

    flood = [asyncio.create_task(as_tenant(busy, heavy)) for _ in range(20)]
    try:
        for task in flood[:10]:
            assert await asyncio.create_task(as_tenant(uuid4(), lambda: "served")) == "served"
            task.cancel()
        assert len(began) == 1
    finally:
        go.set()
    await asyncio.gather(*flood[10:])
    assert len(began) == 11


async def test_a_full_share_holds_up_its_owner_alone():
    room = Room(each=10, total=25)
    async with room.hold("a", 1000):
        with pytest.raises(NoRoom):
            async with room.hold("a", 1, patience=0):
                pass
        async with room.hold("b", 10, patience=0):
            with pytest.raises(NoRoom):
                async with room.hold("c", 6, patience=0):
                    pass
    async with room.hold("a", 10, patience=0):
        pass


@pytest.mark.parametrize("seed", range(5))
async def test_room_is_never_exceeded_and_never_lost(seed):
    chance, room, held = random.Random(seed), Room(each=10, total=20), Counter()

    async def use(owner, size):
        async with room.hold(owner, size):
            held[owner] += size
            try:
                assert held[owner] <= 10
                assert held.total() <= 20
                for _ in range(chance.randrange(4)):
                    await asyncio.sleep(0)
            finally:
                held[owner] -= size

    tasks = [asyncio.create_task(use(chance.choice("abcd"), chance.randint(1, 10))) for _ in range(100)]
    for task in chance.sample(tasks, 40):
        await asyncio.sleep(0)
        task.cancel()
    assert not [
        one for one in await asyncio.gather(*tasks, return_exceptions=True) if isinstance(one, Exception)
    ]
    async with room.hold("a", 10, patience=0), room.hold("b", 10, patience=0):
        pass
