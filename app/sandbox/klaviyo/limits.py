"""Klaviyo's quotas: for each route, fixed windows of a second and a minute, shared by an account's keys."""

import math
from dataclasses import dataclass

SECOND, MINUTE = 1, 60


@dataclass(frozen=True)
class Tier:
    per_second: int
    per_minute: int


TINY, SMALL, MEDIUM, LARGE = Tier(1, 15), Tier(3, 60), Tier(10, 150), Tier(75, 750)


@dataclass
class Window:
    ends: float
    used: int = 0


class Limiter:
    def __init__(self) -> None:
        self._windows: dict[tuple[str, int], Window] = {}

    def admit(self, route: str, tier: Tier, now: float) -> tuple[bool, dict[str, str]]:
        """Spend one call if there is one. A refusal says only when to come back."""
        second, minute = self._window(route, SECOND, now), self._window(route, MINUTE, now)
        for window, limit in ((minute, tier.per_minute), (second, tier.per_second)):
            if window.used >= limit:
                return False, {"Retry-After": _seconds(window.ends - now)}
        second.used += 1
        minute.used += 1
        return True, {
            "RateLimit-Limit": f"{tier.per_minute}, {tier.per_second};w=1, {tier.per_minute};w=60",
            "RateLimit-Remaining": str(tier.per_minute - minute.used),
            "RateLimit-Reset": _seconds(minute.ends - now),
        }

    def exhaust(self, route: str, until: float) -> None:
        self._windows[route, MINUTE] = Window(until, LARGE.per_minute)

    def _window(self, route: str, span: int, now: float) -> Window:
        window = self._windows.get((route, span))
        if window is None or window.ends <= now:
            window = self._windows[route, span] = Window(now + span)
        return window


def _seconds(left: float) -> str:
    return str(math.ceil(round(left, 3)))
