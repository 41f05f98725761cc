"""A mass change is counted before it begins, a plan says what a run will do, and a sweep audits the list."""

import itertools
import random
from contextlib import aclosing

import pytest

from app.contract import Fault, Wait
from app.engine.run import read, runner
from app.engine.run.guard import Guard
from app.engine.stop_reasons import Hold
from tests.support.scenes import (
    EVERY,
    add_people,
    approved,
    blocked,
    from_csv,
    listed,
    mailable,
    republish,
    succeeds,
    upload,
    written,
)
from tests.support.shops import settled, to_receiver

ACTIONS = ("add", "change", "remove", "block", "unblock", "rename")


def file(numbers, out=()):
    return "id,first_name\n" + "".join(f"{n},{'out' if n in out else 'in'}\n" for n in numbers)


async def loaded(stack, count):
    source = await from_csv(stack, file(range(count)))
    sync, endpoint = await to_receiver(stack, source=source, filter="first_name == 'in'")
    await succeeds(stack, sync)
    return source, sync, endpoint


async def health(stack, sync):
    return (await stack.get(f"/syncs/{sync['id']}/health"))["status"]


async def test_none_goes_before_the_hold_nor_after_it_is_cancelled(stack):
    source, sync, endpoint = await loaded(stack, 4000)
    await upload(stack, source, file(range(4001), out=range(1000)))
    for _ in range(2):
        run = await stack.run(sync)
        assert (run["status"], run["hold"]["would_remove"], len(endpoint.state())) == ("held", 1000, 4001)
        await stack.post(f"/runs/{run['id']}/cancel")
        assert await health(stack, sync) != "healthy"
    await upload(stack, source, file(range(4001)))
    await succeeds(stack, sync)
    assert (len(endpoint.state()), await health(stack, sync)) == (4001, "healthy")


@pytest.mark.parametrize("met_by", ["an edit at the source", "a resend"])
async def test_a_run_that_meets_a_few_of_a_cancelled_holds_records_removes_none(stack, met_by):
    long_ago = stack.rt.clock.time() - 7 * 86_400
    people = add_people(stack.shop, "p", 30, first_name="In", updated_at=long_ago)
    sync = await stack.published(filter="first_name == 'In'")
    await succeeds(stack, sync)
    unrelated, *leaving = people.values()
    for customer in leaving:
        stack.shop.update_customer(customer, touch=False, first_name="Out")
    await stack.post(f"/runs/{(await stack.run(sync, 'sweep'))['id']}/cancel")

    await stack.advance(600)
    if met_by == "a resend":
        await stack.post(f"/syncs/{sync['id']}/records/resend", ids=leaving[:5])
        await settled(stack)
    else:
        for customer in leaving[:5]:
            stack.shop.update_customer(customer, note="Edited")
    stack.shop.update_customer(unrelated, first_name="Out")
    await succeeds(stack, sync)
    assert listed(stack) == people.keys() - {"p0@example.com"}

    sweep = await stack.run(sync, "sweep")
    assert sweep["hold"]["would_remove"] == 29
    await approved(stack, sweep)
    assert listed(stack) == set()


async def cancelled_hold(stack, *, deleted=False):
    """A sync of 31 people, 30 of whom a sweep would have removed. No other run meets them."""
    long_ago = stack.rt.clock.time() - 7 * 86_400
    people = add_people(stack.shop, "p", 30, first_name="In", updated_at=long_ago)
    stack.shop.add_customer(first_name="In")
    sync = await stack.published(filter="first_name == 'In'")
    await succeeds(stack, sync)
    for customer in people.values():
        if deleted:
            stack.shop.delete_customer(customer)
        else:
            stack.shop.update_customer(customer, touch=False, first_name="Out")
    await stack.post(f"/runs/{(await stack.run(sync, 'sweep'))['id']}/cancel")
    return sync


async def sweep_that_stops(stack, sync, monkeypatch, step, stop):
    def raising(*_):
        raise stop

    with monkeypatch.context() as stopping:
        stopping.setattr(*step, raising)
        return await stack.run(sync, "sweep")


