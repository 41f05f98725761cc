"""Settings, tokens, limits and refusals."""

import asyncio
from urllib.parse import parse_qsl, urlsplit

import pytest
from pydantic import ValidationError

from app.connectors.shopify import CONNECTOR
from app.contract import Channel, Fault, HookRefused, Retry, Stop, Wait
from tests.support.shopify_rig import shop_rig

CLIENT = {"client_id": "client-acme", "client_secret": "secret-acme"}
operator_app = pytest.mark.settings(shopify_client_id="client-acme", shopify_client_secret="secret-acme")


@pytest.mark.parametrize(
    "shop",
    [
        " Acme ",
        "acme.myshopify.com",
        "https://acme.myshopify.com/admin",
        "admin.shopify.com/store/acme/orders",
    ],
)
def test_every_spelling_of_a_shop_becomes_its_handle(shop):
    assert CONNECTOR.config(shop=shop).shop == "acme"


@pytest.mark.parametrize(
    "shop",
    ["", "example.com", "acme/x", "acme#", "a@acme", "acme.myshopify.com.example.com", "-a", "ａ", "a\nb"],
)
def test_anything_else_is_not_a_shop(shop):
    with pytest.raises(ValidationError, match="handle"):
        CONNECTOR.config(shop=shop)


@pytest.mark.parametrize(
    "secret", [{}, {"client_id": "hush"}, {"access_token": "hush", **CLIENT}, {"access_token": "hush\nx"}]
)
def test_a_secret_is_exactly_one_way_in_and_is_never_quoted(secret):
    with pytest.raises(ValidationError) as error:
        CONNECTOR.secret(**secret)
    assert "hush" not in str(error.value)


async def test_identity_is_the_shop_whatever_the_secret(rig, sandbox, settings, clock):
    account = await CONNECTOR.identify(rig.link)
    assert (account.details["currency"], account.details["domain"]) == ("USD", "acme.myshopify.com")
    async with shop_rig(sandbox, settings, clock, CLIENT) as same:
        assert (await CONNECTOR.identify(same.link)).identity == account.identity
    async with shop_rig(sandbox, settings, clock, handle="other") as other:
        assert (await CONNECTOR.identify(other.link)).identity != account.identity


@pytest.mark.parametrize(
    ("secret", "shop", "cause"),
    [
        ({"access_token": "wrong"}, {}, "refused the access token"),
        (CLIENT | {"client_secret": "wrong"}, {}, "client id and secret"),
        (CLIENT, {"same_organisation": False}, "own organisation"),
        ({"refresh_token": "any"}, {}, "no Shopify app"),
    ],
)
async def test_a_secret_that_cannot_work_names_the_cause(sandbox, settings, clock, secret, shop, cause):
    with pytest.raises(Stop, match=cause) as error:
        async with shop_rig(sandbox, settings, clock, secret, **shop):
            pass
    assert error.value.code == "connection_invalid"


async def test_readers_side_by_side_renew_a_token_once(sandbox, settings, clock):
    async with shop_rig(sandbox, settings, clock, CLIENT) as rig:
        await clock.advance(86_400)
        await asyncio.gather(*(rig.read() for _ in range(5)))
        assert (rig.shop.stats()["token"], rig.shop.stats()["requests"]) == (1, 6)
        rig.shop.expire_tokens()
        await asyncio.gather(*(rig.read() for _ in range(5)))
        assert rig.shop.stats()["token"] == 2
        rig.shop.fault("unauthorized", times=None, match="graphql")
        with pytest.raises(Stop, match="refused the access token"):
            await rig.read()
        assert rig.shop.stats()["token"] == 3


async def finish(rig, query, shop="acme"):
    link = rig.link
    return await CONNECTOR.install.finish(
        link.settings, link.outbound, link.clock, CONNECTOR.config(shop=shop), query
    )


@operator_app
async def test_an_installed_apps_rotation_survives_a_crash_before_it_is_saved(rig, sandbox, settings, clock):
    url = CONNECTOR.install.start(settings, rig.link.config, "https://example.com/back?a=1", "a state/=")
    asked = dict(parse_qsl(urlsplit(url).query))
    assert (asked["client_id"], asked["redirect_uri"]) == ("client-acme", "https://example.com/back?a=1")
    secret = await finish(rig, rig.shop.approve_install(asked["state"]))
    async with shop_rig(sandbox, settings, clock, secret) as installed:
        for crash in (False, True, False, False):
            before = installed.link.state.value
            await clock.advance(40 * 86_400 if not crash and before else 3600)
            await installed.read()
            assert installed.link.state.value["refresh_token"] != before["refresh_token"]
            if crash:
                installed.link.state.value = before
                await installed.read()
        rig.shop.uninstall()
        with pytest.raises(Stop, match="Install the app"):
            await installed.read()


@operator_app
async def test_a_callback_that_is_altered_late_or_for_another_shop_is_refused(rig, clock):
    query = rig.shop.approve_install("state")
    with pytest.raises(HookRefused, match="signature"):
        await finish(rig, query | {"state": "é"})
    with pytest.raises(HookRefused, match="another shop"):
        await finish(rig, query, shop="other")
    await clock.advance(120)
    with pytest.raises(HookRefused, match="expired"):
        await finish(rig, query)
    assert rig.shop.stats()["token"] == 0


