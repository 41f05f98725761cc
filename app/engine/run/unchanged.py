"""Lets a source leave out the records that its checksums show to be the same, where the ledger agrees.

Checksums say only that the source is as it was. So with them we store what the ledger must hold for those
records to need nothing: how many fingerprints, and their sum. Whatever is owed to a record, such as a
repair, a retry or a write that a crash cut off, changes that count or sum, and the run then reads every
record. The few records that need a look each time, such as rejected ones, are asked for by id.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict, dataclass
from typing import Self

from app import __version__
from app.contract import Json, Page
from app.core.ahead import ReadAhead
from app.engine.ledger import checksums, lookup
from app.engine.ledger.checksums import Totals
from app.engine.ledger.rows import AT_REST, Doubt
from app.engine.run import compare
from app.engine.run.batch import Skip, Step
from app.engine.run.context import Context

_MOST_UNSETTLED = 5000


@dataclass(frozen=True)
class _Stored:
    # All that a fingerprint depends on besides its record.
    salt: str
    checksums: Json
    # The ids of the records that cannot be skipped. The count and the sum are of all others'.
    unsettled: list[str]
    count: int
    # As text, since it can pass 64 bits.
    fingerprints: str


class Unchanged:
    """Follows one whole read of a source without a cursor, from its beginning."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        # Once the ledger has agreed with them: the stored checksums, and its rows that the read has not met.
        self._stored: _Stored | None = None
        self._unmet = Totals()
        # The records that the read has met.
        self._count = self._fingerprints = 0
        self._unsettled: list[str] = []
        self._last = Page([], None)

    @classmethod
    async def begin(cls, ctx: Context) -> Self | None:
        """None for a run that has no use for checksums."""
        return cls(ctx) if ctx.kind.writes == "everything" and not ctx.source.incremental else None

    async def read(self) -> AsyncGenerator[Page, None]:
        """A sweep trusts no checksum, and leaves new ones."""
        ctx = self._ctx
        trusting = not (ctx.kind.thorough or ctx.publication.changes_wait)
        if trusting and (found := await checksums.load(ctx.ledger)):
            stored = _Stored(**found)
            # The source sums up its rows while the ledger sums up its own.
            changes = ReadAhead(ctx.source.read_changes(stored.checksums, stored.unsettled), 1)
            async with aclosing(changes):
                ledger = await checksums.totals(ctx.ledger)
                held = (_salt(ctx), ledger.skippable.total(), str(ledger.fingerprints))
                if held == (stored.salt, stored.count, stored.fingerprints):
                    self._stored, self._unmet = stored, ledger
                    async for self._last in changes:
                        yield self._last
                    return
        async with aclosing(ctx.source.read_changes(None, ())) as pages:
            async for self._last in pages:
                yield self._last

    def note_records(self, found: compare.Comparison) -> None:
        self._count += found.passed.total()
        self._fingerprints += found.passed_fingerprints
        if not self._stored:
            return
        unmet = self._unmet
        live = sum(not row.deleted or row.doubt == Doubt.REPAIR for row in found.rows.values())
        own = sum(not found.rows[key].deleted or found.rows[key].doubt == Doubt.REPAIR for key in found.own)
        unmet.rows -= found.passed.total() + live - own
        for counts_as, some in found.stored.items():
            if counts_as:
                fingerprints = [each for each in some if each is not None]
                unmet.skippable[counts_as] -= len(fingerprints)
                unmet.fingerprints -= sum(fingerprints)

    def note_steps(self, steps: Sequence[Step]) -> None:
        settled, repair = [], Doubt.REPAIR.value
        for step in steps:
            fingerprint = step.goal.fingerprint if step.goal else isinstance(step, Skip) and step.fingerprint
            row = step.goal or step.before
            if fingerprint and row and row.state in AT_REST and row.doubt != repair:
                settled.append(fingerprint)
            elif len(self._unsettled) <= _MOST_UNSETTLED:
                self._unsettled.append(self._ctx.ledger.keys.record_id(step.key))
        self._count += len(settled)
        self._fingerprints += sum(settled)

    async def finish(self) -> tuple[Counter[str], bool]:
        """What the records that were left out count as, and whether the ledger holds no other unmet row."""
        ctx, last = self._ctx, self._last
        left_out = self._unmet if last.unchanged else Totals()
        none_missing = last.unchanged > 0 and last.unchanged == left_out.rows
        if last.unchanged and not none_missing:
            await self._sight_every_record()
            gone = await checksums.totals(ctx.ledger, unmet=True)
            left_out.skippable -= gone.skippable
            left_out.fingerprints -= gone.fingerprints
        if last.checksums and len(self._unsettled) <= _MOST_UNSETTLED:
            count, total = (
                self._count + left_out.skippable.total(),
                self._fingerprints + left_out.fingerprints,
            )
            stored = _Stored(_salt(ctx), last.checksums, self._unsettled, count, str(total))
            if stored != self._stored:
                await checksums.store(ctx.ledger, asdict(stored))
        return +left_out.skippable, none_missing

    async def _sight_every_record(self) -> None:
        """A checksum shows that a record has gone, but not which one."""
        ctx = self._ctx
        async with aclosing(ReadAhead(ctx.source.read(None), 1)) as pages:
            while page := await ctx.supervisor.unless_stopped(anext(pages, None)):
                keys, _ = compare.distinct(ctx.ledger, page.records)
                await lookup.fingerprints(ctx.ledger, keys, sight=True)


def _salt(ctx: Context) -> str:
    return f"{ctx.ledger.id}/{ctx.fingerprint_salt}/{__version__}"
