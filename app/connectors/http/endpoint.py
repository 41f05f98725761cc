"""Calls to a tenant's own URL: signed, with an idempotency key, and never repeated without an answer."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from app.connectors.http.models import HttpLink
from app.contract import Stop, Write
from app.core.signing import sign
from app.kit.http import HttpClient, Reply, Request

# The request's records are at fault, and nothing was applied.
REFUSED = (400, 413, 422)


class Endpoint(HttpClient):
    vendor = "The endpoint"
    no_verdict = (408, 409, 423, 425)
    deferrals = (429,)
    # Nothing is known of the endpoint, so the first failure ends the attempt and the run backs off.
    max_failures = 1
    max_deferrals = 6

    def __init__(self, link: HttpLink) -> None:
        super().__init__(link, link.config.url)

    async def headers(self, request: Request) -> Mapping[str, str]:
        secret = self.link.secret
        headers = dict(secret.headers or {})
        if secret.signing_secret:
            key = request.headers["webhook-id"]
            headers |= sign(secret.signing_secret, key, self.clock.now(), request.content or b"")
        return headers

    async def write(self, method: str, path: str, content: bytes | None, writes: Sequence[Write]) -> Reply:
        """A 2xx, or a refusal of the records. Anything else is raised."""
        key = sha256(" ".join(write.key for write in writes).encode()).hexdigest()[:32]
        request = Request(method, path, content, headers={"Idempotency-Key": key, "webhook-id": key})
        reply = await self.send(request, writes)
        self.check(request, reply)
        return reply

    def check(self, request: Request, reply: Reply) -> None:
        if reply.ok or reply.status in REFUSED:
            return
        if reply.status < 400:
            advice = "Redirects are not followed: set the connection's URL to the final one."
        elif reply.status in (401, 403):
            advice = "Check the connection's headers and signing secret."
        else:
            advice = "Check that the connection's URL takes a POST of JSON."
        message = f"The endpoint answered HTTP {reply.status}, so the batch waits. {advice}"
        raise Stop("connection_invalid", message)
