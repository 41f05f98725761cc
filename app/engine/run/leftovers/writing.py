"""A run's work on its sync's former ledgers: noes, erased people, and what the present one does not hold.

No source is read for them. Each row is decided on as a record that says no, or as one that was deleted.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace as changed

from msgspec.structs import replace

from app.contract import Channel, Consent, Fault, Finding, Record, Retry, Wait, Write
from app.engine.ledger import leftover_rows, leftovers
from app.engine.ledger.consent_state import ConsentState
from app.engine.ledger.leftover_rows import Which
from app.engine.ledger.leftovers import Former
from app.engine.ledger.rows import Row
from app.engine.publication import Publication
from app.engine.run.batch import Fetched, Send, Skip, Step
from app.engine.run.context import Context
from app.engine.run.decide import WITHDRAWN
from app.engine.run.guard import Guard
from app.engine.run.leftovers import places
from app.engine.run.leftovers.former import Opened, OutOfReach, ledger_of, open_former
from app.engine.run.plan import Plan
from app.engine.run.writing.recover import recover
from app.runtime import Runtime

_LEFT_BEHIND = "The sync has a new key, source or list, and no longer holds this record here."
_REST_SECONDS = 900
_EXPRESSIONS = {Channel.EMAIL: "consent", Channel.SMS: "sms_consent"}


def unedited_since(publication: Publication, former: Former) -> Channel:
    """The channels whose consent is read as it was when the former ledger was written."""
    edits = publication.consent_edits
    return Channel(sum(each for each, name in _EXPRESSIONS.items() if edits.get(name, 0) <= former.version))


class Leftovers:
    """Call `carry` first and `finish` last, each time with no batch of the run's own in flight."""

    def __init__(
        self, rt: Runtime, ctx: Context, guard: Guard, give_way: Callable[[], Awaitable[None]]
    ) -> None:
        self._rt = rt
        self._ctx = ctx
        self._guard = guard
        self._give_way = give_way
        # The former ledgers that can be written to now, and those of them that this attempt has compared.
        self._working: dict[int, Opened] = {}
        self._compared: set[int] = set()

    async def carry(self) -> None:
        """What no guard holds back: unfinished writes, noes, and taking erased people off their lists."""
        ctx, self._working = self._ctx, {}
        only_erasures = ctx.kind.writes == "unlistings"
        for stored in await leftovers.formers(ctx.ledger, ctx.publication.destination.identity):
            if (stored.erasure or not only_erasures) and (former := await self._open(stored)):
                self._working[stored.ledger_id] = former
                await self._attempt(former, self._carry(former))

    async def count(self, *, read_all: bool) -> bool:
        """Leave the removals for the guard to count. Returns whether any may wait."""
        for former in list(self._working.values()):
            stored = former.stored
            # Where nothing is removed, it is enough to hand records over once, and then with each sweep.
            due = read_all and (former.removes or not stored.compared or self._ctx.kind.thorough)
            due |= stored.compared and stored.unfinished and self._ctx.run.record_limit is None
            if due and not stored.erasure and stored.ledger_id not in self._compared:
                self._compared.add(stored.ledger_id)
                records = (
                    stored.records if stored.compared else await leftovers.begin_comparing(former.ctx.ledger)
                )
                await self._attempt(former, self._remove(former, "uncounted", records))
        return bool(self._compared)

    async def remove_counted(self) -> None:
        for ledger_id in sorted(self._compared & self._working.keys()):
            former = self._working[ledger_id]
            await self._attempt(former, self._remove(former, "counted"))

    async def finish(self) -> None:
        for former in self._working.values():
            if self._ctx.kind.writes == "opt_outs":
                await leftovers.note_seen(former.ctx.ledger)
            elif not former.stored.erasure and self._ctx.run.record_limit is None:
                await self._finish(former)

    async def _finish(self, former: Opened) -> None:
        stored, ledger = former.stored, former.ctx.ledger
        await leftovers.answer_rechecks(ledger, stored.read_at)
        never_written_again = not stored.audience and (stored.events or not former.ctx.destination.removes)
        await leftovers.forget_former(ledger, regardless=never_written_again)

    async def _open(self, stored: Former) -> Opened | None:
        try:
            return await open_former(self._rt, self._ctx, stored)
        except OutOfReach as unreachable:
            ledger = ledger_of(self._ctx.ledger, stored)
            if unreachable.deleted:
                await leftovers.forget_former(ledger, regardless=True)
            else:
                await leftovers.abandon_writes(ledger)
            if stored.remove or stored.audience:
                what = "was deleted" if unreachable.deleted else "leads to another account now"
                message = (
                    f"The connection that version {stored.version} wrote to {what}. Its records stay "
                    "there, and no removal or opt-out reaches them."
                )
                self._ctx.run.tally.warn([Finding("leftovers_out_of_reach", message)])
            return None

    async def _attempt(self, former: Opened, work: Awaitable[None]) -> None:
        """A former destination that fails is left alone for a while, and the sync goes on."""
        try:
            await work
        except (Fault, Wait) as stop:
            own = former.ctx.publication.destination.id == self._ctx.publication.destination.id
            if own and isinstance(stop, Retry | Wait):
                raise
            await self._rest(former, stop.seconds if isinstance(stop, Wait) else _REST_SECONDS)
            if isinstance(stop, Fault):
                message = (
                    f"Records that version {former.stored.version} delivered could not be removed or "
                    f"blocked, and are tried again. {stop.message}"
                )
                self._ctx.run.tally.warn([Finding("leftovers_failing", message)])

    async def _rest(self, former: Opened, seconds: float) -> None:
        del self._working[former.stored.ledger_id]
        await leftovers.rest(former.ctx.ledger, seconds)

    async def _carry(self, former: Opened) -> None:
        stored, writes = former.stored, self._ctx.kind.writes
        await recover(former.ctx)
        if stored.rests and writes != "unlistings":
            await self._rest(former, stored.rests)
        elif stored.erasure and writes != "opt_outs":
            await self._remove(former, "all")
            await self._finish(former)
        elif stored.audience and not stored.erasure:
            await self._carry_noes(former)

    async def _carry_noes(self, former: Opened) -> None:
        ctx, unedited = former.ctx, unedited_since(self._ctx.publication, former.stored)
        account, former_account = self._ctx.consents.account, ctx.consents.account
        blocks = ctx.destination.blocks
        async with former.gathering(self._guard) as gatherer:
            async for page in leftover_rows.with_noes(
                ctx.ledger, account, former_account, unedited, blocks=blocks
            ):
                # Under the records that said them, so that those records' yeses answer them.
                await ctx.consents.add_noes([no for _, noes in page for no in noes])
                await self._set_version(ctx)
                steps = await ctx.ledger.share.in_slices(
                    _withdrawal(ctx, row, Channel(sum({no.channel for no in noes}))) for row, noes in page
                )
                await gatherer.add(_to_settle(steps), (), Fetched())
                await gatherer.flush()

    async def _remove(self, former: Opened, which: Which, records: int = 0) -> None:
        """Each page is compared with the present ledger just before anything of it is removed."""
        ctx = former.ctx
        async with former.gathering(self._guard) as gatherer:
            async for rows, waiting in leftover_rows.out_there(ctx.ledger, which):
                approved = {key for key, is_approved in waiting.items() if is_approved}
                held, left = await places.sort(self._ctx.ledger, former, rows)
                await leftovers.hand_over(ctx.ledger, [row.key for row in held])
                await self._set_version(ctx)
                owed = [row for row in left if former.removes or not row.at_destination]
                steps = _to_settle(await ctx.ledger.share.in_slices(_removal(ctx, row) for row in owed))
                released = {row.key: "remove" for row in owed if which == "counted" or row.key in approved}
                steps = [self._through_guard(former, step, released) for step in steps]
                for is_approved in (True, False):
                    some = [step for step in steps if (step.key in approved) is is_approved]
                    await gatherer.add(some, (), Fetched(approved=is_approved))
                gatherer.dismiss(waiting.keys() - {step.key for step in steps}, Fetched())
                await gatherer.flush()
                if which == "counted" or approved:
                    await self._give_way()
        if former.removes:
            self._guard.records_before += records

    def _through_guard(self, former: Opened, step: Step, released: dict[bytes, str]) -> Step:
        if former.stored.erasure and isinstance(step, Send):
            step.guarded, step.withdrawal = None, True
        return self._guard.put_off(step, released) if step.guarded else step

    async def _set_version(self, ctx: Context) -> None:
        await ctx.supervisor.check()
        ctx.decider.version = ctx.supervisor.status.milliseconds


