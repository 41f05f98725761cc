"""Calls to Brevo: paced by its headers, with each failure turned into the reaction that it needs."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
import orjson

from app.connectors.brevo.options import Config, Secret
from app.contract import IN_DOUBT, Json, Link, Outcome, Quota, Retry, Stop, Wait, Write
from app.core.outbound import Unreachable
from app.core.redact import scrub
from app.core.several import several

T = TypeVar("T")

UNAVAILABLE = "destination_unavailable"
HOUR = 3600
MAX_FAILURES = 3
MAX_DEFERRALS = 10
RESERVED_CALLS = 15
# Longer than a turn among a run's own calls takes.
PROMPT_SECONDS = 5
ACCOUNT_CODES = ("account_under_validation", "account_in_process", "not_enough_credits")
ACTIVATE_ECOMMERCE = (
    "Ecommerce is not active in this Brevo account, so it takes no orders or products. "
    "Activate the eCommerce app in Brevo, wait about five minutes, and try again."
)
_IP_ADDRESS = re.compile(r"IP address ([0-9a-fA-F.:]{3,45}[0-9a-fA-F])")


def _per_second(name: str, limit: float) -> Quota:
    # Brevo counts in fixed windows, so the burst and a second's refill together must fit in one.
    return Quota(name, rate=limit * 0.88, burst=max(1, limit // 5))


def _per_hour(limit: float) -> Quota:
    return Quota("other", rate=limit / HOUR, burst=limit)


GENERAL_TIER = (
    _per_second("contacts", 10),
    _per_second("orders", 5),
    _per_second("products", 2),
    _per_hour(100),
)


def _pool(method: str, path: str) -> str:
    if path.startswith("/contacts"):
        return "contacts"
    return {"POST /orders/status": "orders", "POST /products": "products"}.get(f"{method} {path}", "other")


class Unanswered(Exception):
    """A write got no verdict and may yet land. What it carried is left in doubt."""


class Stale(Exception):
    """A call that rests on a read had to wait, and was not applied."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: dict[str, Any]

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def message(self) -> str:
        """Brevo's own words, made safe to show."""
        return scrub(str(self.body.get("message") or f"HTTP {self.status}"), 200).rstrip(".")

    @property
    def clashes(self) -> set[str]:
        """The identifiers that another contact has. A clash's code and wording vary; these do not."""
        metadata = self.body.get("metadata") or {}
        return {str(name).upper() for name in metadata.get("duplicate_identifiers") or ()}

    def rejection(self, what: str) -> Outcome:
        return Outcome("rejected", f"Brevo refused the {what}: {self.message}.")


def unexpected(what: str, reply: Reply) -> Retry:
    cause = "its reply could not be understood" if reply.ok else reply.message
    return Retry(UNAVAILABLE, f"Brevo could not {what}: {cause}. Nothing is lost; it will be tried again.")


def settle(writes: Iterable[Write], outcome: Outcome) -> None:
    for write in writes:
        write.outcome = outcome


async def each(items: Iterable[T], handle: Callable[[T], Awaitable[object]], width: int = 4) -> None:
    """A call that goes unanswered leaves its writes in doubt, and does not stop the others."""

    async def tolerant(item: T) -> None:
        with suppress(Unanswered):
            await handle(item)

    await several(items, tolerant, width)


