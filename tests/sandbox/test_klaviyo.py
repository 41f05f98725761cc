"""The simulated Klaviyo, judged by Klaviyo's own client and OpenAPI file, and by what its users report."""

import asyncio
from datetime import UTC, datetime

import httpx
import pytest

from app.sandbox.klaviyo.routes import ROUTES
from app.sandbox.server import Sandbox
from tests.support.klaviyo_spec import operation, validate_request, validate_response
from tests.support.openapi import FOLDER

KEY, A, B = "pk_sandbox", "a+1@example.com", "b@example.com"
IMPORTS = "/profile-bulk-import-jobs"
SUBSCRIBE, UNSUBSCRIBE = (f"/profile-subscription-bulk-{verb}-jobs" for verb in ("create", "delete"))


def profile(email, **attributes):
    return {"type": "profile", "attributes": {"email": email} | attributes}


def job(path, rows, list_id=None, **attributes):
    data = {"type": path[1:-1], "attributes": {"profiles": {"data": rows}} | attributes}
    if list_id:
        named = {"type": "list", "id": list_id}
        data["relationships"] = {"lists": {"data": [named]}} if path == IMPORTS else {"list": {"data": named}}
    return {"data": data}


def consenting(email, consent, at=None):
    dated = {} if at is None else {"consented_at": datetime.fromtimestamp(at, UTC).isoformat()}
    return profile(email, subscriptions={"email": {"marketing": {"consent": consent} | dated}})


class Rig:
    now = 1_800_000_000.4

    async def call(self, method, path, body=None, **query):
        """Where the OpenAPI file is at hand, every reply is checked against it."""
        response = await self.http.request(method, path, json=body, params=query)
        if FOLDER:
            validate_response(
                method, path, response.status_code, response.json() if response.content else None
            )
        return response

    async def subscribe(self, *emails, at=None, list_id=None):
        rows = [consenting(email, "SUBSCRIBED", at) for email in emails]
        return await self.call("POST", SUBSCRIBE, job(SUBSCRIBE, rows, list_id, historical_import=bool(at)))

    async def unsubscribe(self, *emails, list_id=None):
        rows = [consenting(email, "UNSUBSCRIBED") for email in emails]
        return await self.call("POST", UNSUBSCRIBE, job(UNSUBSCRIBE, rows, list_id))

    def marketing(self, email):
        return self.account.profile(email)["subscriptions"]["email"]["marketing"]

    def reasons(self, email):
        return [suppression["reason"] for suppression in self.marketing(email)["suppression"]]


@pytest.fixture
async def rig():
    rig = Rig()
    sandbox = Sandbox(lambda: rig.now)
    rig.account = sandbox.klaviyo.get(KEY)
    rig.account.configure(unlimited=True)
    rig.list_id = rig.account.create_list()
    headers = {"Authorization": f"Klaviyo-API-Key {KEY}", "revision": "2026-07-15"}
    async with sandbox.serve():
        rig.url = sandbox.klaviyo_url
        async with httpx.AsyncClient(
            base_url=rig.url, headers=headers, trust_env=False, verify=False
        ) as http:
            rig.http = http
            yield rig


def error(response):
    first = response.json()["errors"][0]
    return response.status_code, first["source"].get("pointer"), first["detail"]


