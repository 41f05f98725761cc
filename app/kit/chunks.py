from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def chunked(items: Iterable[T], weigh: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Runs of items that weigh `most` at most. A heavier item goes alone."""
    chunk: list[T] = []
    total = 0
    for item in items:
        weight = weigh(item)
        if chunk and total + weight > most:
            yield chunk
            chunk, total = [], 0
        chunk.append(item)
        total += weight
    if chunk:
        yield chunk
