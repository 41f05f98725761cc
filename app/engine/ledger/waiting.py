"""Removals, changes of address and reversals of a no, which wait until the guard has counted them."""

from collections import Counter
from typing import Literal, NamedTuple
from uuid import UUID

from app.db.database import Sql
from app.engine.ledger.handle import Ledger
from app.engine.queue.lease import LEASED

# In place of the run, once a person has cancelled its hold, and once they are to be counted again.
DECLINED, _REOPENED = f"'{UUID(int=0)}'", f"'{UUID(int=1)}'"
# Those that other runs left unfinished, those that this run has had approved, and the rest of this run's.
Which = Literal["left", "approved", "counted"]
_WHICH: dict[Which, str] = {
    "left": f"run_id NOT IN ($2, {DECLINED})",
    "approved": "run_id = $2 AND approved",
    "counted": "run_id = $2 AND NOT approved",
}
# The keys' range already names the sync. By the sync's index, each page would sort them all.
_PAGES = {
    which: f"""
    SELECT key, kind FROM waiting_changes WHERE {condition} AND key > $1 AND key < $3
    ORDER BY key LIMIT $4
    """
    for which, condition in _WHICH.items()
}
_COUNT = f"""
SELECT kind, count(*), count(*) FILTER (WHERE edited) FROM waiting_changes
WHERE sync_id = $1 AND {_WHICH["counted"]} GROUP BY kind
"""
_APPROVE = """
UPDATE waiting_changes SET approved = true
WHERE sync_id = (SELECT sync_id FROM runs WHERE id = $1) AND run_id = $1
"""
_DECLINE = f"""
UPDATE waiting_changes SET run_id = {DECLINED}, approved = false
WHERE sync_id = (SELECT sync_id FROM runs WHERE id = $1) AND run_id IN ($1, {_REOPENED})
"""
_REOPEN = f"""
UPDATE waiting_changes SET run_id = {_REOPENED} WHERE sync_id = $3 AND run_id = {DECLINED} AND {LEASED}
"""
# An approval settles what went before it too, or each single change of the next hour would be held.
_LET_THROUGH = """
WITH lately AS (
    SELECT id, created_at, tally, approved FROM runs
    WHERE sync_id = $1 AND created_at > clock() - interval '1 day'
        AND coalesce(finished_at, clock()) > clock() - interval '1 hour'
)
SELECT tally -> 'guarded' FROM lately r
WHERE id <> $2 AND tally ? 'guarded'
    AND NOT EXISTS (SELECT FROM lately WHERE approved ? 'mass_change' AND created_at >= r.created_at)
"""
_SWEEP_OF_AN_EDIT_IS_COMING = """
SELECT s.version > 1 AND (
    s.next_sweep_at <= clock()
    OR EXISTS (SELECT FROM runs WHERE sync_id = s.id AND kind = 'sweep' AND finished_at IS NULL)
) AND NOT EXISTS (
    SELECT FROM runs
    WHERE sync_id = s.id AND kind = 'sweep' AND version = s.version AND status IN ('succeeded', 'partial')
)
FROM syncs s WHERE s.id = $1
"""


class Counted(NamedTuple):
    changes: Counter[str]
    # Those among them that came with an edit of the rule.
    edited: Counter[str]


async def approve(sql: Sql, run_id: UUID) -> None:
    """Approve the changes that a held run has counted, and no others."""
    await sql.execute(_APPROVE, run_id)


async def decline(sql: Sql, run_id: UUID) -> None:
    """They stay owed. Only a run that reads everything counts them again, so other work goes on."""
    await sql.execute(_DECLINE, run_id)


async def reopen(ledger: Ledger) -> None:
    """Have a cancelled hold's changes counted again. All at once, since a few alone would pass the guard."""
    await ledger.pool.execute(_REOPEN, *ledger.proof, ledger.sync_id)


async def page(ledger: Ledger, which: Which, after: bytes | None, most: int) -> dict[bytes, str]:
    """The next keys in this ledger, each with its kind of change."""
    start, end = ledger.range
    arguments = (after or start, ledger.lease.run_id, end, most)
    return {row[0]: row[1] for row in await ledger.pool.fetch(_PAGES[which], *arguments)}


async def count(ledger: Ledger) -> Counted:
    """The run's changes that nobody has approved."""
    found = await ledger.pool.fetch(_COUNT, ledger.sync_id, ledger.lease.run_id)
    return Counted(Counter({row[0]: row[1] for row in found}), Counter({row[0]: row[2] for row in found}))


async def let_through_lately(ledger: Ledger) -> Counter[str]:
    """By kind, what the sync's other runs of the last hour did without an approval."""
    found = await ledger.pool.fetch(_LET_THROUGH, ledger.sync_id, ledger.lease.run_id)
    return sum((Counter(row[0]) for row in found), Counter[str]())


async def left_to_a_sweep(ledger: Ledger) -> bool:
    """Whether the sweep that follows an edit is yet to count all that the edit changes."""
    return bool(await ledger.pool.fetchval(_SWEEP_OF_AN_EDIT_IS_COMING, ledger.sync_id))
