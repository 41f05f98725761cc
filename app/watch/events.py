"""An event, and how it reads to a person."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

_ALERTS = {
    "disk_full": "A disk is full",
    "workspace_silent": "No run is succeeding",
    "sync_silent": "Sync is silent",
    "sync_paused": "Sync is paused",
    "sync_left_in_draft": "Sync was left in draft",
    "source_unreadable": "Source is unreadable",
    "short_read": "Source returned too few records",
    "empty_runs": "Runs keep finding nothing new",
    "run_held": "Run needs approval",
    "records_rejected": "Many records are rejected",
    "mass_withdrawal": "Many people were blocked",
    "opt_outs_waiting": "Opt-outs are waiting",
    "destination_drift": "Contacts were changed at the destination",
}
_OTHERS = {
    "sync.published": "Sync was published",
    "sync.paused": "Sync was paused",
    "sync.resumed": "Sync was resumed",
    "channel.test": "Test message",
}


@dataclass(frozen=True, slots=True)
class Event:
    id: UUID
    type: str
    at: datetime
    data: dict[str, Any]


def headline(event: Event) -> str:
    """One line, whatever the names hold."""
    data = event.data
    if event.type.startswith("alert."):
        what = ("Resolved: " if event.type == "alert.resolved" else "") + _ALERTS[data["kind"]]
    elif event.type == "run.finished":
        what = f"Run ended as {data.get('status', 'finished')}"
    else:
        what = _OTHERS[event.type]
    names = " / ".join(name for key in ("workspace_name", "sync_name") if (name := data.get(key)))
    line = f"{what} ({names})" if names else what
    return " ".join("".join(letter if letter.isprintable() else " " for letter in line).split())


def body(event: Event, public_url: str | None) -> str:
    data = event.data
    counts = ", ".join(f"{count:,} {name}" for name, count in (data.get("counts") or {}).items() if count)
    error = data.get("error") or data.get("last_error") or {}
    lines = [
        data.get("resolution") or data.get("message"),
        counts.replace("_", " "),
        error.get("message"),
        data.get("sync_id") and f"Sync: {data['sync_id']}",
        data.get("run_id") and f"Run: {data['run_id']}",
        public_url and f"{public_url}/console/",
    ]
    return "\n".join(line for line in lines if line)
