"""A real Ghost, through the API and the engine. Readers opt out by their own unsubscribe link."""

import asyncio
import time

import pytest

from app.services.intake import tasks
from tests.support.clock import JumpingClock
from tests.support.ghost import ghost_server as ghost_server
from tests.support.ghost import site as site
from tests.support.scenes import succeeds
from tests.support.sheets import Sheet
from tests.support.stack import refused

MAPPING = ("email", "name", "note", "labels")


@pytest.fixture
def clock():
    """Ghost keeps real time."""
    return JumpingClock()


async def new_sheet(stack, site, newsletter_id):
    connection = await stack.connect("ghost", **site.connection())
    return Sheet(stack, {"connection_id": connection["id"], "newsletter_id": newsletter_id}, MAPPING)


@pytest.fixture
async def sheet(stack, site):
    return await new_sheet(stack, site, site.newsletter_id)


@pytest.fixture
def pair(site, sheet):
    addresses = site.address("ann+1"), site.address("o'bob")
    sheet.add(*addresses)
    return addresses


async def say(sheet, address, *words):
    for word in words:
        sheet.edit(address, ok=word)
        await sheet.run()


async def test_a_wrong_key_url_newsletter_or_field_is_named(stack, site, sheet, pair):
    async def connecting(url=site.url, key=site.server.admin_api_key):
        body = {"kind": "ghost", "name": "Ghost", "config": {"url": url}, "secret": {"admin_api_key": key}}
        return str(refused(await stack.api.post("/connections", json=body), 422))

    key_id, secret = site.server.admin_api_key.split(":")
    assert "UNKNOWN_ADMIN_API_KEY" in await connecting(key=f"{'0' * 24}:{secret}")
    assert "INVALID_JWT" in await connecting(key=f"{key_id}:{'0' * 64}")
    assert "Content API key" in await connecting(key=key_id)
    assert "No Ghost 6 site" in await connecting(url=stack.sandbox.url)
    sheet.mapping = ("email", "tier")
    assert "Ghost would drop tier" in str(await stack.preview(await sheet.draft()))
    sheet.destination["newsletter_id"] = "0" * 24
    with pytest.raises(AssertionError, match=r"422 .* no newsletter 0{24}"):
        await sheet.draft()
    assert not site.writes()


async def test_catalogs_and_a_plan_write_nothing_whatever_our_clock_says(stack, site, sheet, pair):
    await stack.advance(86400)
    listed = await stack.get(f"/connections/{sheet.destination['connection_id']}/newsletters")
    assert site.newsletter_id in [item["id"] for item in listed["items"]]
    assert (await succeeds(stack, await sheet.draft(), "plan"))["plan"]["add"] == 2
    assert not site.writes()


async def test_a_first_load_mails_nobody_and_a_rerun_writes_nothing(site, sheet):
    people = [site.address(f"reader{number}") for number in range(27)]
    sheet.add(*people, name='=Kim, "Lee"', note="Two\nlines", labels="vip, Gold")
    sheet.add(site.address("unsure"), ok="")
    sheet.add(site.address("long"), name="x" * 192)
    counts = (await sheet.run(status="partial"))["counts"]
    assert (counts["delivered"], counts["rejected"]) == (27, 1)
    assert site.mailable() == set(site.members()) == set(people)
    member = site.members()[people[0]]
    assert (member["name"], member["note"], len(member["newsletters"])) == ('=Kim, "Lee"', "Two\nlines", 1)
    assert site.labels(people[0]) == {"vip", "Gold"}

    site.calls.clear()
    del sheet.rows[site.address("long")]
    await sheet.run()
    audit = (await sheet.run("sweep"))["audit"]
    assert audit == {"checked": 27, "missing": 0, "different": 0, "opted_out": 0, "foreign": 0}
    assert not site.writes()
    # A later signup is announced, which also shows that the load's mails would have come by now.
    sheet.add(site.address("later"))
    await sheet.run()
    deadline = time.monotonic() + 30
    while not site.mails() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    assert [site.address("later") in mail for mail in site.mails()] == [True], site.writes()


async def test_what_staff_and_the_reader_chose_is_kept(site, sheet, pair):
    ann, other = pair[0], site.create_newsletter()
    site.add_member(ann.capitalize(), [other], labels=["Staff pick"], note="Met at the fair")
    sheet.edit(ann, name="Ann", labels="vip, gold")
    await sheet.run()
    shown = ann.capitalize()
    assert site.mailable(other) == {shown} and shown in site.mailable()
    assert site.labels(shown) >= {"Staff pick", "vip"}
    sheet.edit(ann, name="", labels="vip")
    await sheet.run()
    member = site.members()[shown]
    assert (member["name"], member["note"]) == (None, "Met at the fair")
    assert site.labels(shown) == {"Staff pick", "vip"}
    await say(sheet, ann, "no")
    assert site.mailable(other) == {shown} and site.mailable() == {pair[1]}


