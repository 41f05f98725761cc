"""Rechecks: one mechanism for webhooks, rejected records, doubts, deletions and "send this one again"."""

from collections.abc import Sequence
from typing import Literal
from uuid import UUID

from app.db.database import Sql
from app.engine.ledger.keys import key_range
from app.engine.ledger.rows import Doubt
from app.engine.queue import sync_rows
from app.engine.queue.lease import HOLDS_LEASE, Lease
from app.engine.run.batch import Mark

# A request never weakens a `resend` or an `overtaken` that is still waiting.
_UPSERT = """
ON CONFLICT (key) DO UPDATE SET due_at = clock(), asked = m.asked + 1,
    cause = CASE WHEN m.cause IN ('resend', 'overtaken') THEN m.cause ELSE excluded.cause END
"""
_INSERT = "INSERT INTO rechecks AS m (key, sync_id, cause, due_at, asked)"
_ASK = f"""
{_INSERT} SELECT DISTINCT key, $1::uuid, $2, clock(), 1 FROM unnest($3::bytea[]) key ORDER BY 1 {_UPSERT}
"""
_ASK_BY_STATE = f"""
{_INSERT} SELECT key, $1, 'resend', clock(), 1 FROM ledger WHERE ledger_id = $2 AND state = $3 {_UPSERT}
"""
_STARTED = "SELECT floor(extract(epoch FROM started_at) * 1000)::int8 FROM runs WHERE id = $1"
# Rows that this run added need no sighting, unless it took their writes over from an earlier one.
# A deleted record's repair has no other way to come up.
# A full join is never a nested loop, whatever the statistics say, and it spills to disk where it must.
_UNMET = f"""
SELECT key FROM (
    SELECT key FROM ledger
    WHERE key >= $2 AND key < $3 AND (deleted_at IS NULL OR doubt = {Doubt.REPAIR:d})
        AND (run_id <> $1 OR state = 'in_doubt' OR version BETWEEN 1 AND ({_STARTED}) - 1)
) known FULL JOIN (SELECT unnest(keys) AS met FROM sightings WHERE run_id = $1) sighted ON key = met
WHERE met IS NULL
"""
# The lock makes a new publication wait, so that it clears these marks if it starts afresh.
_MARK_MISSING = f"""
WITH proof AS (SELECT sync_id FROM runs WHERE id = $1 AND lease_token = $4 FOR SHARE)
{_INSERT} SELECT key, sync_id, 'missing', clock(), 1 FROM proof, ({_UNMET}) unmet {_UPSERT}
"""


def _affected(status: str) -> int:
    return int(status.rpartition(" ")[2])


async def ask(sql: Sql, sync_id: UUID, keys: Sequence[bytes], cause: Literal["changed", "resend"]) -> int:
    """In a transaction. `resend` writes the record even if it has not changed."""
    await sync_rows.wake_for_rechecks(sql, sync_id)
    return _affected(await sql.execute(_ASK, sync_id, cause, keys))


async def ask_by_state(sql: Sql, sync_id: UUID, ledger_id: int, state: str) -> int:
    """In a transaction."""
    await sync_rows.wake_for_rechecks(sql, sync_id)
    return _affected(await sql.execute(_ASK_BY_STATE, sync_id, ledger_id, state))


async def hurry(sql: Sql, sync_id: UUID) -> None:
    """In a transaction, for a run that is about to take them: make every retry due now."""
    await sql.execute("UPDATE rechecks SET due_at = clock() WHERE sync_id = $1 AND due_at > clock()", sync_id)


async def forget_sightings(sql: Sql, lease: Lease) -> None:
    """A read that starts again may no longer meet what it met before."""
    query = f"DELETE FROM sightings USING runs r WHERE run_id = $1 AND {HOLDS_LEASE}"
    await sql.execute(query, lease.run_id, lease.token)


async def any_missing(sql: Sql, run_id: UUID, ledger_id: int) -> bool:
    return bool(await sql.fetchval(f"SELECT count(*) FROM ({_UNMET}) unmet", run_id, *key_range(ledger_id)))


async def mark_missing(sql: Sql, lease: Lease, ledger_id: int) -> None:
    """Mark every record that a whole read did not meet. Only a fetch by id can call it deleted."""
    await sql.execute(_MARK_MISSING, lease.run_id, *key_range(ledger_id), lease.token)


async def drop_missing(sql: Sql, sync_id: UUID) -> None:
    await sql.execute("DELETE FROM rechecks WHERE sync_id = $1 AND cause = 'missing'", sync_id)


async def _release_deferred(sql: Sql, sync_id: UUID) -> None:
    """Make due the marks that waited for a pending write which has now ended."""
    await sql.execute(
        """UPDATE rechecks m SET due_at = clock() WHERE sync_id = $1 AND due_at IS NULL
        AND NOT EXISTS (SELECT FROM ledger WHERE key = m.key AND state = 'pending')""",
        sync_id,
    )


async def due(sql: Sql, sync_id: UUID, most: int) -> dict[bytes, Mark]:
    rows = await sql.fetch(
        """SELECT key, cause, asked FROM rechecks WHERE sync_id = $1 AND due_at <= clock()
        ORDER BY due_at LIMIT $2""",
        sync_id,
        most,
    )
    return {key: Mark(cause, asked) for key, cause, asked in rows}


async def schedule_next(sql: Sql, sync_id: UUID, not_before: float = 0) -> None:
    """In a transaction that has locked the sync: note when its marks or pending writes next need a run."""
    await _release_deferred(sql, sync_id)
    await sync_rows.schedule_rechecks(sql, sync_id, not_before)
