"""Where a read stands. It is stored as JSON between runs."""

from dataclasses import asdict, dataclass, replace

from app.connectors.shopify.search import Span
from app.contract import Json

# How long a change may take to appear in Shopify's search.
OVERLAP_SECONDS = 600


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

    def dump(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def settled(self) -> bool:
        """Records can leave this window, but none can still appear in it."""
        return self.rewind is None or (self.end is not None and self.end <= self.rewind)

    def window_again(self) -> "Cursor":
        return replace(self, after=None, read=0, count=None)

    def restart(self) -> "Cursor":
        """Reads this window and all after it, and whatever before it had not settled."""
        if self.start is None or self.rewind is None:
            return Cursor(self.start, witness=self.witness)
        return Cursor(min(self.start, self.rewind), witness=self.witness)

    def next_window(self) -> "Cursor":
        return Cursor(self.end, rewind=None if self.settled else self.rewind, witness=self.witness)

    def next_run(self) -> "Cursor":
        return Cursor(self.rewind, witness=self.witness)
