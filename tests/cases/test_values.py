"""A value means the same in the source, in the rule and at the destination."""

import pytest

from tests.support.shops import to_receiver
from tests.support.stack import ok
from tests.support.warehouse import warehouse  # noqa: F401


async def uploaded(stack, text, key="id", **options):
    id = await stack.connection_id("csv")
    ok(await stack.api.put(f"/connections/{id}/file", content=text, params=options))
    return {"connection_id": id, "key": key}


async def previewed(stack, **parts):
    return await stack.preview(await stack.create_sync(**parts))


def delivered(preview):
    return [record["id"] for record in preview["sample"] if record["outcome"] == "delivered"]


@pytest.mark.parametrize(("yes", "no"), [("Y", "N"), ("Ja", "Nein"), ("1", "0"), ("oui", "non")])
async def test_a_column_compares_with_what_was_typed(stack, yes, no):
    source = await uploaded(stack, f"id,email,opt_in\n1,a@example.com,{yes}\n2,b@example.com,{no}\n")
    for test in (
        f"opt_in != '{no}'",
        f"opt_in == '{yes}'",
        f"opt_in | lower in ['{yes.lower()}']",
        "opt_in == 'yes'",
    ):
        for parts in ({"consent": test}, {"consent": "true", "filter": test}):
            preview = await previewed(stack, source=source, mapping={"email": "email"}, **parts)
            assert (delivered(preview), preview["warnings"]) == (["1"], [])


async def test_brevo_gets_text_as_typed_and_a_date_as_written(stack):
    source = await uploaded(
        stack,
        'id,email,member,spent,born\n1,a@example.com\u200b,Y,"1,200.50",1990-05-17T00:00:00+02:00\n',
    )
    mapping = {
        "email": "email",
        "FIRSTNAME": "member",
        "LASTNAME": "spent | default(0)",
        "SPENT": "spent if member else 0",
        "BORN": "born",
    }
    mapping["DAY"] = "born | date('%d/%m')"
    await stack.run(await stack.published(source=source, consent="true", mapping=mapping))
    assert stack.brevo.contact("a@example.com")["attributes"] == {
        "FIRSTNAME": "Y",
        "LASTNAME": "1,200.50",
        "SPENT": 1200.5,
        "BORN": "1990-05-17",
        "DAY": "17/05",
    }


async def test_an_endpoint_gets_codes_as_typed_and_times_in_utc(stack):
    phones = ["2025550101", "2025550102", "2025550103", "2025550104", "(202) 555-0129"]
    countries = ["NO", "NO", "SE", "NO", "NO"]
    rows = [f"{n},{countries[n]},{phones[n]},1990-05-17T00:00:00+02:00\n" for n in range(5)]
    source = await uploaded(stack, "id,Country / Region,Phone 1 - Value,at\n" + "".join(rows))
    sync, _ = await to_receiver(stack, source=source, mapping=None)
    assert [record["payload"] for record in (await stack.preview(sync))["sample"]] == [
        {
            "id": str(n),
            "country_region": countries[n],
            "phone_1_value": phones[n],
            "at": "1990-05-16T22:00:00Z",
        }
        for n in range(5)
    ]


async def test_preview_names_the_field_that_holds_a_countrys_code(stack):
    stack.shop.add_customer()
    preview = await previewed(stack, filter="country not in ['DE']")
    [warning] = [one for one in preview["warnings"] if one["code"] == "value_not_in_sample"]
    assert "`country_code`" in warning["message"]


async def test_shopifys_tags_ignore_case(stack):
    stack.shop.add_customer(tags=["Wholesale"])
    assert (await previewed(stack, filter="'wholesale' not in tags"))["counts"]["filtered"] == 1


async def test_unlike_types_are_refused_at_preview(stack):
    preview = await previewed(stack, filter="tax_exempt != 'N'")
    assert (preview["publishable"], preview["warnings"][0]["code"]) == (False, "type_mismatch")


async def test_publishing_again_pins_a_new_type(stack):
    source = await uploaded(stack, "id,active\n1,true\n")
    sync, _ = await to_receiver(stack, source=source, mapping={"a": "active"})
    assert (await stack.publish(sync))["version"] == 1
    await uploaded(stack, "id,active\n1,true\n", types="active:text")
    assert (await stack.publish(sync))["version"] == 2
    pinned = await stack.rt.db.pool.fetch("SELECT field_types FROM versions ORDER BY number")
    assert [row[0] for row in pinned] == [{"active": "boolean"}, {"active": "text"}]


