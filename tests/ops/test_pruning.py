import re

import asyncpg
from sqlmodel import SQLModel

from app.engine.ledger.upkeep import prune as engine
from app.jobs import Timetable
from tests.support.hooks import push, push_connection
from tests.support.shops import to_receiver

DAY = 86400

# Tables that the pruning job never deletes from, and what keeps each from growing without end.
BOUNDED = {
    "a quota": {"workspaces", "connections", "syncs", "channels"},
    "a fixed number of rows": {
        "key_proof",
        "checks",
        "cursors",
        "previews",
        "journal_heads",
        "journal_views",
    },
    "deleted when their work is done": {
        "rechecks",
        "reservations",
        "sightings",
        "errands",
        "waiting_changes",
        "former_ledgers",
    },
    "what people said, kept until they are erased": {"noes", "blocks", "consent_events"},
    "a row a day for each sync that ran, kept for billing": {"usage"},
    "deleted with their file": {"file_blocks"},
    "a record of what people did, kept on purpose": {"audit_log", "versions", "erasures"},
}


async def count(stack, table):
    return await stack.rt.db.pool.fetchval(f"SELECT count(*) FROM {table}")


async def test_every_table_is_pruned_or_has_a_reason_not_to_be(stack, monkeypatch):
    await push(stack, await push_connection(stack), [{"id": 1}])
    queries = []

    def spy(method):
        def call(connection, query, *arguments, **options):
            queries.append(query)
            return method(connection, query, *arguments, **options)

        return call

    for name in ("execute", "fetchval"):
        monkeypatch.setattr(asyncpg.Connection, name, spy(getattr(asyncpg.Connection, name)))
    await Timetable(stack.rt)._prune()
    pruned = set(re.findall(r"DELETE FROM (\w+)", " ".join(queries)))
    assert set(SQLModel.metadata.tables) - pruned == set().union(*BOUNDED.values())


async def test_old_runs_go_in_steps_and_unfinished_ones_stay(stack, monkeypatch):
    monkeypatch.setattr(engine, "_STEP", 2)
    stack.shop.seed_customers(3, subscribed=1)
    sync, _ = await to_receiver(stack)
    for _ in range(5):
        await stack.run(sync)
    unfinished = await stack.start(sync)
    await stack.advance(29 * DAY)
    await Timetable(stack.rt)._prune()
    assert await count(stack, "runs") == 6
    await stack.advance(2 * DAY)
    await Timetable(stack.rt)._prune()
    assert [run["id"] for run in await stack.runs(sync)] == [unfinished["id"]]
    assert await count(stack, "ledger") == 3


async def test_a_deleted_record_is_kept_for_seven_days_and_its_versions_never_repeat(stack):
    source = {"connection_id": await stack.connection_id("csv"), "key": "id"}

    async def upload(rows):
        path = f"/connections/{source['connection_id']}/file"
        (await stack.api.put(path, content=f"id,name\n{rows}")).raise_for_status()

    await upload("1,stays\n2,returns\n")
    sync, receiver = await to_receiver(stack, source=source, mapping={"name": "name"})
    await stack.run(sync)
    await upload("1,stays\n")
    await stack.run(sync)
    for days, rows in [(6.9, 2), (0.2, 1)]:
        await stack.advance(days * DAY)
        await stack.drain()
        await engine.prune(stack.rt)
        assert await count(stack, "ledger") == rows

    await upload("1,stays\n2,returns\n")
    await stack.run(sync)
    sent = [record for record in receiver.records() if record["id"] == "2"]
    assert [record["op"] for record in sent] == ["upsert", "delete", "upsert"]
    assert sent[0]["version"] < sent[1]["version"] < sent[2]["version"]
    assert len({record["key"] for record in sent}) == 3


async def test_only_an_abandoned_ledger_is_pruned(stack):
    stack.shop.seed_customers(4, subscribed=1)
    syncs = [await stack.published() for _ in range(3)]
    for sync in syncs:
        await stack.run(sync)
    elsewhere = await stack.rule(destination={"list_id": stack.brevo.create_list("Other")})
    await stack.api.patch(f"/syncs/{syncs[1]['id']}", json={"rule": elsewhere})
    await stack.publish(syncs[1])
    await engine.prune(stack.rt)
    assert await count(stack, "ledger") == 12

    await stack.drain()
    assert await count(stack, "ledger") == 16
    await engine.prune(stack.rt)
    assert await count(stack, "ledger") == await count(stack, "ledger JOIN syncs USING (ledger_id)") == 12
