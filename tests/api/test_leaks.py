"""After a full scenario, nothing that was planted is in the logs, the metrics or a plain dump."""

import asyncio
import base64
import logging
import subprocess
from urllib.parse import quote

import pytest
import structlog

from app.core.logging import configure_logging
from app.db.embedded import binary
from tests.support.hooks import PUSH_SECRET, listening_shop, push, push_connection, send
from tests.support.links import ADMIN_TOKEN, SECRET_KEY
from tests.support.shops import settled
from tests.support.stack import BREVO_KEY, ok, refused
from tests.support.warehouse import PASSWORD, warehouse  # noqa: F401
from tests.support.watching import Watching

# Every planted name, address and secret holds this word.
MARK = "canary"
PHONE = "+14155550123"


def email(name):
    return f"{MARK}.{name}@example.com"


@pytest.fixture
def log(tmp_path):
    """The service's own log set-up at its most talkative, into a file."""
    root = logging.getLogger()
    handlers, level, config = root.handlers, root.level, structlog.get_config()
    configure_logging("debug")
    with (tmp_path / "log").open("w", buffering=1) as file:
        root.handlers[0].setStream(file)
        yield tmp_path / "log"
        root.handlers = handlers
    root.setLevel(level)
    structlog.configure(**config)
    logging.captureWarnings(False)


