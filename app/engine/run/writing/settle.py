"""Turn a batch's outcomes into ledger rows, rechecks and counts, and commit them with the cursor."""

from collections import Counter
from dataclasses import replace

from app.contract import DELIVERED, IN_DOUBT
from app.core.crypto import Vault
from app.engine.ledger.commit import Settlement, commit
from app.engine.ledger.consent_state import ConsentState
from app.engine.ledger.rechecks import Recheck
from app.engine.ledger.rows import ERASED, MOST_TRIES, Row, after
from app.engine.run.batch import Batch, Send, Skip, Step
from app.engine.run.context import Context
from app.engine.run.writing import sharing

_UNASKED = Recheck("retry", 0)
_UNSETTLED = ("in_doubt", "pending")
_FINAL = ("delivered", "refused")
_LONGEST_RETRY_WAIT = 86400
# A doubt's own run usually reads it again first. The recheck is for when that run never does.
_DOUBT_GRACE_SECONDS = 60


async def settle(ctx: Context, *batches: Batch, may_move: bool) -> bool:
    """Record what is known, whatever stopped the batches. Returns whether the cursor may move past them.

    Several must share no record, and have no pending write.
    """
    settlement = Settlement()
    gains, tally = Counter[str](), ctx.run.tally
    for batch in batches:
        if ctx.destination.audience:
            await sharing.ask_to_relist(ctx.consents, ctx.publication, batch)
        sorter = _Sorter(ctx, batch, settlement)
        may_move &= sorter.sort()
        gains.update(sorter.gains)
        if may_move:
            gains.update(batch.idle, read=batch.idle.total())
            if position := batch.position:
                settlement.position = tuple(position)
                if ctx.lane:
                    settlement.cursor = ctx.lane, position.restart if position.short else position.cursor
    tally.outages = 0
    await commit(ctx.ledger, settlement, tally.stored(gains), ctx.settings.lease_seconds)
    tally.add(gains)
    return may_move


