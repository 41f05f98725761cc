"""OAuth 2 client credentials: one token for every sync and process of a connection, renewed in time."""

import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import Field, field_validator

from app.contract import Json, Link, Model, Quota, Stop
from app.core.guard import Refused, parse_url
from app.kit.http import HttpClient, Reply, Request

_TOKEN = re.compile(r"[!-~]{1,8000}")
_RENEW_EARLY_SECONDS = 60
_QUOTA = Quota("tokens", rate=5, burst=10, private=True)


class ClientCredentials(Model):
    """Signs in with OAuth 2 client credentials, and renews the token."""

    token_url: str = Field(max_length=2000, title="Token URL", description="Where tokens are issued.")
    client_id: str = Field(min_length=1, max_length=1000, title="Client ID")
    client_secret: str = Field(min_length=1, max_length=2000, repr=False)
    scope: str | None = Field(default=None, max_length=2000, description="Scopes, with spaces between them.")

    @field_validator("token_url")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        try:
            parse_url(url)
        except Refused as refusal:
            raise ValueError(str(refusal)) from None
        return url


class _Issuer(HttpClient):
    vendor = "The token endpoint"
    error_codes = (
        "invalid_client",
        "invalid_grant",
        "invalid_request",
        "invalid_scope",
        "unauthorized_client",
        "unsupported_grant_type",
    )
    # The connection's lock is held meanwhile.
    max_failures = 1
    max_deferrals = 2

    async def headers(self, request: Request) -> Mapping[str, str]:
        return {"Content-Type": "application/x-www-form-urlencoded"}

    def quota(self, request: Request) -> Quota:
        return _QUOTA

    async def ask(self, credentials: ClientCredentials, *, in_form: bool) -> Reply:
        form, headers = {"grant_type": "client_credentials"}, {}
        if credentials.scope:
            form["scope"] = credentials.scope
        if in_form:
            form |= {"client_id": credentials.client_id, "client_secret": credentials.client_secret}
        else:
            pair = f"{quote(credentials.client_id, safe='')}:{quote(credentials.client_secret, safe='')}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        return await self.send(Request("POST", "", urlencode(form).encode(), headers=headers))


class Tokens:
    """Keeps the token in `link.state`."""

    def __init__(self, link: Link[Any, Any], credentials: ClientCredentials) -> None:
        self._link = link
        self._credentials = credentials
        self._state: Json = None

    async def current(self, refused: str | None = None) -> str:
        """A token that has not run out and is not the `refused` one. Many callers cause one renewal."""
        if not self._serves(refused):
            async with self._link.state.lock():
                self._state = await self._link.state.load()
                if not self._serves(refused):
                    self._state = await self._issue()
                    await self._link.state.save(self._state)
        return str(self._state["token"])

    def _serves(self, refused: str | None) -> bool:
        if not self._state or self._state["token"] == refused:
            return False
        return self._state["renew_at"] is None or bool(self._link.clock.time() < self._state["renew_at"])

    async def _issue(self) -> Json:
        issuer, asked_at = _Issuer(self._link, self._credentials.token_url), self._link.clock.time()
        # The standard allows the credentials in a header or in the form, and many servers take only one.
        in_form = bool(self._state and self._state["in_form"])
        reply = await issuer.ask(self._credentials, in_form=in_form)
        if reply.status in (400, 401, 403):
            in_form = not in_form
            reply = await issuer.ask(self._credentials, in_form=in_form)
        token = reply.body.get("access_token")
        if not (reply.ok and isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise Stop(
                "connection_invalid",
                f"The token endpoint gave no usable access token ({reply.message}). "
                "Check token_url, client_id, client_secret and scope in the connection's oauth2.",
            )
        renew_at = None
        with suppress(KeyError, TypeError, ValueError):
            seconds = float(reply.body["expires_in"])
            if 0 < seconds < float("inf"):
                renew_at = asked_at + seconds - min(_RENEW_EARLY_SECONDS, seconds / 2)
        return {"token": token, "renew_at": renew_at, "in_form": in_form}
