"""A new key, source or list leaves nobody behind, and nobody out of reach of an opt-out."""

import asyncio
import random

import pytest

from app.engine.ledger.upkeep.prune import prune
from tests.support.rest_api import rest_api
from tests.support.scenes import (
    EVERY,
    abandoned_import,
    add_people,
    blocked,
    from_csv,
    listed,
    mailable,
    succeeds,
    tick,
    upload,
)
from tests.support.shops import settled, to_receiver, until
from tests.support.stack import ok
from tests.support.warehouse import warehouse as warehouse

FROM_A_FILE = {"consent": "ok == 'yes'", "mapping": {"email": "email"}}
ANN, BOB, CY = (f"{name}@example.com" for name in ("ann", "bob", "cy"))


def table(numbers, *, no=()):
    return "id,email,ok\n" + "".join(f"{n},p{n}@example.com,{'no' if n in no else 'yes'}\n" for n in numbers)


def emails(*numbers):
    return {f"p{number}@example.com" for number in numbers}


async def edit(stack, sync, **ends):
    """Each end's options are laid over those that it has."""
    rule = (await stack.sync(sync))["rule"]
    rule |= {end: rule[end] | options for end, options in ends.items()}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule}))


async def move(stack, sync, leftovers=None, **ends):
    """Publish the edit, and return the sweep that follows it."""
    await edit(stack, sync, **ends)
    digest = (await stack.preview(sync))["digest"]
    await stack.post(f"/syncs/{sync['id']}/publish", digest=digest, leftovers=leftovers)
    await stack.drain()
    return await stack.finish((await stack.runs(sync, kind="sweep"))[0])


async def formers(stack):
    return await stack.rt.db.pool.fetchval("SELECT count(*) FROM former_ledgers")


async def approve(stack, run):
    return await stack.finish(await stack.post(f"/runs/{run['id']}/approve"))


async def another_account(stack):
    account = stack.sandbox.brevo.get("other-key")
    account.configure(unlimited=True, import_seconds=0)
    connection = await stack.connect("brevo", secret={"api_key": "other-key"})
    return account, {"connection_id": connection["id"], "list_id": account.create_list()}


async def keyed_by_id(stack, count, name="hook"):
    source = await from_csv(stack, table(range(count)))
    sync, receiver = await to_receiver(stack, name, source=source, mapping={"email": "email"})
    await succeeds(stack, sync)
    return sync, receiver, source


@pytest.mark.parametrize("change", ["file", "key"])
async def test_a_corrected_file_or_a_new_key_blocks_the_no_and_unlists_who_is_gone(stack, change):
    source = await from_csv(stack, table(range(1, 21)))
    sync = await stack.published(source=source, **FROM_A_FILE)
    await succeeds(stack, sync)
    corrected = table(range(2, 21), no=[2])
    if change == "file":
        new = await from_csv(stack, corrected)
    else:
        await upload(stack, source, corrected)
        new = {"key": "email"}

    await edit(stack, sync, source=new)
    plan = (await stack.run(sync, "plan"))["plan"]
    assert (plan["remove"], plan["block"], plan["examples"]["remove"]) == (1, 1, ["1"])
    assert len(listed(stack)) == 20
    run = await move(stack, sync)

    assert (run["status"], run["counts"]["removed"]) == ("succeeded", 1)
    assert (listed(stack), blocked(stack)) == (emails(*range(3, 21)), emails(2))
    assert await formers(stack) == 0
    await prune(stack.rt)
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger") == 19


