"""Shopify's HTTP face: every shop, under its handle."""

import asyncio
from email.utils import formatdate

from aiohttp import web
from yarl import URL

from app.sandbox.faults import Handler, System, reply
from app.sandbox.shopify.api.admin import answer
from app.sandbox.shopify.records import Json
from app.sandbox.shopify.schema import SUPPORTED_VERSIONS
from app.sandbox.shopify.shop import HTTP_FAULTS, Shop
from app.sandbox.wire import parsed


class Shopify(System[Shop]):
    def get(self, name: str) -> Shop:
        handle = name.lower().removesuffix(".myshopify.com")
        if handle not in self._named:
            self._named[handle] = Shop(handle, self._now)
        return self._named[handle]

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_post("/{shop}/admin/api/{version}/graphql.json", self._graphql)
        app.router.add_post("/{shop}/admin/oauth/access_token", self._token)
        app.router.add_get("/{shop}/admin/oauth/authorize", self._authorize)
        app.router.add_route("*", "/{path:.*}", self._not_found)
        app.on_shutdown.append(self.shut_down)
        return app

    async def _graphql(self, request: web.Request) -> web.Response:
        shop, body = self.get(request.match_info["shop"]), await _json(request)
        # A fault's `match` can name the path or any part of the query.
        line = f"POST {request.path} {body.get('query')}"
        entry = {"kind": "graphql", "query": body.get("query"), "variables": body.get("variables")}
        response = await _serve(shop, request, line, entry, lambda: answer(shop, request.headers, body, line))
        # Asking for a retired version silently gets the oldest supported one.
        version = request.match_info["version"]
        used = version if version in SUPPORTED_VERSIONS else SUPPORTED_VERSIONS[0]
        response.headers["X-Shopify-API-Version"] = used
        return response

    async def _token(self, request: web.Request) -> web.Response:
        shop, line = self.get(request.match_info["shop"]), f"POST {request.path}"
        form = {name: str(value) for name, value in (await _json(request) or await request.post()).items()}

        def grant() -> web.Response:
            if shop.faults.take(line, "token_502"):
                return reply(502, "<html><title>502 Bad Gateway</title></html>")
            return shop.tokens.grant(form)

        entry = {"kind": "token", "grant_type": form.get("grant_type", "authorization_code")}
        return await _serve(shop, request, line, entry, grant)

    async def _authorize(self, request: web.Request) -> web.Response:
        """The merchant approves at once."""
        shop, query = self.get(request.match_info["shop"]), request.query
        if query.get("client_id") != shop.settings.client_id or "redirect_uri" not in query:
            return reply(400, "<html><title>400 - Oauth error invalid_request</title></html>")
        callback = URL(query["redirect_uri"]).update_query(shop.approve_install(query.get("state", "")))
        return reply(302, headers={"Location": str(callback)})

    async def _not_found(self, _: web.Request) -> web.Response:
        return reply(*HTTP_FAULTS["not_found"])

    async def shut_down(self, _: web.Application) -> None:
        for shop in list(self._named.values()):
            shop.release()
            await shop.webhooks.close()


async def _json(request: web.Request) -> Json:
    if request.content_type != "application/json":
        return {}
    body = parsed(await request.read())
    return body if isinstance(body, dict) else {}


async def _serve(shop: Shop, request: web.Request, line: str, entry: Json, handle: Handler) -> web.Response:
    def refuse_or_handle() -> web.Response:
        fault = shop.faults.take(line, *HTTP_FAULTS)
        if fault is None:
            return handle()
        status, body = HTTP_FAULTS[fault.kind]
        wait = {"Retry-After": str(fault.args.get("retry_after", 2.0))} if status == 429 else None
        return reply(status, fault.args.get("body", body), wait)

    entry |= {"at": shop.now(), "status": None}
    shop.log.append(entry)
    shop.totals.update(("requests", entry["kind"]))
    if shop.settings.latency:
        await asyncio.sleep(shop.settings.latency)
    response = await shop.faults.serve(request, refuse_or_handle, line)
    entry["status"] = response.status
    response.headers["Date"] = formatdate(shop.now(), usegmt=True)
    return response
