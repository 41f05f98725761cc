"""Turn a batch's outcomes into ledger rows, marks and counts, and commit them with the cursor."""

from app.contract import DELIVERED, IN_DOUBT
from app.engine import ledger
from app.engine.batch import Batch, Mark
from app.engine.context import Context
from app.engine.decide import Step
from app.engine.ledger import Settlement
from app.engine.rows import Row, after

_UNASKED = Mark("retry", 0)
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
    for step in batch.sends:
        mark = unanswered.pop(step.key, _UNASKED) if unanswered else _UNASKED
        row = _outcome(ctx, step)
        complete = complete and row is not None and row.state not in ("in_doubt", "pending")
        if row is not None:
            _record(ctx, settlement, step, row, mark)
    for step in batch.overtaken:
        assert step.goal and step.write and step.write.outcome
        if step.write.outcome.state == "pending":
            settlement.pending.add(step.goal, step.write)
        else:
            settlement.mark.append((step.key, "resend", 0, 0))
    settlement.clear += [(key, mark.asked) for key, mark in unanswered.items()]

    if complete and may_move:
        settlement.position = batch.position
        settlement.gains.update(batch.idle, read=batch.idle.total())
    ctx.run.tally.outages = 0
    await ledger.settle(ctx, batch, settlement)
    return complete


def _outcome(ctx: Context, step: Step) -> Row | None:
    """The row that a write leaves. None if it was never sent."""
    assert step.goal
    outcome = step.write.outcome if step.write else None
    if outcome is DELIVERED and not step.doubted:
        return step.goal
    if outcome is None and not step.doubted:
        return None
    addresses = step.goal.addresses
    if addresses and step.before and step.before.addresses:
        both = ctx.vault.open_json(addresses) + ctx.vault.open_json(step.before.addresses)
        addresses = ctx.vault.seal_json(list(dict.fromkeys(both)))
    return after(step.before, step.goal, outcome or IN_DOUBT, step.doubted, addresses)


def _record(ctx: Context, settlement: Settlement, step: Step, row: Row, mark: Mark) -> None:
    settlement.rows.append(row)
    tally, count = ctx.run.tally, step.count
    first_wait = max(1.0, next(iter(ctx.rt.settings.retry_waits), 60))
    if row.state == "in_doubt":
        wait = 0 if mark.asked or ctx.run.kind == "recheck" else first_wait + _DOUBT_GRACE_SECONDS
        settlement.mark.append((row.key, "retry", wait, mark.asked))
        return
    if row.state == "rejected" and row.tries:
        wait = min(first_wait * 2 ** (row.tries - 1), _LONGEST_RETRY_WAIT)
        settlement.mark.append((row.key, "retry", wait, mark.asked))
        count = "rejected"
    elif mark is not _UNASKED or (step.before and step.before.state in ("in_doubt", "rejected")):
        settlement.clear.append((row.key, mark.asked))
    if row.state == "pending":
        assert step.goal and step.write
        settlement.pending.add(step.goal, step.write)
        return
    if row.state == "refused":
        count = "refused"
    if count == "rejected":
        tally.rejection = row.reason
    if count:
        settlement.gains[count] += 1
    settlement.gains["read"] += not row.deleted
    before = step.before
    settlement.gains["fresh"] += before is None or before.state != row.state or before.version != row.version
