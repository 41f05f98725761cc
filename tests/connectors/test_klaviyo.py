"""Klaviyo, through the API and the engine. Every request is checked against Klaviyo's OpenAPI file."""

import pytest

from app.connectors.klaviyo.options import KlaviyoSettings
from app.services.intake import tasks
from tests.support.klaviyo_spec import validate_requests
from tests.support.openapi import FOLDER
from tests.support.scenes import succeeds
from tests.support.sheets import Sheet
from tests.support.stack import refused

KEY = "pk_sandbox"
ANN, BOB, NEW = "ann+1@example.com", "o'bob@example.com", "new@example.com"
MAPPING = ("email", "first_name", "city", "phone_number", "tier")
IMPORT, SUBSCRIBE = "POST /profile-bulk-import-jobs", "POST /profile-subscription-bulk-create-jobs"
UNSUBSCRIBE = "POST /profile-subscription-bulk-delete-jobs"
both_ways = pytest.mark.parametrize("size", [2, 55], ids=["singly", "imported"])


def crowd(size, name="person"):
    return [f"{name}{number}@example.com" for number in range(size)]


@pytest.fixture
def account(sandbox, settings):
    assert settings.of(KlaviyoSettings).klaviyo_url == sandbox.klaviyo_url
    account = sandbox.klaviyo.get(KEY)
    account.configure(unlimited=True, record_requests=True)
    account.list_id = account.create_list(double_opt_in=True)
    yield account
    assert not account.confirmations()
    if FOLDER:
        validate_requests(account)


@pytest.fixture
async def sheet(stack, account):
    connection = await stack.connect("klaviyo", secret={"api_key": KEY})
    return Sheet(stack, {"connection_id": connection["id"], "list_id": account.list_id}, MAPPING)


def mailable(account):
    return set(account.members(account.list_id, mailable_only=True))


def marketing(account, address):
    return account.profile(address)["subscriptions"]["email"]["marketing"]


def around(account, route, act):
    """`act` happens just before Klaviyo handles the next such call."""
    serve = account.faults.serve

    async def interfering(request, handle, line):
        if line.startswith(route):
            account.faults.serve = serve
            act()
        return await serve(request, handle, line)

    account.faults.serve = interfering


async def test_a_wrong_key_a_missing_scope_and_an_unknown_list_are_named(stack, account, sheet):
    async def connecting(key):
        body = {"kind": "klaviyo", "name": "Klaviyo", "secret": {"api_key": key}}
        return refused(await stack.api.post("/connections", json=body), 422)["detail"]

    assert "does not accept the credentials" in await connecting("pk_wrong")
    scopes = account.configure()["scopes"]
    for scope in set(scopes) - {"data-privacy:write"}:
        account.configure(scopes=set(scopes) - {scope})
        assert f"lacks the scope {scope}." in await connecting(KEY)
    account.configure(scopes=scopes)
    sheet.add(ANN)
    sheet.destination["list_id"] = "Nope"
    with pytest.raises(AssertionError, match=r"422 .* no list Nope"):
        await sheet.draft()
    assert not account.writes(api_only=True)


async def test_lists_preview_and_plan_write_nothing(stack, account, sheet):
    for number in range(11):
        account.create_list(f"List {number}")
    lists = (await stack.get(f"/connections/{sheet.destination['connection_id']}/lists"))["items"]
    assert len(lists) == 12 and lists[0]["id"] == account.list_id
    sheet.add(ANN, BOB)
    sync = await sheet.draft()
    assert "double_opt_in_skipped" in str(await stack.preview(sync))
    assert (await succeeds(stack, sync, "plan"))["plan"]["add"] == 2
    assert account.count_profiles() == 0


@both_ways
async def test_a_first_load_subscribes_quietly_and_a_rerun_writes_nothing(stack, account, sheet, size):
    account.subscribe(ANN)
    sheet.add(ANN, *crowd(size), first_name="Kim", city="Oslo", tier="gold")
    sheet.add(BOB, ok="")
    assert (await sheet.run())["counts"]["delivered"] == size + 1
    assert mailable(account) == {ANN, *crowd(size)} and account.profile(BOB) is None
    assert account.count_profiles(account.list_id, subscribed_only=True) == size + 1
    stored = account.profile(ANN)
    assert (stored["first_name"], stored["location"]["city"]) == ("Kim", "Oslo")
    assert stored["properties"] == {"tier": "gold"}
    assert (IMPORT in account.calls()["routes"]) == (size > 50) and not account.flows()

    writes = account.calls()["writes"]
    await sheet.run()
    assert (await sheet.run("sweep"))["audit"] == {
        "checked": size + 1, "missing": 0, "different": 0, "opted_out": 0, "foreign": 0,
    }  # fmt: skip
    assert account.calls()["writes"] == writes
    sheet.add(NEW)
    await sheet.run()
    assert [flow["email"] for flow in account.flows()] == [NEW]
    assert marketing(account, NEW)["consent"] == "SUBSCRIBED"