@pytest.mark.parametrize("lost", [False, True], ids=["answered", "unanswered"])
@pytest.mark.parametrize("word", ["no", ""])
async def test_our_own_removal_is_undone_by_a_yes(site, sheet, pair, word, lost):
    await sheet.run()
    if lost:
        site.intercept("PUT", answer=502)
    await say(sheet, pair[0], word)
    assert site.mailable() == {pair[1]} and pair[0] in site.members()
    await say(sheet, pair[0], "yes")
    assert site.mailable() == set(pair)


@pytest.mark.parametrize("who", ["reader", "integration", "bulk", "bounce"])
async def test_a_removal_that_is_not_ours_is_never_undone(site, sheet, pair, who):
    ann, bob = pair
    await sheet.run()
    bulk = {"bulk": {"action": "unsubscribe"}}
    {
        "reader": lambda: site.unsubscribe(ann),
        "integration": lambda: site.edit_member(ann, newsletters=[]),
        "bulk": lambda: site.admin("PUT", "/members/bulk/", bulk, filter=f"email:'{ann}'"),
        "bounce": lambda: site.bounce(ann),
    }[who]()
    sheet.edit(ann, name="Ann")
    await say(sheet, ann, "yes", "no", "yes")
    assert site.mailable() == {bob} and site.members()[ann]["name"] == "Ann"
    assert (await sheet.record(ann))["mailable"] is False
    assert (await sheet.run("sweep"))["audit"]["opted_out"] == 1
    site.delete_member(ann)
    sheet.edit(ann, name="Anna")
    await sheet.run()
    assert set(site.members()) == {bob}


async def test_a_member_who_was_made_unsubscribed_stays_so(site, sheet, pair):
    site.add_member(pair[0])
    await sheet.run()
    assert site.mailable() == {pair[1]}


async def test_an_opt_out_after_our_removal_makes_it_theirs(site, sheet, pair):
    await say(sheet, pair[0], "yes", "no")
    site.choose(pair[0], [site.newsletter_id])
    site.unsubscribe(pair[0])
    await say(sheet, pair[0], "yes")
    assert site.mailable() == {pair[1]}


async def test_new_consent_lifts_an_opt_out_when_asked(site, sheet, pair):
    sheet.destination["resubscribe"] = "on_new_consent"
    await sheet.run()
    site.unsubscribe(pair[0])
    await say(sheet, pair[0], "no", "yes")
    assert site.mailable() == set(pair)


@pytest.mark.parametrize("answer", ["given", "lost", "outage", "late"])
async def test_an_opt_out_that_our_write_overwrote_is_restored(stack, site, sheet, pair, answer):
    ann, other = pair[0], site.create_newsletter()
    await sheet.run()
    site.choose(ann, [site.newsletter_id, other])
    sheet.edit(ann, ok="no")
    await sheet.save()
    if answer == "late":
        site.intercept("PUT", answer=504, forward=False)
        await sheet.run()
        site.unsubscribe(ann, other)
        site.late()
        assert site.mailable(other) == {ann}
        await sheet.run("sweep")
    else:
        site.intercept(
            "PUT",
            before=lambda: site.unsubscribe(ann, other),
            after=lambda: setattr(site, "failing", 503 if answer == "outage" else None),
            answer=502 if answer == "lost" else None,
        )
        run = await stack.start(sheet.sync)
        await stack.drain()
        assert bool(site.mailable(other)) == (answer == "outage")
        site.failing = None
        assert (await stack.finish(run))["status"] == "succeeded"
    assert site.mailable(other) == set() and site.mailable() == {pair[1]}


@pytest.mark.parametrize(("before", "after"), [("", "yes"), ("yes", "no")])
async def test_what_a_late_write_undid_for_another_sync_is_restored(stack, site, sheet, pair, before, after):
    ann, other = pair[0], site.create_newsletter()
    second = Sheet(stack, sheet.destination | {"newsletter_id": other}, ("email",))
    second.add(ann)
    await sheet.run()
    await say(second, ann, before)
    site.intercept("PUT", answer=504, forward=False)
    await say(sheet, ann, "no")
    await say(second, ann, after)
    site.late()
    assert bool(site.mailable(other)) == (before == "yes")
    await second.run("sweep")
    assert bool(site.mailable(other)) == (after == "yes") and site.mailable() == {pair[1]}


