"""Rate limits. Each process keeps its own counts, in memory."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Annotated
from uuid import UUID

from fastapi import Depends, Request

from app.core.clock import Clock
from app.core.settings import Settings
from app.services.problems import Problem

MOST_STREAMS = 100
_MOST_SUBJECTS = 50_000


def _too_many(detail: str, seconds: float) -> Problem:
    wait = math.ceil(seconds)
    detail = f"{detail} Nothing was changed. Try again in {wait} s."
    return Problem(429, "rate_limited", detail, headers={"Retry-After": str(wait)})


class Allowance:
    """A token bucket for each subject, a minute deep. When full, it forgets whoever was seen longest ago."""

    def __init__(self, clock: Clock, per_minute: int, what: str, size: int = _MOST_SUBJECTS) -> None:
        self._clock, self._per_minute, self._what, self._size = clock, per_minute, what, size
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._buckets)

    def spend(self, subject: Hashable) -> None:
        """Raises a 429, which itself costs nothing."""
        now, rate = self._clock.time(), self._per_minute / 60
        level, seen = self._buckets.pop(subject, (self._per_minute, now))
        level = min(self._per_minute, level + max(0, now - seen) * rate)
        self._buckets[subject] = (level - 1 if level >= 1 else level, now)
        if len(self._buckets) > self._size:
            self._buckets.popitem(last=False)
        if level < 1:
            raise _too_many(f"The limit of {self._per_minute:,} {self._what} is used up.", (1 - level) / rate)


class Limits:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.requests = Allowance(clock, settings.requests_per_minute, "requests a minute for this key")
        self.failed_logins = Allowance(
            clock, settings.failed_logins_per_minute, "unknown keys a minute from this address"
        )
        self.hooks = Allowance(clock, settings.hooks_per_minute, "webhooks a minute from this address")
        self.streams: Counter[UUID] = Counter()

    @contextmanager
    def stream(self, workspace_id: UUID) -> Iterator[None]:
        if self.streams[workspace_id] >= MOST_STREAMS:
            raise _too_many(f"The workspace already has {MOST_STREAMS} event streams open.", 5)
        self.streams[workspace_id] += 1
        try:
            yield
        finally:
            self.streams[workspace_id] -= 1
            if not self.streams[workspace_id]:
                del self.streams[workspace_id]


async def _limits(request: Request) -> Limits:
    limits: Limits = request.app.state.limits
    return limits


Limiter = Annotated[Limits, Depends(_limits)]


def client_address(request: Request) -> str:
    """An IPv6 client has a whole /64 to choose from, so that counts as one address."""
    try:
        address = ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return str(address)


async def limit_hooks(connection_id: UUID, request: Request, limits: Limiter) -> None:
    """By address too, so that a stranger's unsigned flood does not use up the real sender's share."""
    limits.hooks.spend((connection_id, client_address(request)))
