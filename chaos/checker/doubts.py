"""Which of one sync's writes a fault can have left in doubt.

A fault nearby excuses nothing by itself. It must have struck while that very write could still be
unsettled: before its run ended, and before the run had made so many more calls that it must have settled it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cache
from operator import attrgetter

from chaos.checker.evidence import FOREVER, HALTS, IN_TRANSIT, Span, Trace, Write

# Behind a slow call, this many times the concurrency can be answered and not yet settled.
UNSETTLED_TIMES = 3
# Brevo's clock shows whole milliseconds.
TICK = 0.002
_received = attrgetter("received")


class Doubts:
    def __init__(self, trace: Trace, crashes: list[Span]) -> None:
        self._trace = trace
        self._runs = [(run.started, run.finished or FOREVER) for run in trace.runs if run.started]
        self._faults = [
            fault
            for fault in (*crashes, *trace.interruptions)
            if any(start <= fault.end and fault.start <= end for start, end in self._runs)
        ]
        self._calls = sorted({first for writes in trace.writes.values() for first in _first_tries(writes)})
        # A batch's writes share their times, so each answer serves many.
        self._explains = cache(self._explains_calls)
        self.struck_between = cache(self._struck_between)
        self.earliest_read = cache(self._earliest_read)

    def explain(self, first: Write, again: Write) -> bool:
        return self._explains(min(first.received, again.received), max(first.received, again.received))

    def touch(self, write: Write) -> bool:
        """Its sender may never have learnt how it ended."""
        return self._explains(write.received, FOREVER)

    def _earliest_read(self, reserved: float) -> float:
        """What is reserved at this moment was read no earlier than its run began."""
        return min((start for start, end in self._runs if start <= reserved <= end), default=reserved)

    def _struck_between(self, start: float, end: float) -> bool:
        return any(
            fault.start <= end and start <= fault.end + IN_TRANSIT
            for fault in (*self._faults, *self._trace.unanswered)
        )

    def _explains_calls(self, first: float, again: float) -> bool:
        unanswered = any(call.start - TICK <= first <= call.end for call in self._trace.unanswered)
        return unanswered or any(self._struck(fault, first, again) for fault in self._faults)

    def _struck(self, fault: Span, first: float, again: float) -> bool:
        if fault.start > again:
            return False
        if fault.what in HALTS and fault.start < first and fault.end <= again <= fault.end + IN_TRANSIT:
            # Halted between its proof and its call, a process makes that call when it goes on.
            return True
        if first > fault.end + IN_TRANSIT:
            return False
        if not any(start <= first and fault.start <= end for start, end in self._runs):
            return False
        if self._trace.concurrency is None:
            return True
        later_calls = bisect_left(self._calls, fault.start) - bisect_right(self._calls, first)
        # Batches settle in the order in which they were read, but earlier ones in flight can arrive later.
        overtaken = self._trace.concurrency - 1
        return later_calls - overtaken < UNSETTLED_TIMES * self._trace.concurrency


def _first_tries(writes: list[Write]) -> Iterable[float]:
    """A call that is tried again takes no further place among the batches in flight."""
    return {write.key: write.received for write in sorted(writes, reverse=True, key=_received)}.values()
