"""A run that this process has taken from the queue."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from app.engine.queue.lease import Lease
from app.engine.tally import Tally


@dataclass
class Claim:
    lease: Lease
    workspace_id: UUID
    sync_id: UUID
    version: int
    kind: str
    by_person: bool
    record_limit: int | None
    from_start: bool
    approved: list[str]
    cursor: bytes | None
    tally: Tally
    # For a plan: the version that publishing the draft would make, as JSON.
    draft: dict[str, Any] | None = None
    # Seconds since it was due, if this is its first start.
    start_lag: float | None = None
    # Set by the worker when other tenants are waiting for its slot.
    crowded: bool = False
