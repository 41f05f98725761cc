"""The kinds of run. Each says here what it reads, writes and counts as, so no other code tests a name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Kind:
    # `changes` goes on from the stored cursor of the kind's name, where the source has cursors.
    reads: Literal["changes", "sample", "everything", "rechecks"]
    writes: Literal["everything", "opt_outs", "unlistings", "nothing"] = "everything"
    # It reads events from before the sync began, and sends them as history.
    reads_history: bool = False
    # It carries live events, so history that has to wait for a quota is left to a later run.
    live: bool = False
    # It repairs late writes, tries rejected records before their turn, and audits an audience.
    thorough: bool = False
    # It takes the rechecks before it reads, so that its counts do not show a record as still rejected.
    rechecks_first: bool = False
    # The schedule starts it, and it goes before every other kind.
    on_schedule: bool = False

    @property
    def keeps_up(self) -> bool:
        """It is how the destination stays up to date, so how it ends says how the sync is doing."""
        return self.writes == "everything" and self.reads != "sample"

    @property
    def reads_on(self) -> bool:
        """It reads as far as the source goes."""
        return self.reads in ("changes", "everything")

    def makes_up_for(self, other: "Kind") -> bool:
        """Whether its success settles what a run of that kind left undone. A tick replaces no sweep."""
        if self.on_schedule:
            return other.reads != "everything"
        return self.reads_on or other == self


# The kinds that the queue starts by itself.
SCHEDULED, SWEEP, RECHECK, OPT_OUTS = "scheduled", "sweep", "recheck", "opt_outs"
ERASURE = "erasure"


KINDS = {
    "scheduled": Kind("changes", live=True, on_schedule=True),
    "manual": Kind("changes", reads_history=True, rechecks_first=True),
    "test": Kind("sample", reads_history=True),
    "sweep": Kind("everything", thorough=True),
    "recheck": Kind("rechecks", live=True),
    "plan": Kind("everything", writes="nothing", reads_history=True, thorough=True),
    "opt_outs": Kind("changes", writes="opt_outs"),
    "erasure": Kind("rechecks", writes="unlistings"),
}


def names(matches: Callable[[Kind], bool]) -> str:
    """The matching kinds as an SQL list, for `kind IN ...`."""
    return "(" + ", ".join(f"'{name}'" for name, kind in KINDS.items() if matches(kind)) + ")"


# Only these are stopped by an edit, a pause or a hold.
ORDINARY = names(lambda kind: kind.writes == "everything")
