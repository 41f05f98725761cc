"""A first load's shortcuts give what the general steps give."""

import asyncio
import random
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from app.contract import Channel, Consent, Destination, Record
from app.core.crypto import Vault
from app.engine.ledger.keys import LONGEST_ID, Keys
from app.engine.run.decide import Decider
from app.engine.run.plan import Planner
from app.engine.run.writing import in_flight
from app.rules.program import Program
from app.rules.rule import Rule
from tests.support.databases import WAITING_FOR_A_LOCK
from tests.support.scenes import from_csv, succeeds
from tests.support.shops import to_receiver, until

VAULT = Vault(bytes(range(32)))
KEYS = Keys(VAULT, 7, UUID(int=1), "table")
NOW = datetime(2026, 1, 2, tzinfo=UTC)
VALUES = [None, "", "A@example.com", "é\n", 0, 2**40, 0.5, Decimal("1.10"), NOW, True, [1], {"a": None}]
MAPPINGS = [None, {"email": "email", "n": "n"}, {"email": "n"}, {"other": "missing"}]
ODDITIES = [
    {"deleted": True},
    {"problem": "Its key is repeated."},
    {"excluded": "A draft."},
    {"id": "x" * (LONGEST_ID + 1)},
    {"fields": {"email": b"bytes", "n": b"bytes"}},
    {"occurred_at": NOW},
    {"consent": Consent(withdrawn=Channel.EMAIL)},
]


class Plain(Destination):
    async def write(self, writes):
        raise NotImplementedError


def planner_for(destination, **parts):
    ends = {"source": {"connection_id": UUID(int=1)}, "destination": {"connection_id": UUID(int=2)}}
    return Planner(Program(Rule.model_validate(ends | parts)), destination)


def random_record(rng, number):
    parts = {"id": str(number), "fields": {name: rng.choice(VALUES) for name in ("email", "n")}}
    return Record(**parts | (rng.choice(ODDITIES) if rng.random() < 0.1 else {}))


def test_copied_records_get_the_plans_and_writes_that_they_would_get_one_by_one():
    rng, copied, written = random.Random(1), 0, 0
    for _ in range(500):
        destination = Plain()
        destination.needs_data, destination.framing = rng.random() < 0.5, rng.choice([b"", b"PUT /a"])
        planner = planner_for(destination, mapping=rng.choice(MAPPINGS))
        records = [random_record(rng, number) for number in range(4)]
        quick_plans = planner.copy(records)
        plans = [planner.plan(record) for record in records]
        assert planner.only_copies and quick_plans in (None, plans)

        decider = Decider(KEYS, VAULT, destination, None, thorough=rng.random() < 0.5)
        decider.version = 1_800_000_000_000
        keys, marks = [KEYS.key(r.id) for r in records], [rng.choice([None, 5]) for _ in records]
        steps = [
            decider.decide(*each[:2], None, None, each[2]) for each in zip(plans, keys, marks, strict=True)
        ]
        quick_steps = decider.first_writes(plans, keys, marks)
        assert quick_steps in (None, steps)
        copied, written = copied + bool(quick_plans), written + bool(quick_steps)
    assert 100 < written <= copied < 500


@pytest.mark.parametrize(
    "parts",
    [{"filter": "n > 1"}, {"consent": "ok"}, {"mapping": {"a": "n + 1"}}, {"mapping": {"a": "n", "b": "n"}}],
)
def test_a_rule_that_does_more_than_copy_takes_no_shortcut(parts):
    assert not planner_for(Plain(), **parts).only_copies


async def table_of(stack, rows, **batching):
    source = await from_csv(stack, "id,name\n" + "".join(f"{n},name {n}\n" for n in range(rows)))
    return await to_receiver(stack, batching=batching, source=source, mapping={"name": "name"})


async def test_batches_that_were_answered_while_the_database_was_slow_share_a_commit(stack, monkeypatch):
    groups, settle = [], in_flight.settle

    async def note_and_settle(ctx, *batches, may_move):
        groups.append(sum(len(batch.sends) for batch in batches))
        return await settle(ctx, *batches, may_move=may_move)

    monkeypatch.setattr(in_flight, "settle", note_and_settle)
    sync, endpoint = await table_of(stack, 80, batch_size=10, concurrency=8)
    endpoint.reject(["35"])
    endpoint.fault("hang", when="after", times=8)
    run, pool = await stack.start(sync), stack.rt.db.pool
    draining = asyncio.create_task(stack.drain())
    await until(lambda: len(endpoint.records()) >= 79)
    async with stack.rt.db.transaction() as sql:
        await sql.execute("LOCK ledger IN SHARE MODE")
        endpoint.release()
        await until(lambda: pool.fetchval(WAITING_FOR_A_LOCK))
    await draining

    counts = (await stack.get(f"/runs/{run['id']}"))["counts"]
    assert (counts["read"], counts["delivered"], counts["rejected"]) == (80, 79, 1)
    assert sum(groups) == 80 and max(groups) > 10
    assert await pool.fetchval("SELECT count(*) FROM reservations") == 0
    assert (await stack.run(sync))["counts"]["unchanged"] == 79


async def test_the_first_batches_have_the_sizes_that_the_destination_asks_for(stack, monkeypatch):
    monkeypatch.setattr(Destination, "first_batches", (2, 50, 5))
    sync, endpoint = await table_of(stack, 30, batch_size=10, concurrency=1)
    await succeeds(stack, sync)
    assert [len(request["json"]["records"]) for request in endpoint.requests()] == [2, 10, 5, 10, 3]