async def test_a_test_run_removes_no_part_of_a_hold_that_a_failed_sweep_began_to_count(stack, monkeypatch):
    sync, fault = await cancelled_hold(stack), Fault("source_unreadable", "It failed.")
    assert (await sweep_that_stops(stack, sync, monkeypatch, (Guard, "count"), fault))["status"] == "failed"
    await stack.run(sync, "test")
    assert len(listed(stack)) == 31


async def test_cancelling_a_sweep_that_is_held_before_its_count_lets_other_runs_go_on(stack, monkeypatch):
    sync, cap = await cancelled_hold(stack, deleted=True), Hold("spend_cap", "At the cap.", max_calls=1)
    sweep = await sweep_that_stops(stack, sync, monkeypatch, (read, "fetch"), cap)
    assert sweep["hold"]["max_calls"] == 1
    await stack.post(f"/runs/{sweep['id']}/cancel")
    await succeeds(stack, sync)
    assert len(listed(stack)) == 31


async def test_a_sweep_that_often_waits_gets_to_count_a_cancelled_holds_deletions(stack, monkeypatch):
    sync = await cancelled_hold(stack, deleted=True)
    real, calls = read.fetch, itertools.count(1)

    def fetch(ctx, keys):
        if next(calls) % 3 == 0:
            raise Wait(120, "Rate limit.")
        return real(ctx, keys)

    monkeypatch.setattr(runner, "_FETCH", 10)
    monkeypatch.setattr(read, "fetch", fetch)
    assert (await stack.run(sync, "sweep"))["hold"]["would_remove"] == 30


@pytest.mark.parametrize(
    ("stop", "status"),
    [(Fault("source_unreadable", "The source failed."), "failed"), (Wait(600, "Rate limit."), "waiting")],
)
async def test_a_sweep_that_stops_midway_leaves_no_part_of_a_cancelled_hold_to_the_next_run(
    stack, monkeypatch, stop, status
):
    sync = await cancelled_hold(stack)
    real = read.pages

    async def ten_records(ctx, position, unchanged):
        async with aclosing(real(ctx, position, unchanged)) as pages:
            records, _ = await anext(pages)
        yield records[:10], position
        raise stop

    with monkeypatch.context() as stopping:
        stopping.setattr(read, "pages", ten_records)
        sweep = await stack.start(sync, "sweep")
        await stack.drain()
    assert (await stack.get(f"/runs/{sweep['id']}"))["status"] == status
    await succeeds(stack, sync)
    assert len(listed(stack)) == 31


@pytest.mark.parametrize("stream", ["customers", "orders"])
@pytest.mark.parametrize("again", [{"kind": "sweep"}, {"kind": "manual", "from_start": True}])
async def test_any_run_that_reads_everything_counts_a_cancelled_hold_again(stack, stream, again):
    sync, endpoint = await to_receiver(stack, stream=stream, mapping={"email": "email"})
    await stack.advance(5)
    for n in range(30):
        (stack.shop.add_order if stream == "orders" else stack.shop.add_customer)(email=f"p{n}@example.com")
    await succeeds(stack, sync)
    await republish(stack, sync, filter="email == 'p0@example.com'")
    await settled(stack)
    [held] = await stack.runs(sync, status="held")
    await stack.post(f"/runs/{held['id']}/cancel")

    run = await stack.run(sync, **again)
    assert (run["status"], run["hold"]["would_remove"], len(endpoint.state())) == ("held", 29, 30)
    await approved(stack, run)
    assert len(endpoint.state()) == 1


async def test_a_hold_counts_past_any_batch(stack):
    source, sync, endpoint = await loaded(stack, 30_000)
    await upload(stack, source, file(range(30_000), out=range(30_000)))
    assert ((await stack.run(sync))["hold"]["would_remove"], len(endpoint.state())) == (30_000, 30_000)


@pytest.mark.parametrize(
    ("before", "after", "status"), [(90, 1, "held"), (10, 0, "succeeded"), (90, 45, "succeeded")]
)
async def test_a_small_table_is_guarded_by_half(stack, before, after, status):
    source, sync, _ = await loaded(stack, before)
    await upload(
        stack, source, file(range(before), out=range(after, before)) if not after else file(range(after))
    )
    assert (await stack.run(sync))["status"] == status


