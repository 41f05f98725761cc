"""The one loop that every kind of run goes through. It ends by returning, or by raising why it stopped.

`_take` calls a record's steps in order: compare, plan, decide, guard, gather. `InFlight` then has each
batch reserved, delivered and settled.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import aclosing
from itertools import chain, islice, repeat

from app.contract import Fault, Record, Wait
from app.core.shares import pause
from app.engine.audit import Audit
from app.engine.consent.memory import Known
from app.engine.ledger import drift, late_writes, lookup, rechecks, waiting
from app.engine.queue.policy import effective_policy
from app.engine.queue.sync_rows import lock_sync
from app.engine.run import compare, read
from app.engine.run.batch import BATCH_BYTES, Fetched, Position, Skip, Step
from app.engine.run.context import Context
from app.engine.run.guard import NO_LIMITS, Guard, deferred, without_erased
from app.engine.run.leftovers import planning
from app.engine.run.leftovers.writing import Leftovers
from app.engine.run.plan import Plan
from app.engine.run.read_check import verdict
from app.engine.run.unchanged import Unchanged
from app.engine.run.writing.gather import Gatherer
from app.engine.run.writing.in_flight import InFlight
from app.engine.run.writing.recover import confirm_history, recover
from app.engine.stop_reasons import GiveWay, Hold
from app.runtime import Runtime

# Records compared with the ledger at once, fetched by id at once, and copied between two pauses.
_CHUNK, _FETCH, _COPIED = 2000, 5000, 500
# How often a run that writes nothing looks for a cancel, a tick or new rechecks.
_LOOK_UP_SECONDS = 0.5
# Rechecks can keep coming for ever. After catching up this often, a run leaves them to the next.
_CATCH_UPS = 10
# So few waiting changes are made from the records as they were read, without a second fetch.
_KEPT_RECORDS = 20


class Runner:
    def __init__(self, rt: Runtime, ctx: Context) -> None:
        self._rt = rt
        self._ctx = ctx
        self._dry = ctx.kind.writes == "nothing"
        self._guard = Guard(NO_LIMITS if self._dry else ctx.publication.rule.limits, ctx.supervisor)
        self._in_flight = InFlight(ctx)
        self._gatherer = Gatherer(self._in_flight, ctx.destination, self._guard.spend, ctx.run.tally)
        # Rechecked in the middle of the read: a page that was read ahead may hold an older value.
        self._rechecked: set[bytes] = set()
        self._changes_wait = ctx.publication.changes_wait
        self._kept: dict[bytes, Record] = {}
        self._unchanged: Unchanged | None = None
        # The ledger was empty when the read began, and nothing but the read has added to it.
        self._all_new = False
        self._leftovers = Leftovers(rt, ctx, self._guard, self._give_way_if_asked)
        self._read_all = False

    async def run(self) -> None:
        ctx, kind, limit = self._ctx, self._ctx.kind, self._ctx.run.record_limit
        if self._dry:
            ctx.run.tally.begin_plan()
        else:
            await recover(ctx)
        async with self._in_flight:
            if kind.writes == "everything" and limit is None:
                await self._before_reading()
            if kind.reads != "rechecks" and limit != 0:
                await self._read()
            if not (limit or self._dry):
                await self._recheck_all()
            if not self._dry:
                await self._guard.note_mass_withdrawal(ctx.ledger)
            if ctx.publication.has_leftovers:
                await (planning.count(self._rt, ctx) if self._dry else self._leftovers.carry())
            if kind.writes == "everything":
                await self._make_waiting_changes()
                if kind.thorough and not limit:
                    await self._audit()
            await self._leftovers.finish()
            if kind.reads == "rechecks":
                ctx.run.tally.read = "complete"
        if not self._dry:
            await confirm_history(ctx)

    async def _take(
        self, records: Sequence[Record], position: Position | None, fetched: Fetched | None = None
    ) -> None:
        """Take one page of records on their way."""
        ctx, passed = self._ctx, Counter[str]()
        sight, salt = ctx.whole and not fetched, None if fetched else ctx.fingerprint_salt
        unchanged = None if fetched else self._unchanged
        for start in range(0, len(records), _CHUNK):
            keys, chunk = compare.distinct(ctx.ledger, records[start : start + _CHUNK])
            if self._all_new:
                found = compare.with_empty_ledger(ctx.ledger, keys, chunk, salt)
            else:
                await self._gatherer.settle_first(keys)
                found = await compare.with_ledger(ctx.ledger, keys, chunk, sight=sight, salt=salt)
            passed += found.passed
            if unchanged:
                unchanged.note_records(found)
            done = 0
            while plans := await self._plan(found):
                self._all_new = self._all_new and not any(plan.record.problem for plan in plans)
                steps = await self._decide(plans, found, slice(done, done + len(plans)), fetched)
                steps = await self._hold_back(steps, plans, fetched)
                if unchanged:
                    unchanged.note_steps(steps)
                if self._dry and ctx.publication.has_leftovers:
                    await planning.note(ctx, steps)
                # A change that an earlier run left waiting ends once its record no longer calls for it.
                met = fetched or (
                    Fetched() if ctx.publication.changes_wait and ctx.kind.writes == "everything" else None
                )
                await self._gatherer.add(steps, found.own, met)
                done += len(plans)
        await self._gatherer.end_page(len(records), passed, position)
        if self._dry:
            # A plan has no ledger to tell what it counted before, so no batch of it spans the end of a page.
            await self._gatherer.flush()

    async def _plan(self, found: compare.Comparison) -> list[Plan]:
        """The next few of its records. None are left once this is empty."""
        planner = self._ctx.planner
        if planner.only_copies:
            records = await self._ctx.ledger.share.in_slices(islice(found.records, _COPIED))
            if plans := planner.copy(records):
                await pause()
                return plans
            found.records = chain(records, found.records)
        return await self._ctx.ledger.share.in_slices(_about_a_batch(map(planner.plan, found.records)))

    async def _decide(
        self, plans: list[Plan], found: compare.Comparison, part: slice, fetched: Fetched | None
    ) -> list[Step]:
        ctx, keys = self._ctx, found.keys[part]
        ctx.decider.version = ctx.supervisor.status.milliseconds
        causes = (
            [(asked := fetched.rechecks.get(key)) and asked.cause for key in keys]
            if fetched
            else repeat(None)
        )
        fingerprints = found.fingerprints[part] if found.fingerprints else repeat(None)
        if not found.rows and (steps := ctx.decider.first_writes(plans, keys, fingerprints)):
            await pause()
            return steps
        known = await self._known(plans) if ctx.destination.audience else repeat(None)
        lazy = map(ctx.decider.decide, plans, keys, map(found.rows.get, keys), causes, fingerprints, known)
        return await ctx.ledger.share.in_slices(lazy)

    async def _known(self, plans: list[Plan]) -> list[Known | None]:
        """What is stored of each address. A no needs its history, and after an edit so does an unknown."""
        hashed = self._ctx.ledger.keys.email_hash
        hashes = [hashed(plan.addresses[0]) if plan.addresses else 0 for plan in plans]
        edited = self._ctx.publication.number > 1
        with_history = [
            each
            for each, plan in zip(hashes, plans, strict=True)
            if (plan.consent and (plan.consent.withdrawn or plan.consent.declined))
            or (edited and plan.data is None)
        ]
        return list(map((await self._ctx.consents.known(hashes, with_history)).get, hashes))

    async def _hold_back(self, steps: list[Step], plans: list[Plan], fetched: Fetched | None) -> list[Step]:
        """Keep back the steps of erased people, those read too early, and those that the guard must count."""
        if self._ctx.supervisor.status.any_erased:
            steps = await without_erased(self._ctx.ledger, steps)
        if self._rechecked and not fetched:
            steps = [deferred(step) if step.key in self._rechecked else step for step in steps]
        for number in [number for number, step in enumerate(steps) if step.guarded]:
            reverses = (heard := steps[number].heard) and heard.answers
            step = steps[number] = self._guard.put_off(steps[number], fetched.released if fetched else {})
            if isinstance(step, Skip) and step.waits:
                self._changes_wait = True
                if reverses:
                    # Another sync may have read the no after this run read the yes, so it is read again.
                    self._kept.pop(step.key, None)
                elif len(self._kept) < _KEPT_RECORDS or step.key in self._kept:
                    self._kept[step.key] = plans[number].record
        return steps

    async def _before_reading(self) -> None:
        ctx, publication = self._ctx, self._ctx.publication
        if ctx.destination.audience and (ctx.kind.thorough or publication.consent_news):
            await ctx.consents.recheck_yeses(None if ctx.kind.thorough else publication.consent_news_since)
        if ctx.kind.rechecks_first:
            await self._recheck()
        if ctx.kind.thorough and ctx.destination.audience:
            await late_writes.pass_on_doubts(ctx.ledger, publication.destination.identity)

    async def _read(self) -> None:
        ctx, run = self._ctx, self._ctx.run
        position = await read.start_position(ctx)
        looked_at = time.monotonic()
        try:
            if not position.ended:
                run.tally.read = None
                if ctx.whole and not run.cursor:
                    await rechecks.forget_sightings(ctx.ledger)
                    self._unchanged = await Unchanged.begin(ctx)
                    first_load = ctx.source.unique_ids and ctx.publication.first_load
                    self._all_new = first_load and await lookup.is_empty(ctx.ledger)
                async with aclosing(read.pages(ctx, position, self._unchanged)) as pages:
                    async for records, position in pages:
                        if self._unchanged and position.ended:
                            left_out, none_missing = await self._unchanged.finish()
                            position = position._replace(none_missing=none_missing)
                            await self._gatherer.end_page(0, left_out, position)
                        run.tally.seen = position.taken
                        await self._take(records, None if self._dry and position.ended else position)
                        self._in_flight.raise_fault()
                        ctx.supervisor.stop_if_cancelled()
                        if not position.ended and time.monotonic() - looked_at > _LOOK_UP_SECONDS:
                            await self._between_pages()
                            looked_at = time.monotonic()
        except (Fault, Wait, Hold, GiveWay) as stop:
            if stop is not self._in_flight.fault:
                if isinstance(stop, Fault):
                    run.tally.read = "unreadable"
                if isinstance(stop, Hold) and "max_calls" in stop.details:
                    self._gatherer.keep_only_withdrawals(stop)
                # The pages before this one were sound, and a withdrawal that was read must be carried.
                await self._gatherer.drain()
            raise
        self._read_all = read.covers_all(ctx, position)
        if self._changes_wait and self._counts_cancelled_holds():
            # Before the search for deletions: each attempt fetches all of them that it has not counted.
            await waiting.reopen(ctx.ledger)
        if self._dry:
            await self._count_missing(position)
        else:
            await self._recheck_missing(position)
        news = run.tally.fresh > 0 or (position.taken > 0 and (ctx.lane is None or run.from_start))
        run.tally.read = verdict(position, news=news)
        self._rechecked.clear()

    def _counts_cancelled_holds(self) -> bool:
        """A run that met every record, or set out to, counts all of a cancelled hold's changes anew."""
        ctx = self._ctx
        everything = self._read_all or ctx.whole or ctx.kind.reads == "everything" or ctx.run.from_start
        return everything and ctx.kind.writes == "everything" and ctx.run.record_limit is None

    async def _recheck_missing(self, position: Position) -> None:
        """Only a fetch by id can call a record deleted that a whole read did not meet."""
        ledger = self._ctx.ledger
        await self._gatherer.flush()
        # The search runs beside the last deliveries. Rechecks wait for them, or another run could act first.
        missing = (
            self._ctx.whole
            and not (position.none_missing or self._all_new)
            and await rechecks.any_missing(ledger)
        )
        await self._in_flight.land()
        if missing:
            await rechecks.ask_for_missing(ledger)

    async def _count_missing(self, position: Position) -> None:
        """A plan stores no rechecks, so it fetches what it missed at once, and counts it with its end."""
        if self._ctx.whole:
            async for keys in rechecks.missing(self._ctx.ledger, _FETCH):
                await self._fetch(keys, Fetched())
        await self._gatherer.end_page(0, Counter(), position)
        await self._gatherer.drain()

    async def _between_pages(self) -> None:
        ctx, run = self._ctx, self._ctx.run
        await self._give_way_if_asked()
        if ctx.supervisor.status.rechecks_due and not (run.record_limit or self._dry):
            await self._gatherer.drain()
            self._rechecked |= await self._recheck()
            await self._leftovers.carry()
            async with self._rt.db.transaction() as sql:
                await lock_sync(sql, run.sync_id)
                await rechecks.schedule_next(sql, run.sync_id)

    async def _give_way_if_asked(self) -> None:
        """Only ever after a page or a round of fetches, so a run that gives way has always got somewhere."""
        await self._ctx.supervisor.check()
        if self._ctx.supervisor.status.other_run_due or self._ctx.run.crowded:
            raise GiveWay

    async def _recheck_all(self) -> None:
        caught_up = 0
        while caught_up < _CATCH_UPS and (keys := await self._recheck()):
            caught_up += len(keys) < _FETCH
            await self._give_way_if_asked()

    async def _recheck(self) -> set[bytes]:
        """Settle one round of rechecks, and return their keys. Carrying only opt-outs answers none."""
        ledger, only_noes = self._ctx.ledger, self._ctx.kind.writes == "opt_outs"
        if due := await rechecks.due(ledger, _FETCH, unseen_only=only_noes):
            for key in due:
                self._kept.pop(key, None)
            await self._fetch(due, Fetched() if only_noes else Fetched(due))
            if only_noes:
                await rechecks.note_seen(ledger, due)
        return set(due)

    async def _fetch(self, keys: Collection[bytes], fetched: Fetched) -> None:
        self._all_new, unmet = False, set(keys)
        if kept := [self._kept.pop(key) for key in keys if key in fetched.released and key in self._kept]:
            unmet.difference_update(self._ctx.ledger.keys.key(record.id) for record in kept)
            await self._take(kept, None, fetched)
        if unmet:
            async with aclosing(read.fetch(self._ctx, [key for key in keys if key in unmet])) as pages:
                async for records in pages:
                    unmet.difference_update(self._ctx.ledger.keys.key(record.id) for record in records)
                    await self._take(records, None, fetched)
        self._gatherer.dismiss(unmet, fetched)
        await self._gatherer.drain()

    async def _make_waiting_changes(self) -> None:
        """Count, then act. A change that has become another kind meanwhile is counted afresh."""
        if self._changes_wait:
            await self._fetch_waiting("approved")
            # What has changed lately can be a small part of a mass change, and would pass the guard alone.
            reads_all = self._read_all or self._ctx.kind.thorough
            if not reads_all and await waiting.left_to_a_sweep(self._ctx.ledger):
                return
            if not self._ctx.run.record_limit:
                await self._fetch_waiting("left")
            elif await waiting.page(self._ctx.ledger, "left", None, 1):
                # A test run has met only some of those.
                return
        if not (await self._leftovers.count(read_all=self._read_all) or self._changes_wait):
            return
        for _ in range(_CATCH_UPS):
            if not await self._guard.count(self._ctx.ledger):
                return
            await self._fetch_waiting("counted")
            await self._leftovers.remove_counted()

    async def _fetch_waiting(self, which: waiting.Which) -> None:
        after = None
        while changes := await waiting.page(self._ctx.ledger, which, after, _FETCH):
            released = changes if which in ("approved", "counted") else {}
            await self._fetch(changes, Fetched(released=released, approved=which == "approved"))
            after = max(changes)
            if len(changes) == _FETCH:
                await self._give_way_if_asked()

    async def _audit(self) -> None:
        ctx = self._ctx
        if members := ctx.destination.audit():
            with ctx.supervisor.uncapped():
                ctx.run.tally.audit = await Audit(ctx.publication, ctx.ledger, ctx.consents).of(members)
            if effective_policy(ctx.settings, ctx.publication.policy).repair_drift:
                await rechecks.ask_in_run(ctx.ledger, await drift.drifted(ctx.ledger), "drift")
            await self._recheck_all()
            await self._make_waiting_changes()


def _about_a_batch(plans: Iterator[Plan]) -> Iterator[Plan]:
    """A rule can make a large payload of a small record, so a chunk is planned a batch's bytes at a time."""
    room = BATCH_BYTES
    for plan in plans:
        yield plan
        room -= len(plan.body)
        if room <= 0:
            return
