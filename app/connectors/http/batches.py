"""Cuts writes into requests, and finds the records that an endpoint will not take."""

import random
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from operator import attrgetter

from app.contract import Outcome, Write, to_json
from app.kit.http import Reply, settle

MAX_REQUEST_BYTES = 8 * 1024 * 1024
# A batch is given up after this many refusals with nothing taken: halves first, then single records.
SPLITS, PROBES = 15, 16
# More than a request spends on one record, beside its id and data.
_FRAME = 120
TOO_LARGE = Outcome("rejected", "The record is over 8 MB, more than a request may hold. Map fewer fields.")
_body, _id, _key = attrgetter("body"), attrgetter("id"), attrgetter("key")

# Makes one request and sets its writes' outcomes. If the endpoint refused it whole, it returns that reply.
Send = Callable[[list[Write]], Awaitable[Reply | None]]


class Batches:
    def __init__(self, size: int) -> None:
        self._size = size
        self._max_bytes = MAX_REQUEST_BYTES

    async def deliver(self, writes: Sequence[Write], send: Send) -> None:
        for batch in self.cut(writes):
            await self._deliver(batch, send)

    def cut(self, writes: Sequence[Write]) -> list[list[Write]]:
        starts = range(0, len(writes), self._size)
        return [part for start in starts for part in self._fitting(list(writes[start : start + self._size]))]

    def _fitting(self, writes: list[Write]) -> Iterator[list[Write]]:
        """Halves a batch until each part is small enough."""
        # JSON spells a character in at most 6 bytes.
        most = sum(map(len, map(_body, writes))) + 6 * sum(map(len, map(_id, writes))) + _FRAME * len(writes)
        if most <= self._max_bytes:
            yield writes
        elif len(writes) > 1:
            yield from self._fitting(writes[: len(writes) // 2])
            yield from self._fitting(writes[len(writes) // 2 :])
        elif len(writes[0].body) + len(to_json(writes[0].id)) + _FRAME <= MAX_REQUEST_BYTES:
            yield writes
        else:
            writes[0].outcome = TOO_LARGE

    async def _deliver(self, batch: list[Write], send: Send) -> None:
        """Halves what is refused, widest part first, until each bad record stands alone."""
        parts = deque([batch])
        refusals, taken, fitting = 0, False, MAX_REQUEST_BYTES
        while parts:
            part = parts.popleft()
            reply = await send(part)
            if reply is None:
                taken = True
                continue
            refusals += 1
            if len(part) == 1:
                part[0].outcome = reply.rejection("record")
            else:
                parts += part[: len(part) // 2], part[len(part) // 2 :]
                if reply.status == 413:
                    fitting = min(fitting, len(reply.response.request.content) // 2)
            if not taken and refusals == SPLITS:
                parts = _probes_first(parts)
            if not taken and refusals == SPLITS + PROBES and parts:
                settle(batch, reply.rejection("batch and every part that was tried"))
                return
        if taken:
            # The next batches start at the size that this one had to come down to.
            self._max_bytes = min(self._max_bytes, fitting)


def _probes_first(parts: deque[list[Write]]) -> deque[list[Write]]:
    """Picked at random, so that a good record among many bad ones gets its turn on some retry."""
    writes = [write for part in parts for write in part]
    probes = random.sample(writes, min(PROBES, len(writes)))
    keys = set(map(_key, probes))
    rest = ([write for write in part if write.key not in keys] for part in parts)
    return deque([*([probe] for probe in probes), *filter(None, rest)])
