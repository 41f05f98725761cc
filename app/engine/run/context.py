"""All that one attempt of a run works with."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import UUID

from app.contract import Destination, Source
from app.core.crypto import Vault
from app.engine.ledger.keys import Keys
from app.engine.publication import Publication, load_publication, open_ends
from app.engine.queue.lease import Lease
from app.engine.run.decide import Decider
from app.engine.run.plan import Planner
from app.engine.stop_reasons import Hold
from app.engine.tally import Tally
from app.runtime import Runtime


@dataclass
class Passage:
    """How far the batch that this task delivers has got."""

    # A cancel stops only the batches that have made no call yet.
    begun: bool = False
    # No cap holds back a withdrawal.
    withdrawing: bool = False


passage: ContextVar[Passage | None] = ContextVar("passage", default=None)


@dataclass
class Claim:
    """A run that this process has taken."""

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


@dataclass
class Meter:
    """Stands before every vendor call."""

    rt: Runtime
    run: Claim
    max_calls: int | None

    def refusal(self) -> Hold | None:
        if self.max_calls is None or self.run.tally.counts["vendor_calls"] < self.max_calls:
            return None
        return Hold(
            "spend_cap",
            f"The run has made the {self.max_calls} vendor calls that its rule allows, and has more to do. "
            "Nothing is lost. Approve it to let it finish, or cancel it.",
            max_calls=self.max_calls,
        )

    async def may_read(self) -> None:
        batch = passage.get()
        if not (batch and batch.withdrawing) and (hold := self.refusal()):
            raise hold
        self.run.tally.counts["vendor_calls"] += 1

    async def may_write(self) -> None:
        await self.run.lease.prove(self.rt.db.pool)
        if (batch := passage.get()) and not batch.begun:
            self.run.lease.stop_if_cancelled()
            batch.begun = True
        await self.may_read()


@dataclass
class Context:
    rt: Runtime
    run: Claim
    publication: Publication
    vault: Vault
    keys: Keys
    meter: Meter
    source: Source
    destination: Destination
    planner: Planner = field(init=False)
    decider: Decider = field(init=False)

    def __post_init__(self) -> None:
        began_at = self.publication.began_at
        self.planner = Planner(self.publication.program(self.source.has_consent), self.destination)
        self.decider = Decider(
            self.keys,
            self.vault,
            self.destination,
            # What happened between a backup and its restore may have been sent already.
            max(began_at, self.publication.restored_at or began_at).timestamp() if began_at else None,
            thorough=self.run.kind == "sweep",
        )
        if not self.run.by_person:
            settings = self.rt.settings
            late = 2 * settings.request_timeout_seconds + settings.worker_timeout_seconds
            self.decider.late_milliseconds = round(late * 1000)

    @cached_property
    def whole(self) -> bool:
        """The run reads everything in scope, so what it does not meet may have been deleted."""
        if self.run.record_limit or self.run.kind in ("test", "recheck") or self.source.events:
            return False
        return self.run.kind == "sweep" or not self.source.incremental

    @property
    def lane(self) -> str | None:
        """The stored cursor that the run moves. Tests, sweeps and whole reads have only their own."""
        return self.run.kind if self.run.kind in ("scheduled", "manual") and self.source.incremental else None


async def open_context(rt: Runtime, run: Claim) -> Context:
    await run.lease.prove(rt.db.pool)
    publication = await load_publication(rt, run.sync_id, run.version)
    vault = await rt.vault(run.workspace_id)
    meter = Meter(rt, run, None if "spend_cap" in run.approved else publication.rule.limits.max_calls)
    source, destination = await open_ends(rt, publication, meter.may_read, meter.may_write)
    keys = Keys(vault, publication.ledger_id, run.sync_id, publication.source.identity)
    return Context(rt, run, publication, vault, keys, meter, source, destination)
