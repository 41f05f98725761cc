from array import array
from bisect import bisect_left
from collections import defaultdict

_BUCKETS = 4096


class Hashes:
    """A set of hashes in eight bytes each, for a list of millions. Add them all before asking."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))

    def add(self, value: int) -> None:
        self._buckets[value % _BUCKETS].append(value)

    def sort(self) -> None:
        for number, bucket in self._buckets.items():
            self._buckets[number] = array("q", sorted(bucket))

    def __contains__(self, value: int) -> bool:
        bucket = self._buckets[value % _BUCKETS]
        place = bisect_left(bucket, value)
        return place < len(bucket) and bucket[place] == value
