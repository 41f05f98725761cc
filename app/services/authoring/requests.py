"""The requests that a preview's sample would make, for a destination whose rule shapes them."""

from collections.abc import Iterable
from dataclasses import replace

from app.contract import Destination, ShownRequest, Write
from app.engine.run.plan import Plan

_MOST_BYTES = 256 * 1024
# A run gives each write its own key and version.
_KEY, _VERSION = "0" * 32, 1


def shown_requests(destination: Destination, sample: Iterable[Plan]) -> list[ShownRequest]:
    """Of the sample's first records, where all of it would be too much to read."""
    writes, room = list[Write](), _MOST_BYTES
    for plan in sample:
        if room <= 0:
            break
        if plan.data is not None:
            writes.append(
                Write(_KEY, plan.record.id, _VERSION, "upsert", plan.data, plan.body, plan.addresses)
            )
            room -= len(plan.body)
    shown, room = [], 2 * _MOST_BYTES
    for request in destination.show(writes):
        if request.body and len(request.body) > room:
            shown.append(replace(request, body=request.body[:room] + "…"))
            break
        shown.append(request)
        room -= len(request.body or "")
    return shown
