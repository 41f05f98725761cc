"""Which block holds each key of a file, in eight bytes a row. Worked out once and kept with the file."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate, pairwise

from app.connectors.csv.stored import Block, load
from app.connectors.csv.table import unmarked
from app.contract.store import Files, StoredFile

# An entry is 44 bits of a key's hash and 20 of a block's number. Its bucket is 12 more bits of it.
_BLOCK_BITS = 20
_BUCKETS = 4096
# Bounds on the rows that are kept for one key, and on the memory for all of them.
_MAX_SHARERS = 20
_SHARED_LENGTH, _CELL_COST = 64 * 1024 * 1024, 60


class KeyIndex:
    def __init__(self, data: bytes) -> None:
        numbers = memoryview(data).cast("Q")
        self._starts = numbers[: _BUCKETS + 1]
        end = _BUCKETS + 1 + self._starts[-1]
        self._entries = numbers[_BUCKETS + 1 : end]
        self.blocks_with_repeats = set(numbers[end:])

    def blocks_of(self, key: str) -> set[int]:
        return {entry % (1 << _BLOCK_BITS) for entry in self._entries_of(key)}

    def is_repeated(self, key: str) -> bool:
        return len(self._entries_of(key)) > 1

    def _entries_of(self, key: str) -> Sequence[int]:
        bucket, mark = _hash(key)
        first, end = (
            bisect_left(self._entries, bound << _BLOCK_BITS, self._starts[bucket], self._starts[bucket + 1])
            for bound in (mark, mark + 1)
        )
        return self._entries[first:end]


@dataclass(slots=True)
class Sharers:
    """The rows that have one key."""

    # How many rows spell the key in each way.
    spellings: Counter[str] = field(default_factory=Counter)
    # Their used cells, without repeats. An empty last entry stands for rows that did not fit.
    rows: list[tuple[str, ...]] = field(default_factory=list)


def folded(key: str) -> str:
    """An address is the same in any letter case. Other keys may differ in nothing else."""
    return key.lower() if "@" in key else key


async def shared_keys(
    files: Files,
    file: StoredFile,
    index: KeyIndex,
    column: int,
    places: Sequence[int],
    numbers: Iterable[int],
) -> dict[str, Sharers]:
    """The keys in these blocks that several rows have, with each row's cells at `places`."""
    shared: dict[str, Sharers] = {}
    holders: set[int] = set()
    room = _SHARED_LENGTH

    def find(block: Block) -> None:
        for key in {folded(unmarked(row[column])) for row in block.rows}.difference(shared):
            if index.is_repeated(key):
                shared[key] = Sharers()
                holders.update(index.blocks_of(key))

    def collect(block: Block) -> None:
        nonlocal room
        for row in block.rows:
            if sharers := shared.get(folded(key := unmarked(row[column]))):
                sharers.spellings[key] += 1
                used = tuple(row[at] for at in places)
                if used not in sharers.rows and () not in sharers.rows:
                    room -= sum(map(len, used)) + _CELL_COST * len(used)
                    sharers.rows.append(used if room > 0 and len(sharers.rows) < _MAX_SHARERS else ())

    for number in index.blocks_with_repeats.intersection(numbers):
        await files.share.off_loop(find, await load(files, file, number))
    for number in sorted(holders):
        await files.share.off_loop(collect, await load(files, file, number))
    return shared


async def key_index(files: Files, file: StoredFile, column: int) -> KeyIndex:
    data = await files.recall(file.id, f"folded keys/{column}")
    if data is None:
        buckets = [array("Q") for _ in range(_BUCKETS)]
        for number in range(file.blocks):
            await files.share.off_loop(_add, buckets, await load(files, file, number), column, number)
        data = await files.share.off_loop(_pack, buckets)
        await files.remember(file.id, f"folded keys/{column}", data)
    return KeyIndex(data)


def _hash(key: str) -> tuple[int, int]:
    digest = int.from_bytes(blake2b(folded(key).encode(errors="surrogatepass"), digest_size=8).digest())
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
