"""Generated from the OpenAPI document, so that a new route is covered without being named."""

from tests.support.stack import ok, refused
from tests.support.tenant import furnish, operations

# These go by a signature, or show nothing.
OPEN = {
    "check_alive",
    "check_ready",
    "receive_hook",
    "finish_install",
    "receive_shopify_hook",
    "open_shopify_app",
}
FOR_ANY_KEY = {"get_me", "list_connectors"}
VIEWERS_MAY_POST = {"look_up_record", "get_consent_history", "create_browser_key"}
OWNERS_READ = {"list_api_keys", "list_audit_log", "list_disclosure_requests"}

KEYED = [one for one in operations() if one.id not in OPEN]
IN_A_WORKSPACE = [one for one in KEYED if "{workspace_id}" in one.path]


async def statuses(chosen, client, ids):
    return {one.id: (await one.call(client, ids)).status_code for one in chosen}


async def snapshot(stack):
    paths = ("/api-keys", "/channels", "/connections", "/syncs", "/runs", "/alerts", "/audit-log")
    return [ok(await stack.operator.get(stack.path + path)) for path in ("", *paths)]


async def test_no_route_answers_without_a_key(confined):
    ids = await furnish(confined)
    assert await statuses(KEYED, confined.anonymous, ids) == {one.id: 401 for one in KEYED}
    assert {one.id for one in operations() if "security" not in one.spec} == OPEN


async def test_a_viewer_reads_and_changes_nothing(confined):
    def expected(one):
        if one not in IN_A_WORKSPACE:
            return one.id in FOR_ANY_KEY
        return one.id in VIEWERS_MAY_POST or (one.method == "GET" and one.id not in OWNERS_READ)

    ids = await furnish(confined)
    viewer = confined.client((await confined.post("/api-keys", name="Viewer"))["key"])
    found = await statuses(KEYED, viewer, ids)
    assert {name: 200 if status == 201 else status for name, status in found.items()} == {
        one.id: 200 if expected(one) else 403 for one in KEYED
    }


async def test_another_tenant_finds_and_changes_nothing(confined):
    other = await confined.new_workspace()
    ours, theirs = await furnish(confined), await furnish(other)
    stranger = other.client(other.key)
    before = await snapshot(confined)

    assert await statuses(KEYED, stranger, ours) == {
        one.id: 404 if one in IN_A_WORKSPACE else 200 if one.id in FOR_ANY_KEY else 403 for one in KEYED
    }
    for one in IN_A_WORKSPACE:
        for name in one.ids:
            response = await one.call(stranger, theirs | {name: ours[name]})
            assert response.status_code == 404, f"{one.id} with another tenant's {name}"

    with_ids = [
        (one, body) for one in IN_A_WORKSPACE for body in one.examples() if "connection_id" in str(body)
    ]
    assert {one.id for one, _ in with_ids} >= {"create_sync", "update_sync"}
    for one, body in with_ids:
        own = await one.call(stranger, theirs, _with_list(body, other.list_id))
        # An example's digest is never the right one, which shows only after both ends have been read.
        ok(own, 409 if "digest" in body else None)
        for name in ("source", "destination"):
            response = await one.call(stranger, theirs | {name: ours[name]}, _with_list(body, other.list_id))
            assert response.status_code in (404, 422) and "connection" in response.json()["detail"]

    secret_ids = [value for name, value in ours.items() if name.endswith("_id")]
    for one in IN_A_WORKSPACE:
        if one.method != "GET" or one.id == "watch_run":
            continue
        names = [part["name"] for part in one.spec["parameters"] if part["in"] == "query"]
        for query in [{}, *({name: ours[name]} for name in names if name in ours and name.endswith("_id"))]:
            text = (await stranger.get(one.path.format(**theirs), params=query)).text
            assert not any(value in text for value in secret_ids), one.id
    assert await snapshot(confined) == before


def _with_list(body, list_id):
    rule = body["rule"]
    return body | {"rule": rule | {"destination": rule["destination"] | {"list_id": list_id}}}


async def test_every_route_finds_its_owners_objects(confined):
    """Without this, the 404s above could come from ids that lead nowhere."""
    ids = await furnish(confined)
    found = await statuses(IN_A_WORKSPACE, confined.client(confined.key), ids)
    assert {
        name: status for name, status in found.items() if status in (401, 403, 404) or status >= 500
    } == {}


async def test_every_list_knows_its_documented_filters_and_refuses_others(confined):
    ids = await furnish(confined)
    for one in KEYED:
        names = sorted(part["name"] for part in one.spec.get("parameters", ()) if part["in"] == "query")
        if "cursor" in names:
            path = one.path.format(**ids | {"kind": "webhook"})
            problem = refused(await confined.operator.get(path, params={"misspelt": "x"}), 422)
            assert problem["detail"].endswith(f"It takes {', '.join(names)}."), one.id
