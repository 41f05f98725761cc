"""Reading one window, and proving that nothing in it was missed."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from app.connectors.shopify import errors
from app.connectors.shopify.reading.cursor import Cursor
from app.connectors.shopify.reading.ghosts import trace
from app.connectors.shopify.reading.search import Found, Search, Sighting
from app.connectors.shopify.streams.table import short_id
from app.contract import Evidence, Json, Witness

MAX_REPEATS = 2
# Counts can trail writes a little.
REPEAT_AFTER_SECONDS = 1
# Only a window that cannot be split, such as one second of a bulk edit, holds more ids than this.
MAX_REMEMBERED = 50_000


@dataclass(frozen=True, slots=True)
class NodePage:
    """A page, before its nodes become records."""

    nodes: list[Json]
    cursor: Cursor
    evidence: Evidence | None = None


class Window:
    """Counts, reads, and on a mismatch repeats both.

    Edits take records out of a window, and a lagging index adds some to a recent one. So a repeat is
    held to the smaller of the counts before and after it, and a recent window is called short only
    if two passes miss the same records.
    """

    def __init__(self, search: Search, cursor: Cursor, page_size: int, *, last: bool) -> None:
        self._search = search
        self._at = cursor
        self._page_size = page_size
        self._last = last
        self._newest: Sighting | None = None
        self._seen: set[str] = set()
        # From the pass before: the ids that it read, a witness that it missed, and ids traced as unread.
        self._seen_before: set[str] | None = None
        self._missed_before: str | None = None
        self._unread_before: set[str] = set()

    async def pages(self, first: Found | None = None) -> AsyncGenerator[NodePage, None]:
        """`first` is the window's first page, if that has been fetched."""
        refusals = 0
        while True:
            try:
                found = first or await self._search.page(self._at.span, self._at.after, self._page_size)
            except errors.CursorRefused:
                refusals += 1
                if refusals > MAX_REPEATS:
                    raise
                self._at, self._seen = self._at.window_again(), set()
                continue
            first = None
            nodes = self._take(found)
            if found.after is None:
                if closing := await self._close():
                    yield replace(closing, nodes=nodes)
                    return
                await self._search.client.link.clock.sleep(REPEAT_AFTER_SECONDS)
                self._at = replace(self._at.window_again(), repeats=self._at.repeats + 1)
                self._seen_before, self._seen = self._seen, set()
            if nodes:
                yield NodePage(nodes, self._at)

    def _take(self, found: Found) -> list[Json]:
        """Move past a page, and return those of its nodes that the pass before did not have."""
        if self._at.after is None:
            self._at = replace(self._at, count=found.count)
            self._note(found.newest)
        with errors.well_formed():
            by_id = {short_id(node["id"]): node for node in found.nodes}
        self._at = replace(self._at, after=found.after, read=self._at.read + len(by_id.keys() - self._seen))
        if len(self._seen) > MAX_REMEMBERED:
            self._seen.clear()
        self._seen.update(by_id)
        return [node for id, node in by_id.items() if id not in (self._seen_before or ())]

    def _note(self, newest: Sighting | None) -> None:
        self._newest = newest
        self._at = self._at.seeing(newest)

    async def _close(self) -> NodePage | None:
        """The window's verdict, or None if it must be read again."""
        read, count = self._at.read, self._at.count
        if read and read == count:
            return self._verdict(count, self._place() if self._newest else None)
        if not read and not count:
            place = self._place()
            if place is Witness.OLDER or (place is Witness.ABSENT and not self._at.witness):
                return self._verdict(count, place)
        return await self._audit()

    async def _audit(self) -> NodePage | None:
        audit = await self._search.audit(self._at.span)
        self._note(audit.newest)
        at = self._at
        expected = None if at.count is None or audit.count is None else min(at.count, audit.count)
        # A witness that shows a record to be missing outweighs a count that agrees with the read.
        one_more = max(expected or 0, at.read + 1) if at.read else expected

        if audit.newest is None:
            if at.witness and await self._search.by_id([at.witness]):
                return self._verdict(one_more, Witness.ABSENT, expects_witness=True) if at.repeats else None
            self._at = replace(at, witness=None, shown_until=None)
            # An order that a fetch misses is not thereby deleted.
            if not at.read and (at.shown_until or 0) > (at.end or 0):
                return self._verdict(expected, Witness.ABSENT, expects_witness=True)
        missed_before = self._missed_before
        missed = self._missed_before = None if audit.inside in self._seen else audit.inside
        if missed and missed == missed_before:
            return self._verdict(one_more, Witness.INSIDE)

        place = self._place()
        if place is Witness.INSIDE and not at.read:
            # The index has yet to file the witness here, or has only just done so.
            place = Witness.NEWER
        # The first pass is held to its own count, or an edit could hide a record that is missing.
        deficit = ((expected if at.repeats else at.count) or 0) - at.read
        if deficit <= 0 and not missed:
            return self._verdict(expected, place)
        if deficit > 0 and at.repeats and (verdict := await self._explained(deficit, place)):
            return verdict
        # It never held still.
        return None if at.repeats < MAX_REPEATS else self._unproven(place)

    async def _explained(self, deficit: int, place: Witness) -> NodePage | None:
        """The verdict on a repeat that is short of its count. None if this pass cannot tell."""
        at, unread_before = self._at, self._unread_before
        # A pass that was resumed does not know all its ids.
        knows_ids = len(self._seen) == at.read
        traced = await trace(self._search, at.span, self._seen) if knows_ids else None
        if traced is None:
            held_still = at.settled or self._seen == self._seen_before
            return (
                self._verdict(at.read + deficit, place) if held_still and at.repeats >= MAX_REPEATS else None
            )
        self._unread_before = traced.unread
        if not traced.unread:
            # After a mass deletion the count is stale, and says nothing of the records that were not traced.
            return self._verdict(at.read, place) if traced.whole else self._unproven(place)
        dropped = traced.unread if at.settled else traced.unread & unread_before
        if not dropped:
            return None
        return self._verdict(at.read + (len(dropped) if traced.whole else deficit), place)

    def _unproven(self, place: Witness) -> NodePage:
        """No alarm and no proof. The next run reads a last window again."""
        verdict = self._verdict(None, place)
        return replace(verdict, cursor=self._at.restart()) if self._last else verdict

    def _place(self) -> Witness:
        if self._newest is None:
            return Witness.ABSENT
        if self._at.start is not None and self._newest.time < self._at.start:
            return Witness.OLDER
        if self._at.end is not None and self._newest.time >= self._at.end:
            return Witness.NEWER
        return Witness.INSIDE

    def _verdict(
        self, expected: int | None, witness: Witness | None, expects_witness: bool = False
    ) -> NodePage:
        at = self._at
        evidence = Evidence(at.read, expected, witness, at.restart().dump(), expects_witness)
        return NodePage([], at.next_run() if self._last else at.next_window(), evidence)
