"""An erasure or a disclosure reaches that person, and nobody who only has the same id somewhere."""

import pytest

from tests.support.hooks import push, push_connection
from tests.support.shops import to_receiver
from tests.support.stack import ok
from tests.support.warehouse import warehouse as warehouse

ALICE, BOB = "alice@example.com", "bob@example.com"


async def listed(stack, source):
    """A sync to a list of its own, which has run."""
    destination = {"list_id": stack.brevo.create_list()}
    sync = await stack.published(
        source=source, destination=destination, mapping={"email": "email"}, consent="true"
    )
    assert (await stack.run(sync))["counts"]["delivered"]
    return sync


async def upload(stack, file, rows):
    ok(await stack.api.put(f"/connections/{file}/file", content=f"id,email\n{rows}\n"))
    return {"connection_id": file, "key": "id"}


async def assert_only_reached(stack, hers, others):
    disclosed = await stack.post("/disclosures", email=ALICE)
    assert ([one["sync_id"] for one in disclosed["syncs"]], disclosed["emails"]) == ([hers["id"]], [ALICE])
    receipt = await stack.post("/erasures", email=ALICE)
    assert ([one["sync_id"] for one in receipt["syncs"]], receipt["other_addresses"]) == ([hers["id"]], 0)
    assert await stack.every(f"/syncs/{hers['id']}/records") == []
    assert len(await stack.every(f"/syncs/{others['id']}/records")) == 1
    assert (await stack.post("/disclosures", email=BOB))["erased_at"] is None


@pytest.mark.parametrize("second", ["leads", "users"])
async def test_two_queries_may_each_have_their_own_id_1(stack, warehouse, second):
    """With the same text too: the table may have been rebuilt between their runs."""
    source = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    syncs = []
    for table, email in (("users", ALICE), (second, BOB)):
        await warehouse.db.execute(
            f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} AS SELECT 1 AS id, '{email}' AS email"
        )
        syncs.append(
            await listed(stack, {"connection_id": source["id"], "query": f"TABLE {table}", "key": "id"})
        )
    await assert_only_reached(stack, *syncs)


@pytest.mark.parametrize("same_connection", [False, True])
async def test_two_files_may_each_have_their_own_id_1(stack, same_connection):
    first = (await stack.connect("csv"))["id"]
    second = first if same_connection else (await stack.connect("csv"))["id"]
    hers = await listed(stack, await upload(stack, first, f"1,{ALICE}"))
    his = await listed(stack, await upload(stack, second, f"1,{BOB}"))
    await assert_only_reached(stack, hers, his)


async def test_a_record_whose_id_is_her_address_belongs_to_its_own_address(stack):
    hers = await listed(stack, await upload(stack, (await stack.connect("csv"))["id"], f"1,{ALICE}"))
    his = await listed(stack, await upload(stack, (await stack.connect("csv"))["id"], f"{ALICE},{BOB}"))
    await assert_only_reached(stack, hers, his)


async def test_a_pushed_record_is_followed_into_a_sync_that_is_behind(stack):
    source = {"connection_id": await push_connection(stack), "key": "id"}
    syncs = []
    for email in ("before@example.com", ALICE):
        ok(await push(stack, source["connection_id"], [{"id": 1, "email": email}]))
        syncs.append(await listed(stack, source))
        await stack.post(f"/syncs/{syncs[-1]['id']}/pause")
    receipt = await stack.post("/erasures", email=ALICE)
    assert (len(receipt["syncs"]), receipt["other_addresses"]) == (2, 1)


async def test_her_earlier_address_stays_with_whoever_has_it_at_an_endpoint(stack):
    alice = stack.shop.add_customer(email=BOB)
    await stack.run(await stack.published())
    stack.shop.update_customer(alice, email=ALICE)
    bob = stack.shop.add_customer(email=BOB)
    sync, _ = await to_receiver(stack, mapping={"email": "email"})
    await stack.run(sync)

    assert (await stack.post("/erasures", email=ALICE))["other_addresses"] == 0
    assert [one["id"] for one in await stack.every(f"/syncs/{sync['id']}/records")] == [
        bob.rpartition("/")[2]
    ]
