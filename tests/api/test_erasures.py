import asyncio

import pytest
from sqlmodel import SQLModel

from app.services.intake import tasks
from app.services.privacy import find_person
from tests.support.hooks import listening_shop, push, push_connection, send
from tests.support.scenes import from_csv, listed, mailable, second_shop, upload
from tests.support.shops import record, settled, subscribed, to_receiver, until
from tests.support.stack import ok, refused
from tests.support.warehouse import warehouse as warehouse

GONE = "gone@example.com"
HOUR = 3600
# What a process or a vendor's account has, and no workspace.
SHARED_TABLES = {"key_proof", "heartbeats", "buckets", "checks", "usage"}


async def erase(stack, email=GONE):
    return await stack.post("/erasures", email=email)


async def ids(stack, sync):
    return {entry["id"] for entry in (await stack.get(f"/syncs/{sync['id']}/records", limit=200))["items"]}


def short(*gids):
    return {gid.rpartition("/")[2] for gid in gids}


async def reserved_bodies(stack):
    vault = await stack.rt.vault(stack.workspace_id)
    found = find_person.reservations(stack.rt.db.pool, vault, stack.workspace_id)
    return [write.body.decode() async for _, steps in found for _, write in steps]


async def errands_left(stack, seconds=120):
    await stack.advance(seconds)
    await tasks.run_due(stack.rt)
    return await stack.rt.db.pool.fetchval("SELECT count(*) FROM errands")


@pytest.fixture
async def shop_syncs(stack):
    stack.brevo.activate_ecommerce("USD")
    return await stack.published(), await stack.published("orders")


async def test_a_person_and_their_orders_go_stay_out_and_return_when_it_is_lifted(stack, shop_syncs):
    contacts, orders = shop_syncs
    gone, stays = stack.shop.add_customer(email=GONE), stack.shop.add_customer()
    stack.shop.add_order(customer=gone)
    other_order = stack.shop.add_order(customer=stays)
    neighbour = await stack.new_workspace()
    theirs = await neighbour.published()
    for owner, sync in ((stack, contacts), (stack, orders), (neighbour, theirs)):
        await owner.run(sync)
    await stack.post(f"/syncs/{contacts['id']}/records/resend", ids=[gone])

    receipt = await erase(stack, " Gone@Example.com ")

    assert receipt["removed"] == {"records": 2, "pending_writes": 0, "cursors": 0, "stored_records": 0}
    assert [(s["sync_id"], s["delivered"]) for s in receipt["syncs"]] == [(s["id"], True) for s in shop_syncs]
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM rechecks") == 0
    assert await ids(neighbour, theirs) == short(gone, stays)
    assert "gone@" not in (await stack.api.get("/audit-log")).text.lower()

    written = len(stack.brevo.writes(api_only=True))
    stack.shop.update_customer(gone, first_name="Changed")
    await stack.run(contacts, "sweep")
    await stack.run(orders, from_start=True)
    assert len(stack.brevo.writes(api_only=True)) == written
    assert (await ids(stack, contacts), await ids(stack, orders)) == (short(stays), short(other_order))
    answer = await stack.post(f"/syncs/{contacts['id']}/records/lookup", email=GONE)
    assert "was erased" in answer["explanation"]
    assert (await erase(stack))["syncs"] == []

    ok(await stack.api.post("/erasures/lift", json={"email": GONE}), 204)
    refused(await stack.api.post("/erasures/lift", json={"email": GONE}), 404)
    await stack.run(contacts, "sweep")
    assert (await record(stack, contacts, gone))["state"] == "delivered"


@pytest.mark.parametrize("taken_over", [False, True])
async def test_a_former_address_goes_too_unless_someone_else_has_it_now(stack, shop_syncs, taken_over):
    contacts, orders = shop_syncs
    behind = await stack.published(destination={"list_id": stack.brevo.create_list()})
    mover = stack.shop.add_customer(email="before@example.com")
    order = stack.shop.add_order(customer=mover)
    await stack.run(behind)
    await stack.run(orders)
    stack.shop.update_customer(mover, email=GONE)
    others = [stack.shop.add_customer(email="before@example.com")] if taken_over else []
    await stack.run(contacts)

    assert (await erase(stack))["other_addresses"] == (0 if taken_over else 1)

    assert (await ids(stack, contacts), await ids(stack, behind)) == (short(*others), set())
    assert await ids(stack, orders) == (short(order) if taken_over else set())
    await stack.post("/erasures/lift", email=GONE)
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM erasures") == 0


