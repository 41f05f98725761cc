"""One paced, authenticated query of the Admin API. An answer that comes back has no errors."""

import math
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

import httpx
import orjson

from app.connectors.shopify import errors
from app.connectors.shopify.config import ShopLink
from app.connectors.shopify.tokens import Tokens
from app.contract import Json, Quota, Wait
from app.core.outbound import ReplyTooLarge, Unreachable

API_VERSION = "2026-10"
STANDARD_PLAN = Quota("graphql", rate=100, burst=2000)
THROTTLES_IN_A_ROW = 8
SECURITY_PAUSE_SECONDS = 300
# A Date header can be this stale, or this far off, between clocks that agree.
SAME_TIME_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Answer:
    data: Json
    # Shopify's clock, in whole Unix seconds.
    time: int | None


class Client:
    def __init__(self, link: ShopLink) -> None:
        self.link = link
        # The points left in the shop's bucket, as last reported.
        self.available = 0.0
        # Seconds by which Shopify's clock is ahead of ours, rounded down. None before the first answer.
        self.skew: int | None = None
        self._quota = STANDARD_PLAN
        # Points taken for a request that met an outage. They pay for the next, and a throttle corrects us.
        self._unspent = 0.0
        self._tokens = Tokens(link)
        self._costs: dict[tuple[str, float], float] = {}

    async def query(self, selection: str, variables: Json = None, *, cost: float) -> Answer:
        """`selection` is what follows the word `query`, so no mutation can be sent.

        `cost` is an estimate, used until Shopify has priced the query. One `Hiccup` is tried again here.
        """
        try:
            return await self._unthrottled(selection, variables, cost)
        except errors.TooCostly:
            raise
        except errors.Hiccup:
            await self.link.clock.sleep(self.link.settings.brief(1))
            return await self._unthrottled(selection, variables, cost)

    async def _unthrottled(self, selection: str, variables: Json, estimate: float) -> Answer:
        content = orjson.dumps({"query": f"query {selection}", "variables": variables or {}})
        key = (selection, estimate)
        for throttles in range(THROTTLES_IN_A_ROW):
            reply = await self._authorised(content, self._costs.get(key, estimate))
            if reply.status_code == 429:
                await self.link.pace.hold_off(self._quota, _retry_after(reply) or 2**throttles)
                continue
            if reply.status_code == 430:
                await self.link.pace.hold_off(self._quota, SECURITY_PAUSE_SECONDS)
            if reply.status_code != 200:
                raise errors.of_status(reply.status_code)
            body = _body(reply)
            await self._report(key, body)
            if not any(errors.code_of(error) == "THROTTLED" for error in body.get("errors") or ()):
                return Answer(_data(body), _time(reply))
            shortfall = self._costs.get(key, estimate) - self.available
            await self.link.pace.hold_off(self._quota, max(shortfall / self._quota.rate, 2**throttles / 4))
        raise Wait(60, "Shopify's rate limit")

    async def _authorised(self, content: bytes, cost: float) -> httpx.Response:
        renewed = bool(self.link.secret.access_token)
        # The token that another process stored may be dead too, and is not our one renewal.
        for _ in range(3):
            paid, self._unspent = min(cost, self._unspent), 0
            await self.link.pace.call(self._quota, cost - paid)
            token = await self._tokens.current()
            reply = await self._post(content, token)
            if reply.is_server_error:
                self._unspent = cost
            if reply.status_code != 401 or renewed:
                break
            renewed = await self._tokens.replace(token)
        return reply

    async def _post(self, content: bytes, token: str) -> httpx.Response:
        link = self.link
        headers = {
            "Content-Type": "application/json",
            "X-Shopify-Access-Token": token,
            # Without it, the warning that a filter was ignored may be left out.
            "Shopify-Search-Query-Debug": "1",
        }
        url = link.config.url(link.settings, f"/admin/api/{API_VERSION}/graphql.json")
        asked_at = link.clock.time()
        try:
            reply = await link.outbound.trusted.request("POST", url, headers=headers, content=content)
        except ReplyTooLarge as error:
            raise errors.TooCostly(str(error)) from None
        except Unreachable as error:
            raise errors.Hiccup(str(error)) from None
        if self.skew is None and (theirs := _time(reply)) is not None:
            ours = link.clock.time()
            agree = asked_at - SAME_TIME_SECONDS <= theirs <= ours + SAME_TIME_SECONDS
            self.skew = 0 if agree else math.floor(theirs - ours)
        return reply

    async def _report(self, key: tuple[str, float], body: Json) -> None:
        cost = (body.get("extensions") or {}).get("cost") or {}
        if cost.get("requestedQueryCost"):
            self._costs[key] = cost["requestedQueryCost"]
        if (status := cost.get("throttleStatus")) and status["restoreRate"] > 0:
            self._quota = Quota(STANDARD_PLAN.name, status["restoreRate"], status["maximumAvailable"])
            self.available = status["currentlyAvailable"]
            await self.link.pace.report(self._quota, self.available)


def _body(reply: httpx.Response) -> Json:
    try:
        body = orjson.loads(reply.content)
    except ValueError:
        raise errors.malformed() from None
    if not isinstance(body, dict) or not all(isinstance(error, dict) for error in body.get("errors") or ()):
        raise errors.malformed()
    return body


def _data(body: Json) -> Json:
    if body.get("errors"):
        raise errors.of_errors(body["errors"])
    if any(search.get("warnings") for search in (body.get("extensions") or {}).get("search") or ()):
        raise errors.filter_ignored()
    if not body.get("data"):
        raise errors.malformed()
    return body["data"]


def _time(reply: httpx.Response) -> int | None:
    date = parsedate_tz(reply.headers.get("date"))
    return mktime_tz(date) if date else None


def _retry_after(reply: httpx.Response) -> float | None:
    try:
        seconds = float(reply.headers.get("retry-after", ""))
    except ValueError:
        return None
    return min(seconds, 3600) if seconds > 0 else None
