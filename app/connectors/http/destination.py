"""Posts batches in Syncward's own format, to an endpoint that was written to take it."""

from collections.abc import Sequence

from msgspec import Raw, Struct, json

from app.connectors.http.batches import Batches
from app.connectors.http.endpoint import Endpoint, connection_fault, request_for
from app.connectors.http.models import HttpLink
from app.connectors.http.options import HttpOptions
from app.connectors.http.replies import read, rejections
from app.contract import DELIVERED, Destination, Write
from app.kit.http import Reply

# The request's records are at fault, and nothing was applied.
_REFUSED = (400, 413, 422)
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
        self._endpoint = Endpoint(link, options.per_second)
        self._batches = Batches(options.batch_size)

    async def write(self, writes: Sequence[Write]) -> None:
        await self._batches.deliver(writes, self._send)

    async def probe(self) -> None:
        """An empty batch. An endpoint that refuses it for being empty is up too."""
        await self._post([])

    async def _send(self, writes: list[Write]) -> Reply | None:
        reply = await self._post(writes)
        if not reply.ok:
            return reply
        rejected = await read(self._endpoint.link.share, reply, lambda: rejections(reply, writes))
        for write in writes:
            write.outcome = rejected.get(write.key, DELIVERED)
        return None

    async def _post(self, writes: list[Write]) -> Reply:
        reply = await self._endpoint.send(request_for(writes, "POST", "", _encode(writes), {}), writes)
        if not reply.ok and reply.status not in _REFUSED:
            raise connection_fault(reply, "Check that the connection's URL takes a POST of JSON.")
        return reply


def _encode(writes: list[Write]) -> bytes:
    items = [
        _Item(write.key, write.id, write.version, "upsert", Raw(write.body))
        if write.op == "upsert"
        else _Item(write.key, write.id, write.version, "delete", _NULL)
        for write in writes
    ]
    return json.encode({"records": items})
