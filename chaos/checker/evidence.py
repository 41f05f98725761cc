"""All that the checker knows: what sources held, what destinations received, and what the API said.

Each value written to a source is new or is that record's own again, and every rule adds its edition to it.
So a write that a destination received names the value and the rule that it came from. Times are Unix seconds.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

FOREVER = float("inf")
# A call that was sent just before a fault, or just after a thaw, can arrive this much later.
# Any longer, and the lab notes a stall.
IN_TRANSIT = 1.5
# The faults after which a process goes on where it was. A stall is a busy machine's doing.
HALTS = ("freeze", "stall")


class Revision(NamedTuple):
    # When the lab began to store it.
    born: float
    value: int
    live: bool = True
    # "yes", "no", or "none" for unknown.
    consent: str = "yes"
    # Counts the record's changes of address.
    address: int = 0
    # False if it moved no timestamp and sent no webhook, so that only a sweep can find it.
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
    imported: bool = False
    # The contact's own opt-out.
    opt_out: bool = False

    @property
    def mark(self) -> tuple[int | None, str | None]:
        return self.value, self.edition

    @property
    def reserved(self) -> float:
        """A version is the time at which its write was decided. Without one, the latest that it can be."""
        return self.version / 1000 if self.key else self.received


class Repair(NamedTuple):
    """As the API lists it."""

    recorded: float
    version: int
    cause: str
    run: str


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
    lost_leases: int = 0


class Approval(NamedTuple):
    """A mass removal, from its start until the lab was about to approve anything else."""

    began: float
    approved: float
    ended: float
    # The hold's `would_remove`, the records deleted before it, and those deleted while it stood.
    shown: int
    counted: set[int]
    later: set[int]


class Wait(NamedTuple):
    """How noes fared that were said while the sync was stopped."""

    state: str
    seconds: float
    still_mailable: set[int]
    # A run that was to carry them failed, after which the service rests before the next.
    run_failed: bool = False


@dataclass
class Listing:
    """A sync's list on an account that it shares. People are numbered alike in every source."""

    # A block covers the account, and not only this list.
    one_consent: bool = True
    filtered: set[int] = field(default_factory=set)
    # Those for whom an edit made the consent expression false for a while.
    edited_out: set[int] = field(default_factory=set)
    # By staff.
    deleted: set[int] = field(default_factory=set)
    waits: list[Wait] = field(default_factory=list)
    # At rest. The unconfirmed are on the list, and the vendor does not have them as subscribed.
    mailable: set[int] = field(default_factory=set)
    unconfirmed: set[int] = field(default_factory=set)
    values: dict[int, str | None] = field(default_factory=dict)
    # From the vendor's own record. `ever_blocked` is by the service.
    opted_out: set[int] = field(default_factory=set)
    ever_listed: set[int] = field(default_factory=set)
    ever_blocked: set[int] = field(default_factory=set)
    log: dict[int, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))
    # Syncward's own consent history. It helps to explain a finding, and no verdict rests on it.
    remembered: dict[int, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class Carts:
    """By checkout: whether its shopper may be mailed, and how many events arrived."""

    consents: dict[int, bool] = field(default_factory=dict)
    events: Counter[int] = field(default_factory=Counter)
    # The service says that it is still looking for these.
    pending: set[int] = field(default_factory=set)


@dataclass
class Trace:
    """One sync. Unless it has a `listing`, it has a source and a destination to itself."""

    name: str
    # Its destination is a mailing list.
    audience: bool = False
    # Calls that a run may have at an HTTP destination at once. None for Brevo.
    concurrency: int | None = None
    # Its source has no cursor, so each run reads all of it.
    whole: bool = False
    revisions: dict[int, list[Revision]] = field(default_factory=lambda: defaultdict(list))
    # When the source had taken the revisions of each birth.
    taken: dict[float, float] = field(default_factory=dict)
    writes: dict[int, list[Write]] = field(default_factory=lambda: defaultdict(list))
    # The oldest first.
    repairs: dict[int, list[Repair]] = field(default_factory=lambda: defaultdict(list))
    # When the lab asked for a record to be sent again, once for each try.
    resends: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    # When the lab set the next import to lose rows.
    spoiled_imports: list[float] = field(default_factory=list)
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
    approvals: list[Approval] = field(default_factory=list)
    # A sync with one of these is judged by it, and not write by write.
    listing: Listing | None = None
    carts: Carts | None = None

    @property
    def by_write(self) -> bool:
        return not (self.listing or self.carts)

    @cached_property
    def sweeps(self) -> set[str]:
        return {run.id for run in self.runs if run.kind == "sweep"}

    def payload(self, revision: Revision) -> int | None:
        """The value that belongs at the destination, if any does."""
        wanted = revision.live and (revision.consent == "yes" or not self.audience)
        return revision.value if wanted else None

    def stored(self, revision: Revision) -> float:
        return self.taken.get(revision.born, revision.born)


@dataclass
class Evidence:
    traces: list[Trace] = field(default_factory=list)
    # Faults of processes and of the database, which can strike any sync.
    crashes: list[Span] = field(default_factory=list)
    # For this long after a write, the service allows that an older one may yet land.
    late_seconds: float = 0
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
