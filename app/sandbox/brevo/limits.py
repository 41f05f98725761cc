"""Brevo's quotas: fixed windows that belong to the account, whichever key spends them."""

from app.sandbox.brevo.config import Config
from app.sandbox.wire import Window, Windows, whole_seconds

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
        "x-sib-ratelimit-reset": whole_seconds(seconds_left),
    }


def admit(windows: Windows, config: Config, pool: str, now: float) -> tuple[bool, dict[str, str]]:
    """Spend one call if there is one. The headers describe the tightest window."""
    if config.unlimited:
        return True, limit_headers(1_000_000, 999_999, SECOND)
    current = [(limit, windows.current(pool, span, now)) for span, limit in quotas(config, pool).items()]
    admitted = all(window.used < limit for limit, window in current)
    for _, window in current:
        window.used += admitted
    limit, window = min(current, key=lambda pair: (pair[0] - pair[1].used, -pair[1].ends))
    return admitted, limit_headers(limit, max(limit - window.used, 0), window.ends - now)


def exhaust(windows: Windows, config: Config, pool: str, until: float) -> None:
    if pool not in POOLS:
        raise ValueError(f"Unknown pool {pool!r}. Choose from {POOLS}.")
    windows[pool, HOUR] = Window(until, quotas(config, pool)[HOUR])
