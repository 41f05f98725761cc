"""The live check, against the sandbox under each reading of the vendors' documents."""

import asyncio
import os
import re

import graphql
import pytest

from livecheck.__main__ import main
from tests.connectors.test_shopify_records import real_schema
from tests.support.brevo_spec import validate_request
from tests.support.manual import ROOT, blocks
from tests.support.openapi import needs_spec

KEY = "xkeysib-planted"


class Vendors:
    def __init__(self, sandbox, clock, report):
        self.clock, self.report = clock, report
        self.shop, self.brevo = sandbox.shopify.get("acme"), sandbox.brevo.get(KEY)
        scopes = ["write_customers", "write_orders", "read_products"]
        self.shop.configure(development_store=True, scopes=scopes, withheld_fields=["phoneNumber"])
        buyer = self.shop.add_customer(email="planted@example.com", created_at=clock.time() - 100 * 86_400)
        self.shop.add_order(customer=buyer, created_at=clock.time() - 90 * 86_400)
        self.brevo.activate_ecommerce(None)
        self.brevo.add_contact("planted@example.com")

    def holdings(self):
        brevo = self.brevo
        return self.shop.customers(), self.shop.orders(), brevo.contacts(), brevo.lists(), brevo.attributes()

    async def check(self):
        return await main(self.report, self.clock)

    def section(self, title):
        return self.report.read_text().partition(f"## {title}")[2].partition("##")[0]


@pytest.fixture
def vendors(sandbox, clock, tmp_path, monkeypatch):
    environment = {
        "SYNCWARD_SHOPIFY_URL": sandbox.shopify_url,
        "SYNCWARD_BREVO_URL": sandbox.brevo_url,
        "LIVE_SHOPIFY_SHOP": "acme.myshopify.com",
        "LIVE_SHOPIFY_ACCESS_TOKEN": "",
        "LIVE_SHOPIFY_CLIENT_ID": "client-acme",
        "LIVE_SHOPIFY_CLIENT_SECRET": "secret-acme",
        "LIVE_BREVO_API_KEY": KEY,
        "no_proxy": "127.0.0.1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return Vendors(sandbox, clock, tmp_path / "report.md")


async def test_the_sandbox_passes_and_is_left_as_it_was(vendors, capsys):
    before = vendors.holdings()
    assert await vendors.check() == 0, vendors.report.read_text()
    assert vendors.holdings() == before and not vendors.brevo.automations()
    assert vendors.section("As in the sandbox").count("\n- ") == 40
    assert "footer link" in vendors.section("To do by hand")
    for text in (vendors.report.read_text(), capsys.readouterr().out):
        assert not [word for word in ("planted", "secret-acme", "shpat_", "@", "acme") if word in text]


@pytest.mark.parametrize(
    ("vendor", "reading", "difference"),
    [
        ("shop", {"whole_day_customer_filter": True}, "to the second: **no**"),
        ("shop", {"index_lag": 900}, "a new customer: **not within 10 minutes**"),
        ("shop", {"unknown_search_fields": ["status"]}, "`status` draws a warning: **yes**"),
        ("shop", {"unknown_search_fields": ["id"]}, "`id` draws a warning: **yes**"),
        ("shop", {"sms_consent_needs_phone": False}, "phone numbers: **no**"),
        ("shop", {"edits_move_updated_at": True}, "a metafield: **yes**"),
        ("shop", {"delete_lag": 120}, "stays in the count: **yes**"),
        ("shop", {"hidden_last_order": "error"}, "60 days old: **an error**"),
        ("brevo", {"count_is_filtered": False}, "**not filtered**"),
        ("brevo", {"import_lifts_blocks": True}, "outlasts a CSV import: **no**"),
        ("brevo", {"date_format": "dd-mm-yyyy"}, "**day first**"),
        ("brevo", {"empty_orders_accepted": False}, "with no lines is stored: **no**"),
        ("brevo", {"event_creates_blocked": True}, "an event makes: **a blocked one**"),
        ("brevo", {"event_seconds": 900}, "with its properties: **no**"),
        ("brevo", {"other_per_hour": 5000}, "`GET /orders`: **5000**"),
    ],
)
async def test_the_other_reading_is_reported(vendors, vendor, reading, difference):
    getattr(vendors, vendor).configure(**reading)
    assert await vendors.check() == 1
    assert difference in vendors.section("Different from the sandbox") and not vendors.section("Failures")


async def test_a_question_that_fails_halfway_is_reported_and_still_cleared_up(vendors):
    before = vendors.holdings()
    vendors.shop.fault("unavailable", match="metafieldsSet")
    vendors.brevo.fault("status", match="POST /contacts/import", status=400, body={"message": "planted"})
    assert await vendors.check() == 1
    assert vendors.section("Failures").count("\n- ") == 2 and vendors.holdings() == before
    assert "planted" not in vendors.report.read_text()


@pytest.mark.parametrize("real", ["shop", "account"])
async def test_a_shop_or_an_account_that_is_in_use_is_refused_before_any_write(vendors, real):
    vendors.shop.configure(development_store=real != "shop")
    vendors.brevo.seed_contacts(500 if real == "account" else 0)
    assert await vendors.check() == 2
    assert not [one for one in vendors.shop.requests() if "mutation" in str(one.get("query"))]
    assert not vendors.brevo.writes(api_only=True) and not vendors.report.exists()


async def test_without_credentials_it_calls_nothing(vendors, monkeypatch):
    for name in [name for name in os.environ if name.startswith("LIVE_")]:
        monkeypatch.delenv(name)
    assert await vendors.check() == 0
    assert (vendors.shop.stats()["requests"], vendors.brevo.calls()["total"]) == (0, 0)


@needs_spec
async def test_its_calls_are_valid_at_the_real_vendors(vendors):
    vendors.brevo.configure(record_requests=True)
    await vendors.check()
    schema, rules = real_schema(), [*graphql.specified_rules, graphql.NoDeprecatedCustomRule]
    for query in {one["query"] for one in vendors.shop.requests() if one["kind"] == "graphql"}:
        assert graphql.validate(schema, graphql.parse(query), rules) == [], query
    for one in vendors.brevo.requests():
        if one["body"] != {} and not one["path"].startswith("/events"):
            validate_request(one["method"], one["path"], one["query"], one["body"])


@pytest.mark.shipping
async def test_the_manuals_example_passes_against_the_sandbox(vendors):
    [example] = blocks("docs/live-check.md", "sh")
    commands = re.sub(r"(LIVE_\w+)=\S+", lambda each: f"{each[1]}={os.environ[each[1]]}", example)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LIVE_")}
    environment["ARGS"] = f"--report '{vendors.report}'"
    environment.pop("MAKEFLAGS", None)
    process = await asyncio.create_subprocess_exec("bash", "-ec", commands, cwd=ROOT, env=environment)
    assert await process.wait() == 0 and "Different from the sandbox: 0" in vendors.report.read_text()
