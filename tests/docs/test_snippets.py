"""The manual's JSON, SQL and Python examples, on a real server. Only ids, hosts and secrets are ours."""

import ast
import json
import re

import pytest
from standardwebhooks import Webhook

from app.core.signing import new_secret, sign
from tests.support.hooks import push, push_connection
from tests.support.manual import PAGES, ROOT, blocks, json_blocks
from tests.support.mariadb import mariadb  # noqa: F401
from tests.support.rest_api import rest_api
from tests.support.scenes import from_csv, listed, succeeds
from tests.support.snowflake import snowflake  # noqa: F401
from tests.support.stack import ok, refused
from tests.support.warehouse import warehouse  # noqa: F401

USERS = """CREATE TABLE users (id int, email text, plan text, updated_at timestamp);
INSERT INTO users VALUES (7, 'seven@example.com', 'pro', '2026-01-01 00:00:00')"""


async def filled(stack, rule, source=None):
    """A page's rule, from the stack's shop or that source to its Brevo account."""
    source = source or {"connection_id": await stack.connection_id("shopify")}
    destination = rule["destination"] | {"connection_id": await stack.connection_id("brevo")}
    if "list_id" in destination:
        destination["list_id"] = stack.list_id
    return rule | {"source": rule["source"] | source, "destination": destination}


def add_buyer(stack, email="ann@example.com", **fields):
    stack.shop.add_order(customer=stack.shop.add_customer(email=email, **fields))


async def to_api(stack, api, source, destination=None, mapping=None):
    connection = await stack.connect("http", config={"url": api.url})
    destination = (destination or {}) | {"connection_id": connection["id"]}
    rule = {"source": source, "destination": destination, "mapping": mapping or {"email": "email"}}
    return await stack.published(rule=rule)


async def test_the_first_rule_leaves_out_wholesalers(stack):
    rule, _ = json_blocks("docs/rules.md")
    add_buyer(stack)
    add_buyer(stack, "bob@example.com", tags=["Wholesale"])
    await succeeds(stack, await stack.published(rule=await filled(stack, rule)))
    assert listed(stack) == {"ann@example.com"}


async def test_the_consent_expression_lists_those_who_said_yes_and_stayed(stack):
    _, consent = json_blocks("docs/rules.md")
    rows = """id,email,newsletter,left_at,subscribed_at
1,ann@example.com,yes,,2026-01-01
2,bob@example.com,yes,2026-02-01,2026-01-01
3,cy@example.com,no,,
"""
    await succeeds(stack, await stack.published(source=await from_csv(stack, rows), **consent))
    assert listed(stack) == {"ann@example.com"}


def table_of(heading):
    """The rows below that heading in the page on rules, each as the code in each of its cells."""
    rows = PAGES["docs/rules.md"].split(heading)[1].split("\n\n")[0].splitlines()[2:]
    return [
        [[code.replace("\\|", "|") for code in re.findall(r"`(.*?)`", cell)] for cell in row.split(" | ")]
        for row in rows
    ]


async def test_every_expression_in_the_table_gives_a_value(stack):
    expressions = [code for _, codes in table_of("| To | Write |") for code in codes if code[0] != "+"]
    record = dict.fromkeys(["first_name", "last_name", "name", "country_code", "A name with spaces"], "IT")
    record |= dict.fromkeys(["created_at", "last_order_at"], "2026-02-01T00:00:00Z")
    record |= {"id": 1, "total_spent": 600, "tags": ["vip"], "a": True, "b": False}
    record |= {"billing": {"city": "Rome"}, "lines": [{"sku": "A"}]}
    connection_id = await push_connection(stack)
    ok(await push(stack, connection_id, [record]))
    mapping = {f"value{number}": expression for number, expression in enumerate(expressions)}
    async with rest_api() as api:
        sync = await to_api(stack, api, {"connection_id": connection_id, "key": "id"}, mapping=mapping)
        await succeeds(stack, sync)
    values = dict(zip(expressions, map(api.seen[0].json["records"][0]["data"].get, mapping), strict=True))
    assert [expression for expression, value in values.items() if value is None] == ["null"]


async def test_every_schedule_is_accepted(stack):
    section = PAGES["docs/rules.md"].split("## The schedule")[1].split("\n## ")[0]
    every, cron, never = map(json.loads, re.findall(r"^\| `(.*?)` \|", section, re.MULTILINE))
    for schedule in (every, cron, never):
        assert (await stack.create_sync(schedule=schedule))["schedule"] == schedule


async def test_brevos_rules_list_a_subscriber_and_send_their_cart(stack):
    contacts, carts = json_blocks("docs/brevo.md")
    customer = stack.shop.add_customer(email="ann@example.com")
    await succeeds(stack, await stack.published(rule=await filled(stack, contacts)))
    assert listed(stack) == {"ann@example.com"}
    sync = await stack.published(rule=await filled(stack, carts), schedule={"every_seconds": 300})
    await stack.drain()
    await stack.advance(10)
    stack.shop.add_checkout(customer=customer)
    await stack.advance(10)
    await succeeds(stack, sync, "scheduled")
    assert [event["event_name"] for event in stack.brevo.events()] == ["cart_abandoned"]


