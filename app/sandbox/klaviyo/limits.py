"""Klaviyo's quotas: for each route, fixed windows of a second and a minute, shared by an account's keys."""

from dataclasses import dataclass

from app.sandbox.wire import Window, Windows, whole_seconds

SECOND, MINUTE = 1, 60


@dataclass(frozen=True)
class Tier:
    per_second: int
    per_minute: int


TINY, SMALL, MEDIUM, LARGE = Tier(1, 15), Tier(3, 60), Tier(10, 150), Tier(75, 750)


def admit(windows: Windows, route: str, tier: Tier, now: float) -> tuple[bool, dict[str, str]]:
    """Spend one call if there is one. A refusal says only when to come back."""
    second, minute = windows.current(route, SECOND, now), windows.current(route, MINUTE, now)
    for window, limit in ((minute, tier.per_minute), (second, tier.per_second)):
        if window.used >= limit:
            return False, {"Retry-After": whole_seconds(window.ends - now)}
    second.used += 1
    minute.used += 1
    return True, {
        "RateLimit-Limit": f"{tier.per_minute}, {tier.per_second};w=1, {tier.per_minute};w=60",
        "RateLimit-Remaining": str(tier.per_minute - minute.used),
        "RateLimit-Reset": whole_seconds(minute.ends - now),
    }


def exhaust(windows: Windows, route: str, until: float) -> None:
    windows[route, MINUTE] = Window(until, LARGE.per_minute)