async def test_a_record_is_found_by_the_address_that_it_is_moving_from(stack):
    gid = stack.shop.add_customer(email=GONE)
    sync = await stack.published()
    await stack.run(sync)
    stack.shop.update_customer(gid, email="after@example.com", email_state="UNSUBSCRIBED")
    await stack.run(sync)

    assert (await erase(stack))["removed"]["records"] == 1


async def test_a_pending_import_loses_the_persons_payload_and_still_confirms_the_rest(stack):
    stack.shop.add_customer(email=GONE, first_name="Private")
    others = [stack.shop.add_customer() for _ in range(120)]
    sync = await stack.published()
    stack.brevo.fault("slow_import")
    await stack.start(sync)
    await stack.drain()

    [held] = (await stack.post("/disclosures", email=GONE))["syncs"]
    assert [entry["state"] for entry in held["records"]] == ["pending"]
    assert "Private" in str(held["pending_writes"])
    assert (await erase(stack))["removed"]["pending_writes"] == 1

    bodies = await reserved_bodies(stack)
    assert len(bodies) == 120
    assert not any(GONE in body for body in bodies)
    await settled(stack)
    assert await ids(stack, sync) == short(*others)
    disclosed = await stack.post("/disclosures", email=GONE)
    assert disclosed["syncs"] == []
    assert disclosed["erased_at"]


async def test_a_batch_in_flight_does_not_bring_the_person_back(stack):
    stack.shop.add_customer(email=GONE)
    others = [stack.shop.add_customer() for _ in range(120)]
    sync = await stack.published()
    stack.brevo.fault("hang", match="POST /contacts/import")
    stack.brevo.fault("slow_import")
    await stack.start(sync)
    running = asyncio.create_task(stack.drain())
    await until(stack.brevo.held)

    await erase(stack)
    stack.brevo.release()
    await running
    await stack.advance(61)
    await tasks.run_due(stack.rt)

    assert await ids(stack, sync) == short(*others)
    bodies = await reserved_bodies(stack)
    assert len(bodies) == 120
    assert not any(GONE in body for body in bodies)

    await settled(stack)
    assert GONE in listed(stack)
    assert await errands_left(stack, HOUR) == 0
    assert listed(stack) == set(subscribed(stack.shop)) - {GONE}


async def test_an_erased_person_leaves_each_list_of_ours_and_stays_a_contact(stack):
    second, merchants = stack.brevo.create_list(), stack.brevo.create_list()
    stack.brevo.add_contact(GONE, list_ids=[merchants])
    for email in (GONE, "stays@example.com"):
        stack.shop.add_customer(email=email)
    for list_id in (stack.list_id, second):
        await stack.run(await stack.published(destination={"list_id": list_id}))

    await erase(stack)

    assert await errands_left(stack) == 0
    assert listed(stack) == listed(stack, second) == {"stays@example.com"}
    assert mailable(stack, merchants) == {GONE}


@pytest.mark.parametrize("obstacle", ["paused", "outage"])
async def test_an_unlisting_waits_until_it_may_and_can_be_written(stack, obstacle):
    stack.shop.add_customer(email=GONE)
    sync = await stack.published()
    await stack.run(sync)
    if obstacle == "paused":
        await stack.post(f"/syncs/{sync['id']}/pause")
    else:
        stack.brevo.fault("status", status=503, times=None)

    await erase(stack)
    assert (await errands_left(stack), listed(stack)) == (1, {GONE})

    stack.brevo.clear_faults()
    await stack.publish(sync)
    assert (await errands_left(stack), listed(stack)) == (0, set())


async def test_a_sync_that_stays_paused_does_not_keep_the_address_for_ever(stack):
    stack.shop.add_customer(email=GONE)
    sync = await stack.published()
    await stack.run(sync)
    await stack.post(f"/syncs/{sync['id']}/pause")
    await erase(stack)
    assert await errands_left(stack, 30 * 24 * HOUR) == 0


async def test_a_write_that_lands_after_the_erasure_is_undone(stack):
    stack.shop.add_customer(email=GONE)
    sync = await stack.published()
    stack.brevo.fault("late", seconds=400, match="POST /contacts ")
    await stack.run(sync)

    await erase(stack)
    await stack.advance(500)
    assert listed(stack) == {GONE}
    assert (await errands_left(stack, HOUR), listed(stack)) == (0, set())


