"""Telling a record that a page dropped from a deleted one that Shopify's index still counts.

Both leave a read one short of its count. Counts can be narrowed by id, which leads to the record's id,
and asking for that id tells whether it exists.
"""

from bisect import bisect_left
from collections.abc import Collection
from itertools import pairwise

from app.connectors.shopify.search import Search, Span
from app.connectors.shopify.table import short_id

MAX_TRACED = 25
_WAYS = 16
_ID_LIMIT = 2**63
# Enough to narrow all ids down to one.
_REQUESTS_EACH = 20


async def trace(search: Search, span: Span, read: Collection[str], deficit: int) -> set[str] | None:
    """The records that `span` counts, that exist and that were not read. None if that cannot be told."""
    if deficit > MAX_TRACED or not all(id.isdecimal() for id in read):
        return None
    known = sorted(map(int, read))
    everything = range(1, _ID_LIMIT)
    unread, pending = [], [everything]
    for _ in range(_REQUESTS_EACH * (deficit + 3)):
        ids = pending.pop()
        parts = _divide(ids, _within(known, ids))
        counts = await search.counts_by_id(span, parts)
        if ids == everything and known and not any(counts):
            return None
        over = [part for part, n in zip(parts, counts, strict=True) if n > len(_within(known, part))]
        unread += [str(part.start) for part in over if len(part) == 1]
        pending += [part for part in over if len(part) > 1]
        if not pending:
            return {short_id(node["id"]) for node in await search.by_id(unread)}
    return None


def _within(known: list[int], ids: range) -> list[int]:
    return known[bisect_left(known, ids.start) : bisect_left(known, ids.stop)]


def _divide(ids: range, known: list[int]) -> list[range]:
    """Around the ids that were read, while there are any, so that an edit to one hides nothing."""
    if known:
        cuts = {cut for id in known[:: len(known) // _WAYS + 1] for cut in (id, id + 1)}
    else:
        cuts = {ids.start + len(ids) * step // _WAYS for step in range(_WAYS)}
    return [range(*pair) for pair in pairwise(sorted({ids.start, *cuts, ids.stop}))]