async def test_a_new_key_leaves_an_endpoint_one_record_a_row_after_an_approval(stack):
    sync, receiver, _ = await keyed_by_id(stack, 850)
    await edit(stack, sync, source={"key": "email"})
    warnings = {each["code"]: each["message"] for each in (await stack.preview(sync))["warnings"]}
    assert "850" in warnings["leftovers"]
    plan = (await stack.run(sync, "plan"))["plan"]
    assert (plan["add"], plan["remove"]) == (850, 850)

    held = await move(stack, sync)
    assert (held["hold"]["would_remove"], held["hold"]["out_of"], len(receiver.state())) == (850, 850, 1700)
    assert len(await stack.every(f"/syncs/{sync['id']}/records", waiting=True, limit=200)) == 850

    await stack.post(f"/runs/{held['id']}/cancel")
    await stack.advance(3600)
    await settled(stack)
    assert (await stack.get(f"/syncs/{sync['id']}/health"))["status"] != "healthy"
    assert (await stack.run(sync, "plan"))["plan"]["remove"] == 850
    assert len(receiver.state()) == 1700

    assert (await approve(stack, await stack.run(sync)))["status"] == "succeeded"
    assert set(receiver.state()) == emails(*range(850))
    assert await formers(stack) == 0
    assert (await stack.get(f"/syncs/{sync['id']}/health"))["status"] == "healthy"


async def test_a_new_source_with_the_same_ids_deletes_only_those_that_it_lacks(stack):
    sync, receiver, source = await keyed_by_id(stack, 30)
    await edit(stack, sync, source=await from_csv(stack, table(range(3, 33))))
    assert (await stack.run(sync, "plan"))["plan"]["remove"] == 3
    await stack.publish(sync)
    ok(await stack.api.delete(f"/connections/{source['connection_id']}"))
    await settled(stack)

    assert set(receiver.state()) == set(map(str, range(3, 33)))
    assert sum(record["op"] == "delete" for record in receiver.records()) == 3


async def test_a_path_that_the_new_ledger_holds_is_not_deleted_and_an_erased_persons_is(stack):
    calls = {"request": {"method": "PUT", "path": "/users/{email}"}, "delete": {"path": "/users/{email}"}}
    async with rest_api() as api:
        connection = await stack.connect("http", config={"url": api.url})
        source, destination = await from_csv(stack, table(range(4))), {"connection_id": connection["id"]}
        sync = await stack.published(
            source=source, destination=destination | calls, mapping={"email": "email"}
        )
        await succeeds(stack, sync)
        await stack.post("/erasures", email="p3@example.com")
        assert len(api.stored) == 4
        await upload(stack, source, table([1, 2]))
        await edit(stack, sync, source={"key": "email"})
        assert (await stack.run(sync, "plan"))["plan"]["remove"] == 2

        run = await move(stack, sync)

        assert (run["counts"]["removed"], await formers(stack)) == (2, 0)
        assert {data["email"] for data in api.stored.values()} == emails(1, 2)


async def test_a_customer_deleted_between_two_lists_ends_on_neither(stack):
    people = add_people(stack.shop, "p", 3)
    sync, other = await stack.published(), stack.brevo.create_list()
    await succeeds(stack, sync)
    await move(stack, sync, destination={"list_id": other})
    assert (listed(stack), listed(stack, other)) == (set(), set(people))

    stack.shop.delete_customer(people["p0@example.com"])
    await stack.post(f"/syncs/{sync['id']}/versions/1/restore")
    await stack.publish(sync)
    await settled(stack)

    assert (listed(stack), listed(stack, other), blocked(stack)) == (emails(1, 2), set(), set())


async def test_a_list_that_was_kept_is_cleared_up_once_the_sync_is_back_on_it(stack):
    people = add_people(stack.shop, "p", 3)
    sync = await stack.published()
    await succeeds(stack, sync)
    await move(stack, sync, "keep", destination={"list_id": stack.brevo.create_list()})
    stack.shop.delete_customer(people["p0@example.com"])
    await succeeds(stack, sync, "sweep")
    assert listed(stack) == set(people)

    await move(stack, sync, destination={"list_id": stack.list_id})

    assert (listed(stack), await formers(stack)) == (emails(1, 2), 0)


async def test_a_query_that_is_changed_to_other_people_is_held(stack, warehouse):
    for name, email in (("users", ANN), ("leads", BOB)):
        await warehouse.db.execute(f"CREATE TABLE {name} AS SELECT 1 AS id, '{email}' AS email, 'yes' AS ok")
    connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    source = {"connection_id": connection["id"], "query": "TABLE users", "key": "id"}
    sync = await stack.published(source=source, **FROM_A_FILE)
    await succeeds(stack, sync)

    run = await move(stack, sync, source={"query": "TABLE leads"})

    assert (run["status"], run["hold"]["would_rename"], listed(stack)) == ("held", 1, {ANN})