async def test_an_approval_covers_only_those_who_were_counted(stack):
    source, sync, endpoint = await loaded(stack, 600)
    await upload(stack, source, file(range(200, 600)))
    run = await stack.run(sync)
    await upload(stack, source, file([*range(50), *range(590, 600)]))
    assert (await approved(stack, run))["counts"]["removed"] == 150
    assert ((await stack.run(sync))["hold"]["would_remove"], len(endpoint.state())) == (390, 450)


async def test_a_change_that_trickles_in_is_held_once_it_adds_up(stack):
    source, sync, endpoint = await loaded(stack, 400)
    statuses = []
    for gone in (40, 80, 120):
        await upload(stack, source, file(range(gone, 400)))
        statuses.append((await stack.run(sync))["status"])
        await stack.advance(600)
    assert (statuses, len(endpoint.state())) == (["succeeded", "succeeded", "held"], 320)


@pytest.mark.parametrize(("leaving", "status"), [(40, "held"), (5, "succeeded")])
async def test_after_an_edit_those_who_changed_lately_wait_for_the_count_of_all(stack, leaving, status):
    long_ago = stack.rt.clock.time() - 7 * 86_400
    out = add_people(stack.shop, "out", leaving, first_name="Out", updated_at=long_ago)
    staying = add_people(stack.shop, "in", 10, first_name="In")
    sync = await stack.published(schedule=EVERY)
    await settled(stack)
    await stack.advance(EVERY["every_seconds"] - 1)
    await settled(stack)
    for customer in list(out.values())[:4]:
        stack.shop.update_customer(customer, note="Edited")

    await republish(stack, sync, filter="first_name == 'In'")
    (sweep,), (scheduled, *_) = await stack.runs(sync, kind="sweep"), await stack.runs(sync, kind="scheduled")
    assert (scheduled["version"], scheduled["status"], scheduled["counts"]["removed"]) == (2, "succeeded", 0)
    assert sweep["status"] == status
    if status == "held":
        assert (sweep["hold"]["would_remove"], listed(stack)) == (leaving, out.keys() | staying.keys())
        await approved(stack, sweep)
    assert listed(stack) == staying.keys()


async def test_a_mass_change_of_address_is_held_and_an_opt_out_among_it_is_not(stack):
    people = add_people(stack.shop, "p", 20)
    sync = await stack.published()
    await succeeds(stack, sync)
    for email, customer in people.items():
        stack.shop.update_customer(customer, email=f"new-{email}")
    stack.shop.update_customer(people["p0@example.com"], email_state="UNSUBSCRIBED")
    run = await stack.run(sync)
    assert (run["hold"]["would_rename"], listed(stack)) == (19, people.keys() - {"p0@example.com"})
    assert "p0@example.com" in blocked(stack)
    await approved(stack, run)
    assert listed(stack) == {f"new-{email}" for email in people} - {"new-p0@example.com"}


async def stored(stack):
    tables = ("ledger", "rechecks", "waiting_changes", "noes", "blocks", "consent_events", "cursors")
    return [sorted(map(str, await stack.rt.db.pool.fetch(f"SELECT * FROM {table}"))) for table in tables]


def sent(stack, before):
    """What became of each contact, by Brevo's own record, under the plan's names."""
    counts = dict.fromkeys(ACTIONS, 0)
    for contact in stack.brevo.contacts():
        old = before.get(contact["id"], {"email": contact["email"], "listIds": [], "mailable": True})
        if old["mailable"] != contact["mailable"]:
            counts["unblock" if contact["mailable"] else "block"] += 1
        elif old["email"] != contact["email"]:
            counts["rename"] += 1
        elif old["listIds"] != contact["listIds"]:
            counts["add" if contact["listIds"] else "remove"] += 1
        elif old["attributes"] != contact["attributes"]:
            counts["change"] += 1
    return counts


