"""Long computations share the event loop, so that other runs and the calls in flight are not held up."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.001
# Few enough that the costliest expressions cannot stretch a slice by much.
_BETWEEN_LOOKS = 16


async def in_slices(lazy: Iterator[T]) -> list[T]:
    done: list[T] = []
    pause_at = perf_counter() + _SLICE_SECONDS
    while some := list(islice(lazy, _BETWEEN_LOOKS)):
        done += some
        if perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = perf_counter() + _SLICE_SECONDS
    return done