class _Sorter:
    """Sorts a batch's steps into the parts of its settlement."""

    def __init__(self, ctx: Context, batch: Batch, settlement: Settlement) -> None:
        self._batch = batch
        self._tally = ctx.run.tally
        self._vault = ctx.ledger.vault
        self._first_wait = max(1.0, next(iter(ctx.settings.retry_waits), 60))
        self._only_noes = ctx.kind.writes == "opt_outs"
        self._retries_at_once = ctx.kind.reads == "rechecks"
        # The fetched records that no step has spoken for yet.
        self._fetched = dict(batch.fetched)
        self.settlement = settlement
        # One name for each point that the batch adds to the run's tally.
        self.gains: list[str] = []

    def sort(self) -> bool:
        batch, settlement, fetched = self._batch, self.settlement, self._fetched
        complete = batch.fault is None
        settlement.fingerprints |= batch.fingerprints
        settlement.reservations += filter(None, [batch.reservation])
        settlement.handle, settlement.check_in = batch.handle, batch.check_in
        for skip in batch.skips:
            self._skip(skip)
        for send in batch.sends if fetched else self._beyond_first_writes():
            was_fetched = bool(fetched) and send.key in fetched
            recheck = (fetched.pop(send.key) if was_fetched else None) or _UNASKED
            row = (
                send.goal if send.write.outcome is DELIVERED and not send.doubted else _row(self._vault, send)
            )
            if batch.postponed is None and (row is None or row.state in _UNSETTLED):
                complete = False
            if row is not None:
                self._record(send, row, recheck, was_fetched)
            elif batch.postponed is not None:
                settlement.rechecks.append((send.key, recheck.cause, batch.postponed, recheck.asked))
        for send in batch.overtaken:
            assert send.write.outcome
            if send.write.outcome.state == "pending":
                settlement.pending.add(send.goal, send.write)
            else:
                settlement.rechecks.append((send.key, "overtaken", 0, 0))
        settlement.answered += [(key, recheck.asked) for key, recheck in fetched.items() if recheck]
        settlement.done_waiting += fetched
        if self._only_noes:
            # It has read too little of a record to say that its other changes are no longer owed.
            settlement.done_waiting = [send.key for send in batch.sends]
        return complete

    def _beyond_first_writes(self) -> list[Send]:
        """Sorts at once the records that had no row and were delivered, and returns the others."""
        others, rows = [], self.settlement.rows
        before = len(rows)
        for send in self._batch.sends:
            if (
                send.before
                or send.doubted
                or send.write.outcome is not DELIVERED
                or send.write.op != "upsert"
            ):
                others.append(send)
            else:
                rows.append(send.goal)
        self.gains += ["delivered", "read", "fresh"] * (len(rows) - before)
        return others

    def _skip(self, skip: Skip) -> None:
        settlement, block = self.settlement, skip.heard and skip.heard.block
        unconfirmed = block and not (block.outcome and block.outcome.state in _FINAL)
        if skip.noted and not skip.goal:
            settlement.rows.append(skip.noted)
            settlement.all_new = False
        if not (unconfirmed or skip.deferred or skip.waits or skip.goal):
            return
        was_fetched = skip.key in self._fetched
        recheck = self._fetched.pop(skip.key, None) or _UNASKED
        if skip.waits:
            assert skip.guarded
            settlement.waiting.append((skip.key, *skip.guarded))
        if unconfirmed or skip.deferred:
            # The row stays as it is, so the next reading of the record finds the same to do.
            wait = self._first_wait if unconfirmed else None
            settlement.rechecks.append((skip.key, recheck.cause, wait, recheck.asked))
            if was_fetched and not skip.waits:
                settlement.done_waiting.append(skip.key)
        elif skip.goal:
            self._record(skip, skip.goal, recheck, was_fetched)
        elif recheck is not _UNASKED:
            settlement.answered.append((skip.key, recheck.asked))

    def _record(self, step: Step, row: Row, recheck: Recheck, was_fetched: bool) -> None:
        settlement, gains = self.settlement, self.gains
        before, state, count = step.before, row.state, step.count
        erased = before is not None and before.state == ERASED
        if erased and not row.at_destination:
            settlement.forgotten.append(row.key)
        else:
            # An erased person's row is not written, so it cannot count its tries.
            row.tries = MOST_TRIES if erased and row.tries else row.tries
            settlement.rows.append(row)
        if before is not None:
            settlement.all_new = False
        if was_fetched:
            settlement.done_waiting.append(row.key)
            if step.guarded and row.key not in self._batch.approved:
                gains.append(f"guarded/{step.guarded.kind}")
        if state == "in_doubt" or (row.tries and state == "rejected"):
            settlement.rechecks.append((row.key, "retry", self._retry_wait(row, recheck), recheck.asked))
        elif recheck is not _UNASKED or (before and before.state in ("in_doubt", "rejected")):
            settlement.answered.append((row.key, recheck.asked))
        if state != "delivered":
            if state == "pending":
                assert isinstance(step, Send)
                settlement.pending.add(step.goal, step.write)
            if state in _UNSETTLED:
                return
            if row.tries or state == "refused":
                count = state
            if count == "rejected":
                self._tally.note_rejection(row.reason, by_destination=row.tries > 0)
            if count == "withdrawn" and before and before.at_destination:
                gains.append("guarded/block")
        if count:
            gains.append(count)
        if not row.deleted:
            gains.append("read")
        if before is None or before.state != state or before.version != row.version:
            gains.append("fresh")

    def _retry_wait(self, row: Row, recheck: Recheck) -> float:
        if row.state == "in_doubt":
            return 0 if recheck.asked or self._retries_at_once else self._first_wait + _DOUBT_GRACE_SECONDS
        return min(self._first_wait * 2.0 ** (row.tries - 1), _LONGEST_RETRY_WAIT)


def _row(vault: Vault, send: Send) -> Row | None:
    """The row that a write leaves. None if it was never sent."""
    outcome = send.write.outcome
    owed = send.write.op == "withdraw" and not (outcome and outcome.state in _FINAL)
    if outcome is None and not (send.doubted or owed):
        return None
    addresses = send.goal.addresses
    if addresses and send.before and send.before.addresses:
        both = vault.open_json(addresses) + vault.open_json(send.before.addresses)
        addresses = vault.seal_json(list(dict.fromkeys(both)))
    row = after(send.before, send.goal, outcome or IN_DOUBT, send.doubted, addresses)
    if outcome and outcome.reason and row.reason:
        row.sealed_reason = vault.seal(row.reason.encode(errors="replace"))
        row.reason = None
    if owed:
        # Keep what it takes to finish a withdrawal, though the record is deleted or changes address first.
        had = vault.open_json(row.addresses) if row.addresses else []
        row.addresses = vault.seal_json(list(dict.fromkeys([*had, *send.write.addresses])))
        row.consent = replace(ConsentState.of(row.consent), withdrawal_owed=True).bits
    return row
