"""The Admin GraphQL endpoint: from a request's body to its answer."""

from collections.abc import Mapping

import graphql as gql
from aiohttp import web

from app.sandbox.faults import reply
from app.sandbox.shopify.api.cost import MAX_QUERY_COST, actual_cost, requested_cost
from app.sandbox.shopify.api.paging import BadRequest
from app.sandbox.shopify.api.query import InvalidQuery, Query, prepare
from app.sandbox.shopify.api.read import Read
from app.sandbox.shopify.records import Json
from app.sandbox.shopify.shop import HTTP_FAULTS, QUERY_FAULTS, Shop


def answer(shop: Shop, headers: Mapping[str, str], body: Json, line: str) -> web.Response:
    if not shop.tokens.accepts(headers.get("X-Shopify-Access-Token", "")):
        return reply(*HTTP_FAULTS["unauthorized"])
    text, name, variables = body.get("query"), body.get("operationName"), body.get("variables") or {}
    if not (isinstance(text, str) and isinstance(name, str | None) and isinstance(variables, dict)):
        return reply(400, {"errors": {"query": "Required parameter missing or invalid"}})
    if shop.before_query is not None:
        shop.before_query()
    try:
        read = Read(shop, shop.faults, line)
        result = _run(shop, Query(prepare(text, name), variables, read), line)
    except gql.GraphQLSyntaxError as error:
        return reply(400, {"errors": error.message})
    except gql.GraphQLError as error:
        return reply(200, {"errors": [error.formatted]})
    except InvalidQuery as error:
        return reply(200, {"errors": error.errors})
    except BadRequest as error:
        return reply(200, {"data": None} | _error("BAD_REQUEST", str(error)))
    # Warnings about a search are shown only to a client that asks for them.
    if read.searches and headers.get("Shopify-Search-Query-Debug") == "1":
        result["extensions"]["search"] = read.searches
    if "errors" not in result:
        _note_consents(shop, read)
    return reply(200, result)


def _run(shop: Shop, query: Query, line: str) -> Json:
    requested, actual = requested_cost(query.fields), None
    fault = shop.faults.take(line, *QUERY_FAULTS)
    kind = fault.kind if fault else None
    if not shop.settings.unlimited and requested > shop.bucket.available():
        kind = kind or "throttled"
    if requested > MAX_QUERY_COST:
        message = f"Query cost is {requested}, which exceeds the single query max cost limit (1000)."
        result = _error("MAX_COST_EXCEEDED", message, cost=requested, maxCost=MAX_QUERY_COST)
    elif kind is not None:
        result = _error(*QUERY_FAULTS[kind])
    else:
        data, errors = query.run()
        result = {"data": data, "errors": errors} if errors else {"data": data}
        actual = actual_cost(query.fields)
        shop.totals["cost"] += actual
        shop.bucket.spend(0 if shop.settings.unlimited else actual)
    status = shop.bucket.status()
    if kind == "throttled":
        shop.totals["throttled"] += 1
        # An injected throttle must look like a real one.
        status["currentlyAvailable"] = min(status["currentlyAvailable"], max(0, requested - 1))
    cost = {"requestedQueryCost": requested, "actualQueryCost": actual, "throttleStatus": status}
    return result | {"extensions": {"cost": cost}}


def _error(code: str, message: str, **extensions: int) -> Json:
    return {"errors": [{"message": message, "extensions": {"code": code, **extensions}}]}


def _note_consents(shop: Shop, read: Read) -> None:
    now = shop.now()
    shop.consents.extend(
        {"at": now, "id": f"gid://shopify/Customer/{id}", "channel": channel, "address": to, "state": state}
        for id, channel, to, state in read.consents
    )
