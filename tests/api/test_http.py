import asyncio
import base64
import errno
import json
from types import SimpleNamespace

import asyncpg
import pytest
import structlog
from hypothesis import given, settings
from hypothesis import strategies as st

from app.api.common.bodies import MAX_BODY_BYTES, MAX_DEPTH
from app.api.common.paging import PageRequest, encode_cursor
from app.services.problems import Problem
from app.services.tenancy import keys
from tests.support.databases import execute, name_of
from tests.support.stack import ok, refused


def fields(problem):
    return [cause["field"] for cause in problem["errors"]]


async def test_routing_errors_are_problem_documents(stack):
    refused(await stack.anonymous.get("/nowhere"), 404, "not_found")
    refused(await stack.api.delete("/api-keys/not-an-id"), 404, "not_found")
    refused(await stack.anonymous.put("/healthz"), 405, "method_not_allowed")


async def test_a_validation_error_names_each_field_and_echoes_no_value(stack):
    response = await stack.api.post("/api-keys", json={"name": " ", "role": "hunter2", "colour": "hunter2"})
    assert fields(refused(response, 422, "invalid_request")) == ["name", "role", "colour"]
    assert "hunter2" not in response.text


async def test_what_postgres_cannot_store_is_refused_wherever_it_is(stack):
    for body, field in [
        (rb'{"name": "a\u0000"}', "name"),
        (rb'{"name": "\ud800"}', "name"),
        (rb'{"name": "a", "x": [{"\u0000": 1}]}', "x.0"),
        (b'{"name": "a", "x": NaN}', "x"),
        (b'{"name": "a", "x": 1' + b"0" * 30 + b"}", "x"),
        (b'{"name": "\xff"}', "body"),
        (b'{"name": ', "body"),
        (b"[]", "body"),
    ]:
        assert fields(refused(await stack.api.post("/api-keys", content=body), 422)) == [field], body
    for target in ("/audit-log?action=%00", "/audit-log?action=%ED%A0%80", "/audit-log%00"):
        refused(await stack.api.get(target), 422)


async def test_a_body_past_the_limits_is_refused(stack):
    async def undeclared():
        for _ in range(3):
            yield b" " * (MAX_BODY_BYTES // 2)

    refused(await stack.api.post("/api-keys", content=b" " * (MAX_BODY_BYTES + 1)), 413, "body_too_large")
    refused(await stack.api.post("/api-keys", content=undeclared()), 413, "body_too_large")
    for depth in (MAX_DEPTH + 1, 100_000):
        refused(await stack.api.post("/api-keys", content="[" * depth + "]" * depth), 422, "too_deep")


async def test_an_oversized_body_is_refused_before_it_is_sent(stack):
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.api.base_url.port)
    writer.write(b"POST /v1/workspaces HTTP/1.1\r\nHost: test\r\nContent-Length: 999999999\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_curl_needs_no_content_type(stack):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    ok(await stack.api.post("/api-keys", content='{"name": "curl"}', headers=headers), 201)


async def test_a_repeated_filter_is_refused(stack):
    assert fields(refused(await stack.api.get("/runs?status=failed&status=partial"), 422)) == ["status"]


async def test_a_forged_cursor_is_refused(stack):
    key = stack.workspace_id
    for cursor in ("é", "AAAA", encode_cursor(1), encode_cursor("0001-01-01T00:00:00+09:00", key)):
        refused(await stack.api.get("/api-keys", params={"cursor": cursor}), 422, "invalid_cursor")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers() | st.text() | st.none(), max_size=3))
def test_a_cursor_yields_storable_values_or_a_refusal(values):
    cursor = base64.urlsafe_b64encode(json.dumps(values).encode()).decode()
    try:
        number, text = PageRequest(1, cursor).after(int, str)
    except Problem as problem:
        assert problem.code == "invalid_cursor"
    else:
        assert -(2**63) <= number < 2**63 and "\x00" not in text


async def test_a_fault_of_ours_is_a_500_whose_request_id_is_in_the_log(stack, monkeypatch):
    async def broken(*_):
        raise RuntimeError("inner detail")

    monkeypatch.setattr(keys, "create", broken)
    with structlog.testing.capture_logs([structlog.contextvars.merge_contextvars]) as logs:
        response = await stack.api.post("/api-keys", json={"name": "a"})
    problem = refused(response, 500, "internal_error")
    assert "inner detail" not in response.text
    [entry] = [entry for entry in logs if entry["event"] == "request failed"]
    assert entry["request_id"] == problem["request_id"] == response.headers["x-request-id"]
    assert entry["workspace_id"] == stack.workspace_id


async def test_a_database_outage_is_a_503_and_passes(stack, postgres_server, database):
    name = name_of(database)
    await execute(postgres_server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await execute(
        postgres_server,
        f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'",
    )
    refused(await stack.api.get("/api-keys"), 503, "database_unavailable")
    refused(await stack.anonymous.get("/readyz"), 503, "database_unavailable")
    ok(await stack.anonymous.get("/healthz"))
    await execute(postgres_server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    ok(await stack.anonymous.get("/readyz"))


async def test_a_full_disk_is_named(stack, monkeypatch):
    errors = [asyncpg.DiskFullError("could not extend file"), OSError(errno.ENOSPC, "No space left")]

    async def full(*_):
        raise errors.pop()

    monkeypatch.setattr(keys, "create", full)
    while errors:
        response = await stack.api.post("/api-keys", json={"name": "a"})
        assert "disk of the service is full" in refused(response, 503, "database_unavailable")["detail"]


async def test_a_stalled_scheduler_is_not_ready(stack):
    stack.app.state.timetable = SimpleNamespace(problem=lambda: "The scheduler has stalled.")
    refused(await stack.anonymous.get("/readyz"), 503, "scheduler_stalled")


@pytest.mark.settings(cors_origins="https://app.example.com")
async def test_only_listed_origins_may_read_replies_and_errors(stack):
    async def allowed(method, origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "PATCH"}
        response = await stack.anonymous.request(method, stack.path, headers=headers)
        return response.headers.get("access-control-allow-origin")

    for method in ("OPTIONS", "GET"):
        assert await allowed(method, "https://app.example.com") == "https://app.example.com"
        assert await allowed(method, "https://other.example.com") is None