async def test_a_member_made_only_to_be_kept_off_can_get_another_newsletter(stack, site, sheet):
    ann, other = site.address("ann"), site.create_newsletter()
    second = Sheet(stack, sheet.destination | {"newsletter_id": other}, ("email",))
    sheet.add(ann)
    await sheet.run()
    site.delete_member(ann)
    await say(sheet, ann, "no")
    assert ann in site.members()
    second.add(ann)
    await second.run()
    assert site.mailable(other) == {ann} and site.mailable() == set()
    await say(sheet, ann, "yes")
    assert site.mailable() == {ann} and site.labels(ann) == set()


async def test_two_connections_to_a_site_take_turns(stack, site, sheet):
    sheets = [sheet, await new_sheet(stack, site, other := site.create_newsletter())]
    people = {site.address(f"p{number}") for number in range(6)}
    for address in people:
        site.add_member(address, [other, site.newsletter_id])
    for each in sheets:
        each.add(*people)
        await each.run()
        for address in people:
            each.edit(address, ok="no")
        await each.save()
    runs = [await stack.start(each.sync) for each in sheets]
    for run in runs:
        assert (await stack.finish(run))["status"] == "succeeded"
    assert site.mailable() == site.mailable(other) == set()


async def test_an_opt_out_of_our_newsletter_during_our_subscribe_stands(site, sheet, pair):
    ann, other = pair[0], site.create_newsletter()
    await say(sheet, ann, "yes", "no")

    def comes_and_goes():
        site.choose(ann, [site.newsletter_id, other])
        site.unsubscribe(ann)

    site.intercept("PUT", before=comes_and_goes)
    await say(sheet, ann, "yes", "no", "yes")
    assert site.mailable() == {pair[1]} and site.mailable(other) == {ann}


async def test_an_import_loses_nobody_to_a_lost_answer_or_a_signup(site, sheet, pair):
    other = site.create_newsletter()
    site.intercept("POST /members/upload", before=lambda: site.add_member(pair[0], [other]), answer=502)
    await sheet.run()
    assert site.mailable() == set(pair) and site.mailable(other) == {pair[0]}
    assert site.labels(pair[0]) == set()


async def test_a_new_address_keeps_the_member_and_sheds_no_opt_out(site, sheet, pair):
    await sheet.run()
    kept = site.members()[pair[0]]["id"]
    site.unsubscribe(pair[1])
    sheet.edit(pair[0], email=site.address("anna"))
    sheet.edit(pair[1], email=site.address("robert"))
    await sheet.run()
    assert site.members()[site.address("anna")]["id"] == kept and site.mailable() == {site.address("anna")}


async def test_an_address_that_differs_in_accents_is_another_person(site, sheet, pair):
    theirs, other = site.address("josé"), site.create_newsletter()
    site.add_member(theirs, [other], name="José")
    sheet.add(site.address("jose"), name="Jose")
    assert (await sheet.run(status="partial"))["counts"]["rejected"] == 1
    assert site.mailable() == set(pair) and site.mailable(other) == {theirs}
    assert site.members()[theirs]["name"] == "José"


async def test_an_opt_out_covers_one_newsletter(stack, site, sheet, pair):
    await sheet.run()
    site.unsubscribe(pair[0])
    await say(sheet, pair[1], "no")
    second = await new_sheet(stack, site, site.create_newsletter())
    second.add(*pair)
    await second.run()
    assert site.mailable(second.destination["newsletter_id"]) == set(pair) and not site.mailable()


async def test_a_no_waits_while_the_newsletter_is_archived(stack, site, sheet, pair):
    await sheet.run()
    site.set_status("archived")
    sheet.edit(pair[0], ok="no")
    await sheet.save()
    assert "archived" in str((await stack.run(sheet.sync))["error"])
    site.set_status("active")
    await sheet.run()
    assert site.mailable() == {pair[1]}


async def test_an_erased_person_loses_the_newsletter_and_is_not_deleted(stack, site, sheet, pair):
    await sheet.run()
    await stack.post("/erasures", email=pair[0])
    await tasks.run_due(stack.rt)
    assert site.mailable() == {pair[1]} and set(site.members()) == set(pair)


async def test_a_shops_customers_need_no_mapping(stack, site, sheet):
    stack.shop.add_customer(email=site.address("kim"), first_name="Kim", last_name="Lee")
    await stack.advance(2)
    await succeeds(stack, await stack.published(destination=sheet.destination))
    assert (
        site.mailable() == {site.address("kim")} and site.members()[site.address("kim")]["name"] == "Kim Lee"
    )