@pytest.mark.parametrize("on_withdraw", ["block", "unlist"])
@pytest.mark.parametrize("where", ["list", "account"])
@pytest.mark.parametrize("state", ["active", "paused"])
async def test_an_opt_out_reaches_a_place_that_was_kept(stack, state, where, on_withdraw):
    people = add_people(stack.shop, "p", 2)
    sync = await stack.published(schedule=EVERY, destination={"on_withdraw": on_withdraw})
    await settled(stack)
    if where == "list":
        await move(stack, sync, "keep", destination={"list_id": stack.brevo.create_list()})
    else:
        await move(stack, sync, destination=(await another_account(stack))[1])
    assert mailable(stack) == set(people)
    if state == "paused":
        await stack.post(f"/syncs/{sync['id']}/pause")

    stack.shop.update_customer(people["p0@example.com"], email_state="UNSUBSCRIBED")
    await tick(stack, sync)

    assert (listed(stack), blocked(stack)) == (emails(1), emails(0) if on_withdraw == "block" else set())
    calls = len(stack.brevo.writes(api_only=True))
    await tick(stack, sync)
    assert len(stack.brevo.writes(api_only=True)) == calls


async def test_a_yes_after_a_no_that_reached_a_former_list_is_not_held(stack):
    gid = stack.shop.add_customer(email=ANN)
    sync, other = await stack.published(), stack.brevo.create_list()
    await succeeds(stack, sync)
    await move(stack, sync, "keep", destination={"list_id": other})
    for state in ("UNSUBSCRIBED", "SUBSCRIBED"):
        stack.shop.update_customer(gid, email_state=state)
        await succeeds(stack, sync)

    assert (listed(stack), mailable(stack, other)) == (set(), {ANN})


@pytest.mark.parametrize("order", ["no, move, yes", "move, no, yes", "no, yes with the move"])
async def test_a_yes_takes_back_the_syncs_no_at_a_former_account(stack, order):
    source, other = await from_csv(stack, table([1, 2])), stack.brevo.create_list()
    sync = await stack.published(source=source, **FROM_A_FILE)
    stays = await stack.published(
        source=await from_csv(stack, table([1])), destination={"list_id": other}, **FROM_A_FILE
    )
    for each in (sync, stays):
        await succeeds(stack, each)
    _, elsewhere = await another_account(stack)
    for step in order.split(", "):
        if step == "yes with the move":
            await upload(stack, source, table([1, 2]))
            held = await move(stack, sync, destination=elsewhere)
            assert (held["hold"]["would_unblock"], blocked(stack)) == (1, emails(1))
            await approve(stack, held)
        elif step == "move":
            await move(stack, sync, destination=elsewhere)
        else:
            await upload(stack, source, table([1, 2], no=[1] if step == "no" else []))
            await succeeds(stack, sync)
        if step == "no":
            await succeeds(stack, stays, "sweep")
            assert blocked(stack) == emails(1)

    await succeeds(stack, stays)
    assert (listed(stack), mailable(stack, other)) == (emails(2), emails(1))

    await upload(stack, source, table([1, 2], no=[1]))
    await succeeds(stack, sync)
    assert blocked(stack) == emails(1), "the next no reaches that account again"
    assert (await succeeds(stack, sync))["counts"]["withdrawn"] == 0


async def test_a_no_to_sms_reaches_a_former_account(stack):
    gid = stack.shop.add_customer(email=ANN, phone="+4915112345678", sms_state="SUBSCRIBED")
    sync = await stack.published()
    await succeeds(stack, sync)
    await move(stack, sync, destination=(await another_account(stack))[1])

    stack.shop.update_customer(gid, sms_state="UNSUBSCRIBED")
    await succeeds(stack, sync)

    assert (mailable(stack), blocked(stack, "smsBlacklisted")) == ({ANN}, {ANN})
    assert (await succeeds(stack, sync))["counts"]["withdrawn"] == 0


