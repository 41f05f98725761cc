"""A sync's status and its last error, in words for the person who has to act."""

from collections.abc import Mapping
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

_SUMMARIES = {
    "broken": "Paused because it could not run. It writes nothing until it is published again.",
    "held": "A run waits for a person. The sync writes nothing until that run is approved or cancelled.",
    "failing": "Its runs are not succeeding, so the destination is falling behind.",
    "warning": "It runs, but an alert is open.",
    "draft": "Never published. Preview it and publish it.",
}


def for_error(code: str) -> str:
    return _ERRORS.get(code, _OTHERWISE)


def summary(sync: Mapping[str, Any]) -> str:
    """Of a row of `health.worst_first`."""
    if sync["status"] in _SUMMARIES:
        return _SUMMARIES[sync["status"]]
    if sync["suspended"]:
        return "Its workspace is suspended, so it does not run. The operator can reinstate it."
    if sync["state"] == "paused":
        cause = "a restore from a backup" if sync["pause_reason"] == "restore" else "a person"
        return f"Paused by {cause}. It writes nothing until it is published again."
    if sync["state"] == "draft":
        return "An edit returned it to draft. It writes nothing until it is previewed and published."
    return "Running as it should." if sync["last_success_at"] else "Published. No run has finished yet."
