"""Calls to Ghost's Admin API, each with a token of its own."""

import re
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

import jwt

from app.connectors.ghost.options import Config, Secret
from app.contract import Link
from app.kit.http import HttpClient, Reply, Request

PAGE = 100
_TOKEN_SECONDS = 240


def listing(values: Iterable[str]) -> str:
    """A list in Ghost's filter language."""
    return "[" + ",".join("'" + re.sub("(['\"])", r"\\\1", value) + "'" for value in values) + "]"


class Client(HttpClient):
    vendor = "Ghost"
    error_codes = ("INVALID_JWT", "UNKNOWN_ADMIN_API_KEY", "HostLimitError", "NoPermissionError")
    credentials_advice = "Save the Admin API key of a custom integration on this connection."

    def __init__(self, link: Link[Config, Secret]) -> None:
        site = re.sub(r"(/ghost(/api/admin|/#.*)?)?/*$", "", link.config.url.strip(), count=1)
        super().__init__(link, f"{site}/ghost/api/admin")

    async def headers(self, request: Request) -> Mapping[str, str]:
        key_id, secret = self.link.secret.admin_api_key.split(":")
        now = int(self.time())
        claims = {"iat": now, "exp": now + _TOKEN_SECONDS, "aud": "/admin/"}
        token = jwt.encode(claims, bytes.fromhex(secret), "HS256", {"kid": key_id})
        return {"Authorization": f"Ghost {token}", "Accept-Version": "v6.0"}

    async def renew(self, reply: Reply) -> bool:
        """Ghost refuses a token from a clock that differs from its own, and its reply has just set ours."""
        return "INVALID_JWT" in str(reply.message)

    async def pages(self, resource: str, condition: str | None = None) -> AsyncIterator[list[dict[str, Any]]]:
        """By id, so that a deletion meanwhile hides nothing."""
        after = "0"
        while True:
            where = "+".join(filter(None, (condition, f"id:>'{after}'")))
            params = {"filter": where, "order": "id asc", "limit": PAGE}
            page = (await self.read(f"/{resource}/", f"show its {resource}", params, resource))[resource]
            yield page
            if len(page) < PAGE:
                return
            after = page[-1]["id"]
