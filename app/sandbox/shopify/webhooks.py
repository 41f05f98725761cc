"""Webhook payloads, their signature and their delivery. Each is sent once, and a failure is not retried."""

import asyncio
import base64
import hashlib
import hmac
import uuid
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Protocol
from zoneinfo import ZoneInfo

import aiohttp
import orjson

from app.sandbox.shopify.records import SECOND, Customer, Json, gid, micros
from app.sandbox.shopify.schema import API_VERSION
from app.sandbox.shopify.settings import Settings
from app.sandbox.shopify.table import Table

SENDERS = 8
TIMEOUT = aiohttp.ClientTimeout(total=5, connect=1)
EMAIL_CONSENT = "customers_email_marketing_consent/update"
SMS_CONSENT = "customers_marketing_consent/update"


class Sender(Protocol):
    """What a webhook tells of its shop."""

    id: int
    domain: str
    settings: Settings
    tables: dict[str, Table[Any]]
    now: Callable[[], float]


class Webhooks:
    def __init__(self, store: Sender) -> None:
        self.log: list[Json] = []
        self._store = store
        self._queue: deque[tuple[str, Json]] = deque()
        self._sender: asyncio.Task[None] | None = None

    def build(self, topic: str, record: Any, extra: Json) -> Json:
        store = self._store
        body = orjson.dumps(self._payload(topic, record) | extra)
        signature = hmac.digest(store.settings.client_secret.encode(), body, hashlib.sha256)
        triggered = datetime.fromtimestamp(store.now(), UTC)
        headers = {
            "Content-Type": "application/json",
            "X-Shopify-Topic": topic,
            "X-Shopify-Hmac-Sha256": base64.b64encode(signature).decode(),
            "X-Shopify-Shop-Domain": store.domain,
            "X-Shopify-API-Version": API_VERSION,
            "X-Shopify-Webhook-Id": str(uuid.uuid4()),
            "X-Shopify-Event-Id": str(uuid.uuid4()),
            "X-Shopify-Triggered-At": triggered.strftime("%Y-%m-%dT%H:%M:%S.%f000Z"),
        }
        return {"headers": headers, "body": body.decode()}

    def emit(self, topic: str, record: Any = None, **extra: Any) -> None:
        if self._store.settings.webhook_url:
            self.enqueue(self._store.settings.webhook_url, self.build(topic, record, extra))

    def enqueue(self, url: str, message: Json) -> None:
        self._queue.append((url, message))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.get_running_loop().create_task(self._drain())

    async def flush(self) -> None:
        if self._sender is not None:
            await asyncio.shield(self._sender)

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
            self._sender = None

    async def _drain(self) -> None:
        while self._queue:
            async with aiohttp.ClientSession(timeout=TIMEOUT) as session:
                await asyncio.gather(*(self._send(session) for _ in range(SENDERS)))

    async def _send(self, session: aiohttp.ClientSession) -> None:
        while self._queue:
            url, message = self._queue.popleft()
            headers, body = message["headers"], message["body"].encode()
            try:
                async with session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                    await response.read()
                    status: int | None = response.status
            except (aiohttp.ClientError, TimeoutError):
                status = None
            sent = {"topic": headers["X-Shopify-Topic"], "id": headers["X-Shopify-Webhook-Id"]}
            self.log.append(sent | {"at": self._store.now(), "status": status})

    def _time(self, moment: int | None) -> str | None:
        zone = ZoneInfo(self._store.settings.timezone)
        return None if moment is None else datetime.fromtimestamp(moment // SECOND, zone).isoformat()

    def _payload(self, topic: str, record: Any) -> Json:
        store = self._store
        match topic:
            case "shop/redact":
                return {"shop_id": store.id, "shop_domain": store.domain}
            case "app/uninstalled":
                return {"id": store.id, "name": store.settings.name, "domain": None, "myshopify_domain": None}
            case "app/scopes_update":
                return {"id": store.id, "current": list(store.settings.scopes)}
            case "bulk_operations/finish":
                job = {"admin_graphql_api_id": "gid://shopify/BulkOperation/1", "type": "query"}
                times = dict.fromkeys(("created_at", "completed_at"), self._time(micros(store.now())))
                return job | times | {"status": "completed", "error_code": None}
        if record is None:
            return {}
        if isinstance(record, Customer):
            return self._customer_payload(topic, record)
        return {"id": record.id} if topic.endswith("/delete") else self._header(record)

    def _header(self, record: Any) -> Json:
        return {
            "id": record.id,
            "admin_graphql_api_id": gid(record),
            "created_at": self._time(record.created_at),
            "updated_at": self._time(record.updated_at),
        }

    def _consent(self, customer: Customer, state: str, at: int | None) -> Json:
        return {
            "state": state.lower().replace("never_", "not_"),
            "opt_in_level": customer.opt_in_level and customer.opt_in_level.lower(),
            "consent_updated_at": self._time(at),
        }

    def _customer_payload(self, topic: str, customer: Customer) -> Json:
        store, now = self._store, self._time(micros(self._store.now()))
        person = {"id": customer.id, "email": customer.email, "phone": customer.phone}
        if topic == EMAIL_CONSENT:
            consent = self._consent(customer, customer.email_state, customer.email_consent_at)
            owner = {"customer_id": customer.id, "email_address": customer.email}
            return owner | {"email_marketing_consent": consent}
        if topic == SMS_CONSENT:
            consent = self._consent(customer, customer.sms_state, customer.sms_consent_at)
            consent["consent_collected_from"] = "shopify"
            return {"id": customer.id, "phone": customer.phone, "sms_marketing_consent": consent}
        match topic:
            case "customers/delete":
                return {"id": customer.id, "admin_graphql_api_id": gid(customer), "tax_exemptions": []}
            case "customers/merge":
                return {
                    "admin_graphql_api_customer_kept_id": gid(customer),
                    "admin_graphql_api_customer_deleted_id": None,
                    "admin_graphql_api_job_id": f"gid://shopify/Job/{uuid.uuid4()}",
                    "status": "completed",
                    "errors": [],
                }
            case "customers/purchasing_summary":
                return {
                    "customerId": gid(customer),
                    "numberOfOrders": customer.number_of_orders,
                    "amountSpent": {"amount": customer.amount_spent, "currencyCode": store.settings.currency},
                    "lastOrderId": customer.last_order and f"gid://shopify/Order/{customer.last_order}",
                    "occurredAt": now,
                }
            case "customer.tags_added" | "customer.tags_removed":
                return {"customerId": gid(customer), "tags": list(customer.tags), "occurredAt": now}
            case "customers/redact" | "customers/data_request":
                orders = [o.id for o in store.tables["orders"].rows.values() if o.customer == customer.id]
                request = {"shop_id": store.id, "shop_domain": store.domain, "customer": person}
                if topic == "customers/redact":
                    return request | {"orders_to_redact": orders}
                return request | {"orders_requested": orders, "data_request": {"id": len(self.log) + 1}}
        # No tags, consent or totals: those take a read.
        return {
            **self._header(customer),
            **person,
            "first_name": customer.first_name,
            "last_name": customer.last_name,
            "state": customer.state.lower(),
            "addresses": [customer.address] if customer.address else [],
            "default_address": customer.address,
        }
