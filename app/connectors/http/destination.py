"""Posts batches, and finds the records that an endpoint will not take."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from hashlib import sha256

import httpx
import orjson

from app.connectors.http.models import HttpLink, HttpOptions
from app.connectors.http.replies import refusal, rejections, retry_after
from app.contract import DELIVERED, IN_DOUBT, Destination, Outcome, Quota, Retry, Stop, Wait, Write
from app.core.outbound import Blocked, Unreachable
from app.core.signing import sign

MAX_REQUEST_BYTES = 8 * 1024 * 1024
# A batch is given up after this many refusals with nothing taken: halves first, then single records.
SPLITS, PROBES = 15, 16
# An endpoint states no rate, so this bucket serves only to share its Retry-After.
_QUOTA = Quota("requests", rate=100_000, burst=100_000, private=True)
_PAUSES = (1, 2, 4, 8, 16, 32)
_ENVELOPE = len(b'{"records":[]}')
_REFUSED = (400, 413, 422)
_PASSING = (408, 409, 423, 425)
_TOO_LARGE = Outcome("rejected", "The record is over 8 MB, more than a request may hold. Map fewer fields.")

# A write, and its JSON.
Item = tuple[Write, bytes]


class HttpDestination(Destination):
    def __init__(self, link: HttpLink, options: HttpOptions) -> None:
        self.batch_size = options.batch_size
        self.concurrency = options.concurrency
        self._link = link
        self._max_bytes = MAX_REQUEST_BYTES

    async def write(self, writes: Sequence[Write]) -> None:
        items = []
        for write in writes:
            encoded = _encode(write)
            if len(encoded) + _ENVELOPE > MAX_REQUEST_BYTES:
                write.outcome = _TOO_LARGE
            else:
                items.append((write, encoded))
        for batch in list(self._requests(items)):
            await self._deliver(batch)

    async def probe(self) -> None:
        """An empty batch. An endpoint that refuses it for being empty is up too."""
        await self._send([])

    def _requests(self, items: list[Item]) -> Iterator[list[Item]]:
        start, size = 0, _ENVELOPE
        for index, (_, encoded) in enumerate(items):
            if index > start and (size + len(encoded) > self._max_bytes or index - start == self.batch_size):
                yield items[start:index]
                start, size = index, _ENVELOPE
            size += len(encoded) + 1
        if items:
            yield items[start:]

    async def _deliver(self, batch: list[Item]) -> None:
        """Halves what is refused, widest part first, until each bad record stands alone."""
        parts = deque([batch])
        refusals, taken, fitting = 0, False, MAX_REQUEST_BYTES
        while parts:
            part = parts.popleft()
            reply = await self._send(part)
            if reply.is_success:
                taken = True
                continue
            refusals += 1
            if len(part) == 1:
                part[0][0].outcome = Outcome("rejected", f"The endpoint refused the record {refusal(reply)}")
            else:
                parts += part[: len(part) // 2], part[len(part) // 2 :]
                if reply.status_code == 413:
                    fitting = min(fitting, len(reply.request.content) // 2)
            if not taken and refusals == SPLITS:
                parts = _probes_first(parts)
            if not taken and refusals == SPLITS + PROBES and parts:
                reason = f"The endpoint refused the batch and every part that was tried {refusal(reply)}"
                for write, _ in batch:
                    write.outcome = Outcome("rejected", reason)
                return
        if taken:
            # The next batches start at the size that this one had to come down to.
            self._max_bytes = min(self._max_bytes, fitting)

    async def _send(self, part: list[Item]) -> httpx.Response:
        """A 2xx, with every outcome set, or a refusal of the records. Anything else is raised."""
        writes = [write for write, _ in part]
        body = b'{"records":[%b]}' % b",".join([encoded for _, encoded in part])
        for default_pause in _PAUSES:
            reply = await self._post(writes, body)
            if reply.is_success:
                rejected = rejections(reply, writes)
                for write in writes:
                    write.outcome = rejected.get(write.key, DELIVERED)
                return reply
            if reply.status_code in _REFUSED:
                return reply
            pause = retry_after(reply, self._link.clock.now())
            if reply.status_code == 429:
                pause = pause or default_pause
            if pause:
                await self._link.pace.hold_off(_QUOTA, pause)
            if reply.status_code != 429:
                raise _fault(reply.status_code)
        raise Wait(pause or _PAUSES[-1], "The endpoint asked for a pause.")

    async def _post(self, writes: list[Write], body: bytes) -> httpx.Response:
        link = self._link
        await link.pace.call(_QUOTA)
        key = sha256(" ".join([write.key for write in writes]).encode()).hexdigest()[:32]
        headers = {"Content-Type": "application/json", "Idempotency-Key": key, "webhook-id": key}
        if link.secret.signing_secret:
            headers |= sign(link.secret.signing_secret, key, link.clock.now(), body)
        before = [write.outcome for write in writes]
        for write in writes:
            write.outcome = IN_DOUBT
        may_have_landed = True
        try:
            reply = await link.outbound.guarded.request(
                "POST", link.config.url, headers=(link.secret.headers or {}) | headers, content=body
            )
            may_have_landed = not reply.is_client_error or reply.status_code in _PASSING
            return reply
        except Unreachable as error:
            may_have_landed = error.sent
            if isinstance(error, Blocked):
                raise Stop("connection_invalid", str(error)) from None
            raise Retry("destination_unavailable", f"{error} The batch will be sent again.") from None
        finally:
            if not may_have_landed:
                for write, outcome in zip(writes, before, strict=True):
                    write.outcome = outcome


def _encode(write: Write) -> bytes:
    op, data = (b"upsert", write.body) if write.op == "upsert" else (b"delete", b"null")
    return b'{"key":"%b","id":%b,"version":%d,"op":"%b","data":%b}' % (
        write.key.encode(),
        orjson.dumps(write.id),
        write.version,
        op,
        data,
    )


def _probes_first(parts: deque[list[Item]]) -> deque[list[Item]]:
    """Picked at random, so that a good record among many bad ones gets its turn on some retry."""
    items = [item for part in parts for item in part]
    probes = random.sample(items, min(PROBES, len(items)))
    keys = {write.key for write, _ in probes}
    rest = ([item for item in part if item[0].key not in keys] for part in parts)
    return deque([*([probe] for probe in probes), *filter(None, rest)])


def _fault(status: int) -> Retry | Stop:
    if status >= 500 or status in _PASSING:
        message = f"The endpoint answered HTTP {status}. The batch will be sent again with the same keys."
        return Retry("destination_unavailable", message)
    if status < 400:
        advice = "Redirects are not followed: set the connection's URL to the final one."
    elif status in (401, 403):
        advice = "Check the connection's headers and signing secret."
    else:
        advice = "Check that the connection's URL takes a POST of JSON."
    return Stop("connection_invalid", f"The endpoint answered HTTP {status}, so the batch waits. {advice}")