async def test_an_edited_expression_blocks_nobody_at_a_former_account(stack):
    sync = await stack.published(source=await from_csv(stack, table([1, 2])), **FROM_A_FILE)
    await succeeds(stack, sync)
    rule = (await stack.sync(sync))["rule"] | {"consent": "ok == 'Yes'"}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule}))

    await move(stack, sync, destination=(await another_account(stack))[1])

    assert mailable(stack) == emails(1, 2)


@pytest.mark.parametrize(("choice", "left"), [(None, 3), ("remove", 0)])
async def test_nothing_is_deleted_at_a_former_url_unless_that_is_asked_for(stack, choice, left):
    sync, receiver, _ = await keyed_by_id(stack, 3)
    new = await stack.connect("http", config={"url": stack.sandbox.receiver_url("new")})

    await move(stack, sync, choice, destination={"connection_id": new["id"]})

    assert len(receiver.state()) == left


@pytest.mark.parametrize("fate", ["deleted", "elsewhere", "failing"])
async def test_a_former_connection_that_is_of_no_use_does_not_fail_the_sync(stack, fate):
    sync, receiver, _ = await keyed_by_id(stack, 3)
    old = f"/connections/{(await stack.sync(sync))['rule']['destination']['connection_id']}"
    new = await stack.connect("http", config={"url": stack.sandbox.receiver_url("new")})
    await edit(stack, sync, destination={"connection_id": new["id"]})
    digest = (await stack.preview(sync))["digest"]
    await stack.post(f"/syncs/{sync['id']}/publish", digest=digest, leftovers="remove")
    if fate == "deleted":
        ok(await stack.api.delete(old))
    elif fate == "elsewhere":
        ok(await stack.api.patch(old, json={"config": {"url": stack.sandbox.receiver_url("third")}}))
    else:
        receiver.fault("status", status=503, times=None)
    await stack.drain()

    [run] = await stack.runs(sync, kind="sweep")
    assert (run["status"], len(receiver.state())) == ("succeeded", 3)
    code = "leftovers_failing" if fate == "failing" else "leftovers_out_of_reach"
    assert [warning["code"] for warning in run["warnings"]] == [code]
    assert await formers(stack) == (fate != "deleted")
    if fate == "failing":
        assert (await stack.get(f"/syncs/{sync['id']}/health"))["status"] == "warning"
        receiver.clear_faults()
        await stack.advance(901)
        await stack.drain()
        assert (receiver.state(), await formers(stack)) == ({}, 0)
        assert (await stack.get(f"/syncs/{sync['id']}/health"))["status"] == "healthy"


async def test_who_is_back_by_the_time_of_the_approval_is_not_removed(stack):
    people = add_people(stack.shop, "p", 15)
    source = await from_csv(stack, table(range(15)))
    sync = await stack.published(source=source, **FROM_A_FILE)
    await succeeds(stack, sync)
    for gid in people.values():
        stack.shop.update_customer(gid, email_state="NOT_SUBSCRIBED")
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": await stack.rule()}))
    held = await move(stack, sync)
    assert (held["hold"]["would_remove"], held["hold"]["out_of"]) == (15, 15)

    stack.shop.update_customer(people["p7@example.com"], email_state="SUBSCRIBED")
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=[people["p7@example.com"]])

    assert (await approve(stack, held))["counts"]["removed"] == 14
    assert listed(stack) == emails(7)


async def test_a_record_that_the_new_ledger_rejects_keeps_its_place(stack):
    sync = await stack.published(source=await from_csv(stack, table([1, 2])), **FROM_A_FILE)
    await succeeds(stack, sync)
    source = await from_csv(stack, "id,email,ok,n\n1,p1@example.com,yes,1\n2,p2@example.com,yes,0\n")
    rule = (await stack.sync(sync))["rule"] | {"filter": "1 / n > 0", "source": source}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule}))

    run = await move(stack, sync)

    assert (run["counts"]["rejected"], listed(stack)) == (1, emails(1, 2))


