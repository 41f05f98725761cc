"""Which alerts a sync's stored state calls for, and what each says. Pure."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal
from uuid import UUID

from app.core.redact import scrub
from app.engine.queue.policy import EffectivePolicy
from app.watch import advice
from app.watch.facts import DRIFTED_ONE_IN, FEWEST_DRIFTED, FEWEST_REJECTED, MANY_REJECTED, Facts

Kind = Literal[
    "workspace_silent",
    "sync_silent",
    "sync_paused",
    "sync_left_in_draft",
    "source_unreadable",
    "short_read",
    "empty_runs",
    "run_held",
    "records_rejected",
    "mass_withdrawal",
    "opt_outs_waiting",
    "destination_drift",
]

# How long a tick may take before it is overdue. A daily sync is not silent while today's run is going.
_OVERDUE_SECONDS = 3600
_LEDGER_SHARE = 0.1
_RUN_SHARE = 0.2


@dataclass(frozen=True, slots=True)
class NewAlert:
    message: str
    run_id: UUID | None = None
    operator_only: bool = False
    clears_at: int | None = None


def _when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _quoted(label: str, text: str | None) -> str:
    return f" {label}{scrub(text).rstrip('.')}." if text else ""


def _last_error(sync: Facts) -> str:
    return _quoted("The last error: ", (sync.last_error or {}).get("message"))


def _meanwhile(sync: Facts) -> str:
    return f"Meanwhile it writes {advice.what_it_writes(sync.audience, sync.opt_outs_wait)}."


def _interval(sync: Facts, policy: EffectivePolicy) -> float:
    """With no schedule only sweeps are owed, unless its runs fail or its own policy expects more."""
    if sync.schedule:
        return float(sync.schedule["every_seconds"])
    return 0 if sync.last_error or "silence_seconds" in sync.policy else 1.5 * policy.sweep_seconds


def _overdue(sync: Facts, policy: EffectivePolicy, grace: float) -> bool:
    if sync.schedule and "cron" in sync.schedule:
        due = sync.unmet_tick or sync.next_run_at or sync.state_since
    elif sync.last_success_at and sync.last_success_at >= sync.state_since:
        due = sync.last_success_at + timedelta(seconds=_interval(sync, policy))
    else:
        due = sync.state_since
    return (sync.now - due).total_seconds() > grace


def _silent(sync: Facts, policy: EffectivePolicy) -> NewAlert | None:
    if sync.state != "active":
        return None
    limit = policy.silence_seconds
    since = max(sync.state_since, sync.last_success_at or sync.state_since)
    if (sync.now - since).total_seconds() <= limit:
        return None
    if not _overdue(sync, policy, min(limit, _OVERDUE_SECONDS)):
        return None
    if sync.last_success_at:
        what = f"No run of this sync has succeeded since {_when(sync.last_success_at)}."
    else:
        what = f"This sync has been active since {_when(since)}, and no run of it has ever succeeded."
    otherwise = (
        "ask the operator whether a worker is running" if sync.schedule else "start one or set a schedule"
    )
    return NewAlert(
        f"{what}{_last_error(sync)} The destination may be falling behind. "
        f"Look at its latest run. If it has none, {otherwise}."
    )


def _paused(sync: Facts, policy: EffectivePolicy) -> NewAlert | None:
    if sync.state != "paused":
        return None
    if sync.pause_reason == "restore":
        return NewAlert(
            f"This sync was paused on {_when(sync.state_since)}, when it was restored from a backup. "
            f"{_meanwhile(sync)} Check its rule, repeat any upload, push or erasure made since the backup, "
            "then publish it again."
        )
    if sync.pause_reason != "failures":
        return NewAlert(
            f"A person paused this sync on {_when(sync.state_since)}. {_meanwhile(sync)} "
            "Publish it to resume, or delete it if it is no longer needed."
        )
    probed = (
        " It is also probed every hour, and resumes by itself if a passing cause has cleared."
        if policy.auto_resume
        else ""
    )
    return NewAlert(
        f"This sync was paused because it could not run.{_last_error(sync)} {_meanwhile(sync)} "
        f"Fix the cause, then publish it again.{probed}"
    )


def _left_in_draft(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    if sync.state != "draft" or sync.events is None:
        return None
    return NewAlert(
        f"An edit returned this sync to draft on {_when(sync.state_since)}, and it has not been published "
        f"since. {_meanwhile(sync)} Preview it and publish it."
    )


def _stands(sync: Facts, kind: Kind) -> bool:
    return kind in sync.open and bool(sync.open[kind]["stands"])


def _unreadable(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    if sync.last_read != "unreadable" and not _stands(sync, "source_unreadable"):
        return None
    return NewAlert(
        f"The source could not be read, or gave an answer that cannot be true.{_quoted('', sync.read_error)} "
        "What it failed to return is read again once it answers. "
        "If this does not resolve by itself, check the source connection and its permissions.",
        sync.last_read_run_id,
    )


def _short(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    # A read that failed outright does not show that the missing records are back.
    unknown = sync.last_read == "unreadable" and "short_read" in sync.open
    if sync.last_read != "short" and not unknown and not _stands(sync, "short_read"):
        return None
    return NewAlert(
        "The source returned fewer records than it counted, also when asked again. What it returned was "
        "delivered, and the next run reads the same window again, so nothing is lost. "
        "If this does not resolve by itself, check the source's status and the connection's permissions.",
        sync.last_read_run_id,
    )


def _empty(sync: Facts, policy: EffectivePolicy) -> NewAlert | None:
    if sync.events or sync.last_news_at is None or sync.empty_runs < policy.empty_runs:
        return None
    what = f"{sync.empty_runs} runs in a row found nothing new since {_when(sync.last_news_at)}."
    customer_knows = "empty_runs" in sync.open and not sync.open["empty_runs"]["operator_only"]
    if sync.last_read == "unproven" or customer_knows:
        return NewAlert(
            f"{what} This source has no way to prove that, so changes may be going unread. "
            "Check that it is still being updated. If it is often this quiet, raise the policy's empty_runs.",
            sync.last_read_run_id,
        )
    return NewAlert(
        f"{what} Nothing suggests that records were missed, so the customer has not been told. "
        "Nothing needs doing unless this source should be busy.",
        sync.last_read_run_id,
        operator_only=True,
    )


def _held(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    if sync.held_run_id is None:
        return None
    return NewAlert(
        f"A run is held and waits for a person.{_quoted('', sync.hold_message)} {_meanwhile(sync)}",
        sync.held_run_id,
    )


def _large(rejected: int, delivered: int, share: float, scale: float = 1) -> bool:
    enough = max(FEWEST_REJECTED, share * (rejected + delivered))
    return rejected >= min(enough, MANY_REJECTED) * scale


def _burst(sync: Facts) -> tuple[UUID | None, int]:
    """A recent run in which a large share was newly rejected, and how many. Retries are not `fresh`."""
    for run in sync.rejecting_runs or ():
        counts = run["counts"]
        others = sum(counts[name] for name in ("delivered", "filtered", "refused", "withdrawn", "removed"))
        new = min(counts["rejected"], run["fresh"] - others, sync.rejected)
        if _large(new, counts["delivered"], _RUN_SHARE):
            return UUID(run["id"]), new
    return None, 0


def _rejected(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    """A large share of the ledger, or of one run. It clears at half of that, so it does not flap."""
    alert = sync.open.get("records_rejected")
    run_id, burst = _burst(sync)
    clears_at = None
    if _large(sync.rejected, sync.delivered, _LEDGER_SHARE, scale=0.5 if alert else 1):
        what = f"{sync.rejected:,}{' or more' if sync.rejected >= MANY_REJECTED else ''} records are rejected"
    elif alert and alert["clears_at"] is not None and sync.rejected > alert["clears_at"]:
        what = f"{sync.rejected:,} records are rejected"
    elif burst and not alert:
        what, clears_at = f"One run had {burst:,} records rejected", sync.rejected - (burst + 1) // 2
    else:
        return None
    return NewAlert(
        f"{what}, which is a large share. They are not at the destination as they should be, and they hold "
        "up no others. List the sync's rejected records to see why, then fix the mapping or the data, or "
        "filter them out.",
        run_id,
        clears_at=clears_at,
    )


def _opt_outs_waiting(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    if sync.opt_outs_wait is None:
        return None
    error = _quoted("The last error: ", (sync.opt_outs_error or {}).get("message"))
    return NewAlert(
        f"{advice.opt_outs_wait(sync.opt_outs_wait, sync.opt_outs_as_of)}{error} "
        "Whoever has unsubscribed since can still be mailed."
    )


def _mass_withdrawal(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    """It may be right, so it stands for a day only, or until most of those people have said yes again."""
    run = sync.mass_withdrawal
    if not run or not run["blocked"] or run["standing"] * 2 < run["blocked"]:
        return None
    return NewAlert(
        f"A run blocked {run['blocked']:,} people whose consent read as no, which is a large share. "
        "An opt-out is never held back. If the source was wrong, correct it: a later run asks for an "
        "approval, and then lifts these blocks.",
        UUID(run["run_id"]),
    )


def _drift(sync: Facts, _: EffectivePolicy) -> NewAlert | None:
    if sync.drifted < FEWEST_DRIFTED or sync.drifted * DRIFTED_ONE_IN < sync.at_destination:
        return None
    return NewAlert(
        f"A sweep found {sync.drifted:,} contacts missing or different at the destination. Somebody may have "
        "meant that. List the sync's drifted records, and send them again to repair them."
    )


RULES: dict[Kind, Callable[[Facts, EffectivePolicy], NewAlert | None]] = {
    "sync_silent": _silent,
    "sync_paused": _paused,
    "sync_left_in_draft": _left_in_draft,
    "source_unreadable": _unreadable,
    "short_read": _short,
    "empty_runs": _empty,
    "run_held": _held,
    "records_rejected": _rejected,
    "mass_withdrawal": _mass_withdrawal,
    "opt_outs_waiting": _opt_outs_waiting,
    "destination_drift": _drift,
}

_RECOVERED: dict[Kind, str] = {
    "sync_silent": "The sync is no longer overdue.",
    "sync_paused": "The sync is active again. What changed meanwhile goes with its next runs.",
    "sync_left_in_draft": "The sync is active again. What changed meanwhile goes with its next runs.",
    "source_unreadable": "The source is no longer unreadable.",
    "short_read": "The latest read was not short.",
    "empty_runs": "The sync is no longer past its limit of empty runs.",
    "run_held": "The run is no longer held.",
    "records_rejected": "Rejected records are no longer a large share.",
    "mass_withdrawal": "Most of those people have said yes again, or a day has passed.",
    "opt_outs_waiting": "Opt-outs are carried again, beginning with those that waited.",
    "destination_drift": "Few contacts or none are still known to be missing or different.",
}


def resolution(kind: Kind, sync: Facts) -> str:
    """An alert that another state has replaced must not sound like a recovery."""
    if sync.state != "active" and kind in ("sync_silent", "sync_paused", "sync_left_in_draft"):
        return f"The sync is now {'paused' if sync.state == 'paused' else 'a draft'}. {_meanwhile(sync)}"
    return _RECOVERED[kind]
