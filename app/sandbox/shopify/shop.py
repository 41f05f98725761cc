"""A shop as tests steer it: its records, settings, faults, webhooks and logs."""

import dataclasses
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from app.sandbox.faults import Faults, Faulty
from app.sandbox.shopify.api.read import READ_FAULTS
from app.sandbox.shopify.auth import Tokens
from app.sandbox.shopify.bucket import Bucket
from app.sandbox.shopify.records import Json
from app.sandbox.shopify.seed import SeededStore

LOG_LENGTH = 10_000
HTTP_FAULTS: dict[str, tuple[int, Any]] = {
    "unauthorized": (
        401,
        {"errors": "[API] Invalid API key or access token (unrecognized login or wrong password)"},
    ),
    "frozen": (402, {"errors": "Unavailable Shop"}),
    "forbidden": (403, {"errors": "Forbidden"}),
    "not_found": (404, {"errors": "Not Found"}),
    "locked": (423, {"errors": "This shop is unavailable"}),
    "too_many_requests": (429, {"errors": "Too Many Requests"}),
    "security_rejection": (430, "<html><title>430 Shopify Security Rejection</title></html>"),
    "unavailable": (503, "<html><title>503 Service Unavailable</title></html>"),
}
QUERY_FAULTS = {
    "throttled": ("THROTTLED", "Throttled"),
    "internal_error": ("INTERNAL_SERVER_ERROR", "Internal error. Request ID: 00000000-sandbox"),
    "shop_inactive": ("SHOP_INACTIVE", "This shop is inactive."),
}


class Shop(SeededStore, Faulty):
    def __init__(self, handle: str, now: Callable[[], float]) -> None:
        super().__init__(handle, now)
        self.faults = Faults(now, {*HTTP_FAULTS, *QUERY_FAULTS, *READ_FAULTS, "token_502"})
        self.tokens = Tokens(self)
        self.bucket = Bucket(self.settings.plan, now)
        self.log: deque[Json] = deque(maxlen=LOG_LENGTH)
        self.totals: Counter[str] = Counter()
        self.consents: list[Json] = []
        # For a test in the same process that edits the shop between pages.
        self.before_query: Callable[[], object] | None = None

    def configure(self, **settings: Any) -> Json:
        """Change some settings, and return them all."""
        self.settings = dataclasses.replace(self.settings, **settings)
        if "plan" in settings:
            self.bucket = Bucket(self.settings.plan, self.now)
        if "scopes" in settings:
            self.webhooks.emit("app/scopes_update")
        return dataclasses.asdict(self.settings)

    def expire_tokens(self, refresh: bool = False) -> None:
        """End every issued access token, and with `refresh` the refresh tokens too."""
        self.tokens.expire(refresh)

    def open_app(self) -> dict[str, str]:
        """The signed query with which Shopify sends a merchant to the app's URL, to install or open it."""
        return self.tokens.signed()

    def approve_install(self, state: str) -> dict[str, str]:
        """The signed query of the OAuth callback."""
        return self.tokens.callback(state)

    def uninstall(self) -> None:
        self.tokens.installed = False
        self.tokens.expire(refresh=True)
        self.webhooks.emit("app/uninstalled")

    def webhook(self, topic: str, id: str | None = None, payload: Json | None = None) -> Json:
        """The `headers` and `body` of a signed webhook about record `id`. `payload` overrides keys."""
        record = None
        if id is not None:
            record = self.tables["customers" if topic.startswith("customer") else topic.split("/")[0]].find(
                id
            )
        return self.webhooks.build(topic, record, payload or {})

    async def send_webhook(
        self, topic: str, id: str | None = None, payload: Json | None = None, copies: int = 1
    ) -> list[int | None]:
        """Send duplicates of one webhook now. Returns each reply's status, None if there was none."""
        if not self.settings.webhook_url:
            raise ValueError("This shop has nowhere to send webhooks. Configure its webhook_url first.")
        message, earlier = self.webhook(topic, id, payload), len(self.webhooks.log)
        for _ in range(copies):
            self.webhooks.enqueue(self.settings.webhook_url, message)
        await self.webhooks.flush()
        webhook_id = message["headers"]["X-Shopify-Webhook-Id"]
        return [sent["status"] for sent in self.webhooks.log[earlier:] if sent["id"] == webhook_id]

    async def sent_webhooks(self) -> list[Json]:
        """Wait for the webhooks under way, then list every one sent."""
        await self.webhooks.flush()
        return list(self.webhooks.log)

    def requests(self) -> list[Json]:
        """The latest requests, oldest first."""
        return list(self.log)

    def stats(self) -> dict[str, int]:
        return {name: self.totals[name] for name in ("requests", "graphql", "token", "throttled", "cost")}

    def served(self, start: int = 0) -> list[Json]:
        """Each consent shown in an error-free answer while `record_served` was on."""
        return self.consents[start:]

    def clear_log(self) -> None:
        self.log.clear()
        self.totals.clear()
        self.consents.clear()
