"""The loop around every call: wait for a turn, send, and turn each failure into the reaction it needs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import Any, Protocol, TypeVar

import httpx
import orjson

from app.contract import IN_DOUBT, Json, Link, Outcome, Quota, Retry, Stop, Wait
from app.core.outbound import Blocked, Unreachable
from app.core.several import several
from app.kit.http.replies import Reply

T = TypeVar("T")

UNAVAILABLE = "destination_unavailable"
# Longer than a turn among a run's own calls takes.
_PROMPT_SECONDS = 5
# For an API that states no rate. The bucket then serves only to share a `Retry-After` between syncs.
_NO_STATED_RATE = Quota("requests", rate=100_000, burst=100_000, private=True)
# A look at that bucket holds this long, unless a call is refused meanwhile.
_UNPAUSED_SECONDS = 0.25


class Carried(Protocol):
    """A `Write`, or an audience's `Change`."""

    key: str
    outcome: Outcome | None


class Unanswered(Exception):
    """A write got no answer and may still be applied. The writes that it carried are left in doubt."""


class Stale(Exception):
    """A call that rests on an earlier read had to wait, so it was not sent. Read again first."""


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    # Follows the client's `base_url`.
    path: str
    content: bytes | None = field(default=None, repr=False)
    params: Mapping[str, Any] | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


def unexpected(what: str, reply: Reply) -> Retry:
    cause = "its reply could not be understood" if reply.ok else reply.message
    message = f"{reply.vendor} could not {what}: {cause}. Nothing is lost; it will be tried again."
    return Retry(UNAVAILABLE, message)


def settle(writes: Iterable[Carried], outcome: Outcome) -> None:
    for write in writes:
        write.outcome = outcome


async def each(items: Iterable[T], handle: Callable[[T], Awaitable[object]], width: int = 4) -> None:
    """Handles `width` items at a time. An `Unanswered` call does not stop the others."""

    async def tolerant(item: T) -> None:
        with suppress(Unanswered):
            await handle(item)

    await several(items, tolerant, width)


