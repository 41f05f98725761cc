"""Syncs to somebody else's API, from preview to deletes."""

import random
from urllib.parse import unquote

import pytest

from tests.support.rest_api import CLIENT_SECRET, recipes, rest_api
from tests.support.scenes import from_csv, republish, succeeds, upload
from tests.support.stack import refused

BY_EMAIL = {"request": {"method": "PUT", "path": "/users/{email}"}, "delete": {"path": "/users/{email}"}}
MAPPING = {"email": "email", "name": "name"}
FIRST = "id,email,name\n1,ann@example.com,Ann\n2,bob@example.com,Bob\n3,cy@example.com,Cy\n"
SECOND = "id,email,name\n1,ann@example.com,Anna\n2,rob@example.com,Bob\n4,di@example.com,Di\n"


@pytest.fixture
async def api():
    async with rest_api() as api:
        yield api


async def rule(stack, api, calls, mapping=MAPPING, **secret):
    connection = await stack.connect("http", config={"url": api.url}, secret=secret)
    destination = {"connection_id": connection["id"]} | calls
    return {"source": await from_csv(stack, FIRST), "destination": destination, "mapping": mapping}


async def synced(stack, rule):
    sync = await stack.published(rule=rule)
    await succeeds(stack, sync)
    return sync


async def change(stack, sync, text):
    await upload(stack, sync["rule"]["source"], text)
    return await succeeds(stack, sync)


def names(api):
    return {path.removeprefix("/users/"): data["name"] for path, data in api.stored.items()}


async def test_recipe_for_a_resource_for_each_record(stack, api):
    sync = await synced(stack, await rule(stack, api, recipes()[0]))
    await change(stack, sync, SECOND)
    held = {path.rpartition("/")[2]: body["data"]["name"] for path, body in api.stored.items()}
    assert held == {"1": "Anna", "2": "Bob", "4": "Di"}


async def test_recipe_for_named_actions(stack, api):
    people = {}

    def answer(seen):
        if seen.path == "/contacts.upsert":
            if seen.json["fields"]["name"] == "Di":
                return 200, {"ok": False, "error": "name_too_short"}
            people[seen.json["email"]] = seen.json["fields"]["name"]
        elif not people.pop(unquote(seen.path.removeprefix("/contacts.delete?email=")), None):
            return 200, {"ok": False, "error": "not_found"}
        return 200, {"ok": True}

    api.answer, api.oauth = answer, "form"
    sync = await synced(stack, await rule(stack, api, recipes()[1], oauth2=api.oauth2))
    del people["cy@example.com"]
    await upload(stack, sync["rule"]["source"], SECOND)
    counts = (await stack.run(sync))["counts"]
    assert people == {"ann@example.com": "Anna", "rob@example.com": "Bob"}
    assert (counts["removed"], counts["rejected"], len(api.tokens)) == (1, 1, 1)
    assert "name_too_short" in (await stack.post(f"/syncs/{sync['id']}/records/lookup", id="4"))["reason"]


async def test_recipe_for_batches(stack, api):
    items = {}

    def answer(seen):
        if seen.path == "/items/batch":
            items.update({str(item["id"]): item["name"] for item in seen.json["items"]})
        else:
            [items.pop(id) for id in seen.json["ids"]]
        return 200, {"failed": 0}

    api.answer = answer
    sync = await synced(stack, await rule(stack, api, recipes()[2], MAPPING | {"id": "id"}))
    assert api.calls() == ["POST /items/batch"]
    await change(stack, sync, SECOND)
    assert items == {"1": "Anna", "2": "Bob", "4": "Di"}


