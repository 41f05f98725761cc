"""Klaviyo over HTTP: the key, the revision, scopes, quotas and faults, then the route."""

import asyncio
import re
from email.utils import formatdate
from functools import partial

from aiohttp import web

from app.sandbox.faults import System, reply
from app.sandbox.klaviyo.account import Account
from app.sandbox.klaviyo.limits import admit
from app.sandbox.klaviyo.routes import ROUTES
from app.sandbox.klaviyo.state import State
from app.sandbox.klaviyo.wire import Call, Refusal
from app.sandbox.wire import Json, Origin, parsed

MEDIA_TYPE = "application/vnd.api+json"
FALL_FORWARD_OPT_OUT = "X-Klaviyo-Revision-Fall-Forward-Opt-Out"


def _reply(status: int, body: Json | None) -> web.Response:
    response = reply(status, body)
    if body is not None:
        response.content_type = MEDIA_TYPE
    return response


def _check_request(state: State, name: str, request: web.Request) -> None:
    revision = request.headers.get("revision", "")
    if not re.fullmatch(r"\d{4}-\d\d-\d\d(\.pre)?", revision):
        raise Refusal("A revision header with a date is required.")
    if revision < state.config.oldest_revision and request.headers.get(FALL_FORWARD_OPT_OUT) == "1":
        raise Refusal(f"Revision {revision} has been retired.", 410)
    if missing := [scope for scope in ROUTES[name].scopes if scope not in state.config.scopes]:
        raise Refusal(f"Your API key is missing required scopes: {', '.join(missing)}", 403)


def _answer(state: State, name: str, request: web.Request, call: Call) -> web.Response:
    try:
        _check_request(state, name, request)
        return _reply(*ROUTES[name].answer(state, call))
    except Refusal as refusal:
        return _reply(refusal.status, refusal.body)


def _logged(request: web.Request, path: str, raw: bytes) -> Json:
    body = parsed(raw, raw.decode(errors="replace") or None)
    return {
        "method": request.method,
        "path": path,
        "query": dict(request.query),
        "revision": request.headers.get("revision"),
        "body": body,
        "status": None,
    }


class Klaviyo(System[Account]):
    def get(self, name: str) -> Account:
        """The account that has this API key, made on first use."""
        return self._named.get(name) or Account(name, self._named, self._now)

    def app(self) -> web.Application:
        app = web.Application()
        for name in ROUTES:
            method, template = name.split()
            for path in (f"/api{template}", f"/api{template}/"):
                app.router.add_route(method, path, partial(self._serve, name))
        app.on_shutdown.append(self.shut_down)
        return app

    async def _serve(self, name: str, request: web.Request) -> web.Response:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        account = self._named.get(key) if scheme == "Klaviyo-API-Key" else None
        if account is None or key in account.revoked_keys:
            response = _reply(401, Refusal("Missing or invalid private key.", 401).body)
        else:
            response = await self._admit(account.state, name, request)
        response.headers["Date"] = formatdate(self._now(), usegmt=True)
        return response

    async def _admit(self, state: State, name: str, request: web.Request) -> web.Response:
        raw = await request.read()
        call = Call(Origin(name, state.now()), request.url, request.match_info, raw)
        path = request.path.partition("/api")[2].rstrip("/")
        entry: Json = {}
        if state.config.record_requests:
            entry = _logged(request, path, raw)
            state.requests.append(entry)
        state.routes[name] += 1
        admitted, headers = True, dict[str, str]()
        if not state.config.unlimited:
            admitted, headers = admit(state.windows, name, ROUTES[name].tier, self._now())
        if state.config.latency:
            await asyncio.sleep(state.config.latency)
        if admitted:
            handle = partial(_answer, state, name, request, call)
            response = await state.faults.serve(request, handle, f"{request.method} {path} ")
        else:
            state.throttled += 1
            response = _reply(429, Refusal("Request was throttled.", 429).body)
        if not admitted or (response.status < 500 and response.status != 429):
            response.headers.update(headers)
        entry["status"] = response.status
        return response
