"""Why a record is, or is not, at the destination, and what to do about it. Pure."""

from datetime import datetime
from typing import Any

from app.services.running.records import Entry, Found

_ERASED = (
    "This person was erased from the workspace, so no sync sends them or keeps them on a list. Nothing "
    "was deleted at the destination. An owner can lift the erasure if the person asks to come back."
)
_PAUSES = {"person": "by a person", "restore": "by a restore from a backup"}
# What the state means, and what a person can do. The ledger's reason goes between the two.
_STATES = {
    "delivered": (
        "The destination confirmed this record on {when}.",
        "If it is missing or wrong there, it was changed there afterwards: send it again.",
    ),
    "pending": (
        "This record was sent and is not confirmed yet.",
        "There is nothing to do: it is checked until the destination shows it.",
    ),
    "in_doubt": (
        "This record may or may not have arrived.",
        "There is nothing to do: sending it again does no harm.",
    ),
    "filtered": (
        "This record is left out on purpose.",
        "To have it sent, change the record at the source, or the sync's filter.",
    ),
    "refused": (
        "This record was not sent.",
        "It goes by itself once that changes at the source. Sending it again does not override consent.",
    ),
    "rejected": (
        "This record could not be written.",
        "Correct it at the source, or correct the sync's mapping. It goes once a run sees the change.",
    ),
    "withdrawn": (
        "This person was taken off the list on {when}.",
        "They come back once the source says yes again, unless they also opted out at the destination or "
        "another source still says no.",
    ),
    "removed": (
        "This record was taken away from the destination on {when}.",
        "It returns by itself if it is at the source again and passes the sync's filter.",
    ),
}
_DRIFT = {
    "missing": "The last sweep did not find it on the list. Send it again to put it back.",
    "different": "The last sweep found other values at the destination. Send it again to overwrite them.",
}
_OPTED_OUT = (
    "This address is blocked at the destination, and not by Syncward: the person opted out there, or a mail "
    "bounced. Sending it again does not lift that."
)
_BLOCKED = "Syncward has blocked this address at the destination, and lifts that once no source says no."
_WAITING = {
    "remove": "Its removal",
    "rename": "Its change of address",
    "unblock": "The lifting of its block",
    "unblock_sms": "The lifting of its SMS block",
}


def _moment(moment: datetime) -> str:
    return f"{moment.day} {moment:%B %Y at %H:%M} UTC"


def explain(found: Found) -> str:
    if found.erased:
        return _ERASED
    record, sync = found.record, found.sync
    if sync["version"] is None:
        return "This sync was never published, so it has sent nothing. Preview it and publish it."
    obstacle = _obstacle(sync)
    if record.updated_at is None:
        parts = [_unseen(found, can_run=obstacle is None)]
    else:
        meaning, advice = _STATES[record.state]
        parts = [meaning.format(when=_moment(record.updated_at))]
        if record.reason:
            parts.append(record.reason.rstrip(".") + ".")
        if record.state == "rejected" and record.at_destination:
            parts.append("The destination keeps its earlier values.")
        known = _known_of(record)
        # Where the cause is known, advice that guesses at one would mislead.
        if not (known or (record.state == "delivered" and record.reason)):
            parts.append(advice)
        parts += known
    if found.matches > 1:
        parts.append(f"{found.matches} records have this email, and this answer is about {record.id}.")
    if found.recheck_at and not obstacle:
        when = f"on {_moment(found.recheck_at)}" if found.recheck_at > sync["now"] else "in a moment"
        parts.append(f"It will be read and tried again {when}.")
    return " ".join([*parts, obstacle] if obstacle else parts)


def _known_of(record: Entry) -> list[str]:
    """What is known beyond its state."""
    known = []
    if record.opted_out:
        known.append(_OPTED_OUT)
    elif record.blocked and record.state == "delivered":
        known.append(_BLOCKED)
    if record.drift:
        known.append(_DRIFT[record.drift])
    if record.waiting:
        known.append(
            f"{_WAITING[record.waiting]} waits until a run has counted it, and any hold is approved."
        )
    return known


def _unseen(found: Found, *, can_run: bool) -> str:
    sync = found.sync
    if sync["reading"] and can_run:
        return "The sync has not come to this record yet. A run is under way: ask again when it has ended."
    when = f"Its next run is on {_moment(sync['next_run_at'])}" if sync["next_run_at"] else "Start a run"
    if not sync["has_read"]:
        text = "The sync has not finished a full run yet, so it has not come to this record."
        return f"{text} {when}." if can_run else text
    named = "id" if found.record.id is not None else "email"
    text = f"The sync has not met a record with this {named}. Check that the source has it, spelled this way."
    if sync["events"] and sync["began_at"]:
        text += f" One from before {_moment(sync['began_at'])} is history, which only a manual run sends."
    return f"{text} If it is new, it goes with the next run. {when}." if can_run else text


def _obstacle(sync: Any) -> str | None:
    """What keeps the whole sync from writing."""
    if sync["suspended"]:
        return "The workspace is suspended, so nothing is sent until the operator reinstates it."
    sent = (
        "nothing but opt-outs is sent"
        if sync["audience"] and not sync["opt_outs_wait"]
        else "nothing is sent"
    )
    if sync["state"] == "draft":
        return f"The sync was edited and is a draft, so {sent} until it is previewed and published."
    if sync["state"] == "paused":
        cause = _PAUSES.get(sync["pause_reason"], "by a failure (see its last error)")
        return f"The sync was paused {cause}, so {sent} until it is published again."
    if sync["held"]:
        return f"A run of this sync is held, so {sent} until someone approves or cancels that run."
    if sync["failing"]:
        return "The sync's last run failed, so later changes may be missing. Its last error says what to do."
    return None