def _to_settle(steps: Sequence[Step]) -> list[Step]:
    """These records were not read, so they count only where they are written, and have nothing to tell."""
    for step in steps:
        step.heard = None
        if isinstance(step, Skip):
            step.count = None
    return [step for step in steps if isinstance(step, Send) or step.goal or step.deferred]


def _gone(ctx: Context, row: Row) -> Record:
    return Record(ctx.ledger.keys.record_id(row.key), {}, deleted=True)


def _removal(ctx: Context, row: Row) -> Step:
    return ctx.decider.decide(Plan(_gone(ctx, row), "removed", _LEFT_BEHIND), row.key, row, "retry")


def _withdrawal(ctx: Context, row: Row, channels: Channel) -> Step:
    assert row.addresses
    record, addresses = _gone(ctx, row), tuple(ctx.ledger.vault.open_json(row.addresses)[:1])
    if Channel.EMAIL in channels:
        plan = Plan(record, "withdrawn", WITHDRAWN, addresses=addresses, consent=Consent(withdrawn=channels))
        return ctx.decider.decide(plan, row.key, row, "retry" if row.at_destination else "overtaken")
    # The person stays on the list, so the row only learns that the block was made.
    version, before = ctx.decider.version, ConsentState.of(row.consent)
    key = ctx.ledger.keys.delivery_key(record.id, version, channels.value)
    write = Write(key, record.id, version, "withdraw", None, b"null", addresses, held=True, block=channels)
    write.stays = True
    consent = changed(before, yes=before.yes & ~channels, no=before.no | channels)
    return Send(row.key, "", row, replace(row, state="delivered", consent=consent.bits), write, True)
