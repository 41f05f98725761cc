"""Brevo's quotas: fixed windows that belong to the account, whichever key spends them."""

import math
from dataclasses import dataclass

from app.sandbox.brevo.config import Config

SECOND, HOUR = 1, 3600
# Calls a second on the general, advanced and extended tiers. An hour allows 3,600 times that.
PER_SECOND = {"contacts": (10, 20, 60), "events": (10, 20, 60), "orders": (5, 10, 15), "products": (2, 4, 6)}
# The harsher reading: every other route draws on one pool.
OTHER_PER_HOUR = (100, 200, 600)
TIERS = ("general", "advanced", "extended")
POOLS = (*PER_SECOND, "other")


def pool_of(method: str, path: str) -> str:
    if path.startswith("/contacts"):
        return "contacts"
    own = {"POST /orders/status": "orders", "POST /products": "products", "POST /events": "events"}
    return own.get(f"{method} {path}", "other")


def quotas(config: Config, pool: str) -> dict[int, int]:
    tier = TIERS.index(config.tier)
    if pool == "other":
        return {HOUR: OTHER_PER_HOUR[tier] if config.other_per_hour is None else config.other_per_hour}
    return {SECOND: PER_SECOND[pool][tier], HOUR: PER_SECOND[pool][tier] * HOUR}


def limit_headers(limit: int, remaining: int, seconds_left: float) -> dict[str, str]:
    return {
        "x-sib-ratelimit-limit": str(limit),
        "x-sib-ratelimit-remaining": str(remaining),
        "x-sib-ratelimit-reset": str(math.ceil(round(seconds_left, 3))),
    }


@dataclass
class Window:
    ends: float
    used: int = 0


class Limiter:
    def __init__(self) -> None:
        self._windows: dict[tuple[str, int], Window] = {}

    def admit(self, config: Config, pool: str, now: float) -> tuple[bool, dict[str, str]]:
        """Spend one call if there is one. The headers describe the tightest window."""
        if config.unlimited:
            return True, limit_headers(1_000_000, 999_999, SECOND)
        windows = [(limit, self._window(pool, span, now)) for span, limit in quotas(config, pool).items()]
        admitted = all(window.used < limit for limit, window in windows)
        for _, window in windows:
            window.used += admitted
        limit, window = min(windows, key=lambda pair: (pair[0] - pair[1].used, -pair[1].ends))
        return admitted, limit_headers(limit, max(limit - window.used, 0), window.ends - now)

    def exhaust(self, config: Config, pool: str, until: float) -> None:
        if pool not in POOLS:
            raise ValueError(f"Unknown pool {pool!r}. Choose from {POOLS}.")
        self._windows[pool, HOUR] = Window(until, quotas(config, pool)[HOUR])

    def _window(self, pool: str, span: int, now: float) -> Window:
        window = self._windows.get((pool, span))
        if window is None or window.ends <= now:
            window = self._windows[pool, span] = Window(now + span)
        return window