async def test_an_earlier_address_stays_listed_for_whoever_has_it_now(stack):
    _, source = await second_shop(stack)
    mover = stack.shop.add_customer(email="before@example.com")
    await stack.run(await stack.published())
    stack.sandbox.shopify.get("outlet").add_customer(email="before@example.com")
    await stack.run(await stack.published(source=source))
    stack.shop.update_customer(mover, email=GONE)
    ahead = stack.brevo.create_list()
    await stack.run(await stack.published(destination={"list_id": ahead}))

    assert (await erase(stack))["removed"]["records"] == 2

    assert await errands_left(stack) == 0
    assert (listed(stack), listed(stack, ahead)) == ({"before@example.com"}, set())


async def test_uploaded_and_pushed_records_are_disclosed_and_erased(stack):
    file = (await stack.connect("csv"))["id"]
    ok(await stack.api.put(f"/connections/{file}/file", content=f"id,email\n1,{GONE}\n2,stays@example.com\n"))
    pushed = await push_connection(stack)
    ok(await push(stack, pushed, [{"id": 1, "email": GONE}, {"id": 2, "email": "stays@example.com"}]))

    stored = (await stack.post("/disclosures", email=GONE))["stored_records"]
    assert {entry["connection_id"]: entry["fields"] for entry in stored} == {
        file: {"id": "1", "email": GONE},
        pushed: {"id": 1, "email": GONE},
    }
    assert (await erase(stack))["removed"]["stored_records"] == 2

    for source in (file, pushed):
        ends = {"source": {"connection_id": source, "key": "id"}, "mapping": {"to": "email"}}
        sync, _ = await to_receiver(stack, **ends)
        assert [entry["id"] for entry in (await stack.preview(sync))["sample"]] == ["2"]


async def test_an_erased_person_is_not_stored_again_until_it_is_lifted(stack):
    people = [
        {"id": "1", "email": GONE.upper(), "other": "staff@example.com"},
        {"id": "2", "email": "", "other": f"Gone <{GONE}>"},
        {"id": "3", "email": "stays@example.com", "other": GONE},
        {"id": "4", "email": "", "other": ""},
    ]
    text = "\n".join(map(",".join, [people[0], *(person.values() for person in people)]))

    async def stored_by(owner):
        file, pushed = (await owner.connect("csv"))["id"], await push_connection(owner)
        upload = ok(await owner.api.put(f"/connections/{file}/file", content=text))
        ok(await push(owner, pushed, people))
        held = (await owner.post("/disclosures", email=GONE))["stored_records"]
        return upload, sorted(
            record["fields"]["id"] for record in held if record["connection_id"] in (file, pushed)
        )

    await erase(stack)
    upload, held = await stored_by(stack)
    assert (upload["rows"], held) == (2, ["3", "3"])
    assert upload["notes"] == ["Rows of people who were erased were not stored: 2 of 4."]

    assert len((await stored_by(await stack.new_workspace()))[1]) == 6
    await stack.post("/erasures/lift", email=GONE)
    assert len((await stored_by(stack))[1]) == 6


async def test_a_cursor_and_an_id_that_are_the_address_go_and_nothing_is_sent_twice(stack, warehouse):
    await warehouse.db.execute(
        f"""CREATE TABLE people AS
        SELECT 1 AS edit, unnest(ARRAY['a@example.com', '{GONE}', 'z@example.com']) AS email"""
    )
    source = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    query = {"connection_id": source["id"], "query": "TABLE people", "key": "email", "cursor_column": "edit"}
    sync, receiver = await to_receiver(stack, source=query, mapping={"to": "email"})
    await stack.run(sync, limit=2)

    removed = (await erase(stack))["removed"]
    await stack.run(sync)

    assert (removed["records"], removed["cursors"]) == (1, 1)
    assert [entry["id"] for entry in receiver.records()] == ["a@example.com", GONE, "z@example.com"]