async def test_an_import_that_lands_on_the_former_list_later_is_taken_off_it(stack):
    sync, people = await abandoned_import(stack)
    other = stack.brevo.create_list()
    await edit(stack, sync, destination={"list_id": other})
    rule = (await stack.sync(sync))["rule"] | {"limits": {"guard_mass_change": False}}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule}))
    await stack.publish(sync)

    await stack.run(sync)
    await settled(stack)

    assert (listed(stack), listed(stack, other), await formers(stack)) == (set(), set(people), 0)
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM reservations") == 0


@pytest.mark.parametrize("seed", range(2))
async def test_no_run_of_moves_leaves_a_stray_or_a_no_on_any_list(stack, seed):
    """Who once says no goes on saying it, and stays in the file."""
    chance, lists = random.Random(seed), [stack.list_id, stack.brevo.create_list(), stack.brevo.create_list()]
    rows, noes, kept = set(range(8)), set(), set()
    source, here = await from_csv(stack, table(rows)), lists[0]
    sync = await stack.published(source=source, limits={"guard_mass_change": False}, **FROM_A_FILE)
    await succeeds(stack, sync)
    for _ in range(5):
        noes.add(chance.choice(sorted(rows)))
        rows = (rows ^ {chance.randrange(12)}) | noes
        there, choice = chance.choice(lists), chance.choice([None, None, "keep"])
        source = await from_csv(stack, table(rows, no=noes), chance.choice(["id", "email"]))
        kept |= {here} if choice else set()

        await move(stack, sync, choice, source=source, destination={"list_id": there})

        here = there
        for each in lists:
            assert not listed(stack, each) & emails(*noes)
            wanted = emails(*rows - noes) if each == here else set()
            assert listed(stack, each) >= wanted if each in kept else listed(stack, each) == wanted


async def test_an_erased_person_leaves_a_former_list_too_in_a_run_of_its_own(stack):
    add_people(stack.shop, "p", 2)
    sync, other = await stack.published(), stack.brevo.create_list()
    await succeeds(stack, sync)
    await move(stack, sync, "keep", destination={"list_id": other})

    await stack.post("/erasures", email="p0@example.com")

    assert listed(stack) == listed(stack, other) == emails(1)
    runs = await stack.runs(sync, kind="erasure")
    assert [(run["status"], run["counts"]["removed"]) for run in runs] == [("succeeded", 1)] * 2
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger") == 2


async def test_a_run_in_progress_takes_an_erased_person_off_before_the_answer(stack):
    stack.shop.add_customer(email=ANN)
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.shop.add_customer(email=BOB)
    stack.brevo.fault("hang", match="POST /contacts ")
    await stack.start(sync)
    running = asyncio.create_task(stack.drain())
    await until(stack.brevo.held)

    erasing = asyncio.create_task(stack.post("/erasures", email=ANN))
    await until(lambda: formers(stack))
    stack.brevo.release()
    await erasing

    assert ANN not in listed(stack)
    await running
    assert listed(stack) == {BOB}


async def test_a_customer_who_is_erased_and_then_deleted_is_deleted_at_an_endpoint(stack):
    gid = stack.shop.add_customer(email=CY, first_name="Cy")
    sync, receiver = await to_receiver(stack)
    await succeeds(stack, sync)
    await stack.post("/erasures", email=CY)

    stack.shop.update_customer(gid, first_name="Changed")
    await succeeds(stack, sync, "sweep")
    assert len(receiver.records()) == 1
    path = f"/syncs/{sync['id']}/records"
    assert (await stack.get(path))["items"] == (await stack.get(path, drifted=False))["items"] == []
    assert (await stack.post(f"{path}/lookup", email=CY))["erased"]
    assert (await stack.post("/disclosures", email=CY))["syncs"] == []

    stack.shop.delete_customer(gid)
    for _ in range(2):
        await succeeds(stack, sync, "sweep")

    assert [record["op"] for record in receiver.records()] == ["upsert", "delete"]
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM ledger") == 0
