"""What a sync would do and what it knows, as the API shows it."""

import csv
import io

from tests.support.scenes import add_people, from_csv, listed, mailable, short, succeeds, upload
from tests.support.shops import settled, to_receiver
from tests.support.stack import ok, refused
from tests.support.watching import DAY, Watching

CSV = {"Accept": "text/csv"}


def rows(count, ok="yes"):
    return "id,email,ok\n" + "".join(f"{n},person{n}@example.com,{ok}\n" for n in range(count))


async def file_sync(stack, count, **parts):
    source = await from_csv(stack, rows(count))
    sync = await stack.published(source=source, consent="ok == 'yes'", mapping={"email": "email"}, **parts)
    await succeeds(stack, sync)
    return sync, source


async def ids(stack, sync, **filters):
    return sorted(each["id"] for each in await stack.every(f"/syncs/{sync['id']}/records", **filters))


async def look_up(stack, sync, email):
    return await stack.post(f"/syncs/{sync['id']}/records/lookup", email=email)


async def test_a_draft_is_planned_and_an_edit_does_not_end_the_plan(stack):
    people = add_people(stack.shop, "person", 3)
    sync = await stack.create_sync(mapping={"email": "email", "NEW_FIELD": "first_name"})
    run = await stack.start(sync, "plan")
    assert (run["version"], run["plan"]) == (0, None)
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": sync["rule"] | {"filter": "false"}}))
    plan = (await stack.finish(run))["plan"]
    assert (plan["add"], sorted(plan["examples"]["add"])) == (3, sorted(map(short, people.values())))
    assert stack.brevo.writes(api_only=True) == [] and "NEW_FIELD" not in stack.brevo.attributes()
    assert (await Watching(stack).health(sync))["status"] == "draft"
    [seen] = ok(await stack.operator.get("/v1/admin/runs"))["items"]
    assert seen["plan"] == plan | {"examples": {}}


async def test_a_rule_is_planned_without_being_saved(stack):
    sync, _ = await file_sync(stack, 4)
    rule = sync["rule"] | {"filter": "id > 0"}
    before = await stack.sync(sync)
    assert (await stack.run(sync, "plan", rule=rule))["plan"]["examples"]["remove"] == ["0"]
    assert await stack.sync(sync) == before
    refused(await stack.api.post(f"/syncs/{sync['id']}/runs", json={"rule": rule}), 422)
    refused(await stack.api.post(f"/syncs/{sync['id']}/runs", json={"kind": "plan", "limit": 1}), 422)


async def test_an_erased_address_is_no_example(stack):
    source = await from_csv(stack, rows(2), key="email")
    sync = await stack.create_sync(source=source, consent="ok == 'yes'", mapping={"email": "email"})
    run = await stack.run(sync, "plan")
    await stack.post("/erasures", email="person0@example.com")
    assert "person0" not in str(await stack.get(f"/runs/{run['id']}"))


async def test_a_hold_names_its_records_and_a_cancel_leaves_them_owed(stack):
    sync, source = await file_sync(stack, 30)
    watch = Watching(stack)
    await upload(stack, source, rows(10))
    held = await stack.run(sync)
    gone = sorted(map(str, range(10, 30)))
    assert held["hold"]["would_remove"] == 20 and set(held["hold"]["examples"]["remove"]) < set(gone)
    assert await ids(stack, sync, waiting=True, limit=7) == gone
    assert (await stack.run(sync, "plan"))["plan"]["remove"] == 20
    assert (await stack.sync(sync))["current_run"]["id"] == held["id"]

    await stack.post(f"/runs/{held['id']}/cancel")
    health = await watch.health(sync)
    assert (health["status"], len(listed(stack))) == ("warning", 30) and "not made" in health["summary"]
    await upload(stack, source, rows(30))
    await succeeds(stack, sync)
    assert (await watch.health(sync))["status"] == "healthy"


async def test_a_mass_withdrawal_alerts_until_it_is_undone_or_a_day_old(stack):
    sync, source = await file_sync(stack, 20)
    watch = Watching(stack)
    await upload(stack, source, rows(20, "no"))
    run = await succeeds(stack, sync)
    assert [(each["kind"], each["run_id"]) for each in await watch.alerts()] == [
        ("mass_withdrawal", run["id"])
    ]

    await upload(stack, source, rows(20))
    held = await stack.run(sync)
    assert await watch.kinds() == ["mass_withdrawal", "run_held"]
    await stack.finish(await stack.post(f"/runs/{held['id']}/approve"))
    assert (len(mailable(stack)), (await watch.health(sync))["status"]) == (20, "healthy")

    await stack.advance(7200)
    await upload(stack, source, rows(20, "no"))
    await succeeds(stack, sync)
    assert await watch.kinds() == ["mass_withdrawal"]
    await stack.advance(DAY)
    await watch.check("silence")
    assert await watch.kinds() == []


