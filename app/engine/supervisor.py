"""Says whether a run may go on: its lease, its publication, a person's cancel, and its cap on calls."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import TypeVar

from app.db.by_key import ByKey
from app.engine.claim import Claim
from app.engine.queue.lease import Status
from app.engine.stop_reasons import Cancelled, Hold

T = TypeVar("T")

_PATIENCE_SECONDS = 1
# About what a proof itself takes in a busy process.
_AT_ONCE_SECONDS = 0.01


@dataclass
class Supervisor:
    by_key: ByKey
    run: Claim
    # As of the last time that the lease was proven.
    status: Status
    max_calls: int | None = None
    _withdrawals_in_flight: int = 0
    _unused_proof_at: float = -inf

    async def check(self) -> None:
        """Proves the lease afresh, and raises if the run must stop."""
        self.status = await self.run.lease.prove(self.by_key)
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        if self.status.cancel_requested:
            raise Cancelled

    async def unless_stopped(self, reading: Awaitable[T]) -> T:
        """Awaits a source, and gives up on it if the run is cancelled or loses its lease meanwhile."""
        task = asyncio.ensure_future(reading)
        try:
            while not (await asyncio.wait([task], timeout=_PATIENCE_SECONDS))[0]:
                await self.check()
            return task.result()
        finally:
            if task.cancel():
                await asyncio.wait([task])

    def over_call_cap(self) -> Hold | None:
        if self.max_calls is None or self.run.tally.counts["vendor_calls"] < self.max_calls:
            return None
        return Hold(
            "spend_cap",
            f"The run has made the {self.max_calls} vendor calls that its rule allows, and has more to do. "
            "Nothing is lost. Approve it to let it finish, or cancel it.",
            max_calls=self.max_calls,
        )

    @contextmanager
    def uncapped(self) -> Iterator[None]:
        """No cap holds back a withdrawal."""
        self._withdrawals_in_flight += 1
        try:
            yield
        finally:
            self._withdrawals_in_flight -= 1

    async def before_source_call(self) -> None:
        if hold := self.over_call_cap():
            raise hold
        self.run.tally.counts["vendor_calls"] += 1

    async def before_batch(self) -> None:
        """For one that has waited. The proof also serves a call that follows at once."""
        asked_at = monotonic()
        await self.check()
        self._unused_proof_at = asked_at

    async def before_destination_call(self) -> None:
        """A cancel does not stop it: a batch that has begun is finished."""
        proven_at, self._unused_proof_at = self._unused_proof_at, -inf
        if monotonic() - proven_at > _AT_ONCE_SECONDS:
            self.status = await self.run.lease.prove(self.by_key)
        if not self._withdrawals_in_flight and (hold := self.over_call_cap()):
            raise hold
        self.run.tally.counts["vendor_calls"] += 1
