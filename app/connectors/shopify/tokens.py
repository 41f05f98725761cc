"""Access tokens: fixed, from client credentials, or from a rotating refresh token."""

from urllib.parse import urlencode

import httpx

from app.connectors.shopify import errors
from app.connectors.shopify.config import Config, ShopifySettings, ShopLink
from app.contract import Fault, Json, Stop
from app.core.outbound import Outbound, Unreachable
from app.core.settings import Settings

RENEW_EARLY_SECONDS = 120


def operator_app(settings: Settings) -> dict[str, str]:
    app = settings.of(ShopifySettings)
    if not (app.shopify_client_id and app.shopify_client_secret):
        raise Stop(
            errors.INVALID,
            "This server has no Shopify app of its own. Connect with an access token or client credentials, "
            "or ask the operator to set SYNCWARD_SHOPIFY_CLIENT_ID and SYNCWARD_SHOPIFY_CLIENT_SECRET.",
        )
    return {"client_id": app.shopify_client_id, "client_secret": app.shopify_client_secret}


async def grant(outbound: Outbound, settings: Settings, config: Config, form: dict[str, str]) -> Json:
    try:
        reply = await outbound.trusted.request(
            "POST",
            config.url(settings, "/admin/oauth/access_token"),
            headers={"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"},
            content=urlencode(form).encode(),
        )
    except Unreachable as error:
        raise errors.Hiccup(str(error)) from None
    if reply.status_code != 200:
        raise _refusal(reply, form)
    try:
        granted = reply.json()
    except ValueError:
        raise errors.malformed() from None
    if not isinstance(granted, dict) or not granted.get("access_token"):
        raise errors.malformed()
    return granted


def _refusal(reply: httpx.Response, form: dict[str, str]) -> Fault:
    if reply.status_code == 429:
        return errors.Hiccup("Shopify is limiting requests for access tokens.")
    if reply.status_code not in (400, 401):
        return errors.of_status(reply.status_code)
    # The body may be HTML.
    if b"shop_not_permitted" in reply.content:
        cause = (
            "Client credentials work only for a shop in the app's own organisation. Use an app made there."
        )
    elif form.get("grant_type") == "client_credentials" or b"invalid_client" in reply.content:
        cause = "Shopify refused the client id and secret. Check both, and that the app is installed."
    else:
        cause = "Shopify no longer accepts this installation. Install the app on the shop again."
    return Stop(errors.INVALID, cause)


class Tokens:
    def __init__(self, link: ShopLink) -> None:
        self._link = link
        self._held: Json = None

    async def current(self) -> str:
        if self._link.secret.access_token:
            return self._link.secret.access_token
        if not self._usable(self._held):
            self._held = await self._link.state.load()
        if not self._usable(self._held):
            await self.replace(None)
        return str(self._held["access_token"])

    async def replace(self, refused: str | None) -> bool:
        """True if Shopify issued a token, false if another task or process had just done so."""
        link = self._link
        async with link.state.lock():
            stored = await link.state.load()
            if self._usable(stored) and stored["access_token"] != refused:
                self._held = stored
                return False
            form = self._form(stored)
            await link.pace.call()
            asked_at = link.clock.time()
            granted = await grant(link.outbound, link.settings, link.config, form)
            lifetime = granted.get("expires_in")
            fresh = {
                "access_token": granted["access_token"],
                "refresh_token": granted.get("refresh_token") or form.get("refresh_token"),
                "renew_at": lifetime and asked_at + max(lifetime - RENEW_EARLY_SECONDS, lifetime / 2),
            }
            # Shopify honours the old refresh token while the new one is unused, so a crash here is safe.
            await link.state.save(fresh)
            self._held = fresh
            return True

    def _usable(self, held: Json) -> bool:
        return bool(held) and (not held["renew_at"] or self._link.clock.time() < held["renew_at"])

    def _form(self, stored: Json) -> dict[str, str]:
        secret = self._link.secret
        if secret.client_id and secret.client_secret:
            app = {"client_id": secret.client_id, "client_secret": secret.client_secret}
            return {"grant_type": "client_credentials", **app}
        latest = str(stored["refresh_token"] if stored else secret.refresh_token)
        return {"grant_type": "refresh_token", "refresh_token": latest, **operator_app(self._link.settings)}
