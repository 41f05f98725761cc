"""Which block holds each key of a file, in eight bytes a row. Worked out once and kept with the file."""

import asyncio
from array import array
from bisect import bisect_left
from hashlib import blake2b
from itertools import accumulate, pairwise

from app.connectors.csv.stored import Block, load
from app.connectors.csv.table import unmarked
from app.contract.store import Files, StoredFile

# An entry is 44 bits of a key's hash and 20 of a block's number. Its bucket is 12 more bits of it.
_BLOCK_BITS = 20
_BUCKETS = 4096


class KeyIndex:
    def __init__(self, data: bytes) -> None:
        numbers = memoryview(data).cast("Q")
        self._starts = numbers[: _BUCKETS + 1]
        end = _BUCKETS + 1 + self._starts[-1]
        self._entries = numbers[_BUCKETS + 1 : end]
        self.blocks_with_repeats = set(numbers[end:])

    def blocks_of(self, key: str) -> list[int]:
        """The blocks of its first two rows."""
        bucket, mark = _hash(key)
        end = self._starts[bucket + 1]
        first = bisect_left(self._entries, mark << _BLOCK_BITS, self._starts[bucket], end)
        found = (divmod(entry, 1 << _BLOCK_BITS) for entry in self._entries[first : min(first + 2, end)])
        return [block for its_mark, block in found if its_mark == mark]


async def key_index(files: Files, file: StoredFile, column: int) -> KeyIndex:
    data = await files.recall(file.id, f"keys/{column}")
    if data is None:
        buckets = [array("Q") for _ in range(_BUCKETS)]
        for number in range(file.blocks):
            await asyncio.to_thread(_add, buckets, await load(files, file, number), column, number)
        data = await asyncio.to_thread(_pack, buckets)
        await files.remember(file.id, f"keys/{column}", data)
    return KeyIndex(data)


def _hash(key: str) -> tuple[int, int]:
    digest = int.from_bytes(blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest())
    return digest % _BUCKETS, digest >> _BLOCK_BITS


def _add(buckets: "list[array[int]]", block: Block, column: int, number: int) -> None:
    for row in block.rows:
        if key := unmarked(row[column]):
            bucket, mark = _hash(key)
            buckets[bucket].append(mark << _BLOCK_BITS | number)


def _pack(buckets: "list[array[int]]") -> bytes:
    numbers = array("Q", accumulate(map(len, buckets), initial=0))
    repeats: set[int] = set()
    for bucket in buckets:
        entries = sorted(bucket)
        del bucket[:]
        numbers.extend(entries)
        for pair in pairwise(entries):
            if pair[0] >> _BLOCK_BITS == pair[1] >> _BLOCK_BITS:
                repeats.update(entry % (1 << _BLOCK_BITS) for entry in pair)
    numbers.extend(repeats)
    return numbers.tobytes()
