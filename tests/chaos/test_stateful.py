"""The engine on real PostgreSQL, under any order of edits, runs, waits and deaths at any step."""

import asyncio
import itertools
from contextvars import ContextVar
from functools import partial

import asyncpg
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from app.core.outbound import Http
from app.engine.ledger.rows import Doubt
from app.engine.queue import runs
from app.engine.run.attempt import execute
from app.worker import Worker
from tests.support.shops import settled, to_receiver

NAMES = st.sampled_from(["A", "B", "C"])
RECORDS = st.integers(0, 4)
KINDS = st.sampled_from(["manual", "sweep"])
OWED_REPAIRS = f"""
SELECT count(*) FROM ledger JOIN syncs s USING (ledger_id) WHERE s.id = $1 AND doubt = {Doubt.REPAIR:d}
"""


class Death:
    """Ends a run just before or just after one of its statements or calls. A dead run does nothing more."""

    def __init__(self, monkeypatch):
        self.steps_left = None
        self._doomed = ContextVar("doomed", default=False)
        for owner, name in [(asyncpg.Pool, name) for name in ("execute", "fetch", "fetchrow", "fetchval")]:
            monkeypatch.setattr(owner, name, self._mortal(getattr(owner, name)))
        monkeypatch.setattr(Http, "request", self._mortal(Http.request))

    def _mortal(self, real):
        async def step(*args, **kwargs):
            self._pass()
            result = await real(*args, **kwargs)
            self._pass()
            return result

        return step

    def _pass(self):
        if self._doomed.get():
            self.steps_left -= 1
            if self.steps_left < 0:
                raise ConnectionAbortedError("The process is dead.")

    async def strike(self, rt, steps):
        """Whether the run died before its end. Nobody stores how it ended."""

        async def doomed(run):
            self._doomed.set(True)
            await execute(rt, run)

        self.steps_left = steps
        for run in await runs.claim(rt.db.pool, Worker(rt).id, 1, rt.settings.lease_seconds):
            await asyncio.gather(doomed(run), return_exceptions=True)
        return self.steps_left < 0


class World:
    """A shop of a few customers, synced to an endpoint two at a time."""

    numbers = itertools.count()

    def __init__(self, stack, death):
        self.stack, self.death = stack, death

    async def open(self):
        for customer in self.stack.shop.customers():
            self.stack.shop.delete_customer(customer["id"])
        self.sync, self.endpoint = await to_receiver(
            self.stack, f"hook-{next(self.numbers)}", {"batch_size": 2, "concurrency": 2}
        )
        # It is never deleted: a shop that has lost every record is taken for unreadable.
        self.stack.shop.add_customer(first_name="Kept")
        self.ids = {}
        for record in range(3):
            await self.edit(record, "A")

    async def edit(self, record, name):
        if record in self.ids:
            self.stack.shop.update_customer(self.ids[record], first_name=name)
        else:
            self.ids[record] = self.stack.shop.add_customer(first_name=name)

    async def delete(self, record):
        if record in self.ids:
            self.stack.shop.delete_customer(self.ids.pop(record))

    async def die(self, kind, steps):
        """The run is left for a later one to resume, so that edits can come in between."""
        await self.stack.advance(2)
        await self.stack.start(self.sync, kind)
        died = await self.death.strike(self.stack.rt, steps)
        await self.stack.advance(self.stack.rt.settings.lease_seconds + 1)
        await Worker(self.stack.rt).reap()
        return died

    async def spoil(self, fault):
        self.endpoint.fault(**fault)

    async def run(self, kind):
        await self.stack.advance(2)
        await self.stack.start(self.sync, kind)
        await settled(self.stack)

    async def cancel(self):
        for run in await self.stack.runs(self.sync, status="queued"):
            await self.stack.post(f"/runs/{run['id']}/cancel")

    async def check(self):
        self.endpoint.clear_faults()
        await settled(self.stack)
        await self.run("manual")
        await self.stack.advance(60)
        assert (await self.stack.run(self.sync, "sweep"))["status"] == "succeeded"
        shop = {c["id"].rpartition("/")[2]: {"name": c["first_name"]} for c in self.stack.shop.customers()}
        assert self.endpoint.state() == self.endpoint.state(by_version=True) == shop

        writes = self.endpoint.records()
        meanings = {(write["key"], write["id"], write["version"], str(write["data"])) for write in writes}
        assert len(meanings) == len({write["key"] for write in writes}), "A key has two meanings."
        assert len(meanings) == len({(write["id"], write["version"]) for write in writes})

        # A deletion that only that sweep found, of a record with a write in doubt, is repaired by the next.
        owed = await self.stack.rt.db.pool.fetchval(OWED_REPAIRS, self.sync["id"])
        await self.stack.run(self.sync, "sweep")
        await self.stack.run(self.sync, from_start=True)
        repeats = [write["op"] for write in self.endpoint.records(len(writes))]
        assert repeats == ["delete"] * owed, "A confirmed write was repeated."
        await self.stack.post(f"/syncs/{self.sync['id']}/pause")


