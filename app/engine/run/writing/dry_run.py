"""A plan's way of settling a batch: count what it would do, and store nothing but the run's own progress."""

from collections import Counter

from app.contract import Write
from app.engine.ledger.commit import Settlement, commit
from app.engine.ledger.handle import Ledger
from app.engine.run.batch import Batch, Send
from app.engine.tally import Tally


def to_rehearse(batch: Batch) -> list[Write]:
    """Not a reversal: a plan leaves its no standing, so the destination would say that it refuses it."""
    return batch.lone_blocks() + [
        send.write for send in batch.sends if not (send.heard and send.heard.answers)
    ]


def _is_refused(write: Write) -> bool:
    return write.outcome is not None and write.outcome.state == "refused"


def _action(send: Send) -> str:
    """A record counts under one only."""
    if send.write.op != "upsert":
        return "block" if send.write.op == "withdraw" else "remove"
    if send.guarded:
        return "rename" if send.guarded.kind == "rename" else "unblock"
    if send.before and send.before.at_destination:
        return "change"
    return "history" if send.write.history else "add"


class DryRun:
    def __init__(self, ledger: Ledger, tally: Tally, lease_seconds: float) -> None:
        self._ledger = ledger
        self._tally = tally
        self._lease_seconds = lease_seconds
        # Since the last position. They are stored with the next, so that a resumed plan counts nothing twice.
        self._gains = Counter[str]()

    async def count(self, batch: Batch) -> None:
        gains, tally = self._gains, self._tally
        actions = [(send.key, _action(send)) for send in batch.sends if not _is_refused(send.write)]
        read = batch.idle.total() + sum(not send.goal.deleted for send in batch.sends)
        gains.update(batch.idle, refused=len(batch.sends) - len(actions), read=read)
        for skip in batch.skips:
            if skip.heard and skip.heard.block and not _is_refused(skip.heard.block):
                actions.append((skip.key, "block"))
            if skip.goal and skip.count:
                gains.update((skip.count, "read"))
        for key, action in actions:
            gains[f"plan/{action}"] += 1
            tally.add_example(action, key)
        if batch.position:
            settlement = Settlement(position=tuple(batch.position))
            await commit(self._ledger, settlement, tally.stored(gains), self._lease_seconds)
            tally.add(gains)
            gains.clear()