class Client:
    def __init__(self, link: Link[Config, Secret]) -> None:
        self.clock = link.clock
        self._link = link
        self._quotas = {quota.name: quota for quota in GENERAL_TIER}
        self._unanswered = 0
        self._doubted: set[str] = set()
        self._skew = 0.0
        self._spare_from = 0.0

    def spare_calls_in(self) -> float:
        """Seconds until bulk work may draw on the hourly quota again. Its last calls are for other syncs."""
        return max(0, self._spare_from - self.clock.time())

    def time(self) -> float:
        """Brevo's clock as its last reply showed it: never ahead, and about a second behind at most."""
        return self.clock.time() + self._skew

    def restore(self, writes: Sequence[Write], outcomes: Sequence[Outcome | None]) -> None:
        """A call did not apply. That lifts no doubt which another call for the same write has left."""
        for write, outcome in zip(writes, outcomes, strict=True):
            write.outcome = IN_DOUBT if write.key in self._doubted else outcome

    async def read(
        self, path: str, what: str, params: Mapping[str, Any] | None = None, needs: str | None = None
    ) -> dict[str, Any]:
        """The body of a GET that must succeed, and hold the field `needs`."""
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
        carrying: Sequence[Write] = (),
        probing: bool = False,
        promptly: bool = False,
    ) -> Reply:
        """A success, or a refusal of this one request (`probing` counts a 403 as one).

        The writes in `carrying` are in doubt from the moment that it may have applied, and it is then
        never sent again from here. With `promptly`, a call that has had to wait raises `Stale`.
        """
        pool, failures = _pool(method, path), 0
        content = None if body is None else orjson.dumps(body)
        before = [write.outcome for write in carrying]
        asked_at = self.clock.time()
        for attempt in range(MAX_DEFERRALS):
            await self._link.pace.call(self._quotas[pool])
            if promptly and (attempt or self.clock.time() - asked_at > PROMPT_SECONDS):
                raise Stale
            settle(carrying, IN_DOUBT)
            try:
                response = await self._request(method, path, params, content)
            except Unreachable as error:
                if carrying and error.sent:
                    self._doubted.update(write.key for write in carrying)
                    settle(carrying, IN_DOUBT)
                    self._unanswered += 1
                    await self._back_off(self._unanswered, error)
                    raise Unanswered from None
                self.restore(carrying, before)
                failures += 1
                await self._back_off(failures, error)
                continue
            if not response.is_success:
                self.restore(carrying, before)
            await self._follow_headers(pool, response, attempt)
            if response.status_code == 425:
                await self.clock.sleep(1)
            elif response.status_code != 429:
                if carrying:
                    self._unanswered = 0
                return _checked(_reply(response), path, probing)
        raise Wait(60, "Brevo keeps asking for more time.")

    async def _request(
        self, method: str, path: str, params: Mapping[str, Any] | None, content: bytes | None
    ) -> httpx.Response:
        headers = {"api-key": self._link.secret.api_key, "Accept": "application/json"}
        if content is not None:
            headers["Content-Type"] = "application/json"
        url = self._link.settings.brevo_url + path
        response = await self._link.outbound.trusted.request(
            method, url, headers=headers, params=params, content=content
        )
        if response.is_server_error or response.status_code == 408:
            raise Unreachable(f"Brevo answered HTTP {response.status_code}.")
        return response

    async def _back_off(self, failures: int, cause: Unreachable) -> None:
        if failures >= MAX_FAILURES:
            raise Retry(UNAVAILABLE, f"{cause} Nothing is lost: what is not confirmed will be sent again.")
        await self.clock.sleep(self._link.settings.brief(failures / 2))

    async def _follow_headers(self, pool: str, response: httpx.Response, attempt: int) -> None:
        with suppress(KeyError, ValueError):
            self._skew = parsedate_to_datetime(response.headers["date"]).timestamp() - self.clock.time()
        limit, left, reset = (_header(response, name) for name in ("limit", "remaining", "reset"))
        pace = self._link.pace
        # The headers describe one window, a second's or an hour's. `reset` is the seconds left of it.
        hourly = pool == "other" or (reset or 0) > 1
        if limit and left is not None:
            # A 429 may describe a second's window, and a limit of 10 taken for an hour's would stall us.
            if pool == "other" and response.status_code != 429:
                self._quotas[pool] = _per_hour(limit)
                self._spare_from = self.clock.time() + (reset or 0) if left <= RESERVED_CALLS else 0
                await pace.report(self._quotas[pool], left)
            elif not hourly:
                quota = _per_second(pool, limit)
                # After a 429 too: the shared pace may still remember a higher tier.
                if quota != self._quotas[pool] or response.status_code == 429:
                    self._quotas[pool] = quota
                    await pace.report(quota, min(left, quota.burst))
        if response.status_code == 429:
            await pace.hold_off(self._quotas[pool], min(reset or 2**attempt, HOUR))
        elif hourly and reset and left == 0:
            await pace.hold_off(self._quotas[pool], min(reset, HOUR))


def _header(response: httpx.Response, name: str) -> int | None:
    text = response.headers.get(f"x-sib-ratelimit-{name}", "")
    return int(text) if re.fullmatch("[0-9]{1,12}", text) else None


def _reply(response: httpx.Response) -> Reply:
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = None
    return Reply(response.status_code, body if isinstance(body, dict) else {})


def _checked(reply: Reply, path: str, probing: bool) -> Reply:
    """Raises where the refusal is of the account, so that no record is blamed for it."""
    if reply.status == 401:
        raise Stop("connection_invalid", _why_unauthorized(reply))
    if reply.status == 403 and probing:
        return reply
    if reply.status == 403 and path.startswith(("/orders", "/products")):
        raise Stop(UNAVAILABLE, ACTIVATE_ECOMMERCE)
    if reply.status in (402, 403):
        message = f"Brevo denies this account access: {reply.message}. Check its plan and standing in Brevo."
        raise Stop("connection_invalid", message)
    if 300 <= reply.status < 400 or reply.body.get("code") in ACCOUNT_CODES:
        raise unexpected("serve this account", reply)
    return reply


def _why_unauthorized(reply: Reply) -> str:
    text = str(reply.body.get("message"))
    if "IP address" not in text:
        return (
            f"Brevo does not accept the API key ({reply.message}), so nothing more was written. "
            "Make a new key in Brevo and save it on this connection."
        )
    address = f" {found[1]}" if (found := _IP_ADDRESS.search(text)) else ""
    return (
        f"Brevo does not recognise this server's IP address{address}, so nothing more was written. "
        "Add it in Brevo under Security, Authorised IPs."
    )