async def test_drift_is_listed_explained_and_repaired_on_request(stack):
    people = add_people(stack.shop, "person", 8, first_name="Ann")
    emails, watch = list(people), Watching(stack)
    sync = await stack.published()
    await succeeds(stack, sync)
    await stack.advance(3600)
    stack.brevo.delete_contact(emails[0])
    stack.brevo.unlist_contact(emails[1], stack.list_id)
    stack.brevo.edit_contact(emails[2], {"FIRSTNAME": "Other"})
    stack.brevo.unsubscribe(emails[3])
    audit = (await succeeds(stack, sync, "sweep"))["audit"]
    assert (audit["missing"], audit["different"], audit["opted_out"]) == (2, 1, 1)
    assert await ids(stack, sync, drifted=True) == sorted(short(people[email]) for email in emails[:3])
    assert await ids(stack, sync, opted_out=True) == [short(people[emails[3]])]
    assert len(await ids(stack, sync, drifted=False, opted_out=False)) == 4
    found = [await look_up(stack, sync, email) for email in [*emails[:5], "stranger@example.com"]]
    assert [each["mailable"] for each in found] == [False, False, True, False, True, False]
    assert "did not find it" in found[0]["explanation"] and "opted out there" in found[3]["explanation"]
    assert (await watch.kinds(), (await watch.health(sync))["status"]) == ([], "warning")

    for email in emails[4:6]:
        stack.brevo.edit_contact(email, {"FIRSTNAME": "Other"})
    await succeeds(stack, sync, "sweep")
    assert await watch.kinds() == ["destination_drift"]
    assert await stack.post(f"/syncs/{sync['id']}/records/resend", drifted=True) == {"marked": 5}
    await settled(stack)
    assert mailable(stack) == set(emails) - {emails[3]}
    assert (await watch.health(sync))["status"] == "healthy"


async def test_the_whole_list_downloads_and_no_cell_is_a_formula(stack, monkeypatch):
    hostile = ["=1+1", "+49", "-1e", "@SUM(A1)", 'a;=cmd|"x"', "＝A1"]
    plain = ["a,b", 'say "hi"', "a-b=c", *map(str, range(2100))]
    text = io.StringIO()
    csv.writer(text).writerows([["id", "name"], *([key, "x"] for key in hostile + plain)])
    sync, _ = await to_receiver(
        stack, source=await from_csv(stack, text.getvalue()), mapping={"name": "name"}
    )
    await succeeds(stack, sync)

    path = f"/syncs/{sync['id']}/records"
    response = await stack.api.get(path, headers=CSV)
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    listed_ids = [row["id"] for row in csv.DictReader(io.StringIO(response.text))]
    safe = ["'=1+1", "'+49", "'-1e", "'@SUM(A1)", 'a;\'=cmd|"x"', "'＝A1"]
    assert sorted(listed_ids) == sorted(safe + plain)
    assert len((await stack.api.get(path, params={"state": "rejected"}, headers=CSV)).text.splitlines()) == 1
    refused(await (await stack.new_workspace()).api.get(path, headers=CSV), 404)
    assert (await stack.post(f"{path}/lookup", id="1"))["mailable"] is None


async def test_a_persons_consent_history_is_read_back_in_order_and_only_by_their_workspace(stack):
    sync, source = await file_sync(stack, 1)
    for answer in ("no", "yes"):
        await upload(stack, source, rows(1, answer))
        last = await succeeds(stack, sync)
    items = (await stack.post("/consents/history", email="Person0@example.com"))["items"]
    events = [each["event"] for each in items if each["event"] in ("blocked", "unblocked")]
    assert events == ["blocked", "unblocked"] and items[0]["event"] in ("created", "listed")
    assert (items[-1]["sync_id"], items[-1]["run_id"], items[-1]["version"]) == (sync["id"], last["id"], 1)
    other = await stack.new_workspace()
    assert (await other.post("/consents/history", email="person0@example.com"))["items"] == []


async def test_a_rule_that_counts_days_sweeps_at_each_midnight(stack):
    await stack.advance(DAY - stack.rt.clock.time() % DAY + 3600 * 20)
    stack.shop.add_customer(email="new@example.com")
    sync = await stack.published(filter="created_at > days_ago(1)")
    await succeeds(stack, sync)
    for expected in ({"new@example.com"}, set()):
        assert (await stack.sync(sync))["next_sweep_at"][11:19] == "00:00:00"
        await stack.advance(DAY - stack.rt.clock.time() % DAY + 1)
        await settled(stack)
        assert listed(stack) == expected
