"""One paced, authenticated query of the Admin API. An answer that comes back has no errors."""

import math
from dataclasses import dataclass

import orjson

from app.connectors.shopify import errors
from app.connectors.shopify.config import ShopLink
from app.connectors.shopify.tokens import Tokens
from app.contract import Json, Quota, Wait
from app.core.outbound import ReplyTooLarge, Unreachable
from app.kit.http import Reply

API_VERSION = "2026-10"
STANDARD_PLAN = Quota("graphql", rate=100, burst=2000)
THROTTLES_IN_A_ROW = 8
SECURITY_PAUSE_SECONDS = 300
LONGEST_PAUSE_SECONDS = 3600
QUICKEST_PAGE_SECONDS = 0.2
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
        self._latency = 0.0
        self._tokens = Tokens(link)
        self._costs: dict[tuple[str, float], float] = {}

    def refill_per_request(self) -> float:
        """The points that the bucket regains while one request is under way."""
        return self._quota.rate * max(self._latency, QUICKEST_PAGE_SECONDS)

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
            if reply.status == 429:
                pause = reply.retry_after(self.link.clock.now()) or 2**throttles
                await self.link.pace.hold_off(self._quota, min(pause, LONGEST_PAUSE_SECONDS))
                continue
            if reply.status == 430:
                await self.link.pace.hold_off(self._quota, SECURITY_PAUSE_SECONDS)
            if reply.status == 403 and reply.is_web_page:
                raise errors.firewall()
            if reply.status != 200:
                raise errors.of_status(reply.status)
            body = _body(reply)
            await self._report(key, body)
            if not any(errors.code_of(error) == "THROTTLED" for error in body.get("errors") or ()):
                return Answer(_data(body), _time(reply))
            shortfall = self._costs.get(key, estimate) - self.available
            await self.link.pace.hold_off(self._quota, max(shortfall / self._quota.rate, 2**throttles / 4))
        raise Wait(60, "Shopify's rate limit")

    async def _authorised(self, content: bytes, cost: float) -> Reply:
        renewed = bool(self.link.secret.access_token)
        # The token that another process stored may be dead too, and is not our one renewal.
        for _ in range(3):
            paid, self._unspent = min(cost, self._unspent), 0
            await self.link.pace.call(self._quota, cost - paid)
            token = await self._tokens.current()
            reply = await self._post(content, token)
            if reply.response.is_server_error:
                self._unspent = cost
            if reply.status != 401 or renewed:
                break
            renewed = await self._tokens.replace(token)
        return reply

    async def _post(self, content: bytes, token: str) -> Reply:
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
            response = await link.outbound.trusted.request("POST", url, headers=headers, content=content)
        except ReplyTooLarge as error:
            raise errors.TooCostly(str(error)) from None
        except Unreachable as error:
            raise errors.Hiccup(str(error)) from None
        reply, self._latency = Reply(response, "Shopify"), link.clock.time() - asked_at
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


def _body(reply: Reply) -> Json:
    listed = reply.body.get("errors") or []
    if not reply.body or not isinstance(listed, list) or not all(isinstance(error, dict) for error in listed):
        raise errors.malformed()
    return reply.body


def _data(body: Json) -> Json:
    if failures := [error for error in body.get("errors") or () if not errors.is_hidden_order(error)]:
        raise errors.of_errors(failures)
    with errors.well_formed():
        searches = (body.get("extensions") or {}).get("search") or ()
        ignored = {warning.get("field") for search in searches for warning in search.get("warnings") or ()}
    # A product's status is checked here too, and one that a search hides is found missing by the sweep.
    if ignored - {"status"}:
        raise errors.FilterIgnored
    if not body.get("data"):
        raise errors.malformed()
    return body["data"]


def _time(reply: Reply) -> int | None:
    return int(reply.date.timestamp()) if reply.date else None
