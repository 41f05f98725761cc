"""Installing the operator's app on a shop, by OAuth."""

import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote, urlencode

from app.connectors.shopify import errors
from app.connectors.shopify.config import Config, Secret, ShopifySettings
from app.connectors.shopify.tokens import grant, operator_app
from app.connectors.shopify.webhooks import check_signature
from app.contract import Hook, HookRefused, Json
from app.core.clock import Clock
from app.core.outbound import Outbound
from app.core.settings import Settings

MAX_SKEW_SECONDS = 90


def start(settings: Settings, config: Config, redirect_uri: str, state: str) -> str:
    query = {
        "client_id": operator_app(settings)["client_id"],
        "scope": settings.of(ShopifySettings).shopify_scopes,
        "redirect_uri": redirect_uri,
        "state": state,
    }
    return config.url(settings, f"/admin/oauth/authorize?{urlencode(query)}")


def verify_query(settings: Settings, clock: Clock, query: Mapping[str, str]) -> Config:
    signed = sorted((key, value) for key, value in query.items() if key not in ("hmac", "signature"))
    message = urlencode(signed, quote_via=quote, errors="replace").encode()
    signature = hmac.digest(operator_app(settings)["client_secret"].encode(), message, "sha256").hex()
    if not hmac.compare_digest(signature.encode(), query.get("hmac", "").encode(errors="replace")):
        raise HookRefused(401, "The link does not carry Shopify's signature. Start the installation again.")
    sent_at = query.get("timestamp", "")
    if not re.fullmatch(r"[0-9]{1,12}", sent_at) or abs(clock.time() - int(sent_at)) > MAX_SKEW_SECONDS:
        raise HookRefused(401, "The link from Shopify has expired. Start the installation again.")
    return _shop(query.get("shop", ""))


def verify_hook(settings: Settings, hook: Hook) -> Config:
    secret = settings.of(ShopifySettings).shopify_client_secret
    if not secret:
        raise HookRefused(401, "This server has no Shopify app of its own, so it cannot verify the webhook.")
    check_signature(secret, hook)
    return _shop(hook.headers.get("x-shopify-shop-domain", ""))


def ends_on_reinstall(secret: Secret) -> bool:
    """An app has one expiring token for each shop."""
    return secret.refresh_token is not None


def _shop(domain: str) -> Config:
    with suppress(ValueError):
        if (config := Config(shop=domain)).domain == domain.lower():
            return config
    raise HookRefused(422, "Shopify named no shop by its myshopify.com domain.")


async def finish(
    settings: Settings, outbound: Outbound, clock: Clock, config: Config, query: Mapping[str, str]
) -> dict[str, Json]:
    app = operator_app(settings)
    if verify_query(settings, clock, query) != config:
        raise HookRefused(401, f"The app was approved for another shop than {config.domain}. Start again.")
    if not query.get("code"):
        raise HookRefused(422, "Shopify sent no approval. Start the installation again.")
    granted = await grant(outbound, settings, config, {**app, "code": query["code"], "expiring": "1"})
    if granted.get("refresh_token"):
        return {"refresh_token": granted["refresh_token"]}
    if granted.get("expires_in"):
        raise errors.malformed()
    return {"access_token": granted["access_token"]}