@pytest.fixture
def world(stack, monkeypatch):
    return partial(World, stack, Death(monkeypatch))


pytestmark = pytest.mark.settings(
    pause_after_failures=1000, sweep_seconds=10**7, requests_per_minute=10**6, retry_waits=(1,) * 20
)


async def test_a_death_at_each_step_of_a_run_loses_nothing_and_keeps_its_keys(world):
    each = world()
    await each.open()
    for steps in itertools.count():
        name, earlier = f"Name {steps}", len(each.endpoint.records())
        for record in range(3):
            await each.edit(record, name)
        died = await each.die("manual", steps)
        await settled(each.stack)
        writes = [write for write in each.endpoint.records(earlier) if write["data"] == {"name": name}]
        assert len({write["id"] for write in writes}) == len({write["key"] for write in writes}) == 3, steps
        if not died:
            break
    assert steps > 20
    await each.check()


async def test_any_history_of_edits_and_deaths_ends_exact(world):
    loop = asyncio.get_running_loop()

    def do(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    class Machine(RuleBasedStateMachine):
        world = None

        @initialize(steps=st.integers(0, 50))
        def open(self, steps):
            self.world = world()
            do(self.world.open())
            do(self.world.die("manual", steps))

        @rule(record=RECORDS, name=NAMES)
        def edit(self, record, name):
            do(self.world.edit(record, name))

        @rule(record=RECORDS)
        def delete(self, record):
            do(self.world.delete(record))

        @rule(record=RECORDS, name=NAMES, kind=KINDS, steps=st.sampled_from(range(4, 50)))
        def edit_and_die(self, record, name, kind, steps):
            do(self.world.edit(record, name))
            do(self.world.die(kind, steps))

        @rule(fault=st.sampled_from([{"kind": "drop", "when": "after"}, {"kind": "status"}]))
        def spoil_a_call(self, fault):
            do(self.world.spoil(fault))

        @rule(kind=KINDS)
        def run(self, kind):
            do(self.world.run(kind))

        @rule()
        def cancel(self):
            do(self.world.cancel())

        def teardown(self):
            if self.world:
                do(self.world.check())

    quick = settings(
        max_examples=8,
        stateful_step_count=12,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    await asyncio.to_thread(run_state_machine_as_test, Machine, settings=quick)


async def test_a_write_that_lands_after_an_early_repair_is_repaired_again(world):
    each = world()
    await each.open()
    await each.run("manual")
    await each.edit(0, "Late")
    each.endpoint.fault("late", seconds=60)
    await each.stack.advance(2)
    await each.stack.start(each.sync)
    await each.stack.drain()
    await each.edit(0, "Newer")
    await each.run("manual")
    await each.stack.rt.db.pool.execute("UPDATE syncs SET next_sweep_at = clock()")
    await settled(each.stack)
    await each.stack.advance(60)
    names = [write["data"]["name"] for write in each.endpoint.records()]
    assert names[-3:] == ["Newer", "Newer", "Late"]
    await each.check()
