"""Each tenant's share of what a whole process has only so much of: processor time, memory, connections."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple
from uuid import UUID
from weakref import WeakValueDictionary

T = TypeVar("T")
Args = TypeVarTuple("Args")

# The workspace that this task works for. Set where a request is admitted and where a run is claimed.
tenant: ContextVar[UUID | None] = ContextVar("tenant", default=None)

_shares: WeakValueDictionary[tuple[UUID | None, str], asyncio.Semaphore] = WeakValueDictionary()
# Few, since they and the event loop take turns at the GIL. Not the default pool, which DNS look-ups need.
_threads = ThreadPoolExecutor(3, "heavy")
# The loop gives up the GIL at every system call, and waits this long to get it back from a busy thread.
# At Python's 5 ms, one such thread makes a request take a hundred times as long.
sys.setswitchinterval(0.0002)


def _semaphore(resource: str, size: int) -> asyncio.Semaphore:
    return _shares.setdefault((tenant.get(), resource), asyncio.Semaphore(size))


def share(resource: str, size: int) -> AbstractAsyncContextManager[None]:
    """Admits `size` of the tenant's tasks at once, in the order in which they came."""
    return nullcontext() if tenant.get() is None else _semaphore(resource, size)


async def off_loop(work: Callable[[*Args], T], *args: *Args) -> T:
    """Runs `work(*args)` in a thread, one piece at a time for each tenant.

    A single call into C, such as `json.loads`, keeps the GIL until it returns: give none more than
    about 8 MB. Cancelling does not stop the thread, and the tenant's next piece waits for it.
    """
    turn = _semaphore("thread", 1)
    await turn.acquire()
    running = asyncio.get_running_loop().run_in_executor(_threads, work, *args)
    running.add_done_callback(lambda _: turn.release())
    return await asyncio.shield(running)


class NoRoom(Exception):
    """The wait for room ran out."""


class Room:
    """Bounds the bytes held at once, for each owner and in all."""

    def __init__(self, each: int, total: int) -> None:
        self._each, self._total = each, total
        self._held: Counter[Hashable] = Counter()
        self._waiting: dict[asyncio.Event, tuple[Hashable, int]] = {}

    @asynccontextmanager
    async def hold(self, owner: Hashable, size: int, patience: float | None = None) -> AsyncIterator[None]:
        """Waits for room, at most `patience` seconds. What exceeds an owner's share takes all of it."""
        size, admitted = min(size, self._each), asyncio.Event()
        self._waiting[admitted] = owner, size
        try:
            self._admit()
            try:
                async with asyncio.timeout(patience):
                    await admitted.wait()
            except TimeoutError:
                raise NoRoom from None
            yield
        finally:
            if not self._waiting.pop(admitted, None):
                self._held -= Counter({owner: size})
            self._admit()

    def _admit(self) -> None:
        """Those who hold least go first, and one owner's tasks go in the order in which they came."""
        at_their_share = set()
        for admitted, (owner, size) in sorted(self._waiting.items(), key=lambda one: self._held[one[1][0]]):
            if owner in at_their_share or self._held[owner] + size > self._each:
                at_their_share.add(owner)
            elif self._held.total() + size > self._total:
                return
            else:
                self._held[owner] += size
                del self._waiting[admitted]
                admitted.set()