async def test_subscribers_are_listed_although_subscribing_them_again_does_not(account, sheet):
    account.configure(repeated_subscribe_lists=False)
    account.subscribe(ANN)
    sheet.add(ANN, BOB)
    await sheet.run()
    assert mailable(account) == {ANN, BOB}


@both_ways
async def test_only_what_the_sync_wrote_is_cleared_and_it_really_is(account, sheet, size):
    account.add_profile("person0@example.com", {"location": {"city": "Bergen"}, "properties": {"vip": True}})
    sheet.add(*crowd(size), first_name="Kim", tier="gold")
    await sheet.run()
    sheet.edit(*crowd(size), first_name="", tier="")
    await sheet.run()
    assert {profile["first_name"] for profile in account.profiles()} == {None}
    assert [profile["properties"] for profile in account.profiles()] == [{"vip": True}] + [{}] * (size - 1)
    assert account.profile("person0@example.com")["location"]["city"] == "Bergen"


@both_ways
async def test_an_address_that_klaviyo_refuses_sinks_nobody_else(account, sheet, size):
    sheet.add(*crowd(size // 2), "kim@example.c0m", *crowd(size // 2, "other"))
    counts = (await sheet.run(status="partial"))["counts"]
    assert (counts["delivered"], counts["rejected"]) == (size // 2 * 2, 1)
    assert len(mailable(account)) == size // 2 * 2


@both_ways
async def test_a_shared_phone_number_never_takes_over_another_profile(account, sheet, size):
    account.add_profile(BOB, {"phone_number": "+12025550100"})
    for number, address in enumerate(crowd(size)):
        sheet.add(address, phone_number=f"+120255501{number:02d}", first_name="Kim")
    await sheet.run()
    assert account.profile(BOB)["first_name"] is None and mailable(account) == set(crowd(size))
    assert account.profile("person0@example.com")["phone_number"] is None
    assert account.profile("person1@example.com")["phone_number"] == "+12025550101"
    assert "another profile" in str(await sheet.record("person0@example.com"))


@both_ways
@pytest.mark.parametrize("act", ["unsubscribe", "complain", "bounce", "suppress"])
async def test_a_suppression_that_is_not_ours_is_never_lifted(stack, account, sheet, act, size):
    account.add_profile(ANN)
    getattr(account, act)(ANN)
    await stack.advance(3600)
    sheet.add(*crowd(size), ANN, first_name="Kim")
    for word in ("yes", "no", "yes"):
        sheet.edit(ANN, ok=word)
        await sheet.run()
        assert not account.profile(ANN)["mailable"]
    assert (await sheet.record(ANN))["mailable"] is False


@pytest.mark.parametrize("lost", [None, "after", "before"], ids=["answered", "unanswered", "lost"])
@pytest.mark.parametrize("act", [None, "unsubscribe", "complain"])
async def test_our_unsubscribe_is_lifted_only_while_it_is_the_sole_one(stack, account, sheet, act, lost):
    sheet.add(ANN, BOB)
    await sheet.run()
    if lost:
        account.fault("drop", match=UNSUBSCRIBE, when=lost)
    sheet.edit(ANN, ok="no")
    await sheet.run()
    assert marketing(account, ANN)["consent"] == "UNSUBSCRIBED" and account.members(account.list_id) == [BOB]
    if act:
        await stack.advance(600 if lost == "after" else 2)
        getattr(account, act)(ANN)
    sheet.edit(ANN, ok="yes")
    await sheet.run()
    assert mailable(account) == ({BOB} if act else {ANN, BOB})


async def test_new_consent_lifts_their_unsubscribe_only_when_asked(stack, account, sheet):
    sheet.destination["resubscribe"] = "on_new_consent"
    sheet.add(ANN, BOB)
    await sheet.run()
    account.unsubscribe(ANN)
    for word, expected in (("", {BOB}), ("yes", {BOB}), ("no", {BOB}), ("yes", {ANN, BOB})):
        await stack.advance(60)
        sheet.edit(ANN, ok=word)
        await sheet.run()
        assert mailable(account) == expected


@pytest.mark.parametrize("lifting", [False, True])
async def test_an_opt_out_just_before_our_subscribe_stands(stack, account, sheet, clock, lifting):
    sheet.add(ANN, BOB)
    for word in ("yes", "no") if lifting else ():
        sheet.edit(ANN, ok=word)
        await sheet.run()
    await stack.advance(5)
    around(account, SUBSCRIBE, lambda: account.unsubscribe(ANN))
    sheet.edit(ANN, ok="yes")
    await sheet.run()
    assert mailable(account) == {BOB}


async def test_someone_who_left_the_list_is_not_put_back_and_their_no_still_blocks(account, sheet):
    sheet.add(ANN, BOB)
    await sheet.run()
    account.unsubscribe(ANN, account.list_id)
    sheet.edit(ANN, first_name="Ann")
    await sheet.run()
    assert account.members(account.list_id) == [BOB] and marketing(account, ANN)["list_suppressions"]
    audit = (await sheet.run("sweep"))["audit"]
    assert (audit["opted_out"], audit["missing"]) == (1, 0)
    sheet.edit(ANN, ok="no")
    await sheet.run()
    assert not account.profile(ANN)["mailable"]


@pytest.mark.parametrize("follows", ["address", "profile"])
async def test_a_new_address_keeps_the_profile_and_sheds_no_opt_out(account, sheet, follows):
    account.configure(consent_follows=follows)
    sheet.add(ANN, BOB)
    await sheet.run()
    kept = account.profile(ANN)["id"]
    account.unsubscribe(BOB)
    sheet.edit(ANN, email=NEW)
    sheet.edit(BOB, email="bob@example.com")
    await sheet.run()
    assert account.profile(NEW)["id"] == kept and marketing(account, NEW)["consent"] == "SUBSCRIBED"
    assert mailable(account) == {NEW} and not account.profile("bob@example.com")["mailable"]


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "slow_import", "seconds": 900, "times": None},
        {"kind": "cancelled_import", "rows": 3},
        {"kind": "dropped_rows", "emails": ["person1@example.com"], "times": None},
        {"kind": "slow_subscribe", "seconds": 200},
        {"kind": "dropped_consent", "match": SUBSCRIBE, "emails": ["person1@example.com"]},
        {"kind": "drop", "match": SUBSCRIBE, "when": "after"},
        {"kind": "late", "match": IMPORT},
        {"kind": "rate_limited", "match": SUBSCRIBE, "seconds": 3},
        {"kind": "rate_limited", "match": "GET /profiles", "after": 1, "seconds": 45},
    ],
    ids=lambda fault: f"{fault['kind']} {fault.get('match', '')}".strip(),
)
async def test_a_load_is_whole_after_a_fault(account, sheet, fault):
    account.fault(**fault)
    sheet.add(*crowd(105), first_name="Kim")
    await sheet.run()
    assert account.count_profiles(account.list_id, subscribed_only=True) == 105 and not account.flows()
    assert {profile["first_name"] for profile in account.profiles()} == {"Kim"}


