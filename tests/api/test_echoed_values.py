"""A marker is in every field, and each system echoes it in each kind of error. Nothing repeats it."""

import asyncio
import html
import json
import subprocess
from urllib.parse import quote

import pytest

from app.db.embedded import binary
from tests.api.test_leaks import found_in
from tests.api.test_leaks import log as log
from tests.support.shops import to_receiver
from tests.support.warehouse import warehouse as warehouse
from tests.support.watching import Watching

pytestmark = pytest.mark.settings(retry_waits=(), pause_after_failures=1000)

# Every spelling keeps these letters, and no id or base64 text in a dump is likely to have them.
MARK = "zqxjkv"
NAME = f"{MARK}ö O'{MARK} <{MARK}>"
EMAIL = f"{MARK}@example.com"
ECHO = " ".join([NAME, json.dumps(NAME), html.escape(NAME), quote(NAME), NAME[:6] + "…", EMAIL[:9], EMAIL])
ERROR = {"code": MARK, "type": MARK, "message": ECHO, "detail": ECHO, "error": ECHO, "reason": ECHO}
WEB_PAGE = f"<html><title>{ECHO}</title></html>"
# Replies that fail a whole call.
FAILURES = [
    *({"status": status, "body": ERROR} for status in (401, 402, 403, 404, 405, 500, 503)),
    *({"status": status, "body": WEB_PAGE} for status in (403, 502)),
    {"status": 302, "body": ERROR, "headers": {"Location": f"/{MARK}"}},
    {"status": 500, "body": {"errors": [ERROR]}, "headers": {"Retry-After": MARK, "X-Request-Id": MARK}},
]


@pytest.fixture
async def watching(log, stack):
    watching = Watching(stack)
    await watching.channel(events=["alert.opened", "alert.resolved", "run.finished", "sync.paused"])
    yield watching
    await watching.notifier.close()


@pytest.fixture
def assert_no_marker(log, stack, watching, database):
    async def check(sync):
        for job in ("silence", "paused"):
            await watching.check(job)
        assert await watching.heard()
        dump = await asyncio.to_thread(subprocess.check_output, [binary("pg_dump"), database], text=True)
        places = {
            "runs": await stack.every(f"/syncs/{sync['id']}/runs"),
            "sync": [await stack.sync(sync), await watching.health(sync)],
            "alerts": [await watching.admin("alerts"), watching.endpoint().requests()],
            "log": log.read_text(),
            "metrics": (await stack.operator.get("/metrics")).text,
            "database": dump,
        }
        found = {name: found_in(str(text).replace("}, {", "\n"), [MARK]) for name, text in places.items()}
        assert found == {name: [] for name in places}

    return check


async def fails(stack, sync):
    run = await stack.run(sync, from_start=True)
    assert run["status"] == "failed", run


async def fail_in_each_way(stack, sync, system, replies):
    """The last failure pauses the sync, so that an alert quotes it."""
    for reply in replies:
        if reply is replies[-1]:
            await stack.api.patch(f"/syncs/{sync['id']}", json={"policy": {"pause_after_failures": 1}})
        system.fault("status", times=None, **reply)
        await fails(stack, sync)
        system.clear_faults()
    assert (await stack.sync(sync))["state"] == "paused"


async def customers(stack, count=1):
    fields = {"first_name": NAME, "last_name": NAME, "note": NAME, "tags": [MARK]}
    made = [stack.shop.add_customer(email=f"{n}{EMAIL}", **fields) for n in range(count)]
    await stack.advance(2)
    return [gid.rpartition("/")[2] for gid in made]


async def test_from_postgresql(stack, warehouse, assert_no_marker):
    await warehouse.db.execute("CREATE TABLE stored (id text, name text); CREATE VIEW people AS TABLE stored")
    await warehouse.db.execute("INSERT INTO stored VALUES ($1, $2)", EMAIL, NAME)
    source = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    query = {"connection_id": source["id"], "query": "TABLE people", "key": "id"}
    sync, _ = await to_receiver(stack, source=query, mapping={"name": "name"})
    # The planner calls an immutable function, so that one fails before any row is read.
    await warehouse.db.execute(
        """CREATE FUNCTION complain(state text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
        DECLARE said text := (SELECT id || name FROM stored);
        BEGIN
            RAISE WARNING '%', said;
            RAISE USING MESSAGE = said, DETAIL = said, HINT = said, COLUMN = said, ERRCODE = state;
        END $$"""
    )
    states = ("P0001", "42501", "42703", "40001", "57014", "28P01", "XX000", "08P01", "0A000")
    casts = ("name::int", "name::jsonb", "name::date", "name::regclass")
    for column in (*casts, *(f"complain('{state}')" for state in states)):
        await warehouse.db.execute(
            f"CREATE OR REPLACE VIEW people AS SELECT id, {column}::text AS name FROM stored"
        )
        await fails(stack, sync)
    await assert_no_marker(sync)


async def test_from_shopify(stack, assert_no_marker):
    await customers(stack)
    sync, _ = await to_receiver(stack)
    errors = [
        {"message": ECHO},
        {"message": ECHO, "extensions": {"code": MARK}},
        {"message": ECHO, "extensions": {"code": "INTERNAL_SERVER_ERROR", "requestId": MARK}},
        {"message": ECHO, "path": ["customers", MARK], "extensions": {"code": "ACCESS_DENIED"}},
        {"message": f"not approved {ECHO}", "path": [MARK], "extensions": {"code": "ACCESS_DENIED"}},
        {"message": ECHO, "extensions": {"code": "ACCESS_DENIED", "requiredAccess": ECHO}},
    ]
    bodies = [
        WEB_PAGE,
        {"data": {"customers": ECHO}},
        {"errors": ECHO},
        *({"errors": [one]} for one in errors),
    ]
    await fail_in_each_way(stack, sync, stack.shop, FAILURES + [{"status": 200, "body": b} for b in bodies])
    await assert_no_marker(sync)


async def test_from_brevo(stack, assert_no_marker):
    await customers(stack)
    sync = await stack.published()
    await fail_in_each_way(stack, sync, stack.brevo, [*FAILURES, {"status": 200, "body": WEB_PAGE}])
    await assert_no_marker(sync)


async def test_from_an_endpoint(stack, assert_no_marker):
    await customers(stack)
    sync, endpoint = await to_receiver(stack)
    await fail_in_each_way(stack, sync, endpoint, [*FAILURES, {"status": 200, "body": {"rejected": [ECHO]}}])
    await assert_no_marker(sync)


@pytest.mark.parametrize("refusal", ["listed", "422", "brevo"])
async def test_from_the_reason_for_rejecting_a_record(refusal, stack, watching, assert_no_marker):
    ids = await customers(stack, 12)
    if refusal == "brevo":
        sync = await stack.published()
        body = ERROR | {"code": "invalid_parameter"}
        stack.brevo.fault("status", times=None, match="POST /contacts", status=400, body=body)
    elif refusal == "listed":
        sync, endpoint = await to_receiver(stack)
        endpoint.reject(ids, ECHO)
    else:
        sync, endpoint = await to_receiver(stack)
        endpoint.fault("status", times=None, status=422, body=ERROR)
    assert (await stack.run(sync))["counts"]["rejected"]
    await assert_no_marker(sync)
