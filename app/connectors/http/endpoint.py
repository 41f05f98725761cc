"""Calls to a tenant's own URL, with its credentials, a signature and an idempotency key."""

from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256

from app.connectors.http.models import HttpLink
from app.connectors.http.paths import join
from app.contract import Quota, ShownRequest, Stop, Write
from app.core.signing import sign
from app.kit.http import HttpClient, Reply, Request
from app.kit.oauth import Tokens

HIDDEN = "[hidden]"


def request_for(
    writes: Sequence[Write], method: str, path: str, content: bytes | None, headers: Mapping[str, str]
) -> Request:
    """A repeat of the same writes at the same path has the same idempotency key."""
    key = sha256((" ".join(write.key for write in writes) + path).encode()).hexdigest()[:32]
    return Request(method, path, content, headers={**headers, "Idempotency-Key": key, "webhook-id": key})


def connection_fault(reply: Reply, advice: str) -> Stop:
    """For a status that is no record's fault. `advice` is for one that has no usual cause."""
    if reply.status < 400:
        advice = "Redirects are not followed: set the connection's URL to the final one."
    elif reply.status == 403 and reply.is_web_page:
        advice = "It sent a web page, so a firewall may be in the way. If not, check the credentials."
    elif reply.status in (401, 403):
        advice = "Check the credentials in the connection's secret."
    message = f"The endpoint answered HTTP {reply.status}, so the batch waits. {advice}"
    return Stop("connection_invalid", message)


class Endpoint(HttpClient):
    vendor = "The endpoint"
    no_verdict: Collection[int] = (*HttpClient.no_verdict, 409, 423, 425)
    deferrals = (429,)
    # The first failure ends the attempt, and the run backs off.
    max_failures = 1
    max_deferrals = 6
    accept = "*/*"

    def __init__(self, link: HttpLink, per_second: float | None = None) -> None:
        super().__init__(link, link.config.url)
        self._tokens = Tokens(link, link.secret.oauth2) if link.secret.oauth2 else None
        # Syncs that state the same rate for one URL share it.
        self._quota = Quota(f"{per_second:g} a second", per_second, 1, private=True) if per_second else None

    def url(self, request: Request) -> str:
        return join(self.link.config.url, request.path)

    def quota(self, request: Request) -> Quota:
        return self._quota or super().quota(request)

    async def headers(self, request: Request) -> Mapping[str, str]:
        secret = self.link.secret
        headers = {"Accept": self.accept} | (secret.headers or {})
        if self._tokens:
            headers["Authorization"] = f"Bearer {await self._tokens.current()}"
        if secret.signing_secret:
            key = request.headers["webhook-id"]
            headers |= sign(secret.signing_secret, key, self.clock.now(), request.content or b"")
        return headers

    async def renew(self, reply: Reply) -> bool:
        if self._tokens is None:
            return False
        refused = reply.response.request.headers["authorization"].removeprefix("Bearer ")
        return await self._tokens.current(refused) != refused

    def shown(self, request: Request, write: Write) -> ShownRequest:
        secret = self.link.secret
        hidden = list(secret.headers or ())
        hidden += ["Authorization"] if secret.oauth2 else []
        hidden += ["webhook-timestamp", "webhook-signature"] if secret.signing_secret else []
        return ShownRequest(
            "upsert" if write.op == "upsert" else "delete",
            request.method,
            self.url(request),
            {**request.headers, **dict.fromkeys(hidden, HIDDEN)},
            None if request.content is None else request.content.decode(),
        )
