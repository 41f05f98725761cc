"""A rule with a `request`, on the connector alone."""

from urllib.parse import unquote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from app.connectors.http import CONNECTOR
from app.connectors.http.paths import compile_path, join
from app.contract import Former, Retry, Stop, Unfit, Write, to_json
from app.kit.testing import DestinationContract, DestinationRig, linked
from tests.support.rest_api import CLIENT_SECRET, rest_api

USERS = {"request": {"method": "PUT", "path": "/users/{id}"}, "delete": {"path": "/users/{id}"}}
BY_EMAIL = {"request": {"method": "PUT", "path": "/users/{email}"}, "delete": {"path": "/users/{email}"}}
BULK = {"request": {"path": "/bulk", "body": "{'users': records | map(attribute='data')}"}}


@pytest.fixture
async def api():
    async with rest_api() as api:
        yield api


@pytest.fixture
async def link(api, clock):
    async with linked(CONNECTOR, {"url": api.url}, {}, clock=clock) as link:
        yield link


def to(link, calls=USERS, **options):
    return CONNECTOR.destination(link, CONNECTOR.destination_options(**calls | options))


def upsert(destination, id, former=(), **data):
    addresses = destination.locate(id, destination.shape(data, None)).addresses
    return Write(f"key-{id}", id, 1, "upsert", data, to_json(data), addresses, tuple(map(Former, former)))


def removal(id, *former):
    return Write(f"gone-{id}", id, 2, "remove", None, b"null", former=former)


async def written(destination, *writes):
    await destination.write(writes)
    return [write.outcome and write.outcome.state for write in writes]


class TestContract(DestinationContract):
    @pytest.fixture(params=[USERS, BY_EMAIL], ids=["by id", "by a field"])
    async def rig(self, request, api, link):
        yield DestinationRig(
            CONNECTOR,
            link,
            request.param,
            fail=lambda: setattr(api, "answer", lambda _: (500, None)),
            sample=lambda id: {"number": id, "email": f"{id}@example.com"},
            held=lambda: {data["number"] for data in api.stored.values()},
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"request": {"path": "@other.example/x"}}, "starts with /"),
        ({"request": {"path": "{host}/x"}}, "starts with /"),
        ({"request": {"path": "/a/../b"}}, "segment"),
        ({"request": {"path": "/users/{id"}}, "unmatched brace"),
        ({"request": {"method": "GET"}}, "POST"),
        ({"request": {"body": "{'a': "}}, "not valid"),
        ({"request": {"body": "{'a': email}"}}, "data.email"),
        ({"request": {"body": "[records, id]"}}, "whole batch"),
        ({"request": {"body": "records", "path": "/{id}"}}, "whole batch"),
        ({"request": {}, "delete": {"path": "/users"}}, "could delete them all"),
        ({"request": {}, "delete": {"path": "/x", "body": "data"}}, "no `data`"),
        ({"request": {}, "success": "ok"}, "status, reply"),
        ({"success": "reply.ok"}, "need a `request`"),
    ],
)
def test_calls_that_cannot_work_are_refused_with_the_cause(options, cause):
    with pytest.raises(ValidationError, match=cause):
        CONNECTOR.destination_options(**options)


def test_a_rule_without_a_request_is_stored_and_placed_as_before():
    options = CONNECTOR.destination_options()
    assert (options.model_dump(mode="json"), options.place()) == ({"batch_size": 500, "concurrency": 4}, {})


@given(st.text(st.sampled_from("./\\?#%@:;&= 2eE\né"), max_size=6), st.sampled_from(["", ".", ";x"]))
def test_a_value_stays_within_its_segment(value, suffix):
    template = compile_path("/a/{v}" + suffix + "/b?q={v}")
    try:
        path = template.fill("1", {"v": value})
    except Unfit:
        assert not value.strip() or value in (".", "..")
        return
    url = httpx.URL(join("https://api.example/v1/?k=1", path))
    segments = [unquote(segment) for segment in url.raw_path.decode().partition("?")[0].split("/")]
    assert (url.host, segments) == ("api.example", ["", "v1", "a", value + suffix, "b"])
    assert url.params.multi_items() == [("k", "1"), ("q", value)]
    assert template.could_give(path) and not compile_path("/a/{v}").could_give(path)


async def test_the_server_gets_the_path_that_was_built(api, link):
    destination = to(link, BY_EMAIL)
    await written(destination, upsert(destination, "1", email="../a+b@x/é;?#%2F"))
    assert api.calls() == ["PUT /users/..%2Fa%2Bb%40x%2F%C3%A9%3B%3F%23%252F"]


@pytest.mark.parametrize("email", [None, " ", "..", ["a"], "x" * 3000])
def test_a_value_that_cannot_stand_in_the_path_rejects_its_record(link, email):
    with pytest.raises(Unfit):
        upsert(to(link, BY_EMAIL), "1", email=email)