async def test_shopifys_connection_reads_with_its_rule(stack):
    rule, body = json_blocks("docs/shopify.md")
    stack.shop.define_metafield("custom.tier")
    add_buyer(stack, metafields={"custom.tier": "gold"})
    body["secret"] |= {"client_id": "client-acme", "client_secret": "secret-acme"}
    source = {"connection_id": (await stack.post("/connections", **body))["id"]}
    await succeeds(stack, await stack.published(rule=await filled(stack, rule, source)))
    assert listed(stack) == {"ann@example.com"}


async def test_the_csv_rule_sends_the_example_file(stack):
    [rule] = json_blocks("docs/csv.md")
    file = await from_csv(stack, (ROOT / "examples/customers.csv").read_text())
    source = {"connection_id": file["connection_id"]}
    await succeeds(stack, await stack.published(rule=await filled(stack, rule, source)))
    assert listed(stack) == {"first@example.com", "third@example.com"}


async def syncs_the_users(stack, page, config, secret):
    [body], [source] = json_blocks(page), json_blocks("docs/sql.md")
    body |= {"config": body["config"] | config, "secret": {name: secret[name] for name in body["secret"]}}
    source["connection_id"] = (await stack.post("/connections", **body))["id"]
    async with rest_api() as api:
        await succeeds(stack, await to_api(stack, api, source))
    assert [record["data"] for record in api.seen[0].json["records"]] == [{"email": "seven@example.com"}]


async def test_the_postgres_connection_reads_the_query(stack, warehouse):  # noqa: F811
    await warehouse.db.execute(USERS)
    await syncs_the_users(stack, "docs/postgres.md", warehouse.config, warehouse.secret)


async def test_the_mysql_user_reads_the_query(stack, mariadb):  # noqa: F811
    [grants], database = blocks("docs/mysql.md", "sql"), mariadb.create_database()
    mariadb.run(f"{USERS};\n{grants}".replace("shop", database).replace("reader", database), database)
    config = mariadb.config(database) | {"user": database}
    await syncs_the_users(stack, "docs/mysql.md", config, {"password": "…"})


async def test_the_snowflake_connection_reads_the_query(stack, snowflake):  # noqa: F811
    snowflake.run(USERS)
    await syncs_the_users(stack, "docs/snowflake.md", snowflake.config, snowflake.secret)


async def test_the_rest_destination_puts_a_record(stack):
    destination, _, _ = json_blocks("docs/http.md")
    async with rest_api() as api:
        source = await from_csv(stack, "id,email\n1,ann@example.com\n")
        await succeeds(stack, await to_api(stack, api, source, destination))
    assert api.stored == {"/users/1": {"user": {"email": "ann@example.com"}}}


async def test_a_batch_and_its_answer_are_as_shown(stack):
    _, batch, answer = json_blocks("docs/http.md")

    def reject(seen):
        answer["rejected"][0]["key"] = seen.json["records"][0]["key"]
        return 200, answer

    async with rest_api() as api:
        api.answer = reject
        source = await from_csv(stack, "id,name,total\n42,Test,19.90\n43,B,1.50\n44,C,2.50\n45,D,3.50\n")
        sync = await to_api(stack, api, source, mapping={"name": "name", "total": "total"})
        counts = (await stack.run(sync))["counts"]
    sent = api.seen[0].json["records"][0]
    assert sent == batch["records"][0] | {"key": sent["key"], "version": sent["version"]}
    assert (counts["delivered"], counts["rejected"]) == (1, 3)


async def test_the_pushed_batch_is_stored(stack):
    [batch], connection_id = json_blocks("docs/push.md"), await push_connection(stack)
    ok(await push(stack, connection_id, batch["records"]))
    sync = await stack.published(source={"connection_id": connection_id, "key": "id"}, consent="newsletter")
    await succeeds(stack, sync)
    assert listed(stack) == {"one@example.com"}


async def test_a_plan_has_the_counts_that_are_shown(stack):
    [shown] = json_blocks("docs/runs.md")
    add_buyer(stack)
    plan = (await succeeds(stack, await stack.create_sync(), "plan"))["plan"]
    assert plan.keys() == shown["plan"].keys() and len(plan["examples"]["add"]) == plan["add"] == 1


async def test_the_problem_document_is_the_servers(stack):
    [shown] = json_blocks("docs/api.md")
    body = {"name": "Typo", "rule": await stack.rule(filter="order_count > 0")}
    answer = await stack.api.post("/syncs", json=body, headers={"X-Request-Id": shown["request_id"]})
    assert refused(answer, 422) == shown


def test_the_alerts_page_verifies_what_we_sign(clock):
    [code], secret = blocks("docs/alerts.md", "python"), new_secret()
    headers = sign(secret, "1", clock.time(), b'{"id": "1"}')
    names = {"Webhook": Webhook, "secret": secret, "request_body": b'{"id": "1"}', "request_headers": headers}
    exec(code, names)
    assert names["event"] == {"id": "1"}


@pytest.mark.shipping
async def test_the_sandbox_is_steered_from_python():
    [code], names = blocks("docs/sandbox.md", "python"), {}
    await eval(compile(code, "sandbox.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert len(names["sandbox"].shopify.get("acme").customers()) == 500
