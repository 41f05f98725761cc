"""Access tokens: fixed, by client credentials, and by authorization code with rotating refresh tokens."""

import base64
import hashlib
import hmac
import math
import secrets
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from aiohttp import web

from app.sandbox.faults import reply
from app.sandbox.shopify.records import Json
from app.sandbox.shopify.store import Store

USED_REFRESH_TOKEN_SECONDS = 30 * 86_400


class Tokens:
    def __init__(self, store: Store) -> None:
        self.installed = True
        self._store = store
        self._access: dict[str, float] = {}
        self._refresh: dict[str, float] = {}
        self._codes: set[str] = set()

    def accepts(self, token: str) -> bool:
        fixed = token == self._store.settings.token
        return self.installed and (fixed or self._store.now() < self._access.get(token, -math.inf))

    def expire(self, refresh: bool) -> None:
        self._access.clear()
        if refresh:
            self._refresh.clear()

    def callback(self, state: str) -> dict[str, str]:
        """The signed query with which Shopify sends a merchant back after they approve."""
        code = secrets.token_hex(16)
        self._codes.add(code)
        return self.signed(code=code, state=state)

    def signed(self, **parameters: str) -> dict[str, str]:
        store = self._store
        host = base64.b64encode(f"admin.shopify.com/store/{store.handle}".encode()).decode().rstrip("=")
        query = parameters | {"host": host, "shop": store.domain, "timestamp": str(int(store.now()))}
        message = urlencode(sorted(query.items()), quote_via=quote).encode()
        signature = hmac.new(store.settings.client_secret.encode(), message, hashlib.sha256)
        return query | {"hmac": signature.hexdigest()}

    def grant(self, form: Mapping[str, str]) -> web.Response:
        settings = self._store.settings
        if (form.get("client_id"), form.get("client_secret")) != (settings.client_id, settings.client_secret):
            return _refusal(400, "invalid_client", "The client id or secret is wrong.")
        match form.get("grant_type", "authorization_code"):
            case "client_credentials":
                return self._for_client()
            case "authorization_code":
                return self._for_code(form.get("code", ""), expiring=form.get("expiring") == "1")
            case "refresh_token":
                return self._for_refresh_token(form.get("refresh_token", ""))
        return _refusal(400, "unsupported_grant_type", "This grant type is not supported.")

    def _for_client(self) -> web.Response:
        settings = self._store.settings
        if not settings.same_organisation or not self.installed:
            cause = "shop_not_permitted" if self.installed else "app_not_installed"
            return reply(400, f"<html><title>400 - Oauth error {cause}</title></html>")
        return reply(200, self._access_token(settings.client_token_lifetime))

    def _for_code(self, code: str, expiring: bool) -> web.Response:
        if code not in self._codes:
            return _refusal(400, "invalid_request", "The authorization code was not found or was used.")
        self._codes.remove(code)
        self._refresh.clear()
        self.installed = True
        return reply(200, self._pair() if expiring else self._access_token(None))

    def _for_refresh_token(self, token: str) -> web.Response:
        now, expires = self._store.now(), self._refresh.get(token, -math.inf)
        if expires <= now:
            return _refusal(401, "invalid_request", "This request requires an active refresh_token.")
        # It works while its successor is unused. Using it again retires the earlier successor.
        self._refresh = {token: min(expires, now + USED_REFRESH_TOKEN_SECONDS)}
        return reply(200, self._pair())

    def _pair(self) -> Json:
        settings, token = self._store.settings, f"shprt_{secrets.token_hex(16)}"
        self._refresh[token] = self._store.now() + settings.refresh_token_lifetime
        refresh = {"refresh_token": token, "refresh_token_expires_in": settings.refresh_token_lifetime}
        return self._access_token(settings.access_token_lifetime) | refresh

    def _access_token(self, lifetime: int | None) -> Json:
        settings, token = self._store.settings, f"shpat_{secrets.token_hex(16)}"
        if settings.new_token_cancels_old:
            self._access.clear()
        self._access[token] = math.inf if lifetime is None else self._store.now() + lifetime
        granted = {"access_token": token, "scope": ",".join(settings.scopes)}
        return granted if lifetime is None else granted | {"expires_in": lifetime}


def _refusal(status: int, error: str, description: str) -> web.Response:
    return reply(status, {"error": error, "error_description": description})
