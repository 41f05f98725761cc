import asyncio

from app.services.problems import Problem
from app.services.tenancy import idempotency, keys
from tests.support.shops import until
from tests.support.stack import DEFAULT_CONNECTIONS, ok, refused
from tests.support.tenant import operations

ONCE = {"Idempotency-Key": "once"}


def new_key(client, **body):
    return client.post("/api-keys", json={"name": "New"} | body, headers=ONCE)


def test_every_creating_route_takes_an_idempotency_key():
    creating = [one for one in operations() if {"201", "202"} & one.spec["responses"].keys()]
    assert len(creating) >= 9
    for one in creating:
        assert "Idempotency-Key" in [part["name"] for part in one.spec["parameters"]], one.id


async def test_a_repeat_gets_the_first_reply_and_creates_nothing(stack):
    body = {"name": "Once", "rule": await stack.rule()}
    first = await stack.api.post("/syncs", json=body, headers=ONCE)
    again = await stack.api.post("/syncs", json=dict(reversed(body.items())), headers=ONCE)
    assert ok(first, 201) == ok(again, 201) and first.headers["etag"] == again.headers["etag"]
    assert ["idempotent-replayed" in one.headers for one in (first, again)] == [False, True]
    assert len((await stack.get("/syncs"))["items"]) == 1


async def test_a_stored_reply_is_sealed_and_only_its_caller_gets_it(stack):
    first, again = [
        await stack.operator.post("/v1/workspaces", json={"name": "A"}, headers=ONCE) for _ in "12"
    ]
    assert ok(first) == ok(again)
    stored = await stack.rt.db.pool.fetchval("SELECT reply FROM idempotency_keys")
    assert ok(first)["api_key"].encode() not in stored
    assert ok(await new_key(stack.api))["key"] != ok(await new_key(await stack.as_role("owner")))["key"]


async def test_the_same_key_with_another_request_is_refused(stack):
    ok(await new_key(stack.api))
    refused(await new_key(stack.api, name="Other"), 422, "idempotency_key_reused")
    refused(await stack.api.post("/syncs", json={"name": "New"}, headers=ONCE), 422, "idempotency_key_reused")


async def test_a_refusal_frees_the_key_and_so_does_a_day(stack):
    refused(await new_key(stack.api, role="none"), 422, "invalid_request")
    first = ok(await new_key(stack.api))
    for hours, same in ((23, True), (2, False)):
        await stack.advance(hours * 3600)
        await idempotency.prune(stack.rt.db.pool)
        assert (ok(await new_key(stack.api)) == first) == same


async def test_a_repeat_of_a_request_in_progress_is_a_409(stack):
    def connect():
        body = {"kind": "shopify", "name": "Shop"} | DEFAULT_CONNECTIONS["shopify"]
        return stack.api.post("/connections", json=body, headers=ONCE)

    stack.shop.fault("hang")
    first = asyncio.create_task(connect())
    await until(stack.shop.held)
    refused(await connect(), 409, "idempotency_in_progress")
    stack.shop.release()
    assert ok(await first) == ok(await connect())


async def test_a_request_that_may_have_taken_effect_is_never_carried_out_again(stack, monkeypatch):
    async def create_and_fail(*arguments, create=keys.create):
        await create(*arguments)
        raise Problem(503, "database_unavailable", "The answer to COMMIT was lost.")

    monkeypatch.setattr(keys, "create", create_and_fail)
    refused(await new_key(stack.api), 503)
    refused(await new_key(stack.api), 409, "idempotency_outcome_unknown")
    assert len((await stack.get("/api-keys", limit=5))["items"]) == 2
