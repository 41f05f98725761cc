"""A row that has not changed is passed without being planned, and that changes nothing else."""

import random

import pytest

from tests.support.scenes import from_csv, republish, succeeds, upload
from tests.support.shops import to_receiver
from tests.support.warehouse import warehouse  # noqa: F401


@pytest.fixture
async def table(stack, warehouse):  # noqa: F811
    """A rule's source of four rows, and a way to change them."""
    connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    await warehouse.db.execute("""
        CREATE TABLE t AS SELECT n AS id, 'p' || n || '@example.com' AS email, '1' AS name,
            n <> 3 AS wanted, n <> 4 AS agreed FROM generate_series(1, 4) n""")
    return {"connection_id": connection["id"], "query": "SELECT * FROM t", "key": "id"}, warehouse.db.execute


async def rerun(stack, sync, planned, kind="manual"):
    planned.clear()
    counts = (await succeeds(stack, sync, kind))["counts"]
    return sorted(planned), {name: n for name, n in counts.items() if n and name != "vendor_calls"}


async def test_only_changed_rows_are_planned_and_all_are_counted(stack, table, planned):
    source, execute = table
    sync, _ = await to_receiver(
        stack, source=source, mapping={"n": "name"}, filter="wanted", consent="agreed"
    )
    await succeeds(stack, sync)
    await execute("UPDATE t SET name = '2' WHERE id = 1")
    others = {"read": 4, "filtered": 1, "refused": 1}
    assert await rerun(stack, sync, planned) == (["1"], others | {"delivered": 1, "unchanged": 1})
    assert await rerun(stack, sync, planned, "sweep") == ([], others | {"unchanged": 2})


async def test_a_change_that_sends_nothing_is_planned_once_and_leaves_the_record_as_it_was(
    stack, table, planned
):
    source, execute = table
    sync, _ = await to_receiver(stack, source=source, mapping={"n": "name | trim"})
    await succeeds(stack, sync)
    before = await stack.get(f"/syncs/{sync['id']}/records")
    await execute("UPDATE t SET name = '1 '")
    counts = {"read": 4, "unchanged": 4}
    assert await rerun(stack, sync, planned) == (["1", "2", "3", "4"], counts)
    assert await rerun(stack, sync, planned) == ([], counts)
    assert await stack.get(f"/syncs/{sync['id']}/records") == before


async def test_the_same_text_is_sent_again_under_another_type_or_another_rule(stack, table):
    source, execute = table
    await execute("UPDATE t SET name = '1.0'")
    sync, endpoint = await to_receiver(stack, source=source, mapping={"n": "name is number"})
    await succeeds(stack, sync)
    assert endpoint.state()["1"] == {"n": False}
    await execute("ALTER TABLE t ALTER name TYPE numeric USING name::numeric")
    assert (await stack.run(sync))["error"]["code"] == "field_retyped"
    await stack.publish(sync)
    await succeeds(stack, sync)
    assert endpoint.state()["1"] == {"n": True}
    await republish(stack, sync, mapping={"m": "name"})
    await succeeds(stack, sync)
    assert endpoint.state()["1"] == {"m": "1.0"}


async def test_a_value_that_comes_back_after_a_recheck_is_sent(stack, table):
    source, execute = table
    sync, endpoint = await to_receiver(stack, source=source, mapping={"n": "name"})
    await succeeds(stack, sync)
    await execute("UPDATE t SET name = '2'")
    await stack.post(f"/syncs/{sync['id']}/records/resend", ids=["1"])
    await stack.drain()
    assert endpoint.state()["1"] == {"n": "2"}
    await execute("UPDATE t SET name = '1'")
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 1
    assert endpoint.state()["1"] == {"n": "1"}


async def test_rows_that_only_moved_in_a_file_are_not_planned(stack, planned):
    source = await from_csv(stack, "id,first_name\n1,a\n2,b\n")
    sync, _ = await to_receiver(stack, source=source)
    await succeeds(stack, sync)
    await upload(stack, source, "id,first_name\n3,c\n2,b\n1,a\n")
    assert await rerun(stack, sync, planned) == (["3"], {"read": 3, "delivered": 1, "unchanged": 2})


EDITS = (
    "UPDATE t SET name = translate(name, '12', '21') WHERE id = $1",
    "UPDATE t SET wanted = NOT wanted WHERE id = $1",
    "UPDATE t SET agreed = NOT agreed WHERE id = $1",
    "UPDATE t SET email = translate(email, 'pq', 'qp') WHERE id = $1",
    "DELETE FROM t WHERE id = $1",
    """INSERT INTO t SELECT $1, 'p' || $1::int || '@example.com', '1', true, true
    WHERE NOT EXISTS (SELECT FROM t WHERE id = $1)""",
)


@pytest.mark.parametrize("audience", [False, True])
async def test_any_history_ends_as_it_would_with_no_fingerprints(stack, table, audience):
    source, execute = table
    rule = {"source": source, "filter": "wanted", "consent": "agreed"}

    async def twin(name):
        if not audience:
            sync, endpoint = await to_receiver(stack, name, mapping={"n": "name"}, **rule)
            return sync, endpoint.state
        brevo = stack.sandbox.brevo.get(name)
        brevo.configure(unlimited=True)
        connection = await stack.connect("brevo", secret={"api_key": name})
        end = {"connection_id": connection["id"], "object": "contacts", "list_id": brevo.create_list()}
        sync = await stack.published(destination=end, mapping={"email": "email", "FIRSTNAME": "name"}, **rule)
        shown = ("email", "attributes", "listIds", "emailBlacklisted")
        return sync, lambda: sorted([each[field] for field in shown] for each in brevo.contacts())

    (sifted, sifted_state), (plain, plain_state) = await twin("sifted"), await twin("plain")
    forget = (
        "UPDATE ledger SET fingerprint = NULL WHERE ledger_id = (SELECT ledger_id FROM syncs WHERE id = $1)"
    )
    rng = random.Random(1)
    for _ in range(10):
        kind = rng.choice(["manual", "manual", "sweep"])
        await stack.rt.db.pool.execute(forget, plain["id"])
        first, second = [(await succeeds(stack, sync, kind))["counts"] for sync in (sifted, plain)]
        assert first | {"vendor_calls": 0} == second | {"vendor_calls": 0}
        assert sifted_state() == plain_state()
        for edit in rng.choices(EDITS, weights=[2, 2, 2, 1, 1, 3], k=3):
            await execute(edit, rng.randint(1, 4))