def found_in(text, secrets):
    """As text, in a URL, and as the hex or base64 that bytes are dumped in."""
    spellings = {
        spelling.lower()
        for secret in secrets
        for raw in (secret.encode(), secret.title().encode(), secret.upper().encode())
        for spelling in (
            secret,
            quote(secret),
            raw.hex(),
            base64.b64encode(raw[: len(raw) // 3 * 3]).decode(),
        )
    }
    return [line[:400] for line in text.lower().splitlines() if any(one in line for one in spellings)]


async def from_the_shop(stack):
    shop, hook = stack.shop, await listening_shop(stack)
    stack.brevo.activate_ecommerce("USD")
    people = [shop.add_customer(email=email(n), first_name="Canaryann", last_name="Canaryson") for n in "abc"]
    shop.update_customer(people[0], phone=PHONE)
    shop.add_customer(email=f"{MARK}@@broken", first_name="Canaryann")
    shop.add_order(customer=people[0], billing_address={"address1": "1 Canary Street"})
    shop.add_product()
    await stack.advance(2)
    contacts, *others = [await stack.published(stream) for stream in ("customers", "orders", "products")]
    complaint = {"code": "invalid_parameter", "message": f"{email('a')} ({PHONE}) is not acceptable"}
    stack.brevo.fault("status", match="POST /contacts", status=400, body=complaint)
    for sync in (contacts, *others):
        await stack.run(sync, from_start=True)
    assert stack.brevo.members(stack.list_id) and stack.brevo.orders() and stack.brevo.products()

    shop.update_customer(people[1], email_state="UNSUBSCRIBED")
    for topic in ("customers/update", "customers/data_request", "customers/redact"):
        ok(await send(stack, hook, shop.webhook(topic, people[2 if "redact" in topic else 1])))
    await settled(stack)
    await stack.post(f"/syncs/{contacts['id']}/records/lookup", email=email("a"))

    shop.fault(
        "status", times=None, status=500, body={"errors": f"No access to {email('a')} with shpat_acme"}
    )
    ok(await stack.api.patch(f"/syncs/{contacts['id']}", json={"policy": {"pause_after_failures": 1}}))
    assert (await stack.run(contacts))["status"] == "failed"


async def keyed_by_email(stack, database):
    """A file, pushed records and a query, each to an endpoint that quotes what it rejects."""
    file, pushed = (await stack.connect("csv"))["id"], await push_connection(stack)
    rows = f"email,name\n{email('a')},Canaryann\n{email('d')},Canarydan\n{email('d')},Canarytwin\n"
    ok(await stack.api.put(f"/connections/{file}/file", content=f"{rows}{email('e')},Canaryeve\n"))
    ok(await push(stack, pushed, [{"email": email(n), "name": "Canaryann"} for n in "ae"]))
    await database.db.execute(
        f"""CREATE TABLE people AS
        SELECT unnest(ARRAY{[email("a"), email("e")]}) AS email, 'Canaryann' AS name, 1 AS edit"""
    )
    queried = (await stack.connect("postgres", config=database.config, secret=database.secret))["id"]
    secret = {"signing_secret": PUSH_SECRET, "headers": {"X-Key": f"{MARK}-header"}}
    endpoint = await stack.connect("http", config={"url": stack.sandbox.receiver_url("out")}, secret=secret)
    receiver = stack.sandbox.receiver.get("out")
    receiver.reject([email("a")], f"Canaryann <{email('a')}> is on our block list")
    for source in (
        {"connection_id": file},
        {"connection_id": pushed},
        {"connection_id": queried, "query": "SELECT * FROM people", "cursor_column": "edit"},
    ):
        ends = {"source": source | {"key": "email"}, "destination": {"connection_id": endpoint["id"]}}
        sync = await stack.published(**ends, mapping={"email": "email", "name": "name"})
        run = await stack.run(sync)
        assert run["counts"]["delivered"] and "block list" in str(
            await stack.get(f"/syncs/{sync['id']}/records")
        )

    await database.db.execute(f"INSERT INTO people VALUES ('{email('f')}', 'Canaryfay', 2)")
    receiver.fault("status", times=None, status=503, body=f"Could not store {email('f')}")
    assert (await stack.run(sync))["status"] == "failed"
    await database.db.execute(
        "ALTER TABLE people RENAME TO old; CREATE VIEW people AS SELECT email, name::int, edit FROM old"
    )
    assert (await stack.run(sync, from_start=True))["status"] == "failed"


@pytest.mark.settings(retry_waits="1")
async def test_no_secret_or_person_reaches_logs_metrics_or_a_dump(log, stack, database, warehouse):  # noqa: F811
    watching = Watching(stack)
    channel = await watching.channel(f"{MARK}-url", events=["alert.opened", "run.finished", "sync.paused"])
    await watching.channel(f"{MARK}-slack", "slack")
    key = ok(await stack.api.post("/api-keys", json={"name": "New"}, headers={"Idempotency-Key": email("k")}))
    await from_the_shop(stack)
    await keyed_by_email(stack, warehouse)
    await watching.check("paused")
    assert ("alert.opened", "sync_paused") in await watching.heard(f"{MARK}-url")
    await stack.post("/disclosures", email=email("a"))
    assert (await stack.post("/erasures", email=email("e")))["removed"]["records"]
    refused(await stack.client(f"{MARK}-token").get(f"{stack.path}/syncs?search={email('a')}"), 401)
    refused(await stack.api.get(f"/{email('a')}"), 404)
    wrong = {"password": f"{MARK}-password"}
    body = {"kind": "postgres", "name": "Wrong", "config": warehouse.config, "secret": wrong}
    refused(await stack.api.post("/connections", json=body), 422)

    dump = await asyncio.to_thread(subprocess.check_output, [binary("pg_dump"), database], text=True)
    heard = [
        request["json"]
        for name in ("url", "slack")
        for request in watching.endpoint(f"{MARK}-{name}").requests()
    ]
    places = {
        "log": log.read_text(),
        "metrics": (await stack.operator.get("/metrics")).text,
        "dump": dump,
        "alerts": "\n".join(map(str, heard)),
    }
    secrets = [MARK, PHONE[1:], "shpat_acme", "secret-acme", BREVO_KEY, PASSWORD, ADMIN_TOKEN, SECRET_KEY]
    secrets += [
        stack.key,
        key["key"],
        *(one.removeprefix("whsec_") for one in (PUSH_SECRET, channel["secret"])),
    ]
    assert {name: found_in(text, secrets) for name, text in places.items()} == {name: [] for name in places}
    assert all(found_in(places[name], [stack.workspace_id]) for name in ("log", "dump", "alerts"))


def test_the_search_finds_bytes_as_a_dump_writes_them():
    assert found_in("1\t\\\\x00" + b"Canaryann".hex(), [MARK])
