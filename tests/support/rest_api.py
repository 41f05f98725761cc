"""Somebody else's REST API, which stores whatever is put at a path and can demand an OAuth 2 token."""

import base64
import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

CLIENT_ID, CLIENT_SECRET = "our app", "s3cret/+:&"


@dataclass
class Seen:
    method: str
    # As it was on the wire.
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class RestApi:
    url: str = ""
    stored: dict = field(default_factory=dict)
    seen: list[Seen] = field(default_factory=list)
    # Takes a `Seen`, and gives (status, body), (status, body, headers), or None for the usual answer.
    answer: object = None
    # Where the token endpoint wants the credentials: "header" or "form". None needs no token.
    oauth: str | None = None
    tokens: list[str] = field(default_factory=list)
    valid: set[str] = field(default_factory=set)

    @property
    def oauth2(self):
        return {"token_url": f"{self.url}/token", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}

    def calls(self):
        return [f"{seen.method} {seen.path}" for seen in self.seen]

    async def serve(self, request):
        seen = Seen(request.method, request.raw_path, request.headers.copy(), await request.read())
        status, body, *headers = self._token(seen) if seen.path == "/token" else self._handle(seen)
        if body is None:
            return web.Response(status=status, headers=dict(*headers))
        return web.json_response(body, status=status, headers=dict(*headers))

    def _token(self, seen):
        form = dict(parse_qsl(seen.body.decode()))
        given = [form.get("client_id"), form.get("client_secret")]
        if self.oauth == "header":
            pair = base64.b64decode(seen.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            given = list(map(unquote, pair.split(":")))
        if given != [CLIENT_ID, CLIENT_SECRET] or form["grant_type"] != "client_credentials":
            return 401, {"error": "invalid_client", "error_description": f"Not {given}"}
        self.tokens.append(f"token-{len(self.tokens)}")
        self.valid.add(self.tokens[-1])
        return 200, {"access_token": self.tokens[-1], "token_type": "bearer", "expires_in": "3600"}

    def _handle(self, seen):
        if self.oauth and seen.headers.get("Authorization", "").removeprefix("Bearer ") not in self.valid:
            return 401, None
        self.seen.append(seen)
        if answer := self.answer and self.answer(seen):
            return answer
        if seen.method == "DELETE":
            return (404 if self.stored.pop(unquote(seen.path), None) is None else 204), None
        if seen.method != "OPTIONS":
            self.stored[unquote(seen.path)] = seen.json
        return 200, {"ok": True}


@asynccontextmanager
async def rest_api():
    api = RestApi()
    async with RawTestServer(api.serve, host="127.0.0.1") as server:
        api.url = str(server.make_url("")).rstrip("/")
        yield api


def recipes():
    """The destinations that docs/http.md shows."""
    page = (Path(__file__).parents[2] / "docs" / "http.md").read_text()
    return [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
