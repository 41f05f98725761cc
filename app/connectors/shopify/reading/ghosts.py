"""Telling a record that a page dropped from a deleted one that Shopify's index still counts.

Both leave a read one short of its count. Counts can be narrowed by id, which leads to the record's id,
and asking for that id tells whether it exists.
"""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from app.connectors.shopify.reading.search import Search, Span
from app.connectors.shopify.streams.table import short_id

MAX_TRACED = 100
# A count costs a point, so few ways and more rounds are the cheapest.
_WAYS = 4
_COUNTS_A_REQUEST = 64
_ID_LIMIT = 2**63


@dataclass(frozen=True, slots=True)
class Traced:
    # Counted, not read, and still there.
    unread: set[str]
    # False where there were too many to trace, and these come from an even sample.
    whole: bool


async def trace(search: Search, span: Span, read: Collection[str]) -> Traced | None:
    """The records that `span` counts and that were not read. None if counts cannot be narrowed by id."""
    if not all(id.isdecimal() for id in read):
        return None
    known = sorted(map(int, read))
    everything = [range(1, _ID_LIMIT)]
    suspects, whole = everything, True
    while wide := [ids for ids in suspects if len(ids) > 1]:
        parts = [part for ids in wide for part in _divide(ids, _within(known, ids))]
        counts = []
        for start in range(0, len(parts), _COUNTS_A_REQUEST):
            counts += await search.counts_by_id(span, parts[start : start + _COUNTS_A_REQUEST])
        if suspects == everything and known and not any(counts):
            return None
        over = [part for part, n in zip(parts, counts, strict=True) if n > len(_within(known, part))]
        suspects = sorted([ids for ids in suspects if len(ids) == 1] + over, key=lambda ids: ids.start)
        if len(suspects) > MAX_TRACED:
            suspects, whole = [suspects[n * len(suspects) // MAX_TRACED] for n in range(MAX_TRACED)], False
    found = await search.by_id([str(ids.start) for ids in suspects])
    return Traced({short_id(node["id"]) for node in found}, whole)


def _within(known: list[int], ids: range) -> list[int]:
    return known[bisect_left(known, ids.start) : bisect_left(known, ids.stop)]


def _divide(ids: range, known: list[int]) -> list[range]:
    """Around the ids that were read, while there are any, so that an edit to one hides nothing."""
    if known:
        cuts = {cut for id in known[:: len(known) // _WAYS + 1] for cut in (id, id + 1)}
    else:
        cuts = {ids.start + len(ids) * step // _WAYS for step in range(_WAYS)}
    return [range(*pair) for pair in pairwise(sorted({ids.start, *cuts, ids.stop}))]