@pytest.mark.parametrize("seed", range(3))
async def test_a_plan_writes_nothing_and_counts_what_a_sweep_then_sends(stack, seed):
    draw = random.Random(seed)
    rows = {n: [f"p{n}@example.com", "true", "in"] for n in range(draw.choice([20, 90]))}

    def text():
        return "id,email,ok,first_name\n" + "".join(f"{n},{','.join(row)}\n" for n, row in rows.items())

    source = await from_csv(stack, text())
    mapping = {"email": "email", "FIRSTNAME": "first_name"}
    sync = await stack.published(source=source, consent="ok", filter="first_name != 'out'", mapping=mapping)
    await succeeds(stack, sync)
    said_no, totals = set(), dict.fromkeys(ACTIONS, 0)
    for turn in range(3):
        for n in list(rows):
            event = (
                "yes"
                if n in said_no
                else draw.choice(["stay", "no", "unknown", "name", "move", "out", "delete"])
            )
            if event in ("yes", "no", "unknown"):
                rows[n][1] = {"yes": "true", "no": "false", "unknown": ""}[event]
                rows[n][2] = "in" if event == "yes" else rows[n][2]
                said_no ^= {n} if event != "unknown" else set()
            elif event == "delete":
                del rows[n]
            elif event != "stay":
                rows[n][0 if event == "move" else 2] = {
                    "move": f"m{turn}-{n}@example.com",
                    "name": f"N{turn}",
                }.get(event, "out")
        rows |= {1000 * (turn + 1) + n: [f"new{turn}-{n}@example.com", "true", "in"] for n in range(8)}
        await upload(stack, source, text())

        stack.brevo.clear_records()
        ledger, contacts = await stored(stack), {each["id"]: each for each in stack.brevo.contacts()}
        plan = (await succeeds(stack, sync, "plan"))["plan"]
        assert (written(stack), await stored(stack)) == ([], ledger)
        run = await stack.run(sync, "sweep")
        if run["status"] == "held":
            assert [run["hold"][f"would_{name}"] for name in ("remove", "rename", "unblock")] == [
                plan[name] for name in ("remove", "rename", "unblock")
            ]
            await approved(stack, run)
        assert {name: plan[name] for name in ACTIONS} == sent(stack, contacts)
        assert all(bool(plan["examples"][name]) == bool(plan[name]) for name in ACTIONS)
        totals = {name: totals[name] + plan[name] for name in ACTIONS}
    assert all(totals.values())


async def test_a_draft_that_was_never_published_can_be_planned(stack):
    add_people(stack.shop, "p", 5)
    stack.shop.add_customer(email="gone@example.com", email_state="UNSUBSCRIBED")
    stack.shop.add_customer(email="absent@example.com", email_state="UNSUBSCRIBED")
    stack.brevo.add_contact("gone@example.com")
    plan = (await succeeds(stack, await stack.create_sync(), "plan"))["plan"]
    assert (plan["add"], plan["block"], written(stack)) == (5, 1, [])


@pytest.mark.parametrize("repair", ["by a person", "by the policy"])
async def test_a_sweep_reports_what_staff_did_and_changes_nothing_until_asked(stack, repair):
    people = add_people(stack.shop, "p", 6, first_name="Ours")
    sync = await stack.published()
    await succeeds(stack, sync)
    brevo = stack.brevo
    brevo.delete_contact("p0@example.com")
    brevo.edit_contact("p1@example.com", {"FIRSTNAME": "Theirs"})
    brevo.unlist_contact("p2@example.com", stack.list_id)
    brevo.unsubscribe("p3@example.com")
    brevo.add_contact("stranger@example.com", list_ids=[stack.list_id])
    brevo.clear_records()
    audit = (await succeeds(stack, sync, "sweep"))["audit"]
    assert audit == {"checked": 7, "missing": 2, "different": 1, "opted_out": 1, "foreign": 1}
    assert written(stack) == []
    for name, count in (("drifted", 3), ("opted_out", 1)):
        assert len(await stack.every(f"/syncs/{sync['id']}/records", **{name: True})) == count

    if repair == "by a person":
        await stack.post(f"/syncs/{sync['id']}/records/resend", drifted=True)
        await settled(stack)
    else:
        await stack.api.patch(f"/syncs/{sync['id']}", json={"policy": {"repair_drift": True}})
        await succeeds(stack, sync, "sweep")
    deleted = set() if repair == "by a person" else {"p0@example.com"}
    assert mailable(stack) == people.keys() - {"p3@example.com"} - deleted | {"stranger@example.com"}
    assert brevo.contact("p1@example.com")["attributes"]["FIRSTNAME"] == "Ours"
