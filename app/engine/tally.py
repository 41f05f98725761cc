"""What a run has done so far. It is stored with every batch that settles."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from app.contract import Finding

COUNTS = (
    "read",
    "delivered",
    "unchanged",
    "filtered",
    "refused",
    "rejected",
    "withdrawn",
    "removed",
    "vendor_calls",
)
# What a plan counts. `history` is the past events that only a person's run sends.
ACTIONS = ("add", "change", "remove", "block", "unblock", "rename", "history")
_MOST_WARNINGS = 20
_MOST_EXAMPLES = 10


@dataclass
class Tally:
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    # The verdict on the read.
    read: str | None = None
    # Records read so far, settled or not, and how many there are likely to be.
    seen: int = 0
    total: int | None = None
    warnings: list[dict[str, Any]] = field(default_factory=list)
    # Records that were new or had changed.
    fresh: int = 0
    # Why the latest rejected record was rejected, in our own words.
    rejection: str | None = None
    # Times in a row that the database went away under the run.
    outages: int = 0
    # By kind, the changes that the guard let through without an approval, and under `block` the withdrawals
    # of people who were on the list.
    guarded: dict[str, int] = field(default_factory=dict)
    # How many were blocked, where the guard would not have let as many be removed.
    mass_withdrawal: int | None = None
    # A count for each of `ACTIONS`, and under `examples` some of their ledger keys in hexadecimal.
    plan: dict[str, Any] | None = None
    audit: dict[str, int] | None = None

    def warn(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            warning = {"code": finding.code, "message": finding.message}
            if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                self.warnings.append(warning)

    def note_rejection(self, reason: str | None, *, by_destination: bool) -> None:
        """The destination's own words may quote the record, so they stay with it."""
        self.rejection = "The destination turned it down. Its record says why." if by_destination else reason

    def begin_plan(self) -> None:
        self.plan = self.plan or {**dict.fromkeys(ACTIONS, 0), "examples": {name: [] for name in ACTIONS}}

    def add_example(self, action: str, key: bytes) -> None:
        assert self.plan
        if len(examples := self.plan["examples"][action]) < _MOST_EXAMPLES and key.hex() not in examples:
            examples.append(key.hex())

    def add(self, gains: Mapping[str, int]) -> None:
        """By the names of `counts`, `fresh`, `guarded/<kind>` and `plan/<action>`."""
        self.fresh += gains.get("fresh", 0)
        self.counts = {name: number + gains.get(name, 0) for name, number in self.counts.items()}
        for path, number in gains.items():
            group, _, name = path.partition("/")
            if name:
                before = getattr(self, group)
                setattr(self, group, before | {name: before.get(name, 0) + number})

    def stored(self, gains: Mapping[str, int] | None = None) -> dict[str, Any]:
        """Without the parts that are empty, since most runs have none of them."""
        tally = replace(self)
        tally.add(gains or {})
        return {name: value for name, value in vars(tally).items() if value or name in ("read", "fresh")}
