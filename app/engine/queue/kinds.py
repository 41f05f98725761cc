"""The kinds of run. Each says here what it reads, writes and counts as, so no other code tests a name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Kind:
    # `changes` goes on from the stored cursor of the kind's name, where the source has cursors.
    reads: Literal["changes", "sample", "everything", "rechecks"]
    writes: Literal["everything", "opt_outs", "nothing"] = "everything"
    # It reads events from before the sync began, and sends them as history.
    reads_history: bool = False
    # It carries live events, so history that has to wait for a quota is left to a later run.
    live: bool = False
    # It repairs late writes, tries rejected records before their turn, and audits an audience.
    thorough: bool = False
    # It takes the rechecks before it reads, so that its counts do not show a record as still rejected.
    rechecks_first: bool = False


KINDS = {
    "scheduled": Kind("changes", live=True),
    "manual": Kind("changes", reads_history=True, rechecks_first=True),
    "test": Kind("sample", reads_history=True),
    "sweep": Kind("everything", thorough=True),
    "recheck": Kind("rechecks", live=True),
    "plan": Kind("everything", writes="nothing", thorough=True),
    "opt_outs": Kind("changes", writes="opt_outs"),
}
