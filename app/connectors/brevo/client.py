"""Calls to Brevo: paced by its own headers, with its refusals of an account told from those of a record."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from app.connectors.brevo.options import BrevoSettings, Config, Secret
from app.contract import Json, Link, Quota, Stop
from app.kit import http
from app.kit.http import (
    UNAVAILABLE,
    Carried,
    HttpClient,
    Request,
    unexpected,
)

HOUR = 3600
RESERVED_CALLS = 15
ACCOUNT_CODES = ("account_under_validation", "account_in_process", "not_enough_credits")
ERROR_CODES = (
    *ACCOUNT_CODES,
    "bad_request",
    "document_not_found",
    "duplicate_parameter",
    "duplicate_request",
    "invalid_parameter",
    "method_not_allowed",
    "missing_parameter",
    "not_acceptable",
    "out_of_range",
    "permission_denied",
    "unauthorized",
    "unprocessable_entity",
)
ACTIVATE_ECOMMERCE = (
    "Ecommerce is not active in this Brevo account, so it takes no orders or products. "
    "Activate the eCommerce app in Brevo, wait about five minutes, and try again."
)
_IP_ADDRESS = re.compile(r"IP address ([0-9a-fA-F.:]{3,45}[0-9a-fA-F])")


def _per_second(name: str, limit: float) -> Quota:
    # Our window is a little longer than Brevo's second, since some calls take longer to arrive than others.
    return Quota(name, rate=limit * 0.94, burst=limit, windowed=True)


def _per_hour(limit: float) -> Quota:
    return Quota("other", rate=limit / HOUR, burst=limit)


GENERAL_TIER = (
    _per_second("contacts", 10),
    _per_second("orders", 5),
    _per_second("products", 2),
    _per_second("events", 10),
    _per_hour(100),
)


def _pool(request: Request) -> str:
    if request.path.startswith("/contacts"):
        return "contacts"
    pools = {"POST /orders/status": "orders", "POST /products": "products", "POST /events": "events"}
    return pools.get(f"{request.method} {request.path}", "other")


class Reply(http.Reply):
    @property
    def clashes(self) -> set[str]:
        """The identifiers that another contact has. A clash's code and wording vary; these do not."""
        metadata = self.body.get("metadata") or {}
        return {str(name).upper() for name in metadata.get("duplicate_identifiers") or ()}


class Client(HttpClient):
    vendor = "Brevo"
    error_codes = ERROR_CODES

    def __init__(self, link: Link[Config, Secret]) -> None:
        super().__init__(link, link.settings.of(BrevoSettings).brevo_url, trusted=True)
        self._quotas = {quota.name: quota for quota in GENERAL_TIER}
        self._spare_from = 0.0
        # Of the hourly quota, as the last reply stated it.
        self.calls_left = 0

    def spare_calls_in(self) -> float:
        """Seconds until bulk work may draw on the hourly quota again. Its last calls are for other syncs."""
        return max(0, self._spare_from - self.clock.time())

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
        reply = await super().call(
            method, path, body, params=params, carrying=carrying, promptly=promptly, probing=probing
        )
        return Reply(reply.response, self.vendor, self.error_codes)

    async def headers(self, request: Request) -> Mapping[str, str]:
        return {"api-key": self.link.secret.api_key}

    def quota(self, request: Request) -> Quota:
        return self._quotas[_pool(request)]

    def check(self, request: Request, reply: http.Reply) -> None:
        if reply.ok:
            return
        if reply.status == 401:
            raise Stop("connection_invalid", _why_unauthorized(reply))
        if reply.status == 403 and request.path.startswith(("/orders", "/products")):
            raise Stop(UNAVAILABLE, ACTIVATE_ECOMMERCE)
        if reply.status in (402, 403):
            message = f"Brevo denies this account access ({reply.message})."
            raise Stop("connection_invalid", f"{message} Check its plan and standing in Brevo.")
        if reply.status < 400 or reply.body.get("code") in ACCOUNT_CODES:
            raise unexpected("serve this account", reply)

    async def follow_limits(self, request: Request, reply: http.Reply, attempt: int) -> None:
        pool = _pool(request)
        limit, left, reset = (_header(reply, name) for name in ("limit", "remaining", "reset"))
        pace = self.link.pace
        # The headers describe one window, a second's or an hour's. `reset` is the seconds left of it.
        hourly = pool == "other" or (reset or 0) > 1
        if limit and left is not None:
            # A 429 may describe a second's window, and a limit of 10 taken for an hour's would stall us.
            if pool == "other" and reply.status != 429:
                self._quotas[pool], self.calls_left = _per_hour(limit), left
                self._spare_from = self.clock.time() + (reset or 0) if left <= RESERVED_CALLS else 0
                await pace.report(self._quotas[pool], left)
            elif not hourly:
                quota = _per_second(pool, limit)
                # After a 429 too: the shared pace may still remember a higher tier.
                if quota != self._quotas[pool] or reply.status == 429:
                    self._quotas[pool] = quota
                    await pace.report(quota, min(left, quota.burst))
        if reply.status == 429:
            await pace.hold_off(self._quotas[pool], min(reset or 2**attempt, HOUR))
        elif hourly and reset and left == 0:
            await pace.hold_off(self._quotas[pool], min(reset, HOUR))


def _header(reply: http.Reply, name: str) -> int | None:
    text = reply.headers.get(f"x-sib-ratelimit-{name}", "")
    return int(text) if re.fullmatch("[0-9]{1,12}", text) else None


def _why_unauthorized(reply: http.Reply) -> str:
    if "IP address" not in reply.message:
        return (
            f"Brevo does not accept the API key ({reply.message}), so nothing more was written. "
            "Make a new key in Brevo and save it on this connection."
        )
    address = ""
    if found := _IP_ADDRESS.search(str(reply.body.get("message"))):
        with suppress(ValueError):
            address = f" {ip_address(found[1])}"
    return (
        f"Brevo does not recognise this server's IP address{address}, so nothing more was written. "
        "Add it in Brevo under Security, Authorised IPs."
    )
