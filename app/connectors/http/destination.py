"""Posts batches, and finds the records that an endpoint will not take."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Raw, Struct, json

from app.connectors.http.endpoint import Endpoint
from app.connectors.http.models import HttpLink, HttpOptions
from app.connectors.http.replies import rejections
from app.contract import DELIVERED, Destination, Outcome, Write
from app.kit.http import Reply, settle

MAX_REQUEST_BYTES = 8 * 1024 * 1024
# A batch is given up after this many refusals with nothing taken: halves first, then single records.
SPLITS, PROBES = 15, 16
# More than a request spends on one record, beside its id and data.
_FRAME = 120
_TOO_LARGE = Outcome("rejected", "The record is over 8 MB, more than a request may hold. Map fewer fields.")
_body, _id, _key = attrgetter("body"), attrgetter("id"), attrgetter("key")
_NULL = Raw(b"null")


class _Item(Struct, gc=False):
    key: str
    id: str
    version: int
    op: str
    data: Raw


class HttpDestination(Destination):
    needs_data = False

    def __init__(self, link: HttpLink, options: HttpOptions) -> None:
        self.batch_size = options.batch_size
        self.concurrency = options.concurrency
        self._endpoint = Endpoint(link)
        self._max_bytes = MAX_REQUEST_BYTES

    async def write(self, writes: Sequence[Write]) -> None:
        for batch in list(self._requests(list(writes))):
            await self._deliver(batch)

    async def probe(self) -> None:
        """An empty batch. An endpoint that refuses it for being empty is up too."""
        await self._send([])

    def _requests(self, writes: list[Write]) -> Iterator[list[Write]]:
        for start in range(0, len(writes), self.batch_size):
            yield from self._fitting(writes[start : start + self.batch_size])

    def _fitting(self, writes: list[Write]) -> Iterator[list[Write]]:
        """Halves a batch until each part is small enough."""
        # JSON spells a character in at most 6 bytes.
        most = sum(map(len, map(_body, writes))) + 6 * sum(map(len, map(_id, writes))) + _FRAME * len(writes)
        if most <= self._max_bytes:
            yield writes
        elif len(writes) > 1:
            yield from self._fitting(writes[: len(writes) // 2])
            yield from self._fitting(writes[len(writes) // 2 :])
        elif len(_encode(writes)) <= MAX_REQUEST_BYTES:
            yield writes
        else:
            writes[0].outcome = _TOO_LARGE

    async def _deliver(self, batch: list[Write]) -> None:
        """Halves what is refused, widest part first, until each bad record stands alone."""
        parts = deque([batch])
        refusals, taken, fitting = 0, False, MAX_REQUEST_BYTES
        while parts:
            part = parts.popleft()
            reply = await self._send(part)
            if reply.ok:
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

    async def _send(self, writes: list[Write]) -> Reply:
        """A 2xx, with every outcome set, or a refusal of the records. Anything else is raised."""
        reply = await self._endpoint.write("POST", "", _encode(writes), writes)
        if reply.ok:
            rejected = rejections(reply, writes)
            for write in writes:
                write.outcome = rejected.get(write.key, DELIVERED)
        return reply


def _encode(writes: list[Write]) -> bytes:
    items = [
        _Item(write.key, write.id, write.version, "upsert", Raw(write.body))
        if write.op == "upsert"
        else _Item(write.key, write.id, write.version, "delete", _NULL)
        for write in writes
    ]
    return json.encode({"records": items})


def _probes_first(parts: deque[list[Write]]) -> deque[list[Write]]:
    """Picked at random, so that a good record among many bad ones gets its turn on some retry."""
    writes = [write for part in parts for write in part]
    probes = random.sample(writes, min(PROBES, len(writes)))
    keys = set(map(_key, probes))
    rest = ([write for write in part if write.key not in keys] for part in parts)
    return deque([*([probe] for probe in probes), *filter(None, rest)])
