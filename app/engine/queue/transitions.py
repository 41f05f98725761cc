"""The one function from why a run stopped to its next state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from app.contract import Fault, Retry, Wait
from app.db.database import OUTAGE
from app.engine.stop_reasons import Cancelled, Forbidden, GiveWay, Hold, LeaseLost
from app.engine.tally import Tally

UNFINISHED = ("queued", "running", "waiting", "held")
LEASE_LOST = {
    "code": "lease_lost",
    "message": "The run lost its lease, because its process died or stalled, and stopped so as not to write "
    "twice. The next attempt goes on from the cursor.",
}
_INTERNAL = {
    "code": "internal_error",
    "message": "Syncward itself met a fault. The cursor has not moved. The operator's log has the details.",
}
_MOST_OUTAGES = 20
_AFTER_AN_OUTAGE_SECONDS = 1


@dataclass(frozen=True)
class Transition:
    status: str
    error: dict[str, str] | None = None
    # Seconds until it may be claimed again, and why.
    wait: float = 0
    wait_reason: str | None = None
    hold: dict[str, Any] | None = None
    ends_attempt: bool = True

    @property
    def final(self) -> bool:
        return self.status not in UNFINISHED


def transition(
    stop: BaseException | None, tally: Tally, attempt: int, waits: Sequence[float], *, cancelled: bool
) -> Transition:
    """`stop` is None for a run that reached its end."""
    if cancelled or isinstance(stop, Cancelled):
        return Transition("cancelled")
    match stop:
        case None:
            return _finished(tally)
        case GiveWay():
            return Transition("queued", ends_attempt=False)
        case Wait():
            return Transition("waiting", wait=stop.seconds, wait_reason=stop.reason, ends_attempt=False)
        case Hold():
            return Transition("held", hold=stop.details, ends_attempt=False)
        case LeaseLost():
            return Transition("failed" if attempt > len(waits) else "queued", LEASE_LOST)
        case Retry():
            return _retry({"code": stop.code, "message": stop.message}, attempt, waits)
        case Fault() | Forbidden():
            return Transition("failed", {"code": stop.code, "message": stop.message})
    if isinstance(stop, OUTAGE) and tally.outages <= _MOST_OUTAGES:
        reason = "Syncward's own database was out of reach."
        return Transition("waiting", wait=_AFTER_AN_OUTAGE_SECONDS, wait_reason=reason, ends_attempt=False)
    return _retry(_INTERNAL, attempt, waits)


def _retry(error: dict[str, str], attempt: int, waits: Sequence[float]) -> Transition:
    if attempt > len(waits):
        return Transition("failed", error)
    reason = f"Attempt {attempt} of {len(waits) + 1} failed, and the next is due."
    return Transition("waiting", error, waits[attempt - 1], reason)


def _finished(tally: Tally) -> Transition:
    if tally.read == "short":
        message = (
            "The source returned fewer records than its own count shows. What it returned was delivered, "
            "and the next run reads that stretch again."
        )
        return Transition("partial", {"code": "short_read", "message": message})
    if rejected := tally.counts["rejected"]:
        message = (
            f"{rejected} of the records were rejected and are parked. The latest reason: {tally.rejection}"
        )
        return Transition("partial", {"code": "records_rejected", "message": message})
    return Transition("succeeded")