@pytest.mark.parametrize("trouble", ["lost", "slow", "no list"])
async def test_a_no_counts_only_once_it_shows(stack, account, sheet, trouble):
    sheet.add(ANN, BOB)
    await sheet.run()
    if trouble == "lost":
        account.fault("dropped_consent", match=UNSUBSCRIBE)
    elif trouble == "slow":
        account.configure(unsubscribe_seconds=20)
    else:
        account.delete_list(account.list_id)
    sheet.edit(ANN, ok="no")
    await sheet.run()
    assert not account.profile(ANN)["mailable"]


async def test_a_sweep_reports_what_staff_and_people_did(stack, account, sheet):
    people = crowd(5)
    sheet.add(*people, first_name="Kim")
    await sheet.run()
    account.delete_profile(people[0])
    account.remove_from_list(people[1], account.list_id)
    account.add_profile(people[2], {"first_name": "Other"})
    account.unsubscribe(people[3])
    account.add_profile(NEW, list_ids=[account.list_id])
    audit = (await sheet.run("sweep"))["audit"]
    assert audit == {"checked": 6, "missing": 2, "different": 1, "opted_out": 1, "foreign": 1}
    account.delete_profile(people[3])
    sheet.edit(people[3], first_name="Lee")
    await sheet.run()
    assert account.profile(people[3]) is None


async def test_calls_keep_within_the_quotas_and_share_them(stack, account, sheet):
    sheet.add(*crowd(45), first_name="Kim")
    await sheet.save()
    account.configure(unlimited=False)
    await sheet.run()
    assert account.calls()["throttled"] == 0
    account.exhaust("GET /profiles", 50)
    sheet.edit(*crowd(45), first_name="Lee")
    await sheet.run()
    assert account.calls()["throttled"] == 1


async def test_a_retired_revision_stops_the_run(stack, account, sheet):
    sheet.add(ANN)
    await sheet.save()
    account.configure(oldest_revision="2029-01-15")
    assert "retired revision" in str((await stack.run(sheet.sync))["error"])


async def test_an_erased_person_leaves_the_list(stack, account, sheet):
    sheet.add(ANN, BOB)
    await sheet.run()
    await stack.post("/erasures", email=ANN)
    await tasks.run_due(stack.rt)
    assert account.members(account.list_id) == [BOB]


async def test_a_shops_customers_need_no_mapping_and_their_sms_consent_is_left_alone(stack, account, sheet):
    for number, address in enumerate((ANN, BOB, NEW)):
        phone = f"+1202555010{number}"
        stack.shop.add_customer(email=address, first_name="Kim", sms_state="UNSUBSCRIBED", phone=phone)
    await stack.advance(2)
    sync = await stack.published(destination=sheet.destination)
    await succeeds(stack, sync, "test", limit=1)
    await succeeds(stack, sync, limit=1)
    await succeeds(stack, sync)
    assert mailable(account) == {ANN, BOB, NEW} and account.profile(ANN)["first_name"] == "Kim"
    assert not account.flows()
    writes = account.calls()["writes"]
    await succeeds(stack, sync, "sweep")
    assert account.calls()["writes"] == writes
