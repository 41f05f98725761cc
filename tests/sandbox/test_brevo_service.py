import asyncio

import httpx
import pytest

from tests.support.brevo_rig import KEY, order

A = "a@example.com"


async def test_keys_share_an_account_until_they_are_revoked(rig):
    async def account(key):
        return (await rig.http.get("/account", headers={"api-key": key})).json()

    rig.account.add_key("second")
    rig.account.revoke_key(KEY)
    assert (await account("second"))["organization_id"] == rig.account.organization_id()
    assert rig.brevo.get("other").organization_id() != rig.account.organization_id()
    assert (await account(KEY))["message"] == "API Key is not enabled"
    assert await account("unknown") == {"code": "unauthorized", "message": "Key not found"}


async def test_each_pool_runs_out_alone_with_an_empty_429(rig):
    rig.account.configure(unlimited=False, other_per_hour=2)
    answers = [await rig.upsert("not an address") for _ in range(11)]
    assert [answer.status_code for answer in answers] == [400] * 10 + [429]
    assert (answers[-1].content, answers[-1].headers["x-sib-ratelimit-reset"]) == (b"", "1")
    assert "retry-after" not in answers[-1].headers
    assert [(await rig.http.get(path)).status_code for path in ("/account", "/processes")] == [200, 200]
    rig.now += 600
    refused = await rig.http.get("/account")
    assert (refused.status_code, refused.headers["x-sib-ratelimit-reset"]) == (429, "3000")
    assert refused.headers["date"] == "Fri, 15 Jan 2027 08:10:00 GMT"
    assert (await rig.upsert(A)).headers["x-sib-ratelimit-remaining"] == "9"
    assert [rig.account.calls()[name] for name in ("contacts", "other", "throttled")] == [12, 3, 2]


async def test_a_quota_spent_by_another_app_comes_back(rig):
    rig.account.configure(unlimited=False)
    rig.account.exhaust("contacts", seconds=90)
    assert (await rig.upsert(A)).headers["x-sib-ratelimit-reset"] == "90"
    rig.now += 90
    assert (await rig.upsert(A)).status_code == 201


@pytest.mark.parametrize(
    ("kind", "status", "text"),
    [
        ("unrecognised_ip", 401, "unrecognised IP address"),
        ("too_early", 425, "Too early"),
        ("timeout_page", 524, "<html>"),
        ("rate_limited", 429, ""),
    ],
)
async def test_a_fault_strikes_only_the_requests_that_it_names(rig, kind, status, text):
    rig.account.fault(kind, times=2, after=1, match="POST /v3/contacts ")
    await rig.start_import({A: {}})
    answers = [await rig.upsert(A) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [201, status, status, 204]
    assert text in answers[1].text


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_dropped_connection_does_not_tell_whether_the_write_landed(rig, when):
    rig.account.fault("drop", when=when)
    with pytest.raises(httpx.TransportError):
        await rig.upsert(A)
    assert rig.account.count_contacts() == (when == "after")


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_held_request_lands_on_release_even_if_its_client_is_gone(rig, when):
    rig.account.fault("hang", when=when)
    request = asyncio.create_task(rig.upsert(A))

    async def until_held(count):
        async with asyncio.timeout(60):
            while rig.account.held() != count:  # noqa: ASYNC110
                await asyncio.sleep(0.005)

    await until_held(1)
    assert rig.account.count_contacts() == (when == "after")
    request.cancel()
    await asyncio.wait([request])
    await rig.http.get("/account")
    rig.account.release()
    await until_held(0)
    assert len(rig.account.writes()) == 1


async def test_a_late_write_lands_on_top_of_a_newer_one(rig):
    rig.account.fault("late", seconds=30)
    assert (await rig.upsert(A, attributes={"FIRSTNAME": "Old"})).status_code == 504
    await rig.upsert(A, attributes={"FIRSTNAME": "New"})
    rig.now += 30
    assert [write["after"]["attributes"]["FIRSTNAME"] for write in rig.account.writes()] == ["New", "Old"]


async def test_a_misspelt_fault_or_setting_is_refused(rig):
    with pytest.raises(ValueError, match="Unknown fault"):
        rig.account.fault("hung")
    with pytest.raises(ValueError, match="takes"):
        rig.account.fault("status", code=500)
    with pytest.raises(ValueError, match="teir"):
        rig.account.configure(teir="general")


async def test_ecommerce_is_ready_five_minutes_after_activation(rig):
    await rig.http.post("/ecommerce/activate")
    assert (await rig.post("/orders/status", **order("1"))).status_code == 403
    rig.now += 300
    assert (await rig.post("/orders/status", **order("1"))).status_code == 204


async def test_only_live_orders_fire_automations(rig):
    rig.account.activate_ecommerce()
    await rig.post("/orders/status/batch", orders=[order("old")])
    await rig.post("/orders/status/batch", orders=[order("live")], historical=False)
    await rig.post("/orders/status", **order("single"))
    assert (await rig.http.get("/orders")).json()["count"] == 1
    rig.now += 2
    assert (await rig.http.get("/orders")).json()["count"] == 3
    assert [fired["order_id"] for fired in rig.account.automations()] == ["single", "live"]


async def test_an_unknown_buyer_becomes_an_unsubscribed_contact(rig):
    rig.account.activate_ecommerce()
    rig.account.add_contact(A)
    for email in (A, "new@example.com"):
        await rig.post("/orders/status", **order(email, email))
    assert [contact["mailable"] for contact in rig.account.contacts()] == [True, False]


async def test_a_batch_of_orders_can_be_refused_whole_or_silently_lose_some(rig):
    rig.account.activate_ecommerce()
    refused = await rig.post("/orders/status/batch", orders=[order("1"), order("2", amount="12")])
    rig.account.fault("dropped_orders", ids=["3"])
    accepted = await rig.post("/orders/status/batch", orders=[order("3"), order("4")])
    rig.now += 2
    assert (refused.status_code, accepted.json()["count"]) == (400, 2)
    assert [stored["id"] for stored in rig.account.orders()] == ["4"]


async def test_a_product_changes_only_with_update_enabled(rig):
    rig.account.activate_ecommerce()
    mug = {"id": "1", "name": "Mug"}
    assert [(await rig.post("/products", **mug)).status_code for _ in range(2)] == [201, 400]
    assert (await rig.post("/products/batch", products=[mug, mug], updateEnabled=True)).status_code == 400
    batch = [mug | {"isDeleted": True}, {"id": "2", "name": "Cup"}]
    counts = (await rig.post("/products/batch", products=batch, updateEnabled=True)).json()
    assert counts == {"createdCount": 1, "updatedCount": 1}
    assert [product["isDeleted"] for product in rig.account.products()] == [True, False]


async def test_the_control_route_reaches_an_account(rig):
    async def call(method, **arguments):
        return await rig.post(f"{rig.root}/_control/brevo/{KEY}/{method}", **arguments)

    await call("add_contact", email=A, list_ids=[rig.list_id])
    for method in ("contacts", "writes", "lists", "attributes", "calls", "configure"):
        assert (await call(method)).json() == getattr(rig.account, method)()
    assert (await call("members", list_id=rig.list_id)).json() == [A]
    assert (await call("unsubscribe", email="nobody@example.com")).status_code == 400