def tour(rig):
    from klaviyo_api import KlaviyoAPI
    from openapi_client.exceptions import ApiException

    client = KlaviyoAPI(KEY, test_host=rig.url.removesuffix("/api"), max_retries=1)
    profiles, lists, list_id = client.Profiles, client.Lists, rig.list_id
    assert client.Accounts.get_accounts().data[0].id == rig.account.account_id()
    for number in range(11):
        rig.account.create_list(f"List {number}")
    first = lists.get_lists()
    cursor = httpx.URL(first.links.next).params["page[cursor]"]
    assert len(first.data) == 10 and len(lists.get_lists(page_cursor=cursor).data) == 2
    assert lists.get_list(list_id).data.attributes.opt_in_process == "double_opt_in"

    made = profiles.create_or_update_profile({"data": profile(A, phone_number="+12025550129")}).data.id
    profiles.update_profile(made, {"data": profile(A, first_name="Ann") | {"id": made}})
    assert profiles.get_profile(made).data.attributes.first_name == "Ann"
    lists.add_profiles_to_list(list_id, {"data": [{"type": "profile", "id": made}]})
    assert lists.get_profile_ids_for_list(list_id).data[0].id == made

    rows = [profile(B), profile(B, phone_number="+12025550129")]
    started = profiles.bulk_import_profiles(job(IMPORTS, rows)).data
    assert profiles.get_bulk_import_profiles_jobs().data[0].attributes.status == "queued"
    profiles.bulk_subscribe_profiles(
        job(SUBSCRIBE, [consenting(B, "SUBSCRIBED", rig.now - 9)], list_id, historical_import=True)
    )
    profiles.bulk_unsubscribe_profiles(job(UNSUBSCRIBE, [consenting(A, "UNSUBSCRIBED")]))
    rig.now += 15
    ended = profiles.get_bulk_import_profiles_job(started.id).data.attributes
    assert (ended.status, ended.completed_count, ended.failed_count) == ("complete", 1, 1)
    failures = profiles.get_errors_for_bulk_import_profiles_job(started.id).data
    assert failures[0].attributes.code == "duplicate_profile"
    members = lists.get_profiles_for_list(list_id, additional_fields_profile=["subscriptions"]).data
    consents = [member.attributes.subscriptions.email.marketing.consent for member in members]
    assert consents == ["UNSUBSCRIBED", "SUBSCRIBED"]

    lists.remove_profiles_from_list(list_id, {"data": [{"type": "profile", "id": made}]})
    assert rig.account.members(list_id) == [B]
    deletion = {"type": "data-privacy-deletion-job", "attributes": {"profile": {"data": profile(B)}}}
    client.Data_Privacy.request_profile_deletion({"data": deletion})
    assert len(profiles.get_profiles(filter=f'any(email,["{A}","{B}"])').data) == 2
    rig.now += 60
    assert [found.id for found in profiles.get_profiles().data] == [made]
    with pytest.raises(ApiException) as missing:
        lists.get_list("Nope")
    assert missing.value.status == 404


async def test_the_official_client_works_on_every_route(rig):
    await asyncio.to_thread(tour, rig)
    assert set(rig.account.calls()["routes"]) == set(ROUTES)


@pytest.mark.parametrize("name", ROUTES)
def test_quotas_and_scopes_are_those_of_the_openapi_file(name):
    documented, route = operation(*name.split()), ROUTES[name]
    limits = {"burst": f"{route.tier.per_second}/s", "steady": f"{route.tier.per_minute}/m"}
    assert documented["x-klaviyo-ratelimit"] == limits
    assert set(documented["x-klaviyo-scopes"]) == set(route.scopes)


@pytest.mark.parametrize(
    "request_",
    [
        ("GET", "/profiles", {"page[size]": "101"}),
        ("GET", "/profiles", {"filter": 'contains(email,"a")'}),
        ("GET", "/profiles", {"fields[profile]": "email,surname"}),
        ("POST", "/profile-import", {}, {"data": profile(A, surname="Lee")}),
        ("POST", SUBSCRIBE, {}, job(SUBSCRIBE, [consenting(A, "UNSUBSCRIBED")])),
        ("PUT", "/profiles"),
    ],
)
def test_the_check_of_requests_can_fail(request_):
    with pytest.raises(AssertionError):
        validate_request(*request_)


async def test_keys_scopes_and_revisions(rig):
    assert (await rig.http.get("/lists", headers={"Authorization": "Klaviyo-API-Key no"})).status_code == 401
    assert (await rig.http.get("/lists", headers={"revision": ""})).status_code == 400
    retired = {"revision": "2023-01-24"}
    assert (await rig.http.get("/lists", headers=retired)).status_code == 200
    retired["X-Klaviyo-Revision-Fall-Forward-Opt-Out"] = "1"
    assert (await rig.http.get("/lists", headers=retired)).status_code == 410
    rig.account.configure(scopes=["lists:write", "profiles:write"])
    status, _, detail = error(await rig.subscribe(A))
    assert status == 403 and detail.endswith("subscriptions:write")


async def test_each_route_has_a_window_of_a_second_and_one_of_a_minute(rig):
    rig.account.configure(unlimited=False)
    for left in range(14, -1, -1):
        assert (await rig.call("GET", "/accounts")).headers["RateLimit-Remaining"] == str(left)
        refused = await rig.call("GET", "/accounts")
        assert refused.status_code == 429 and "RateLimit-Remaining" not in refused.headers
        assert refused.headers["Retry-After"] == ("1" if left else "46")
        rig.now += 1
    assert (await rig.call("GET", "/lists")).status_code == 200
    rig.now += 45
    assert (await rig.call("GET", "/accounts")).status_code == 200


