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
_MOST_WARNINGS = 20


@dataclass
class Tally:
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    # The verdict on the read.
    read: str | None = None
    total: int | None = None
    warnings: list[dict[str, Any]] = field(default_factory=list)
    # Records that were new or had changed.
    fresh: int = 0
    # Why the latest rejected record was rejected.
    rejection: str | None = None
    # Times in a row that the database went away under the run.
    outages: int = 0

    def warn(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            warning = {"code": finding.code, "message": finding.message}
            if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                self.warnings.append(warning)

    def add(self, gains: Mapping[str, int]) -> None:
        """By the names of `counts`, and `fresh`."""
        self.fresh += gains.get("fresh", 0)
        self.counts = {name: number + gains.get(name, 0) for name, number in self.counts.items()}

    def stored(self, gains: Mapping[str, int] | None = None) -> dict[str, Any]:
        tally = replace(self)
        tally.add(gains or {})
        return vars(tally)
