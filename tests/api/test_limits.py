import asyncio
from datetime import datetime, timedelta

import httpx
import pytest
from starlette.requests import Request

from app.api.common.limits import Allowance, client_address
from app.main import create_app
from app.services.tenancy import keys
from tests.support.hooks import push, push_connection
from tests.support.stack import ok, refused


def from_address(address):
    """The test's client is on loopback, which counts as a trusted proxy."""
    return {"X-Forwarded-For": address}


async def used_up(call):
    for _ in range(20):
        if (response := await call()).status_code == 429:
            refused(response, 429, "rate_limited")
            return int(response.headers["retry-after"])
    raise AssertionError("It was never limited.")


@pytest.mark.settings(requests_per_minute=4)
async def test_a_key_and_its_browser_keys_share_a_limit_that_touches_nobody_else(stack, clock):
    await clock.stop()
    viewer = await stack.as_role("viewer")
    browser = stack.client((await stack.post("/browser-keys"))["key"], stack.path)
    wait = await used_up(lambda: browser.get("/syncs"))
    refused(await stack.api.get("/syncs"), 429)
    ok(await viewer.get("/syncs"))
    await stack.advance(wait)
    await stack.get("/syncs")


@pytest.mark.settings(failed_logins_per_minute=3)
async def test_failed_logins_slow_their_address_and_never_lock_out_a_valid_key(stack, clock):
    await clock.stop()
    guesser, here = stack.client("swk_wrong"), from_address("192.0.2.1")
    assert await used_up(lambda: guesser.get("/v1/me", headers=here)) == 20
    ok(await stack.api.get("/syncs", headers=here))
    ok(await stack.operator.get("/v1/me", headers=here))
    refused(await guesser.get("/v1/me", headers=from_address("192.0.2.2")), 401)
    refused(await guesser.get("/v1/me", headers=from_address("192.0.2.2, 192.0.2.1")), 429)


@pytest.mark.settings(requests_per_minute=4, failed_logins_per_minute=4)
async def test_a_second_server_on_the_database_gives_no_second_allowance(stack, clock):
    await clock.stop()
    transport = httpx.ASGITransport(create_app(stack.rt))
    async with httpx.AsyncClient(transport=transport, base_url=stack.url) as second:
        for key, status in ((stack.key, 200), ("swk_wrong", 401)):
            first, headers = stack.client(key), {"Authorization": f"Bearer {key}"}
            answers = [await one.get("/v1/me", headers=headers) for one in (first, second) * 3]
            assert [answer.status_code for answer in answers] == [status] * 4 + [429] * 2


@pytest.mark.settings(requests_per_minute=1)
async def test_a_raised_limit_holds_at_once_and_for_requests_that_cross(stack, monkeypatch):
    await used_up(lambda: stack.api.get("/syncs"))
    monkeypatch.setattr(stack.rt.settings, "requests_per_minute", 40)
    answers = await asyncio.gather(*(stack.api.get("/syncs") for _ in range(40)))
    assert {answer.status_code for answer in answers} == {200}


@pytest.mark.settings(hooks_per_minute=3)
async def test_a_flood_of_unsigned_hooks_does_not_stop_the_real_sender(stack):
    connection_id = await push_connection(stack)
    path, stranger = f"/v1/hooks/{connection_id}", from_address("192.0.2.1")
    await used_up(lambda: stack.anonymous.post(path, headers=stranger, content=b"{}"))
    ok(await push(stack, connection_id, [{"id": 1}]))


def test_an_allowance_keeps_a_bounded_number_of_subjects(clock):
    allowance = Allowance(clock, 1, "calls", size=10)
    for subject in range(1000):
        allowance.spend(subject)
    assert len(allowance) == 10


def test_one_ipv6_network_is_one_client():
    def address(host):
        return client_address(Request({"type": "http", "client": (host, 1)}))

    assert address("2001:db8::1") == address("2001:db8::2") != address("2001:db8:0:1::1")
    assert address("::ffff:192.0.2.1") == address("192.0.2.1") != address("::ffff:192.0.2.2")


async def test_a_browser_key_is_no_stronger_and_lives_no_longer_than_its_parent(stack, clock):
    soon = clock.now() + timedelta(minutes=5)
    parent = await stack.post("/api-keys", name="Backend", role="editor", expires_at=soon.isoformat())
    backend = stack.client(parent["key"], stack.path)
    refused(await backend.post("/browser-keys", json={"role": "owner"}), 403, "forbidden")
    minted = ok(await backend.post("/browser-keys", json={"ttl_seconds": 3600}), 201)
    assert (minted["role"], datetime.fromisoformat(minted["expires_at"])) == ("viewer", soon)

    browser = stack.client(minted["key"], stack.path)
    ok(await browser.get("/syncs"))
    ok(await stack.api.delete(f"/api-keys/{parent['id']}"))
    refused(await browser.get("/syncs"), 401, "key_revoked")


async def test_a_browser_key_cannot_outlive_itself_by_making_keys(stack):
    browser = stack.client(
        (await stack.post("/browser-keys", role="owner", ttl_seconds=60))["key"], stack.path
    )
    refused(await browser.post("/api-keys", json={"name": "Lasting"}), 403, "forbidden")
    refused(await browser.post("/browser-keys"), 403, "forbidden")
    await stack.advance(61)
    refused(await browser.get("/syncs"), 401, "key_expired")


async def test_browser_keys_use_no_quota_and_are_pruned(stack):
    ok(await stack.operator.patch(stack.path, json={"quotas": {"api_keys": 2}}))
    await stack.post("/browser-keys")
    await stack.post("/api-keys", name="Second")
    for seconds, left in ((0, 1), (2 * 3600, 0)):
        await stack.advance(seconds)
        await keys.prune(stack.rt)
        assert len((await stack.get("/api-keys", browser=True))["items"]) == left
    assert len((await stack.get("/api-keys"))["items"]) == 2


async def test_a_suspended_workspaces_owner_can_still_revoke_a_key(stack):
    leaked = await stack.post("/api-keys", name="Leaked")
    ok(await stack.operator.patch(stack.path, json={"suspended": True}))
    ok(await stack.api.delete(f"/api-keys/{leaked['id']}"), 204)
    refused(await stack.client(leaked["key"]).get("/v1/me"), 401, "key_revoked")
