"""Calls to Klaviyo: at a pinned revision, and paced by each route's own quota."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from app.connectors.klaviyo.options import Config, KlaviyoSettings, Secret
from app.contract import Json, Link, Quota, Stop
from app.kit.audience import Change
from app.kit.http import UNAVAILABLE, HttpClient, Quote, Reply, Request

REVISION = "2026-07-15"
SCOPES = (
    "accounts:read",
    "lists:read",
    "lists:write",
    "profiles:read",
    "profiles:write",
    "subscriptions:write",
)
C = TypeVar("C", bound=Change)

_MEDIA_TYPE = "application/vnd.api+json"
# Calls a minute, where that is not the usual 750.
_PER_MINUTE = {
    "GET /accounts": 15,
    "POST /profile-bulk-import-jobs": 150,
    "GET /profile-bulk-import-jobs/id": 150,
    "POST /lists/id/relationships/profiles": 150,
    "DELETE /lists/id/relationships/profiles": 150,
}
_ROW_POINTER = re.compile(r"/data/(?:attributes/profiles/data/)?(\d{1,5})(?:/|$)")


def _route(request: Request) -> str:
    return f"{request.method} {re.sub('^(/[^/]+)/[^/]+', lambda match: match[1] + '/id', request.path)}"


class Client(HttpClient):
    vendor = "Klaviyo"
    error_codes = ("duplicate_profile", "invalid", "not_authenticated", "not_found", "permission_denied")
    credentials_advice = "Make a private API key in Klaviyo's settings, and save it on this connection."

    def __init__(self, link: Link[Config, Secret]) -> None:
        super().__init__(link, link.settings.of(KlaviyoSettings).klaviyo_url, trusted=True)
        self._per_minute = dict(_PER_MINUTE)

    async def headers(self, request: Request) -> Mapping[str, str]:
        return {
            "Authorization": f"Klaviyo-API-Key {self.link.secret.api_key}",
            "Accept": _MEDIA_TYPE,
            "Content-Type": _MEDIA_TYPE,
            "revision": REVISION,
            # Otherwise a retired revision is served as a later one, which may treat consent differently.
            "X-Klaviyo-Revision-Fall-Forward-Opt-Out": "1",
        }

    def quota(self, request: Request) -> Quota:
        """Klaviyo counts in fixed windows, so the burst and a window's refill together must fit in one."""
        limit = self._per_minute.get(_route(request), 750)
        burst = max(1, limit // 50)
        return Quota(_route(request), rate=max(1, limit - burst) / 60, burst=burst)

    async def follow_limits(self, request: Request, reply: Reply, attempt: int) -> None:
        """The merchant's other apps draw on the same quotas, and only the headers show it."""
        await super().follow_limits(request, reply, attempt)
        limit, left, reset = (_header(reply, name) for name in ("Limit", "Remaining", "Reset"))
        if limit and limit != self._per_minute.get(_route(request), 750):
            self._per_minute[_route(request)] = limit
            await self.link.pace.report(self.quota(request), 0)
        if left == 0 and reset:
            await self.link.pace.hold_off(self.quota(request), min(reset, 60))

    def check(self, request: Request, reply: Reply) -> None:
        if reply.status == 403:
            missing = ", ".join(scope for scope in SCOPES if scope in reply.message) or "that this needs"
            raise Stop(
                "connection_invalid",
                f"The Klaviyo API key lacks the scope {missing}. Make a key with {', '.join(SCOPES)}, "
                "and save it on this connection.",
            )
        if reply.status == 410:
            raise Stop(UNAVAILABLE, f"Klaviyo has retired revision {REVISION} of its API. Upgrade Syncward.")
        super().check(request, reply)

    async def send_rows(
        self,
        method: str,
        path: str,
        changes: Sequence[C],
        body: Callable[[Sequence[C]], Json],
        *,
        promptly: bool = False,
    ) -> tuple[Reply | None, dict[C, Quote]]:
        """One bad row refuses a whole request, so send it again without those that Klaviyo points at.

        Returns the last reply, or None if no row was left, and what Klaviyo said of each row left out.
        """
        refused: dict[C, Quote] = {}
        while changes:
            reply = await self.call(method, path, body(changes), carrying=changes, promptly=promptly)
            errors = reply.body.get("errors") if reply.status == 400 else None
            pointed = {
                changes[int(match[1])]: reply.quote(error)
                for error in errors or ()
                if (match := _ROW_POINTER.match((error.get("source") or {}).get("pointer") or ""))
                and int(match[1]) < len(changes)
            }
            if not pointed:
                return reply, refused
            refused |= pointed
            changes = [change for change in changes if change not in pointed]
        return None, refused


def job(kind: str, rows: list[Json], **attributes: Json) -> dict[str, Json]:
    return {"data": {"type": kind, "attributes": {"profiles": {"data": rows}} | attributes}}


def _header(reply: Reply, name: str) -> int | None:
    """The first number is the minute's. A list of all windows may follow it."""
    match = re.match("[0-9]{1,9}", reply.headers.get(f"RateLimit-{name}", ""))
    return int(match[0]) if match else None