@pytest.mark.parametrize(
    ("success", "answer", "state"),
    [
        (None, (201, None), "delivered"),
        (None, (200, {"ok": False}), "rejected"),
        (None, (207, {}), "rejected"),
        (None, (404, None), "rejected"),
        (None, (409, None), "rejected"),
        (None, (503, None), "in_doubt"),
        ("reply.state == 'saved'", (200, {"state": "saved"}), "delivered"),
        ("reply.state == 'saved'", (200, {"state": "queued"}), "rejected"),
        ("reply.ok", (200, {"ok": "false"}), "rejected"),
        ("reply.ok", (200, None), "rejected"),
        ("not reply.error", (400, None), "rejected"),
        ("status in [200, 409]", (409, None), "delivered"),
        ("status > 0", (500, None), "in_doubt"),
    ],
)
async def test_an_answer_decides_for_its_own_record_and_the_rest_go_on(api, link, success, answer, state):
    destination = to(link, success=success)
    api.answer = lambda seen: answer if seen.path == "/users/1" else (200, {"ok": True, "state": "saved"})
    assert await written(destination, upsert(destination, "1"), upsert(destination, "2")) == [
        state,
        "delivered",
    ]


@pytest.mark.parametrize(("calls", "status"), [(BULK, 404), (USERS, 401), (USERS, 403), (USERS, 405)])
async def test_a_fault_of_the_rule_or_the_connection_blames_no_record(api, link, calls, status):
    destination, api.answer = to(link, calls), lambda _: (status, {"message": "Zebedee"})
    write = upsert(destination, "1")
    with pytest.raises(Stop, match=str(status)) as raised:
        await destination.write([write])
    assert write.outcome is None and "Zebedee" not in raised.value.message


async def test_a_delete_is_confirmed_by_an_empty_answer_or_by_there_being_nothing(api, link):
    destination = to(link, success="reply.ok")
    await written(destination, upsert(destination, "1"))
    assert await written(destination, removal("1"), removal("2")) == ["delivered"] * 2
    assert not api.stored and not api.seen[-1].body


async def test_a_batch_is_one_call_and_is_split_around_a_refused_record(api, link):
    destination = to(link, BULK)
    api.answer = lambda seen: (422, {"error": "no"}) if {"n": 5} in seen.json["users"] else None
    assert set(await written(destination, *(upsert(destination, str(n), n=n) for n in range(5)))) == {
        "delivered"
    }
    assert len(api.seen) == 1
    states = await written(destination, *(upsert(destination, str(n), n=n) for n in range(8)))
    assert states == ["rejected" if n == 5 else "delivered" for n in range(8)]


async def test_a_batch_too_heavy_for_one_expression_goes_in_parts(api, link):
    destination = to(link, BULK)
    writes = [upsert(destination, str(n), text="x" * 20_000) for n in range(100)]
    api.answer = lambda _: (200, None)
    assert set(await written(destination, *writes)) == {"delivered"}
    assert sum(len(seen.json["users"]) for seen in api.seen) == 100 > len(api.seen) > 1


async def test_records_that_swap_paths_in_a_batch_are_not_deleted(api, link):
    destination = to(link, BY_EMAIL)
    writes = [
        upsert(destination, "1", ["/users/a"], email="b"),
        upsert(destination, "2", ["/users/b"], email="a"),
    ]
    writes.append(removal("3", Former("/users/c", in_place=True)))
    assert set(await written(destination, *writes)) == {"delivered"}
    assert sorted(api.calls()) == ["PUT /users/a", "PUT /users/b"]


async def test_a_move_is_unconfirmed_until_both_of_its_calls_are(api, link):
    destination = to(link, BY_EMAIL)
    api.answer = lambda seen: (500, None)
    assert await written(destination, upsert(destination, "1", ["/users/a"], email="b")) == ["in_doubt"]
    assert api.calls() == ["DELETE /users/a"]
    api.answer = lambda seen: (403, None) if seen.method == "PUT" else None
    write = upsert(destination, "2", ["/users/c"], email="d")
    with pytest.raises(Stop):
        await destination.write([write])
    assert write.outcome.state == "in_doubt"


async def test_retry_after_is_obeyed(api, link, clock):
    answers = [(429, None, {"Retry-After": "7"})]
    destination, api.answer = to(link, per_second=5), lambda _: answers and answers.pop()
    assert await written(destination, upsert(destination, "1")) == ["delivered"]
    assert clock.pauses == [pytest.approx(7, abs=0.5)]


async def test_probe_calls_none_of_the_rules_paths_and_fails_while_the_api_does(api, link):
    await to(link).probe()
    api.answer = lambda _: (503, None)
    with pytest.raises(Retry):
        await to(link).probe()
    assert api.calls() == ["OPTIONS /"] * 2


@pytest.mark.parametrize("place", ["header", "form"])
async def test_one_token_is_shared_and_is_renewed_when_it_runs_out_or_is_revoked(api, clock, place):
    api.oauth = place
    async with linked(CONNECTOR, {"url": api.url}, {"oauth2": api.oauth2}, clock=clock) as link:

        async def tokens_after_a_run():
            destination = to(link)
            writes = [upsert(destination, str(n)) for n in range(8)]
            assert set(await written(destination, *writes)) == {"delivered"}
            return len(api.tokens)

        assert await tokens_after_a_run() == 1
        await clock.advance(3590)
        assert await tokens_after_a_run() == 2
        api.valid.clear()
        assert await tokens_after_a_run() == 3
        api.answer, destination = lambda _: (401, None), to(link)
        with pytest.raises(Stop, match="401"):
            await destination.write([upsert(destination, "1")])
        assert len(api.tokens) == 4


async def test_wrong_client_credentials_fail_the_live_check_and_are_not_quoted(api):
    api.oauth = "form"
    with pytest.raises(Stop, match="invalid_client") as raised:
        async with linked(CONNECTOR, {"url": api.url}, {"oauth2": api.oauth2 | {"client_id": "other"}}):
            pass
    assert CLIENT_SECRET not in raised.value.message
