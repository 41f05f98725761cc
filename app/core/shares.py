"""Each tenant's share of what a whole process has only so much of: processor time, memory, connections."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import TypeVar, TypeVarTuple
from uuid import UUID
from weakref import WeakValueDictionary

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SLICE_SECONDS = 0.0015
# A statement or a request takes many turns of the loop, and should not wait a slice for each.
_TURNS = 12
# Only one costly record stretches a slice this far.
_OVERRUN_SECONDS = 0.02
_REST_TIMES, _LONGEST_REST_SECONDS = 3, 5

_lines: WeakValueDictionary[tuple[UUID | None, str], asyncio.Semaphore] = WeakValueDictionary()
# Few, since they and the event loop take turns at the GIL. Not the default pool, which DNS look-ups need.
_threads = ThreadPoolExecutor(3, "heavy")
# The loop gives up the GIL at every system call, and waits this long to get it back from a busy thread.
# At Python's 5 ms, one such thread makes a request take a hundred times as long.
sys.setswitchinterval(0.0002)


@dataclass(frozen=True, slots=True)
class Share:
    """Only a name: all that have the same `owner`, usually a workspace, wait in the same lines."""

    owner: UUID | None

    def turn(self, resource: str, size: int) -> AbstractAsyncContextManager[None]:
        """Admits `size` of the tenant's tasks at once, in the order in which they came."""
        return nullcontext() if self.owner is None else self._line(resource, size)

    async def in_slices(self, lazy: Iterator[T]) -> list[T]:
        """`list(lazy)` on the event loop, a millisecond or two at a time. It costs less than a thread.

        A tenant runs one slice at a time, and pauses longer after a long one.
        """
        done: list[T] = []
        keep, turn = done.append, self.turn("computing", 1)
        more = True
        while more:
            async with turn:
                began, pause_at, more = thread_time(), perf_counter() + _SLICE_SECONDS, False
                for item in lazy:
                    keep(item)
                    if more := perf_counter() > pause_at:
                        break
                if more and thread_time() - began > _OVERRUN_SECONDS:
                    took = perf_counter() - pause_at + _SLICE_SECONDS
                    await asyncio.sleep(min(_REST_TIMES * took, _LONGEST_REST_SECONDS))
                elif more:
                    await pause()
        return done

    async def off_loop(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """For work that cannot pause: runs `work(*args)` in a thread, one piece at a time for each tenant.

        A single call into C, such as `json.loads`, keeps the GIL until it returns: give none more than
        about 8 MB. Cancelling does not stop the thread, and the tenant's next piece waits for it.
        """
        turn = self._line("thread", 1)
        await turn.acquire()
        running = asyncio.get_running_loop().run_in_executor(_threads, work, *args)
        running.add_done_callback(lambda _: turn.release())
        return await asyncio.shield(running)

    def _line(self, resource: str, size: int) -> asyncio.Semaphore:
        return _lines.setdefault((self.owner, resource), asyncio.Semaphore(size))


# For the service's own work, which waits for no `turn`.
OPERATOR_SHARE = Share(None)


async def pause() -> None:
    """Lets the loop do all else that is ready."""
    for _ in range(_TURNS):
        await asyncio.sleep(0)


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
