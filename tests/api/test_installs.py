import asyncio
from urllib.parse import parse_qsl, urlsplit

import pytest

from app.engine.connections import _StoredState
from app.runtime import open_runtime
from app.services.audit import Actor
from app.services.authoring import connections
from tests.support.shops import exact
from tests.support.stack import ok, refused

pytestmark = pytest.mark.settings(
    public_url="https://sync.example.com",
    cors_origins="https://app.example.com",
    shopify_client_id="client-acme",
    shopify_client_secret="secret-acme",
)
BODY = {"kind": "shopify", "name": "Shop", "config": {"shop": "acme.myshopify.com"}}


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


async def start(stack, client=None, **body):
    """The `state` that the vendor is given."""
    asked = query_of(ok(await (client or stack.api).post("/installs", json=BODY | body), 201)["url"])
    assert asked["redirect_uri"] == "https://sync.example.com/v1/installs/callback"
    return asked["state"]


async def come_back(stack, query):
    return await stack.anonymous.get("/v1/installs/callback", params=query)


async def install(stack):
    return ok(await come_back(stack, stack.shop.approve_install(await start(stack))))["connection_id"]


async def test_a_reinstall_renews_the_connection_and_its_publication_holds(stack):
    stack.shop.add_customer()
    connection_id = await install(stack)
    sync = await stack.published(source={"connection_id": connection_id, "stream": "customers"})
    stack.shop.uninstall()
    assert (await stack.run(sync))["error"]["code"] == "connection_invalid"

    assert await install(stack) == connection_id

    assert (await stack.run(sync))["status"] == "succeeded"
    assert exact(stack)
    assert await install(await stack.new_workspace()) != connection_id


async def test_a_state_works_once_for_its_own_shop_and_not_for_long(stack):
    refused(await come_back(stack, stack.shop.approve_install("unknown")), 401, "invalid_state")
    elsewhere = await start(stack, config={"shop": "other"})
    refused(await come_back(stack, stack.shop.approve_install(elsewhere)), 401, "invalid_signature")
    altered = stack.shop.approve_install(await start(stack)) | {"code": "another"}
    refused(await come_back(stack, altered), 401, "invalid_signature")
    late = await start(stack)
    await stack.advance(16 * 60)
    refused(await come_back(stack, stack.shop.approve_install(late)), 401, "invalid_state")
    key = await stack.post("/api-keys", name="Leaver", role="editor")
    orphan = await start(stack, stack.client(key["key"], stack.path))
    ok(await stack.api.delete(f"/api-keys/{key['id']}"))
    refused(await come_back(stack, stack.shop.approve_install(orphan)), 401, "invalid_state")
    assert (await stack.get("/connections"))["items"] == []

    state = await start(stack)
    twice = await asyncio.gather(*(come_back(stack, stack.shop.approve_install(state)) for _ in range(2)))
    assert sorted(response.status_code for response in twice) == [200, 401]


async def test_the_browser_returns_to_a_known_frontend_with_the_outcome(stack):
    back = "https://app.example.com/done?tab=1"
    failed = await come_back(stack, {"state": await start(stack, return_url=back)})
    done = await come_back(stack, stack.shop.approve_install(await start(stack, return_url=back)))

    assert query_of(failed.headers["location"])["error"] == "invalid_signature"
    [connection] = (await stack.get("/connections"))["items"]
    assert (done.status_code, done.headers["location"]) == (303, f"{back}&connection_id={connection['id']}")
    for wrong in ("https://app.example.com.example.net/", "//app.example.com", "https://["):
        refused(await stack.api.post("/installs", json=BODY | {"return_url": wrong}), 422)
    refused(await stack.api.post("/installs", json=BODY | {"kind": "brevo"}), 422)
    refused(await (await stack.as_role("viewer")).post("/installs", json=BODY), 403)


@pytest.mark.settings(shopify_client_id=None, shopify_client_secret=None)
async def test_a_server_without_an_app_says_so(stack):
    problem = refused(await stack.api.post("/installs", json=BODY), 409, "install_unavailable")
    assert "SYNCWARD_SHOPIFY_CLIENT_ID" in problem["detail"]


async def test_two_processes_share_one_rotation_and_survive_a_crash_before_it_is_saved(
    stack, settings, database, clock, monkeypatch
):
    connection_id, actor = await install(stack), Actor(stack.workspace_id, "test")

    async def check(rt):
        return await connections.check(rt, actor, connection_id)

    async def die(*_):
        raise ConnectionResetError

    async with open_runtime(settings, database, clock) as second:
        for _ in range(2):
            await stack.advance(2 * 3600)
            granted = stack.shop.stats()["token"]
            await asyncio.gather(*(check(rt) for rt in (stack.rt, second) * 2))
            assert stack.shop.stats()["token"] == granted + 1

        await stack.advance(2 * 3600)
        with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
            patch.setattr(_StoredState, "save", die)
            await check(stack.rt)
        # A process that dies does not give its lock back.
        await second.db.pool.execute("UPDATE installations SET locked_until = clock() + interval '45 s'")
        survivor = asyncio.create_task(check(second))
        await stack.advance(46)
        await survivor
        assert stack.shop.stats()["token"] == granted + 3

    await stack.advance(40 * 86_400)
    ok(await stack.api.post(f"/connections/{connection_id}/check"))
