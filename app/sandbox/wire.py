"""What the simulated systems share in taking a call: its body, its origin and the quotas that it spends."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

Json = dict[str, Any]
Answer = tuple[int, Json | None]


class Origin(NamedTuple):
    """What caused a write, and when that reached the vendor, which can be long before it lands."""

    # "METHOD /template" for the API, and otherwise a word such as "merchant".
    route: str
    received_at: float


def parsed(raw: bytes | str, otherwise: Any = None) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        return otherwise


def whole_seconds(left: float) -> str:
    return str(math.ceil(round(left, 3)))


@dataclass
class Window:
    ends: float
    used: int = 0


class Windows(dict[tuple[str, int], Window]):
    """Fixed windows, by the quota's name and their length in seconds. Each begins with its first call."""

    def current(self, quota: str, span: int, now: float) -> Window:
        window = self.get((quota, span))
        if window is None or window.ends <= now:
            window = self[quota, span] = Window(now + span)
        return window
