"""Rate limits. Those on keys are counted in the database, and the others by each process in memory."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Annotated
from uuid import UUID

from fastapi import Depends, Request

from app.core.clock import Clock
from app.db.buckets import TokenBucket
from app.runtime import Runtime
from app.services.problems import Problem

MOST_STREAMS = 100
_MOST_SUBJECTS = 50_000


def _too_many(detail: str, seconds: float) -> Problem:
    wait = max(1, math.ceil(seconds))
    detail = f"{detail} Nothing was changed. Try again in {wait} s."
    return Problem(429, "rate_limited", detail, headers={"Retry-After": str(wait)})


def _used_up(per_minute: int, what: str, seconds: float) -> Problem:
    return _too_many(f"The limit of {per_minute:,} {what} is used up.", seconds)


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
            raise _used_up(self._per_minute, self._what, (1 - level) / rate)


class Limits:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self.hooks = Allowance(rt.clock, rt.settings.hooks_per_minute, "webhooks a minute from this address")
        self.streams: Counter[UUID] = Counter()

    async def request(self, key_id: UUID) -> None:
        per_minute = self._rt.settings.requests_per_minute
        await self._spend(f"key/{key_id}", per_minute, "requests a minute for this key")

    async def failed_login(self, address: str) -> None:
        # Two bytes of a hash bound the table however many addresses there are, and identify nobody.
        slot = sha256(address.encode()).hexdigest()[:4]
        per_minute = self._rt.settings.failed_logins_per_minute
        await self._spend(f"login/{slot}", per_minute, "unknown keys a minute from this address")

    async def _spend(self, subject: str, per_minute: int, what: str) -> None:
        """Raises a 429 past the limit, which all processes count together."""
        # A bucket keeps the size that it began with, so a changed setting needs a new one.
        bucket = TokenBucket(self._rt.db.pool, f"{subject}/{per_minute}", per_minute / 60, per_minute)
        if not await bucket.take_now():
            raise _used_up(per_minute, what, await bucket.seconds_until(1))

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
