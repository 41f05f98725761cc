from collections.abc import Callable

from app.sandbox.shopify.records import Json
from app.sandbox.shopify.settings import PLANS


class Bucket:
    """A shop's leaky bucket of query cost. It starts full."""

    def __init__(self, plan: str, now: Callable[[], float]) -> None:
        self._rate, self._size = PLANS[plan]
        self._now = now
        self._level = float(self._size)
        self._at = now()

    def available(self) -> float:
        now = self._now()
        self._level = min(self._size, self._level + max(0, now - self._at) * self._rate)
        self._at = now
        return self._level

    def spend(self, points: float) -> None:
        self._level = max(0, self.available() - points)

    def status(self) -> Json:
        return {
            "maximumAvailable": float(self._size),
            "currentlyAvailable": int(self.available()),
            "restoreRate": float(self._rate),
        }
