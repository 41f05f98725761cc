import asyncio

from app.api.authoring import connections, publishing, syncs
from app.api.common.access import WORKSPACE
from app.api.running import runs
from app.core.outbound import Http
from tests.support.stack import ok, refused


async def test_a_new_sync_is_a_draft_with_its_defaults_filled_in(stack):
    sync = await stack.post("/syncs", name="Customers", rule=await stack.rule())
    assert (sync["state"], sync["version"], sync["next_run_at"]) == ("draft", None, None)
    assert sync["schedule"] == {"every_seconds": 900}
    assert sync["rule"]["destination"]["on_withdraw"] == "block"
    assert sync["effective_policy"]["pause_after_failures"] == 5


async def test_bad_input_names_its_field_and_changes_nothing(stack):
    sync = await stack.published()
    before = await stack.sync(sync)
    foreign = await (await stack.new_workspace()).rule()
    for change, field in [
        ({"rule": await stack.rule(filter="orders_count >")}, "rule.filter"),
        ({"rule": await stack.rule(filter="order_count > 0")}, "rule.filter"),
        ({"rule": await stack.rule(mapping={"email": "emial"})}, "rule.mapping.email"),
        ({"rule": await stack.rule(source={"stream": "parcels"})}, "rule.source.stream"),
        ({"rule": await stack.rule(destination={"colour": "red"})}, "rule.destination.colour"),
        ({"rule": await stack.rule(destination={"list_id": 999})}, "rule.destination.list_id"),
        ({"rule": await stack.rule(source=foreign["source"])}, "rule.source.connection_id"),
        ({"rule": await stack.rule(source=sync["rule"]["destination"])}, "rule.source.connection_id"),
        ({"rule": None}, "rule"),
        ({"schedule": {"cron": "61 * * * *"}}, "schedule.cron"),
        ({"schedule": {"cron": "0 9 * * 1", "timezone": "Mars"}}, "schedule.timezone"),
        ({"schedule": {"every_seconds": 5}}, "schedule.every_seconds"),
        ({"schedule": 5}, "schedule"),
        ({"policy": {"empty_runs": 0}}, "policy.empty_runs"),
    ]:
        problem = refused(await stack.api.patch(f"/syncs/{sync['id']}", json={"name": "New"} | change), 422)
        assert [cause["field"] for cause in problem["errors"]] == [field]
    assert await stack.sync(sync) == before


async def test_a_rule_that_writes_contacts_needs_consent(stack):
    connection = await stack.connect("csv")
    rule = await stack.rule(source={"connection_id": connection["id"], "key": "email"})
    refused(await stack.api.post("/syncs", json={"name": "File", "rule": rule}), 422, "consent_required")


async def test_a_draft_is_saved_while_a_vendor_is_down_and_preview_says_so(stack):
    rule = await stack.rule()
    stack.brevo.fault("status", times=None, status=503)
    sync = await stack.create_sync(rule=rule)
    refused(await stack.api.post(f"/syncs/{sync['id']}/preview"), 424, "destination_unavailable")


async def test_only_a_different_rule_unpublishes(stack):
    sync = await stack.published()
    path = f"/syncs/{sync['id']}"
    same = ok(await stack.api.patch(path, json={"rule": await stack.rule(), "name": sync["name"]}))
    assert (same["state"], same["revision"]) == ("active", sync["revision"])
    change = {"name": "Hourly", "schedule": {"cron": "0 * * * *"}, "policy": {"auto_resume": True}}
    edited = ok(await stack.api.patch(path, json=change))
    assert edited["state"] == "active" and edited["next_run_at"].endswith(":00:00Z")
    changed = ok(await stack.api.patch(path, json={"rule": await stack.rule(filter="orders_count > 0")}))
    assert changed["state"] == "draft"


async def test_a_policy_is_merged_and_null_unsets_a_field(stack):
    sync = await stack.create_sync(policy={"empty_runs": 3, "auto_resume": True})
    change = {"policy": {"empty_runs": None, "pause_after_failures": 2}}
    policy = ok(await stack.api.patch(f"/syncs/{sync['id']}", json=change))["effective_policy"]
    assert (policy["empty_runs"], policy["auto_resume"], policy["pause_after_failures"]) == (10, True, 2)


async def test_of_two_edits_from_one_etag_one_wins(stack):
    path = f"/syncs/{(await stack.create_sync())['id']}"
    headers = {"If-Match": (await stack.api.get(path)).headers["etag"]}
    replies = await asyncio.gather(*(stack.api.patch(path, json={"name": n}, headers=headers) for n in "ab"))
    assert sorted(reply.status_code for reply in replies) == [200, 412]
    refused(await stack.api.delete(path, headers=headers), 412, "precondition_failed")


async def test_syncs_can_be_filtered(stack):
    active = await stack.published(name="100% of customers")
    await stack.create_sync(name="Customers")

    async def names(**filters):
        return [sync["name"] for sync in (await stack.get("/syncs", **filters))["items"]]

    assert await names(state="draft") == await names(name="Customers") == ["Customers"]
    assert await names(search="% OF") == [active["name"]]
    assert len(await names(connection_id=active["rule"]["source"]["connection_id"])) == 2
    assert await names(connection_id=active["id"]) == []


async def test_quotas_cap_syncs_and_connections(stack):
    sync = await stack.create_sync()
    ok(await stack.operator.patch(stack.path, json={"quotas": {"syncs": 1, "connections": 2}}))
    refused(await stack.api.post("/syncs", json={"name": "b", "rule": sync["rule"]}), 403, "quota_exceeded")
    refused(await stack.api.post("/connections", json={"kind": "csv", "name": "c"}), 403, "quota_exceeded")


async def test_no_database_connection_is_held_while_a_vendor_is_called(stack, monkeypatch):
    rule, held = await stack.rule(), []
    request = Http.request

    async def watched(*args, **kwargs):
        held.append(stack.rt.db.engine.pool.checkedout())
        return await request(*args, **kwargs)

    monkeypatch.setattr(Http, "request", watched)
    await stack.published(rule=rule | {"mapping": {"email": "email", "TOTAL_SPENT": "total_spent"}})
    await stack.connect("brevo")
    assert set(held) == {0}


async def test_another_tenant_reaches_no_sync_run_or_connection_by_its_id(stack):
    sync = await stack.published()
    ids = {"sync_id": sync["id"], "run_id": (await stack.start(sync))["id"], "number": 1, "catalog": "lists"}
    ids["connection_id"] = sync["rule"]["destination"]["connection_id"]
    bodies = {"publish_sync": {"digest": sync["digest"]}, "list_fields": {"end": "destination"}}
    bodies["apply_sync"] = {name: sync[name] for name in ("name", "rule", "digest")}
    other = await stack.new_workspace()
    for route in (
        *connections.router.routes,
        *syncs.router.routes,
        *publishing.router.routes,
        *runs.router.routes,
    ):
        path = route.path.removeprefix(WORKSPACE)
        if "{" in path:
            [method] = route.methods
            response = await other.api.request(method, path.format(**ids), json=bodies.get(route.name, {}))
            assert "route" not in refused(response, 404, "not_found")["detail"]
    assert (await other.get("/runs"))["items"] == (await other.get("/syncs"))["items"] == []


async def test_a_blank_name_is_refused_in_plain_words(stack):
    problem = refused(await stack.api.post("/syncs", json={"name": " ", "rule": await stack.rule()}), 422)
    assert problem["detail"] == "name: It must not be blank."
