"""Shopify's webhooks. Their data is never used: most only name a record to fetch afresh."""

import base64
import hmac
import json
from dataclasses import replace

from app.connectors.shopify.config import ShopifySettings, ShopLink, SourceOptions, StreamName
from app.connectors.shopify.streams.table import short_id
from app.contract import Hook, HookRefused, Json, Notice

MAX_ID_LENGTH = 128

_Named = tuple[tuple[StreamName, str], ...]
_CUSTOMER: _Named = (("customers", "id"),)
_ORDER: _Named = (("orders", "id"), ("customers", "customer.id"))

# Each topic's streams, and where its body names the record.
_CHANGES: dict[str, _Named] = {
    **{f"customers/{event}": _CUSTOMER for event in ("create", "update", "delete", "enable", "disable")},
    "customers_marketing_consent/update": _CUSTOMER,
    "customers_email_marketing_consent/update": (("customers", "customer_id"),),
    "customers/purchasing_summary": (("customers", "customerId"),),
    "customer.tags_added": (("customers", "customerId"),),
    "customer.tags_removed": (("customers", "customerId"),),
    "customers/merge": (
        ("customers", "admin_graphql_api_customer_kept_id"),
        ("customers", "admin_graphql_api_customer_deleted_id"),
    ),
    **{
        f"orders/{event}": _ORDER
        for event in ("create", "updated", "cancelled", "delete", "paid", "fulfilled", "partially_fulfilled")
    },
    "refunds/create": (("orders", "order_id"),),
    **{f"checkouts/{event}": (("checkouts", "id"),) for event in ("create", "update")},
    **{f"products/{event}": (("products", "id"),) for event in ("create", "update", "delete")},
}
_PRIVACY = ("customers/redact", "customers/data_request", "shop/redact")


async def receive(link: ShopLink, hook: Hook) -> Notice:
    _verify(link, hook)
    topic = hook.headers.get("x-shopify-topic", "")
    if topic.startswith("checkouts/") and "id" not in _body(hook):
        # Shopify may name a checkout only by its token, by which it cannot be fetched.
        return Notice()
    if topic in _CHANGES:
        notice = _changes(_CHANGES[topic], _body(hook))
    elif topic in _PRIVACY:
        notice = _privacy(link, topic, _body(hook))
    elif topic == "app/uninstalled":
        notice = _uninstalled(link, _body(hook))
    else:
        return Notice()
    return replace(notice, id=hook.headers.get("x-shopify-webhook-id", "")[:MAX_ID_LENGTH] or None)


def check_signature(secret: str, hook: Hook) -> None:
    signature = base64.b64encode(hmac.digest(secret.encode(), hook.body, "sha256"))
    given = hook.headers.get("x-shopify-hmac-sha256", "").encode(errors="replace")
    if not hmac.compare_digest(signature, given):
        raise HookRefused(401, "The webhook's signature is wrong.")


def _verify(link: ShopLink, hook: Hook) -> None:
    operators = link.settings.of(ShopifySettings).shopify_client_secret
    secret = link.secret.webhook_secret or link.secret.client_secret or operators
    if not secret:
        raise HookRefused(401, "This connection cannot verify webhooks. Add webhook_secret to its secret.")
    check_signature(secret, hook)
    if hook.headers.get("x-shopify-shop-domain", "").lower() not in _domains(link):
        raise HookRefused(401, "The webhook is from another shop than this connection's.")


def _domains(link: ShopLink) -> tuple[str, str]:
    return link.config.domain, link.details.get("domain", link.config.domain)


def _body(hook: Hook) -> dict[str, Json]:
    try:
        # Integers stay text, so an id of any length stays intact.
        body = json.loads(hook.body, parse_int=str)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise HookRefused(422, "The webhook's body is not a JSON object.")
    return body


def _text(body: Json, path: str) -> str | None:
    for step in path.split("."):
        body = body.get(step) if isinstance(body, dict) else None
    return body if _is_text(body) else None


def _is_text(value: Json) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()


def _records(stream: StreamName, listed: Json) -> list[tuple[Json, str]]:
    place = SourceOptions(stream=stream).place()
    ids = [short_id(each) for each in listed if _is_text(each)] if isinstance(listed, list) else []
    return [(place, id) for id in ids if 0 < len(id) <= MAX_ID_LENGTH]


def _changes(named: _Named, body: Json) -> Notice:
    changed = [record for stream, path in named for record in _records(stream, [_text(body, path)])]
    if not changed:
        raise HookRefused(422, "The webhook's body names no record.")
    return Notice(changed=tuple(changed))


def _privacy(link: ShopLink, topic: str, body: dict[str, Json]) -> Notice:
    """Headers are not signed, so the body itself must be of this topic and name this shop."""
    if "data_request" in body or "orders_requested" in body:
        shape = "customers/data_request"
    elif "customer" in body or "orders_to_redact" in body:
        shape = "customers/redact"
    else:
        shape = "shop/redact" if body.keys() == {"shop_id", "shop_domain"} else ""
    ours = _is_this_shop(link, body.get("shop_id")) and body.get("shop_domain") in _domains(link)
    if shape != topic or not ours:
        raise _mismatch()
    if topic == "shop/redact":
        return Notice(forget=True)
    email = _text(body, "customer.email")
    if topic == "customers/data_request":
        return Notice(disclose=(email,) if email else ())
    if not email:
        return _changes((("customers", "customer.id"),), body)
    customer = _records("customers", [_text(body, "customer.id")])
    return Notice(erase=(email,), theirs=(*customer, *_records("orders", body.get("orders_to_redact"))))


def _uninstalled(link: ShopLink, body: dict[str, Json]) -> Notice:
    # The body is a shop, whose domains may be null.
    if not _is_this_shop(link, body.get("id")) or body.get("myshopify_domain", "") not in (
        None,
        *_domains(link),
    ):
        raise _mismatch()
    return Notice(revoked=True)


def _is_this_shop(link: ShopLink, id: Json) -> bool:
    return id is not None and bool(id == link.details.get("shop_id"))


def _mismatch() -> HookRefused:
    return HookRefused(422, "The webhook's signed body is not of this topic and this shop. Nothing was done.")