async def test_an_import_is_late_clears_nothing_and_drops_a_bad_phone(rig):
    rig.account.add_profile(A, {"first_name": "Ann", "properties": {"tier": "gold"}})
    rows = [profile(A, first_name=None, last_name="Lee", phone_number="555", properties={"tier": None})]
    await rig.call("POST", IMPORTS, job(IMPORTS, rows, rig.list_id))
    assert rig.account.profile(A)["last_name"] is None
    rig.now += 5
    stored = rig.account.profile(A)
    assert [stored[name] for name in ("first_name", "last_name", "phone_number")] == ["Ann", "Lee", None]
    assert stored["properties"] == {"tier": "gold"} and len(rig.account.flows()) == 1
    assert rig.marketing(A)["consent"] == "NEVER_SUBSCRIBED" and stored["mailable"]

    unset = {"meta": {"patch_properties": {"unset": "tier"}}}
    await rig.call("POST", "/profile-import", {"data": profile(A, first_name=None) | unset})
    assert (rig.account.profile(A)["first_name"], rig.account.profile(A)["properties"]) == (None, {})


async def test_one_bad_address_refuses_a_whole_import(rig):
    refused = await rig.call("POST", IMPORTS, job(IMPORTS, [profile(A), profile("b@example")]))
    assert error(refused)[:2] == (400, "/data/attributes/profiles/data/1/attributes/email")
    assert error(await rig.call("POST", IMPORTS, job(IMPORTS, [profile(A)], "Nope")))[:2] == (400, "/data")
    rig.now += 60
    assert rig.account.count_profiles() == 0


async def test_double_opt_in_mails_each_time_and_a_historical_import_never(rig):
    for _ in range(2):
        assert (await rig.subscribe(A, list_id=rig.list_id)).content == b""
    await rig.subscribe(B, at=rig.now - 1, list_id=rig.list_id)
    assert rig.account.count_profiles() == 0
    rig.now += 15
    assert [mail["email"] for mail in rig.account.confirmations()] == [A, A]
    assert rig.account.members(rig.list_id) == [B] and not rig.account.flows()
    rig.account.confirm(A)
    assert [flow["email"] for flow in rig.account.flows()] == [A]


async def test_subscribing_lifts_every_suppression_but_a_bounce(rig):
    rig.account.subscribe(A)
    for act in ("complain", "suppress", "bounce"):
        getattr(rig.account, act)(A)
    assert rig.marketing(A)["consent"] == "SUBSCRIBED" and len(rig.reasons(A)) == 3
    rig.now += 1
    await rig.subscribe(A, at=rig.now - 100)
    rig.now += 15
    assert rig.reasons(A) == ["HARD_BOUNCE"]


async def test_a_consent_date_on_the_wrong_side_refuses_the_whole_batch(rig):
    rig.account.subscribe(B)
    rig.now += 10
    status, pointer, detail = error(await rig.subscribe(A, B, at=rig.now - 1))
    assert status == 400 and "/data/1/" in pointer and "is after current subscription date" in detail
    updated = rig.account.profile(B)["updated"]
    await rig.unsubscribe(B)
    assert rig.reasons(B) == ["UNSUBSCRIBE"] and rig.account.profile(B)["updated"] == updated
    assert "is before current unsubscription date" in error(await rig.subscribe(A, B, at=rig.now - 1))[2]
    assert "in the past" in error(await rig.subscribe(A, at=rig.now + 1))[2]
    rig.now += 60
    assert rig.account.profile(A) is None


async def test_unsubscribing_from_a_list_is_global_for_those_not_on_it(rig):
    rig.account.subscribe(A, rig.list_id)
    rig.account.subscribe(B)
    await rig.unsubscribe(A, B, list_id=rig.list_id)
    assert (rig.reasons(A), rig.reasons(B)) == ([], ["UNSUBSCRIBE"])
    assert rig.marketing(A)["list_suppressions"][0]["list_id"] == rig.list_id


async def test_a_new_address_or_a_deletion_sheds_a_suppression(rig):
    made = rig.account.add_profile(A)
    rig.account.unsubscribe(A)
    await rig.call("PATCH", f"/profiles/{made}", {"data": profile(B) | {"id": made}})
    assert rig.account.profile(B)["mailable"] and rig.account.profile(A) is None
    rig.account.add_profile(A)
    assert rig.reasons(A) == ["UNSUBSCRIBE"]
    taken = await rig.call("PATCH", f"/profiles/{made}", {"data": profile(A) | {"id": made}})
    assert taken.status_code == 409
    rig.account.delete_profile(A)
    rig.account.add_profile(A)
    assert rig.account.profile(A)["mailable"]
