"""A sync's status and its last error, in words for the person who has to act."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

_THEN = "Then start a run, or publish the sync again if it is paused."
_ERRORS = {
    "source_unreadable": "Nothing of the failed read was sent and the cursor stayed, so nothing is lost. "
    f"Check the source's status and the connection's permissions. {_THEN}",
    "destination_unavailable": "What the destination did not confirm will be sent again, so nothing is lost. "
    f"Check the destination's status and that what the rule names still exists there. {_THEN}",
    "connection_invalid": "Nothing can be synced until the connection works, and nothing is lost meanwhile. "
    f"Give it a valid secret for the account that was published. {_THEN}",
    "publication_invalid": "The run wrote nothing under a rule that was not published. "
    "Preview the sync and publish it.",
    "invalid_rule": "The rule names something that the source or the destination no longer has. "
    "Nothing is lost. Restore it or edit the rule, then preview and publish.",
    "lease_lost": "Its process died or stalled, and the run stopped so as not to write twice. "
    "Nothing is lost. If it happens again, ask the operator to look at the workers.",
    "internal_error": "The cursor stayed, so nothing is lost. Give the operator the run's id: "
    "their log has the cause.",
}
_OTHERWISE = (
    "Nothing is lost: the next run goes on from the last batch that landed. Do what the message says."
)

_OPT_OUTS_WAIT = {
    "suspended": "The workspace is suspended, and the operator can reinstate it.",
    "access_lost": "A connection's access was taken away. Give it a valid secret.",
    "restored": "The service was restored from a backup. Publish the sync again.",
    "stopped": "The sync was stopped altogether. Publish it again.",
    "connection_changed": "A connection no longer leads to the account that was published. "
    "Restore it, or preview and publish the sync.",
    "failing": "The runs that carry them fail, and are tried again at least every hour.",
}
_FAULTS = {
    "changes_waiting": "Removals or other changes were counted and not made. Start a sweep to approve "
    "them, or correct the source.",
    "leftovers": "Records at a former list or destination could not be removed or blocked. Mend its "
    "connection, or delete that to leave them there.",
    "rejected": "Some records are rejected.",
    "drifted": "Some contacts are missing or different at the destination.",
}


def for_error(code: str) -> str:
    return _ERRORS.get(code, _OTHERWISE)


def what_it_writes(audience: bool, why_opt_outs_wait: str | None) -> str:
    """Of a sync whose ordinary runs have stopped."""
    if not audience:
        return "nothing"
    return "nothing, opt-outs included" if why_opt_outs_wait else "nothing but opt-outs"


def opt_outs_wait(why: str, as_of: datetime | None) -> str:
    since = f"{as_of:%Y-%m-%d %H:%M} UTC" if as_of else "the sync was first published"
    return f"Opt-outs have waited since {since}. {_OPT_OUTS_WAIT[why]}"


def summary(sync: Mapping[str, Any]) -> str:
    """Of a row of `health.worst_first`."""
    if why := sync["opt_outs_wait"]:
        return f"{_status(sync)} {opt_outs_wait(why, sync['opt_outs_as_of'])}"
    return _status(sync)


def _status(sync: Mapping[str, Any]) -> str:
    writes = f"It writes {what_it_writes(sync['audience'], sync['opt_outs_wait'])}"
    match sync["status"]:
        case "broken":
            return f"Paused because it could not run. {writes} until it is published again."
        case "held":
            return f"A run waits for a person. {writes} until that run is approved or cancelled."
        case "failing" if sync["connection_changed"]:
            return (
                "A connection now leads to another account, so it writes nothing until it is published again."
            )
        case "failing":
            return "Its runs are not succeeding, so the destination is falling behind."
        case "warning":
            return _warning(sync)
        case "draft":
            return "Never published. Preview it and publish it."
        case "healthy":
            return (
                "Running as it should." if sync["last_success_at"] else "Published. No run has finished yet."
            )
    if sync["suspended"]:
        return "Its workspace is suspended, so it does not run. The operator can reinstate it."
    if sync["state"] == "paused":
        cause = "a restore from a backup" if sync["pause_reason"] == "restore" else "a person"
        return f"Paused by {cause}. {writes} until it is published again."
    return f"An edit returned it to draft. {writes} until it is previewed and published."


def _warning(sync: Mapping[str, Any]) -> str:
    known = [_FAULTS[fault] for fault in sync["known_faults"]]
    if sync["left_undone"]:
        kinds = " or ".join(sync["left_undone"])
        known.insert(0, f"A {kinds} run stopped before its end, and no run has made up for it yet.")
    return " ".join(known) or "It runs, but an alert is open."