async def test_preview_shows_the_address_of_a_refused_row(stack):
    source = await uploaded(stack, "id,mail,ok\n1,a@example.com,no\n2,nonsense,yes\n")
    preview = await previewed(stack, source=source, consent="ok", mapping={"email": "mail"})
    assert [(one["outcome"], one["email"]) for one in preview["sample"]] == [
        ("refused", "a@example.com"),
        ("rejected", "nonsense"),
    ]


async def test_a_preview_of_large_rows_is_small(stack, warehouse):  # noqa: F811
    connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    await warehouse.db.execute(
        "CREATE TABLE t AS SELECT n AS id, repeat('x', 8000000) AS a FROM generate_series(1, 6) n"
    )
    source = {"connection_id": connection["id"], "query": "SELECT * FROM t", "key": "id"}
    hook = await stack.connect("http", config={"url": stack.sandbox.receiver_url("hook")})
    preview = await previewed(stack, source=source, destination={"connection_id": hook["id"]})
    assert len(str(preview)) < 50_000
    assert all(
        one["shortened"] and "(8,000,000 characters)" in one["payload"]["a"] for one in preview["sample"]
    )
    assert "sample_cut_short" in [one["code"] for one in preview["warnings"]]


@pytest.mark.parametrize(
    ("yes", "rows", "blocked"),
    [
        ("ja", "ann@example.com,nee\n", True),
        ("yes", "ann@example.com,unsubscribed\n", False),
        ("yes", "ann@example.com,yes\nAnn@example.com,no\n", True),
        ("yes", "ann@example.com,no\nann@example.com,yes\n", True),
    ],
)
async def test_a_no_in_a_file_is_carried_however_it_is_written(stack, yes, rows, blocked):
    head = f"email,newsletter\nbo@example.com,{yes}\n"
    source = await uploaded(stack, f"{head}ann@example.com,{yes}\n", key="email")
    sync = await stack.published(source=source, consent="newsletter", mapping={"email": "email"})
    await stack.run(sync)
    assert len(stack.brevo.members(stack.list_id)) == 2
    await uploaded(stack, head + rows)
    await stack.run(sync)
    assert stack.brevo.members(stack.list_id) == ["bo@example.com"]
    assert stack.brevo.contact("ann@example.com")["emailBlacklisted"] is blocked


@pytest.mark.parametrize(
    "retype", ["text USING active::text", "integer USING active::integer", "jsonb USING to_jsonb(active)"]
)
async def test_a_retyped_column_fails_the_run_until_it_is_published_again(stack, warehouse, retype):  # noqa: F811
    connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    await warehouse.db.execute(
        "CREATE TABLE t AS SELECT n AS id, n = 1 AS active FROM generate_series(1, 2) n"
    )
    source = {"connection_id": connection["id"], "query": "SELECT * FROM t", "key": "id"}
    sync, _ = await to_receiver(stack, source=source, filter="active", mapping={"id": "id"})
    await stack.run(sync)
    await warehouse.db.execute(f"ALTER TABLE t ALTER active TYPE {retype}")
    run = await stack.run(sync)
    assert (run["status"], run["counts"]["delivered"]) == ("failed", 0)
    assert "`active` has changed from boolean" in run["error"]["message"]
    run = await stack.run(await stack.publish(sync))
    # As text, 'false' is no condition, so its row is rejected.
    status = "partial" if retype.startswith("text") else "succeeded"
    assert (run["status"], run["counts"]["read"], run["counts"]["delivered"]) == (status, 2, 0)


async def test_a_row_ages_out_of_a_filter_although_its_file_is_the_same(stack):
    source = await uploaded(stack, f"id,email,seen\n1,a@example.com,{stack.rt.clock.now().date()}\n")
    parts = {"consent": "true", "filter": "seen >= days_ago(1)", "mapping": {"email": "email"}}
    sync = await stack.published(source=source, **parts)
    await stack.run(sync)
    assert stack.brevo.members(stack.list_id) == ["a@example.com"]
    await stack.advance(2 * 86400)
    await stack.run(sync)
    assert stack.brevo.members(stack.list_id) == []
