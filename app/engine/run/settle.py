"""Turn a batch's outcomes into ledger rows, marks and counts, and commit them with the cursor."""

from collections import Counter
from dataclasses import replace

import orjson

from app.contract import DELIVERED, IN_DOUBT, Channel
from app.core.redact import without_values
from app.engine.ledger.commit import Settlement, commit
from app.engine.ledger.rows import OWED, Row, after
from app.engine.run.batch import Batch, Mark
from app.engine.run.context import Context
from app.engine.run.decide import Send, Step

_UNASKED = Mark("retry", 0)
_UNSETTLED = ("in_doubt", "pending")
_LONGEST_RETRY_WAIT = 86400
# A doubt's own run usually reads it again first. The mark is for when that run never does.
_DOUBT_GRACE_SECONDS = 60


async def settle(ctx: Context, batch: Batch, *, may_move: bool) -> bool:
    """Record what is known, whatever stopped the batch. Returns whether every record in it is settled."""
    settlement = Settlement()
    unanswered = dict(batch.marks)
    complete = batch.fault is None
    for step in batch.parks:
        mark = unanswered.pop(step.key, _UNASKED)
        if step.goal:
            _record(ctx, settlement, step, step.goal, mark)
        else:
            settlement.mark.append((step.key, mark.cause, None if step.deferred else 0, mark.asked))
    for send in batch.sends:
        mark = unanswered.pop(send.key, _UNASKED) if unanswered else _UNASKED
        row = _outcome(ctx, send)
        if batch.postponed is None and (row is None or row.state in _UNSETTLED):
            complete = False
        if row is not None:
            _record(ctx, settlement, send, row, mark)
        elif batch.postponed is not None:
            settlement.mark.append((send.key, mark.cause, batch.postponed, mark.asked))
    for send in batch.overtaken:
        assert send.write.outcome
        if send.write.outcome.state == "pending":
            settlement.pending.add(send.goal, send.write)
        else:
            settlement.mark.append((send.key, "overtaken", 0, 0))
    settlement.clear += [(key, mark.asked) for key, mark in unanswered.items()]

    gains = Counter(settlement.gains)
    if complete and may_move:
        settlement.position = batch.position
        gains.update(batch.idle, read=batch.idle.total())
    ctx.run.tally.outages = 0
    await commit(ctx, batch, settlement, ctx.run.tally.stored(gains))
    ctx.run.tally.add(gains)
    return complete


def _outcome(ctx: Context, send: Send) -> Row | None:
    """The row that a write leaves. None if it was never sent."""
    outcome = send.write.outcome
    if outcome is DELIVERED and not send.doubted:
        return send.goal
    owed = _withdraws_email(send) and not (outcome and outcome.state in ("delivered", "refused"))
    if outcome is None and not (send.doubted or owed):
        return None
    if outcome and outcome.state == "rejected" and outcome.reason:
        outcome = replace(
            outcome,
            reason=without_values(outcome.reason, send.write.data or orjson.loads(send.write.body) or {}),
        )
    addresses = send.goal.addresses
    if addresses and send.before and send.before.addresses:
        both = ctx.vault.open_json(addresses) + ctx.vault.open_json(send.before.addresses)
        addresses = ctx.vault.seal_json(list(dict.fromkeys(both)))
    row = after(send.before, send.goal, outcome or IN_DOUBT, send.doubted, addresses)
    if owed:
        _owe(ctx, send, row)
    return row


def _withdraws_email(send: Send) -> bool:
    return send.write.op == "withdraw" and Channel.EMAIL in send.write.block


def _owe(ctx: Context, send: Send, row: Row) -> None:
    """Keep what it takes to finish a withdrawal, though the record is deleted or changes address first."""
    had = ctx.vault.open_json(row.addresses) if row.addresses else []
    row.addresses = ctx.vault.seal_json(list(dict.fromkeys([*had, *send.write.addresses])))
    row.consent = (row.consent if had else send.goal.consent) | OWED


def _record(ctx: Context, settlement: Settlement, step: Step | Send, row: Row, mark: Mark) -> None:
    before, state, count = step.before, row.state, step.count
    settlement.rows.append(row)
    if before is not None:
        settlement.all_new = False
    if state == "in_doubt" or (row.tries and state == "rejected"):
        settlement.mark.append((row.key, "retry", _retry_wait(ctx, row, mark), mark.asked))
    elif mark is not _UNASKED or (before and before.state in ("in_doubt", "rejected")):
        settlement.clear.append((row.key, mark.asked))
    if state != "delivered":
        if state == "pending":
            assert isinstance(step, Send)
            settlement.pending.add(step.goal, step.write)
        if state in _UNSETTLED:
            return
        if row.tries or state == "refused":
            count = state
        if count == "rejected":
            ctx.run.tally.rejection = row.reason
    gains = settlement.gains
    if count:
        gains.append(count)
    if not row.deleted:
        gains.append("read")
    if before is None or before.state != state or before.version != row.version:
        gains.append("fresh")


def _retry_wait(ctx: Context, row: Row, mark: Mark) -> float:
    first = max(1.0, next(iter(ctx.rt.settings.retry_waits), 60))
    if row.state == "in_doubt":
        return 0 if mark.asked or ctx.run.kind == "recheck" else first + _DOUBT_GRACE_SECONDS
    return min(first * 2.0 ** (row.tries - 1), _LONGEST_RETRY_WAIT)
