import pytest
from standardwebhooks import Webhook

from tests.support.stack import ok, refused


async def test_a_webhook_verifies_with_the_standard_library_also_after_rotation(stack, watch):
    channel = await watch.channel()
    assert channel["events"] == ["alert.opened", "alert.resolved"]
    delivery = await stack.post(f"/channels/{channel['id']}/test")
    rotated = await stack.post(f"/channels/{channel['id']}/rotate-secret")
    await stack.post(f"/channels/{channel['id']}/test")

    first, second = watch.endpoint().requests()
    assert Webhook(channel["secret"]).verify(first["body"], first["headers"])["type"] == "channel.test"
    assert Webhook(rotated["secret"]).verify(second["body"], second["headers"])
    assert rotated["secret"] != channel["secret"]
    assert (delivery["state"], delivery["id"]) == ("delivered", first["headers"]["webhook-id"])


async def test_urls_addresses_and_secrets_are_sealed_and_never_shown_again(stack, watch):
    secret = (await watch.channel("private-path"))["secret"]
    await stack.post("/channels", kind="email", to="private-name@example.com")

    shown = str([await stack.get("/channels"), await stack.get("/audit-log")])
    stored = repr([tuple(row) for row in await stack.rt.db.pool.fetch("SELECT * FROM channels")])
    for hidden in (secret, "private-path", "private-name"):
        assert hidden not in shown + stored
    assert "p…@example.com" in shown


@pytest.mark.settings(allow_networks=())
async def test_a_url_that_the_guard_forbids_is_refused_when_saved_and_when_sent(stack, watch):
    forbidden = stack.sandbox.receiver_url("customer")
    refused(await stack.api.post("/channels", json={"kind": "webhook", "url": forbidden}), 422)

    # As if it had been saved while its network was still allowed.
    channel = await stack.rt.db.pool.fetchrow(
        "INSERT INTO channels (workspace_id, kind, name, events, target) "
        "VALUES ($1, 'slack', 'Slack', '{}', $2) RETURNING id",
        stack.workspace_id,
        (await stack.rt.vault(stack.workspace_id)).seal_json({"url": forbidden}),
    )
    refused(await stack.api.patch(f"/channels/{channel['id']}", json={"url": forbidden}), 422)
    delivery = await stack.post(f"/channels/{channel['id']}/test")
    assert delivery["state"] == "failed" and "private" in delivery["last_error"]
    assert (await stack.get(f"/channels/{channel['id']}"))["last_error"] == delivery["last_error"]
    assert watch.endpoint().requests() == []
    assert ok(await stack.operator.post("/v1/admin/channels/webhook/test"))["state"] == "delivered"


async def test_a_channel_that_cannot_work_is_refused(stack):
    url = stack.sandbox.receiver_url("customer")
    for body in (
        {"kind": "webhook"},
        {"kind": "webhook", "url": "not a url"},
        {"kind": "webhook", "url": url, "events": ["alert.exploded"]},
        {"kind": "webhook", "url": url, "events": []},
        {"kind": "slack", "url": url, "to": "a@example.com"},
        {"kind": "email", "to": []},
        {"kind": "email", "to": "a@example.com\r\nBcc: b@example.com"},
        {"kind": "email", "to": "=?utf-8?q?a=0D=0Ab?=@example.com"},
        {"kind": "email", "to": [f"a{n}@example.com" for n in range(11)]},
    ):
        refused(await stack.api.post("/channels", json=body), 422)
    assert (await stack.get("/channels"))["items"] == []


@pytest.mark.settings(smtp_url=None)
async def test_an_email_channel_is_refused_where_no_mail_can_be_sent(stack):
    reply = await stack.api.post("/channels", json={"kind": "email", "to": "a@example.com"})
    refused(reply, 422, "mail_not_configured")


async def test_a_channel_belongs_to_its_workspace_and_a_viewer_only_reads_it(stack, watch):
    path = f"/channels/{(await watch.channel())['id']}"
    other, viewer = await stack.new_workspace(), await stack.as_role("viewer")
    changes = [("PATCH", ""), ("DELETE", ""), ("POST", "/test"), ("POST", "/rotate-secret")]
    for method, tail in [("GET", ""), ("GET", "/deliveries"), *changes]:
        refused(await other.api.request(method, path + tail, json={}), 404)
    for method, tail in changes:
        refused(await viewer.request(method, path + tail, json={}), 403)

    assert ok(await stack.api.patch(path, json={"name": "On call"}))["name"] == "On call"
    assert ok(await viewer.get(path))["name"] == "On call"
    ok(await stack.api.delete(path), 204)
    refused(await stack.api.get(path), 404)


async def test_the_test_call_cannot_be_used_to_flood(stack, watch):
    path = f"/channels/{(await watch.channel())['id']}/test"
    statuses = [(await stack.api.post(path)).status_code for _ in range(21)]
    assert statuses == [200] * 20 + [429]
    await stack.advance(61)
    ok(await stack.api.post(path))