async def test_history_examples_and_former_rows_go_and_the_no_stays_by_hash(stack):
    rows = f"id,email,ok\n1,{GONE},%s\n2,stays@example.com,yes\n"
    source = await from_csv(stack, rows % "yes")
    sync = await stack.published(source=source, consent="ok == 'yes'", mapping={"email": "email"})
    plan = await stack.run(sync, "plan")
    await stack.run(sync)
    await upload(stack, source, rows % "no")
    await stack.run(sync)
    await stack.post(f"/syncs/{sync['id']}/pause", everything=True)
    rule = (await stack.sync(sync))["rule"] | {"source": source | {"key": "email"}}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule}))
    await stack.publish(sync)

    disclosed = await stack.post("/disclosures", email=GONE)
    assert {"listed", "said_no", "blocked"} <= {event["event"] for event in disclosed["consent_history"]}
    assert [entry["id"] for entry in disclosed["syncs"][0]["records"]] == ["1"]

    assert (await erase(stack))["removed"]["records"] == 1

    disclosed = await stack.post("/disclosures", email=GONE)
    assert (disclosed["consent_history"], disclosed["syncs"]) == ([], [])
    assert (await stack.get(f"/runs/{plan['id']}"))["plan"]["examples"]["add"] == ["2"]
    pool = stack.rt.db.pool
    assert [tuple(no) for no in await pool.fetch("SELECT record, blocks FROM noes")] == [(b"", True)]
    assert await pool.fetchval("SELECT count(*) FROM blocks") == 1

    await stack.post("/erasures/lift", email=GONE)
    stack.shop.add_customer(email=GONE)
    await stack.run(await stack.published())
    assert GONE not in mailable(stack)


async def test_only_an_owner_erases_and_only_a_real_address(stack):
    editor = await stack.as_role("editor")
    for path in ("/erasures", "/erasures/lift", "/disclosures"):
        refused(await editor.post(path, json={"email": GONE}), 403)
        refused(await stack.api.post(path, json={"email": "nobody"}), 422)


@pytest.mark.settings(
    public_url="https://sync.example.com",
    shopify_client_id="client-acme",
    shopify_client_secret="secret-acme",
)
async def test_deleting_a_workspace_leaves_no_row_in_any_table(stack):
    async def filled():
        query = "SELECT EXISTS (SELECT FROM {})"
        names = set(SQLModel.metadata.tables) - SHARED_TABLES
        return {name for name in names if await stack.rt.db.pool.fetchval(query.format(name))}

    path = await listening_shop(stack)
    await stack.post(
        "/channels", kind="webhook", url=stack.sandbox.receiver_url("ops"), events=["sync.paused"]
    )
    pushed, file = await push_connection(stack), (await stack.connect("csv"))["id"]
    ok(await stack.api.put(f"/connections/{file}/file", content="id\n2\n"))
    ok(await push(stack, pushed, [{"id": 1}]))
    by_id = {"connection_id": pushed, "key": "id"}
    afresh, _ = await to_receiver(stack, source=by_id, mapping={"id": "id"})
    await stack.run(afresh)
    rule = afresh["rule"] | {"source": by_id | {"connection_id": file}}
    ok(await stack.api.patch(f"/syncs/{afresh['id']}", json={"rule": rule}))
    digest = (await stack.preview(afresh))["digest"]
    await stack.post(f"/syncs/{afresh['id']}/publish", digest=digest, leftovers="keep")
    gid = stack.shop.add_customer()
    stack.brevo.add_contact("no@example.com")
    stack.shop.add_customer(email="no@example.com", email_state="UNSUBSCRIBED")
    sync = await stack.published()
    await stack.run(sync)
    await stack.post(f"/syncs/{afresh['id']}/pause")
    for _ in range(120):
        stack.shop.add_customer()
    stack.brevo.fault("slow_import")
    sweep = await stack.start(sync, "sweep")
    await stack.drain()
    await stack.rt.db.pool.execute("INSERT INTO sightings (run_id, keys) VALUES ($1, '{k}')", sweep["id"])
    for topic in ("customers/update", "customers/data_request"):
        ok(await send(stack, path, stack.shop.webhook(topic, gid)))
    ok(await send(stack, path, stack.shop.webhook("app/uninstalled")))
    await stack.post("/installs", kind="shopify", name="Shop", config={"shop": "acme"})
    await erase(stack)
    assert await filled() >= {
        *("ledger", "rechecks", "reservations", "sightings", "cursors", "erasures", "deliveries"),
        *("noes", "blocks", "consent_events", "former_ledgers"),
        *(
            "file_blocks",
            "journal_keys",
            "hook_receipts",
            "errands",
            "disclosure_requests",
            "pending_installs",
        ),
    }

    ok(await stack.api.delete(stack.url + stack.path), 204)

    assert await filled() == set()
