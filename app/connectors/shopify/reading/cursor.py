"""Where a read stands. It is stored as JSON between runs."""

from dataclasses import asdict, dataclass, replace

from app.connectors.shopify.reading.search import Sighting, Span
from app.contract import Json

# Where nothing has changed since, reading further back costs nothing.
LONGEST_OVERLAP_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class Cursor:
    # The window's bounds, in Unix seconds. Without `end`, the next read sets one by Shopify's clock.
    start: int | None = None
    end: int | None = None
    # Where the next run begins. Time after it was too recent for the index to be trusted.
    rewind: int | None = None
    # Inside the window: Shopify's page cursor, the distinct ids so far, and the count taken before them.
    after: str | None = None
    read: int = 0
    count: int | None = None
    repeats: int = 0
    # The id of the most recently changed record that was seen.
    witness: str | None = None
    # Until when Shopify must show the last real order that was a witness.
    shown_until: int | None = None
    # The buyers of orders that changed before this time have been read.
    buyers_from: int | None = None
    # This window is the whole stream, read in the order of creation.
    by_creation: bool | None = None
    # In a long window that is read in one pass: each part's start, and how many records were read in it.
    parts: list[list[int]] | None = None

    def dump(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def span(self) -> Span:
        return Span(None, None, by_creation=True) if self.by_creation else Span(self.start, self.end)

    @property
    def settled(self) -> bool:
        """Records can leave this window, but none can still appear in it."""
        return self.rewind is None or (self.end is not None and self.end <= self.rewind)

    def window_again(self) -> "Cursor":
        return replace(self, after=None, read=0, count=None, parts=self.parts and [])

    def not_before(self, floor: int) -> "Cursor":
        return replace(self, start=floor) if floor > (self.start or 0) else self

    def seeing(self, newest: Sighting | None) -> "Cursor":
        if newest is None:
            return self
        return replace(self, witness=newest.id, shown_until=newest.shown_until or self.shown_until)

    def restart(self) -> "Cursor":
        """Reads this window and all after it, and whatever before it had not settled."""
        if self.start is None or self.rewind is None:
            return self._from(self.start)
        return self._from(min(self.start, self.rewind))

    def next_window(self) -> "Cursor":
        return self._from(self.end, rewind=None if self.settled else self.rewind)

    def next_run(self) -> "Cursor":
        return self._from(self.rewind)

    def _from(self, start: int | None, rewind: int | None = None) -> "Cursor":
        return Cursor(
            start,
            rewind=rewind,
            witness=self.witness,
            shown_until=self.shown_until,
            buyers_from=self.buyers_from,
        )