@pytest.mark.parametrize("stream", ["customers", "orders"])
@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [
        ("frozen", "source_unreadable", "frozen"),
        ("locked", "source_unreadable", "locked"),
        ("shop_inactive", "source_unreadable", "inactive"),
        ("forbidden", "connection_invalid", "IP allow-list"),
        ("not_found", "connection_invalid", "no shop"),
        ("redacted", "source_unreadable", "protected customer data.*email"),
        ("scope_withdrawn", "source_unreadable", "read_(customers|orders)"),
    ],
)
async def test_a_lasting_refusal_costs_one_call_and_names_its_cause(rig, stream, fault, code, cause):
    id = rig.add(stream, email="someone@example.com")
    rig.shop.fault(fault, times=None)
    with pytest.raises(Stop, match=cause) as error:
        await rig.read(stream, pages=1)
    assert (error.value.code, rig.shop.stats()["requests"]) == (code, 1)
    with pytest.raises(Stop):
        await rig.source(stream).fetch([id])


@pytest.mark.parametrize("fault", ["throttled", "too_many_requests"])
async def test_a_rate_limit_is_waited_out_and_never_fails(rig, clock, fault):
    id = rig.add("customers")
    rig.shop.fault(fault, times=3)
    assert (await rig.read()).ids == {id}
    assert clock.offset > 0 and rig.link.pace.calls == 1 + 4
    rig.shop.fault(fault, times=None)
    with pytest.raises(Wait):
        await rig.read()


async def test_the_bucket_is_reported_as_shopify_states_it(sandbox, settings, clock):
    async with shop_rig(sandbox, settings, clock, plan="advanced", unlimited=False) as rig:
        await rig.read()
        quota, available = rig.link.pace.reports[-1]
        assert (quota.rate, quota.burst) == (200, 4000) and 3900 < available <= 4000


@pytest.mark.parametrize("fault", ["internal_error", "unavailable", "drop"])
async def test_a_page_that_keeps_failing_shrinks_and_then_fails_the_attempt(rig, fault):
    rig.shop.seed_customers(100)
    rig.shop.fault(fault, times=2)
    read = await rig.read()
    assert read.ids == rig.ids() and len(read.pages[0].records) < 100
    rig.shop.fault(fault, times=None)
    with pytest.raises(Retry):
        await rig.read()


async def test_a_page_that_costs_too_much_shrinks(rig):
    rig.shop.seed_customers(100)
    refusal = {"errors": [{"message": "Too costly", "extensions": {"code": "MAX_COST_EXCEEDED"}}]}
    rig.shop.fault("status", status=200, body=refusal, times=2)
    assert [len(page.records) for page in (await rig.read()).pages if page.records] == [62, 38]


@pytest.mark.parametrize(
    "body",
    [
        "<html>",
        [],
        {"data": None},
        {"data": {"page": None}},
        {"errors": "x"},
        {"errors": [{"message": "a@b.co"}]},
    ],
)
async def test_a_200_that_is_no_answer_fails_the_read_and_the_fetch(rig, body):
    rig.shop.fault("status", status=200, body=body, times=None)
    for attempt in (rig.read(), rig.source().fetch(["1"])):
        with pytest.raises(Retry) as error:
            await attempt
        assert "a@b.co" not in error.value.message


@pytest.mark.parametrize("with_code", [True, False])
async def test_withheld_data_stops_the_read_with_or_without_its_code(rig, with_code):
    rig.add("customers", first_name="Ann")
    rig.shop.configure(withheld_fields=["firstName"], refusals_have_code=with_code)
    with pytest.raises(Stop, match=r"protected customer data \(name\)"):
        await rig.read()
    assert rig.shop.stats()["requests"] == 1


async def test_an_app_without_phone_numbers_reads_on_unless_the_rule_uses_them(rig):
    id = rig.add("customers", phone="+14155550101", email_state="UNSUBSCRIBED")
    rig.shop.configure(withheld_fields=["phoneNumber"])
    read = await rig.read(fields={"email"})
    assert [warning.code for warning in read.pages[0].warnings] == ["sms_consent_withheld"]
    for record in (*read.records, *await rig.source(fields={"email"}).fetch([id])):
        assert (record.consent.withdrawn, record.consent.unread) == (Channel.EMAIL, Channel.SMS)
    with pytest.raises(Stop, match="phone"):
        await rig.read(fields={"phone"})


@pytest.mark.parametrize("message", ["{}", "not approved to use {}", "Access denied for {}"])
@pytest.mark.parametrize("code", ["ACCESS_DENIED", "BAD_REQUEST", "Marker", None])
async def test_no_fault_repeats_what_shopify_said(rig, message, code):
    extensions = {"code": code, "requiredAccess": "read_marker"}
    error = {"message": message.format("Marker"), "path": ["Marker"], "extensions": extensions}
    rig.shop.fault("status", status=200, body={"errors": [error]}, times=None)
    with pytest.raises(Fault) as fault:
        await rig.read()
    assert "marker" not in fault.value.message.lower()


async def test_a_firewalls_page_is_not_blamed_on_the_app(rig):
    rig.shop.fault("forbidden", body="<html>Blocked</html>")
    with pytest.raises(Retry, match="firewall"):
        await rig.read()
