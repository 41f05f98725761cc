"""Telling a record that a page dropped from a deleted one that Shopify's index still counts.

Both leave a read one short of its count. Counts can be narrowed by id, which leads to the record's id,
and asking for that id tells whether it exists.
"""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from app.connectors.shopify import errors
from app.connectors.shopify.reading.search import Search, Span
from app.connectors.shopify.streams.table import short_id

MAX_TRACED = 100
_WAYS = 4
_ALL_IDS = range(1, 2**63)


@dataclass(frozen=True, slots=True)
class Traced:
    # Counted, not read, and still there.
    unread: set[str]
    # False where there were too many to trace, and these come from an even sample.
    whole: bool


class _NotNarrowed(Exception):
    """Counts by id found none of the records that were read."""


async def trace(search: Search, span: Span, read: Collection[str]) -> Traced | None:
    """The records that `span` counts and that were not read. None if counts cannot be narrowed by id."""
    if not all(id.isdecimal() for id in read):
        return None
    try:
        ids, whole = await _unread_ids(search, span, sorted(map(int, read)))
    except (errors.FilterIgnored, _NotNarrowed):
        return None
    return Traced({short_id(node["id"]) for node in await search.by_id(ids)}, whole)


async def _unread_ids(search: Search, span: Span, known: list[int]) -> tuple[list[str], bool]:
    # Each range of ids, and by how many its count exceeds the ids that were read in it.
    suspects, whole = {_ALL_IDS: 1}, True
    while wide := [ids for ids in suspects if len(ids) > 1]:
        # Counts are dear. Where no id was read, one half's count tells the other's.
        halved = [ids for ids in wide if ids != _ALL_IDS and not _within(known, ids)]
        parts = [ids[: len(ids) // 2] for ids in halved]
        parts += [part for ids in wide if ids not in halved for part in _divide(ids, _within(known, ids))]
        counts = dict(zip(parts, await search.counts_by_id(span, parts), strict=True))
        if _ALL_IDS in suspects and known and not any(counts.values()):
            raise _NotNarrowed
        over = {ids: extra for ids, extra in suspects.items() if len(ids) == 1}
        over |= {part: count - len(_within(known, part)) for part, count in counts.items()}
        over |= {ids[len(ids) // 2 :]: suspects[ids] - counts[ids[: len(ids) // 2]] for ids in halved}
        kept = sorted((ids for ids, extra in over.items() if extra > 0), key=lambda ids: ids.start)
        if len(kept) > MAX_TRACED:
            kept, whole = [kept[n * len(kept) // MAX_TRACED] for n in range(MAX_TRACED)], False
        suspects = {ids: over[ids] for ids in kept}
    return [str(ids.start) for ids in suspects], whole


def _within(known: list[int], ids: range) -> list[int]:
    return known[bisect_left(known, ids.start) : bisect_left(known, ids.stop)]


def _divide(ids: range, known: list[int]) -> list[range]:
    """Around the ids that were read, so that an edit to one hides nothing."""
    cuts = {cut for id in known[:: len(known) // _WAYS + 1] for cut in (id, id + 1)}
    bounds = sorted({ids.start, *(cuts or [ids[len(ids) // 2]]), ids.stop})
    return [range(*pair) for pair in pairwise(bounds)]
