import asyncio
from datetime import timedelta
from uuid import uuid4

from tests.support.stack import ok, refused


async def test_a_request_without_a_known_key_is_refused(stack):
    for client in (stack.anonymous, stack.client("swk_unknown")):
        response = await client.get(stack.path)
        refused(response, 401, "unauthorized")
        assert response.headers["www-authenticate"] == "Bearer"


async def test_another_tenants_workspace_and_keys_are_not_found(stack):
    other = await stack.new_workspace()
    [key] = (await stack.get("/api-keys"))["items"]
    refused(await stack.client(other.key).get(stack.path), 404, "not_found")
    refused(await other.api.delete(f"/api-keys/{key['id']}"), 404, "not_found")
    refused(await stack.operator.get(f"/v1/workspaces/{uuid4()}/api-keys"), 404, "not_found")


async def test_only_owners_manage_keys_and_only_the_operator_manages_tenants(stack):
    editor, owner = await stack.as_role("editor"), stack.client(stack.key)
    refused(await editor.post("/api-keys", json={"name": "mine", "role": "owner"}), 403, "forbidden")
    refused(await owner.post("/v1/workspaces", json={"name": "Mine"}), 403, "forbidden")
    refused(await owner.patch(stack.path, json={"quotas": {"syncs": 9}}), 403, "forbidden")
    assert ok(await owner.patch(stack.path, json={"name": "Renamed"}))["name"] == "Renamed"


async def test_me_says_whose_key_it_is(stack):
    me = ok(await stack.client(stack.key).get("/v1/me"))
    assert (me["role"], me["workspace_id"]) == ("owner", stack.workspace_id)
    assert ok(await stack.operator.get("/v1/me")) == {"role": "operator", "workspace_id": None, "key": None}


async def test_a_key_is_shown_once_and_stored_as_a_hash(stack):
    assert stack.key not in str(await stack.get("/api-keys"))
    assert stack.key not in await stack.rt.db.pool.fetchval("SELECT api_keys::text FROM api_keys")


async def test_a_key_stops_working_when_it_expires_or_is_revoked(stack, clock):
    soon = (clock.now() + timedelta(minutes=5)).isoformat()
    brief = stack.client((await stack.post("/api-keys", name="brief", expires_at=soon))["key"])
    lasting = await stack.post("/api-keys", name="lasting")
    ok(await brief.get(stack.path))
    await stack.advance(301)
    ok(await stack.api.delete(f"/api-keys/{lasting['id']}"), 204)
    refused(await brief.get(stack.path), 401, "key_expired")
    refused(await stack.client(lasting["key"]).get(stack.path), 401, "key_revoked")
    refused(await stack.api.post("/api-keys", json={"name": "late", "expires_at": soon}), 422)


async def test_last_use_is_written_once_a_minute(stack):
    async def last_use():
        return (await stack.get("/api-keys"))["items"][0]["last_used_at"]

    first = await last_use()
    assert await last_use() == first
    await stack.advance(61)
    assert await last_use() > first


async def test_a_suspended_workspace_can_be_read_and_not_changed(stack):
    assert ok(await stack.operator.patch(stack.path, json={"suspended": True}))["suspended_at"]
    await stack.get("/api-keys")
    refused(await stack.api.post("/api-keys", json={"name": "new"}), 403, "workspace_suspended")
    ok(await stack.operator.patch(stack.path, json={"suspended": False}))
    await stack.post("/api-keys", name="new")


async def test_a_quota_holds_against_requests_that_race(stack):
    ok(await stack.operator.patch(stack.path, json={"quotas": {"api_keys": 3}}))
    replies = await asyncio.gather(*(stack.api.post("/api-keys", json={"name": "k"}) for _ in range(6)))
    assert sorted(reply.status_code for reply in replies) == [201, 201, 403, 403, 403, 403]


async def test_pages_miss_and_repeat_nothing_while_rows_are_added(stack):
    for number in range(4):
        await stack.post("/api-keys", name=str(number))
    names, cursor = [], ""
    while cursor is not None:
        page = await stack.get("/api-keys", limit=2, cursor=cursor)
        await stack.post("/api-keys", name="newer")
        names += [key["name"] for key in page["items"]]
        cursor = page["next_cursor"]
    assert names == ["3", "2", "1", "0", "First owner key"]
