"""Work on many records, done on the event loop a millisecond or two at a time.

It costs less than a thread. Work that cannot pause between items uses `core.shares.off_loop` instead.
"""

import asyncio
from collections.abc import Iterator
from time import perf_counter, thread_time
from typing import TypeVar

from app.core.shares import share

T = TypeVar("T")

_SLICE_SECONDS = 0.0015
# A statement or a request takes many turns of the loop, and should not wait a slice for each.
_TURNS = 12
# Only one costly record stretches a slice this far.
_OVERRUN_SECONDS = 0.02
_REST_TIMES, _LONGEST_REST_SECONDS = 3, 5


async def in_slices(lazy: Iterator[T]) -> list[T]:
    """`list(lazy)`, with pauses. A tenant runs one slice at a time, and pauses longer after a long one."""
    done: list[T] = []
    keep, turn = done.append, share("computing", 1)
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


async def pause() -> None:
    """Lets the loop do all else that is ready."""
    for _ in range(_TURNS):
        await asyncio.sleep(0)
