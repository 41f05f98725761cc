"""Posts batches, and finds the records that an endpoint will not take."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from hashlib import sha256
from operator import attrgetter

import httpx
from msgspec import Raw, Struct, json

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
# More than a request spends on one record, beside its id and data.
_FRAME = 120
_REFUSED = (400, 413, 422)
_PASSING = (408, 409, 423, 425)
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
        self._link = link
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
            if reply.is_success:
                taken = True
                continue
            refusals += 1
            if len(part) == 1:
                part[0].outcome = Outcome("rejected", f"The endpoint refused the record {refusal(reply)}")
            else:
                parts += part[: len(part) // 2], part[len(part) // 2 :]
                if reply.status_code == 413:
                    fitting = min(fitting, len(reply.request.content) // 2)
            if not taken and refusals == SPLITS:
                parts = _probes_first(parts)
            if not taken and refusals == SPLITS + PROBES and parts:
                reason = f"The endpoint refused the batch and every part that was tried {refusal(reply)}"
                for write in batch:
                    write.outcome = Outcome("rejected", reason)
                return
        if taken:
            # The next batches start at the size that this one had to come down to.
            self._max_bytes = min(self._max_bytes, fitting)

    async def _send(self, writes: list[Write]) -> httpx.Response:
        """A 2xx, with every outcome set, or a refusal of the records. Anything else is raised."""
        body = _encode(writes)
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
        key = sha256(" ".join(map(_key, writes)).encode()).hexdigest()[:32]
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
