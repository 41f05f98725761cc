"""All that the checker knows: what sources held, what destinations received, and what the API said.

Every value written to a source is unique, and every rule adds its edition to it. So each write that a
destination received names the revision and the rule that it came from. Times are Unix seconds.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Revision(NamedTuple):
    # When the lab began to store it.
    born: float
    value: int
    live: bool = True
    # "yes", "no" (an explicit opt-out) or "none".
    consent: str = "yes"
    # Counts the record's changes of address.
    address: int = 0
    # False if it moved no timestamp, so that only a sweep can find it.
    touched: bool = True


class Contact(NamedTuple):
    address: int
    listed: bool
    blocked: bool

    @property
    def mailable(self) -> bool:
        return self.listed and not self.blocked


class Write(NamedTuple):
    """One record's arrival. `landed` is later than `received` for an import or a late write."""

    received: float
    landed: float
    # The sync that the data names, its revision and its rule. All None for a deletion or a bare block.
    owner: str | None
    value: int | None
    edition: str | None
    # Only the HTTP receiver is told these.
    key: str | None = None
    version: int = 0
    # Only Brevo shows these.
    changed: bool = True
    before: Contact | None = None
    after: Contact | None = None


class Span(NamedTuple):
    what: str
    start: float
    end: float


class Run(NamedTuple):
    id: str
    kind: str
    status: str
    read: str | None
    due: float
    started: float | None
    finished: float | None
    # When each attempt that lost its lease began and was ended.
    lost: tuple[tuple[float, float], ...] = ()


@dataclass
class Trace:
    """One sync, which has a source and a destination to itself."""

    name: str
    # Its destination is a mailing list.
    audience: bool = False
    # Calls that a run may have at an HTTP destination at once. None for Brevo.
    concurrency: int | None = None
    revisions: dict[int, list[Revision]] = field(default_factory=lambda: defaultdict(list))
    writes: dict[int, list[Write]] = field(default_factory=lambda: defaultdict(list))
    # When the lab first asked to publish each edition. The last is the current one.
    editions: dict[str, float] = field(default_factory=dict)
    # From the answer to an edit or a pause until the request to publish again.
    stopped: list[Span] = field(default_factory=list)
    # Times in which every read of the source failed in a way that shows.
    blinded: list[Span] = field(default_factory=list)
    # Calls to the destination that got a 5xx, or whose caller had gone.
    unanswered: list[Span] = field(default_factory=list)
    # Publications, which end the run in progress wherever it is.
    interruptions: list[Span] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)


@dataclass
class Evidence:
    traces: list[Trace] = field(default_factory=list)
    # Faults of processes and of the database, which can strike any sync.
    crashes: list[Span] = field(default_factory=list)
    # Finished runs as the API first showed them, and as it shows them in the end.
    first_seen: dict[str, dict[str, Any]] = field(default_factory=dict)
    last_seen: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The logs and the alerts, and what must be in neither.
    texts: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    # The status that one tenant got for a path of another's.
    trespasses: dict[str, int] = field(default_factory=dict)


class Finding(NamedTuple):
    kind: str
    message: str
    sync: str | None = None
    record: int | None = None