class HttpClient(ABC):
    """Subclass it for a vendor: name the `vendor`, give `headers`, and override what else differs."""

    # Opens a sentence in faults and reasons.
    vendor: str
    # The vendor's documented error codes: the only text of a reply that a fault shows.
    error_codes: Collection[str] = ()
    # Statuses that do not say whether a write was applied.
    no_verdict: Collection[int] = (408, *range(500, 600))
    # Statuses that say "not applied, ask again later".
    deferrals: Collection[int] = (425, 429)
    # Failures in a row before `Retry`, and deferrals of one call before `Wait`.
    max_failures = 3
    max_deferrals = 10
    # What to do about a 401.
    credentials_advice = "Save valid credentials on this connection."

    def __init__(self, link: Link[Any, Any], base_url: str, *, trusted: bool = False) -> None:
        """`trusted` skips the address guard. It is only for a URL that the operator set."""
        self.link = link
        self.clock = link.clock
        self._base_url = base_url
        self._http = link.outbound.trusted if trusted else link.outbound.guarded
        self._unanswered = 0
        self._doubted: set[str] = set()
        self._skew = 0.0
        # When it last looked for a pause, and when it was last given cause for one.
        self._looked_at = self._refused_at = -inf

    @abstractmethod
    async def headers(self, request: Request) -> Mapping[str, str]:
        """Credentials, and any other header. Asked anew for each try."""

    def url(self, request: Request) -> str:
        return self._base_url + request.path

    def quota(self, request: Request) -> Quota:
        """The rate limit that this request counts against."""
        return _NO_STATED_RATE

    async def follow_limits(self, request: Request, reply: Reply, attempt: int) -> None:
        """Tells the shared pace what a reply says about the rate limit. `attempt` counts from 0."""
        pause = reply.retry_after(self.clock.now()) if not reply.ok else None
        if pause or reply.status == 429:
            await self.link.pace.hold_off(self.quota(request), pause or 2**attempt)

    async def renew(self, reply: Reply) -> bool:
        """After a 401: true if there are new credentials, and the call should be tried once more."""
        return False

    def check(self, request: Request, reply: Reply) -> None:
        """Raises where the refusal is of the whole connection, so that no record is blamed for it."""
        if reply.status == 401:
            message = f"{self.vendor} does not accept the credentials ({reply.message})."
            raise Stop("connection_invalid", f"{message} {self.credentials_advice}")
        if reply.status in (402, 403):
            message = f"{self.vendor} denies this account access ({reply.message})."
            raise Stop("connection_invalid", f"{message} Check its plan and its permissions.")
        if 300 <= reply.status < 400:
            message = f"{self.vendor} answered with a redirect (HTTP {reply.status}), which is not followed."
            raise Stop("connection_invalid", f"{message} Use the final URL.")

    def time(self) -> float:
        """The vendor's clock as its last reply showed it: never ahead, and about a second behind at most."""
        return self.clock.time() + self._skew

    def restore(self, writes: Sequence[Carried], outcomes: Sequence[Outcome | None]) -> None:
        """Puts back the outcomes from before a call that was not applied. An earlier call's doubt stays."""
        for write, outcome in zip(writes, outcomes, strict=True):
            write.outcome = IN_DOUBT if write.key in self._doubted else outcome

    async def read(
        self, path: str, what: str, params: Mapping[str, Any] | None = None, needs: str | None = None
    ) -> dict[str, Any]:
        """The body of a GET that must succeed and hold the field `needs`. `what` follows "could not"."""
        reply = await self.call("GET", path, params=params)
        if not reply.ok or (needs and reply.body.get(needs) is None):
            raise unexpected(what, reply)
        return reply.body

    async def call(
        self,
        method: str,
        path: str,
        body: Json = None,
        *,
        params: Mapping[str, Any] | None = None,
        carrying: Sequence[Carried] = (),
        promptly: bool = False,
        probing: bool = False,
    ) -> Reply:
        """Sends JSON, and returns a success or a refusal of this one request. With `probing`, a 403 is one.

        The writes in `carrying` are in doubt from the moment that the call may have been applied, and it is
        then never repeated from here: `Unanswered` is raised. After a success the caller sets their outcomes.
        With `promptly`, a call that has had to wait raises `Stale`.
        """
        request = Request(method, path, None if body is None else orjson.dumps(body), params)
        reply = await self.send(request, carrying, promptly=promptly)
        if reply.status == 403 and reply.is_web_page:
            raise Retry(
                UNAVAILABLE,
                f"A firewall or proxy in front of {self.vendor} blocked the request (HTTP 403, with a web "
                "page instead of the API's answer). The credentials are not the cause. Nothing is lost; if "
                "it lasts, have this server's IP address allowed there.",
            )
        if not (probing and reply.status == 403):
            self.check(request, reply)
        return reply

    async def send(
        self, request: Request, carrying: Sequence[Carried] = (), *, promptly: bool = False
    ) -> Reply:
        """As `call`, for a request that is already encoded. The reply is not put through `check`."""
        before = [write.outcome for write in carrying]
        asked_at, failures, renewed = self.clock.time(), 0, False
        for attempt in range(self.max_deferrals):
            await self._take_turn(self.quota(request))
            if promptly and (attempt or self.clock.time() - asked_at > _PROMPT_SECONDS):
                raise Stale
            try:
                reply = await self._try(request, carrying, before, attempt)
            except Blocked as refusal:
                raise Stop("connection_invalid", str(refusal)) from None
            except Unreachable as error:
                if carrying and error.sent:
                    self._doubted.update(write.key for write in carrying)
                    self._unanswered += 1
                    await self._back_off(self._unanswered, error)
                    raise Unanswered from None
                failures += 1
                await self._back_off(failures, error)
                continue
            if reply.status == 401 and not renewed and await self.renew(reply):
                renewed = True
            elif reply.status not in self.deferrals:
                if carrying:
                    self._unanswered = 0
                return reply
            elif reply.status != 429:
                await self.clock.sleep(1)
        raise Wait(60, f"{self.vendor} keeps asking for more time.")

    async def _take_turn(self, quota: Quota) -> None:
        now = monotonic()
        if quota is not _NO_STATED_RATE:
            await self.link.pace.call(quota)
        elif self._looked_at > max(self._refused_at, now - _UNPAUSED_SECONDS):
            await self.link.pace.call()
        else:
            await self.link.pace.call(quota)
            self._looked_at = now

    async def _try(
        self, request: Request, carrying: Sequence[Carried], before: Sequence[Outcome | None], attempt: int
    ) -> Reply:
        """One exchange. It raises `Unreachable` unless the reply says whether the request was applied."""
        headers = httpx.Headers({"Accept": "application/json"})
        if request.content is not None:
            headers["Content-Type"] = "application/json"
        headers.update(await self.headers(request))
        headers.update(request.headers)
        url = self.url(request)
        settle(carrying, IN_DOUBT)
        try:
            response = await self._http.request(
                request.method, url, headers=headers, params=request.params, content=request.content
            )
        except Unreachable as error:
            if not error.sent:
                self.restore(carrying, before)
            raise
        reply = Reply(response, self.vendor, self.error_codes)
        undecided = reply.status in self.no_verdict
        if response.is_client_error and not undecided:
            self.restore(carrying, before)
        if date := reply.date:
            self._skew = date.timestamp() - self.clock.time()
        await self.follow_limits(request, reply, attempt)
        if not reply.ok:
            self._refused_at = monotonic()
        if undecided:
            raise Unreachable(f"{self.vendor} answered HTTP {reply.status}.")
        return reply

    async def _back_off(self, failures: int, cause: Unreachable) -> None:
        if failures >= self.max_failures:
            message = f"{cause} Nothing is lost: what is not confirmed will be sent again."
            raise Retry(UNAVAILABLE, message) from None
        await self.clock.sleep(self.link.settings.brief(failures / 2))
