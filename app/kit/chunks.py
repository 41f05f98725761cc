from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def chunked(
    items: Iterable[T], weigh: Callable[[T], int], most: int, count: int | None = None
) -> Iterator[list[T]]:
    """Runs of up to `count` items that weigh `most` at most. A heavier item goes alone."""
    chunk: list[T] = []
    total = 0
    for item in items:
        weight = weigh(item)
        if chunk and (len(chunk) == count or total + weight > most):
            yield chunk
            chunk, total = [], 0
        chunk.append(item)
        total += weight
    if chunk:
        yield chunk
