"""What the end of an attempt means for its sync: its failures, what it owes and when it sweeps. Pure."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from app.core.settings import Settings
from app.engine.queue.kinds import KINDS, Kind
from app.engine.queue.policy import sweep_after
from app.engine.queue.sync_rows import SyncRow
from app.engine.queue.transitions import Transition
from app.engine.tally import Tally

_SHORTEST_REST, _LONGEST_REST = 3.0, 300.0
_BETWEEN_SWEEPS = timedelta(hours=1)


@dataclass(frozen=True)
class Move:
    """A locked run of a locked sync, and the state that it goes to."""

    sync: SyncRow
    run: Any
    to: Transition
    tally: Tally

    @property
    def kind(self) -> Kind:
        return KINDS[self.run["kind"]]

    @property
    def stopped_short(self) -> bool:
        return self.to.status in ("failed", "cancelled")

    @property
    def reached_its_end(self) -> bool:
        return self.to.final and not self.stopped_short

    @property
    def is_trial(self) -> bool:
        return self.kind.reads == "sample" or self.run["record_limit"] is not None

    @property
    def read_to_the_end(self) -> bool:
        """Everything that had changed at the source when the run started has been seen to."""
        whole = self.kind.reads_on and not self.is_trial and self.tally.read != "short"
        return whole and self.reached_its_end


def earliest(*moments: Any) -> Any:
    return min(filter(None, moments), default=None)


def rest_seconds(settings: Settings, to: Transition) -> float:
    """Work that a run could not or may not see to must not start another run at once."""
    if to.status == "cancelled":
        return _LONGEST_REST
    return min(max(sum(settings.retry_waits), _SHORTEST_REST), _LONGEST_REST)


def counts_for_streak(move: Move) -> bool:
    """Rechecks must not hide a schedule that fails, so they count only where there is none."""
    sync, kind = move.sync, move.kind
    if not kind.keeps_up or (kind.reads == "rechecks" and sync["schedule"] is not None):
        return False
    current = sync["state"] == "active" and sync["version"] == move.run["version"]
    return current and move.to.final and move.to.status != "cancelled"


def changes(settings: Settings, move: Move) -> dict[str, Any]:
    """The sync's columns that change."""
    sync, run, tally = move.sync, move.run, move.tally
    changed: dict[str, Any] = {}
    if move.kind.writes != "nothing" and tally.stored().get("mass_withdrawal"):
        changed["mass_withdrawal_run_id"] = str(run["id"])
    if not move.kind.keeps_up:
        return changed
    if move.kind.reads_on and tally.read and tally.read != sync["last_read"]:
        changed |= {"last_read": tally.read, "last_read_run_id": str(run["id"])}
    if move.to.final:
        changed["left_undone"] = sorted(_left_undone(move))
    if move.stopped_short and move.kind.on_schedule and sync["schedule"] is None:
        # New data woke it, and no tick will come for that data.
        rest = timedelta(seconds=rest_seconds(settings, move.to))
        changed["wake_at"] = earliest(sync["wake_at"], sync["now"] + rest)
    if counts_for_streak(move):
        changed |= _failed(move) if move.stopped_short else _succeeded(settings, move)
    return changed


def _left_undone(move: Move) -> set[str]:
    """The kinds of run that stopped short and have not been made up for. No edit or cancel clears them."""
    undone, run = set(move.sync["left_undone"]), move.run
    if move.stopped_short:
        # What a mass change was held for is owed as waiting changes, which any later run can settle.
        counted = run["hold"] is not None and run["hold"]["kind"] == "mass_change"
        owes = run["started_at"] is not None and not move.is_trial and not counted
        return undone | {run["kind"]} if owes else undone
    if move.is_trial:
        return undone
    return {name for name in undone if not move.kind.makes_up_for(KINDS[name])}


def _failed(move: Move) -> dict[str, Any]:
    sync = move.sync
    again = sync["now"] + _BETWEEN_SWEEPS if move.kind.reads == "everything" else None
    return {
        "consecutive_failures": sync["consecutive_failures"] + 1,
        "last_error": move.to.error,
        "next_sweep_at": earliest(sync["next_sweep_at"], again),
    }


def _succeeded(settings: Settings, move: Move) -> dict[str, Any]:
    sync, now, kind = move.sync, move.sync["now"], move.kind
    sweep_at = sync["next_sweep_at"]
    if sweep_at is None and kind.reads_on and not move.is_trial:
        # Sweeps begin once a whole run has been wanted: a sync that was only tried out stays put.
        sweep_at = sweep_after(settings, sync)
    if sweep_at and move.tally.read == "short" and kind.reads != "everything":
        last = sync["last_sweep_at"]
        sweep_at = min(sweep_at, max(now, last + _BETWEEN_SWEEPS) if last else now)
    found_news = move.tally.fresh > 0
    return {
        "consecutive_failures": 0,
        "last_error": None,
        "last_success_at": now,
        "last_news_at": now if found_news else sync["last_news_at"],
        "empty_runs": 0 if found_news else sync["empty_runs"] + (kind.reads == "changes"),
        "next_sweep_at": sweep_at,
    }
