"""Brevo over HTTP: keys, quotas and faults, then the route."""

import asyncio
from collections.abc import Callable
from email.utils import formatdate
from functools import partial

from aiohttp import web

from app.sandbox.brevo.account import Account
from app.sandbox.brevo.limits import admit, pool_of
from app.sandbox.brevo.routes import attributes, catalogue, contacts, events, imports, lists, orders
from app.sandbox.brevo.state import State
from app.sandbox.brevo.wire import Call, Refusal
from app.sandbox.faults import System, reply
from app.sandbox.wire import Answer, Json, Origin, parsed

Route = Callable[[State, Call], Answer]


def _read_account(state: State, call: Call) -> Answer:
    email = contacts.ACCOUNT_EMAIL
    return 200, {
        "organization_id": state.organization_id,
        "user_id": int(state.organization_id[:6], 16),
        "enterprise": state.config.tier == "extended",
        "email": email,
        "firstName": "Sandbox",
        "lastName": "Owner",
        "companyName": "Sandbox Company",
        "address": {"street": "1 Example Street", "city": "Example", "zipCode": "00000", "country": "France"},
        "dateTimePreferences": {
            "timezone": "UTC",
            "timeFormat": "24",
            "dateFormat": state.config.date_format,
        },
        "plan": [{"type": "free", "creditsType": "sendLimit", "credits": 300}],
        "relay": {"enabled": True, "data": {"userName": email, "relay": "smtp.example", "port": 587}},
        "marketingAutomation": {"enabled": True, "key": f"tracker-{state.organization_id[::-1]}"},
    }


def _unknown_route(state: State, call: Call) -> Answer:
    raise Refusal("Invalid route/ method passed", "not_found", 404)


ROUTES: dict[str, Route] = {
    "GET /account": _read_account,
    **attributes.ROUTES,
    **lists.ROUTES,
    **imports.ROUTES,
    **contacts.ROUTES,
    **orders.ROUTES,
    **events.ROUTES,
    **catalogue.ROUTES,
    "* /{unknown:.*}": _unknown_route,
}


def _answer(route: Route, state: State, call: Call) -> web.Response:
    try:
        return reply(*route(state, call))
    except Refusal as refusal:
        return reply(refusal.status, refusal.body)


def _logged(method: str, path: str, call: Call) -> Json:
    body = parsed(call.raw, call.raw.decode(errors="replace") or None)
    query = {name: call.values(name) for name in call.url.query}
    return {"method": method, "path": path, "query": query, "body": body, "status": None}


class Brevo(System[Account]):
    def get(self, name: str) -> Account:
        """The account that has this API key, made on first use."""
        return self._named.get(name) or Account(name, self._named, self._now)

    def app(self) -> web.Application:
        app = web.Application()
        for name, route in ROUTES.items():
            method, template = name.split()
            app.router.add_route(method, f"/v3{template}", partial(self._serve, name, route))
        app.router.add_get(r"/reports/{organization}/{process:\d+}/{report}.csv", self._report)
        app.on_shutdown.append(self.shut_down)
        return app

    async def _serve(self, name: str, route: Route, request: web.Request) -> web.Response:
        key = request.headers.get("api-key", "")
        account = self._named.get(key)
        if account is None or key in account.revoked_keys:
            message = "Key not found" if account is None else "API Key is not enabled"
            response = reply(401, {"code": "unauthorized", "message": message})
        else:
            response = await self._admit(account.state, name, route, request)
        response.headers["Date"] = formatdate(self._now(), usegmt=True)
        return response

    async def _admit(self, state: State, name: str, route: Route, request: web.Request) -> web.Response:
        raw = await request.read()
        call = Call(Origin(name, state.now()), request.url, request.match_info, raw)
        path = request.path.partition("/v3")[2]
        entry: Json = {}
        if state.config.record_requests:
            entry = _logged(request.method, request.rel_url.raw_path.partition("/v3")[2], call)
            state.requests.append(entry)
        pool = pool_of(request.method, path)
        state.calls[pool] += 1
        state.routes[name] += 1
        admitted, headers = admit(state.windows, state.config, pool, self._now())
        if state.config.latency:
            await asyncio.sleep(state.config.latency)
        if admitted:
            handle = partial(_answer, route, state, call)
            response = await state.faults.serve(request, handle, f"{request.method} {path} ")
        else:
            state.calls["throttled"] += 1
            response = reply(429)
        if response.status != 401 and response.status < 500:
            for header, value in headers.items():
                response.headers.setdefault(header, value)
        entry["status"] = response.status
        return response

    async def _report(self, request: web.Request) -> web.Response:
        """An import's list of rows left out. As at Brevo, it needs no key."""
        wanted = request.match_info
        for account in self._named.values():
            process = account.state.processes.get(int(wanted["process"]))
            if account.organization_id() == wanted["organization"] and process:
                emails = process.reports.get(wanted["report"])
                if emails:
                    return web.Response(text="\n".join(["EMAIL", *emails, ""]), content_type="text/csv")
        return reply(404)