async def test_preview_shows_what_a_run_then_sends_and_no_secret(stack, api):
    api.oauth = "header"
    secret = {"oauth2": api.oauth2, "headers": {"X-Api-Key": "planted-key"}}
    sync = await stack.create_sync(rule=await rule(stack, api, BY_EMAIL, **secret))
    preview = await stack.preview(sync)
    assert not api.seen
    assert not [text for text in ("planted-key", CLIENT_SECRET, *api.tokens) if text in str(preview)]
    *writes, delete = preview["requests"]
    assert delete["headers"]["Authorization"] == delete["headers"]["X-Api-Key"] == "[hidden]"
    await succeeds(stack, await stack.publish(sync))
    await change(stack, sync, FIRST.replace("1,ann@example.com,Ann\n", ""))
    sent = {(seen.method, api.url + seen.path, seen.body.decode() or None) for seen in api.seen}
    assert sent == {(shown["method"], shown["url"], shown["body"]) for shown in (*writes, delete)}
    assert len(sent) == 4


@pytest.mark.parametrize(
    ("calls", "field"),
    [
        ({"request": {"path": "/users/{emial}"}}, "request.path"),
        ({"request": {"body": "{'n': data.nmae}"}}, "request.body"),
        ({"request": {"body": "{'n': "}}, "request.body"),
        ({"request": {}, "delete": {"path": "/users/{phone}"}}, "delete.path"),
    ],
)
async def test_a_mistake_is_refused_before_anything_is_saved(stack, api, calls, field):
    reply = await stack.api.post("/syncs", json={"name": "Users", "rule": await rule(stack, api, calls)})
    assert [error["field"] for error in refused(reply, 422)["errors"]] == [f"rule.destination.{field}"]
    assert await stack.every("/syncs") == []


async def test_a_record_is_deleted_at_its_old_path_and_only_there(stack, api):
    sync = await synced(stack, await rule(stack, api, BY_EMAIL))
    await change(stack, sync, SECOND)
    assert names(api) == {"ann@example.com": "Anna", "rob@example.com": "Bob", "di@example.com": "Di"}
    api.seen.clear()
    await succeeds(stack, sync, "sweep")
    assert not api.seen


async def test_an_edit_of_the_calls_sends_everything_again_and_deletes_nothing(stack, api):
    sync = await synced(stack, await rule(stack, api, BY_EMAIL))
    edited = {
        "request": BY_EMAIL["request"] | {"body": "{'name': data.name | upper}"},
        "delete": {"method": "POST", "path": "/users/{email}/archive"},
    }
    await republish(stack, sync, destination=sync["rule"]["destination"] | edited)
    await succeeds(stack, sync)
    assert sorted(names(api).values()) == ["ANN", "BOB", "CY"]
    assert {seen.method for seen in api.seen} == {"PUT"}
    api.answer = lambda _: (204, None)
    await change(stack, sync, FIRST.replace("3,cy@example.com,Cy\n", ""))
    assert api.calls()[-1] == "POST /users/cy%40example.com/archive"


async def test_per_second_spaces_the_calls(stack, api):
    times = []
    api.answer = lambda _: times.append(stack.rt.clock.time())
    await stack.rt.clock.stop()
    await synced(stack, await rule(stack, api, BY_EMAIL | {"per_second": 0.5, "concurrency": 1}))
    assert [round(moment - times[0]) for moment in times] == [0, 2, 4]


async def test_a_row_that_comes_back_under_another_id_keeps_its_path(stack, api):
    sync = await synced(stack, await rule(stack, api, BY_EMAIL))
    await change(stack, sync, FIRST.replace("1,ann@example.com,Ann", "9,ann@example.com,Anna"))
    assert names(api) == {"ann@example.com": "Anna", "bob@example.com": "Bob", "cy@example.com": "Cy"}


@pytest.mark.parametrize("batch_size", [1, 500])
async def test_the_api_stays_exact_however_paths_change_hands(stack, api, batch_size):
    unguarded = {"limits": {"guard_mass_change": False}}
    sync = await synced(stack, await rule(stack, api, BY_EMAIL | {"batch_size": batch_size}) | unguarded)
    for turn in range(6):
        rows = list(zip(random.sample(range(1, 7), 4), random.sample("abcdef", 4), strict=True))
        await change(stack, sync, "id,email,name\n" + "".join(f"{id},{to},N{id}\n" for id, to in rows))
        assert names(api) == {to: f"N{id}" for id, to in rows}, turn
