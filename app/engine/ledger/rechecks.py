"""Rechecks: one mechanism for webhooks, rejected records, doubts, deletions and "send this one again"."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal, NamedTuple
from uuid import UUID

from app.db.database import Sql
from app.engine.ledger.handle import Ledger
from app.engine.ledger.rows import Doubt
from app.engine.queue import sync_rows
from app.engine.queue.lease import LEASED

INSERT = "INSERT INTO rechecks AS m (key, sync_id, cause, due_at, asked)"
# A request never weakens one that is still waiting and asks for a write.
ASK_AGAIN = """
ON CONFLICT (key) DO UPDATE SET due_at = clock(), asked = m.asked + 1, opt_outs_seen = false,
    cause = CASE
        WHEN m.cause IN ('resend', 'overtaken', 'consent') AND excluded.cause <> 'resend' THEN m.cause
        ELSE excluded.cause
    END
"""
_ASK = f"""
{INSERT} SELECT DISTINCT key, $1::uuid, $2, clock(), 1 FROM unnest($3::bytea[]) key ORDER BY 1 {ASK_AGAIN}
"""
_ASK_IN_RUN = f"""
{INSERT} SELECT DISTINCT key, $3::uuid, $4, clock(), 1 FROM unnest($5::bytea[]) key WHERE {LEASED}
ORDER BY 1 {ASK_AGAIN}
"""
# A sync that was deleted, or has begun another ledger, is asked nothing.
_ASK_NEIGHBOUR = f"""
WITH woken AS ({sync_rows.WAKE_FOR_RECHECKS} AND ledger_id = $2 RETURNING id)
{INSERT} SELECT DISTINCT key, id, 'overtaken', clock(), 1 FROM woken, unnest($3::bytea[]) key
ORDER BY 1 {ASK_AGAIN}
"""
_ASK_BY_STATE = f"""
{INSERT} SELECT key, $1, 'resend', clock(), 1 FROM ledger WHERE ledger_id = $2 AND state = $3 {ASK_AGAIN}
"""
_STARTED = "SELECT floor(extract(epoch FROM started_at) * 1000)::int8 FROM runs WHERE id = $1"
KNOWN = f"key >= $2 AND key < $3 AND (deleted_at IS NULL OR doubt = {Doubt.REPAIR:d})"
# Rows that this run added need no sighting, unless it took their writes over from an earlier one.
# A deleted record's repair has no other way to come up, and a removal that it has counted needs no more.
# A full join is never a nested loop, whatever the statistics say, and it spills to disk where it must.
UNMET = f"""
SELECT key FROM (
    SELECT key FROM ledger
    WHERE {KNOWN} AND (run_id <> $1 OR state = 'in_doubt' OR version BETWEEN 1 AND ({_STARTED}) - 1)
) known FULL JOIN (
    SELECT unnest(keys) AS met FROM sightings WHERE run_id = $1
    UNION ALL SELECT key FROM waiting_changes WHERE key >= $2 AND key < $3 AND run_id = $1
) sighted ON key = met
WHERE met IS NULL
"""
_COUNT_UNMET = f"SELECT count(*) FROM ({UNMET}) unmet"
# The lock makes a new publication wait, so that it clears these rechecks if it starts afresh.
_ASK_FOR_MISSING = f"""
WITH proof AS (SELECT sync_id FROM runs WHERE id = $1 AND lease_token = $4 FOR SHARE)
{INSERT} SELECT key, sync_id, 'missing', clock(), 1 FROM proof, ({UNMET}) unmet {ASK_AGAIN}
"""
# As one value, since a plan has nowhere to store them and searching again for each page would be quadratic.
_UNMET_PACKED = f"SELECT string_agg(int2send(length(key)::int2) || key, '') FROM ({UNMET}) unmet"
_HURRY = "UPDATE rechecks SET due_at = clock() WHERE sync_id = $1 AND due_at > clock()"
_FORGET_SIGHTINGS = f"DELETE FROM sightings WHERE run_id = $1 AND {LEASED}"
_DROP_MISSING = "DELETE FROM rechecks WHERE sync_id = $1 AND cause = 'missing'"
# These waited for a pending write which has now ended.
_RELEASE_DEFERRED = """
UPDATE rechecks m SET due_at = clock() WHERE sync_id = $1 AND due_at IS NULL
    AND NOT EXISTS (SELECT FROM ledger WHERE key = m.key AND state = 'pending')
"""
_DUE = """
SELECT key, cause, asked FROM rechecks
WHERE sync_id = $1 AND due_at <= clock() AND key >= $2 AND key < $3 AND NOT (opt_outs_seen AND $4)
ORDER BY due_at LIMIT $5
"""
_NOTE_SEEN = f"""
UPDATE rechecks m SET opt_outs_seen = true FROM unnest($3::bytea[], $4::int8[]) seen(key, asked)
WHERE m.key = ANY($3) AND m.key = seen.key AND m.asked = seen.asked AND m.due_at <= clock() AND {LEASED}
"""


class Recheck(NamedTuple):
    cause: str
    asked: int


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


async def ask_in_run(ledger: Ledger, keys: Sequence[bytes], cause: Literal["consent", "drift"]) -> None:
    """Both causes write the record even if it has not changed."""
    if keys:
        await ledger.pool.execute(_ASK_IN_RUN, *ledger.proof, ledger.sync_id, cause, keys)


async def ask_neighbour(ledger: Ledger, sync_id: UUID, ledger_id: int, keys: Sequence[bytes]) -> None:
    """Have another sync write these records again, since this run may have undone its writes."""
    await ledger.pool.execute(_ASK_NEIGHBOUR, [sync_id], ledger_id, keys)


async def hurry(sql: Sql, sync_id: UUID) -> None:
    """In a transaction, for a run that is about to take them: make every retry due now."""
    await sql.execute(_HURRY, sync_id)


async def forget_sightings(ledger: Ledger) -> None:
    """A read that starts again may no longer meet what it met before."""
    await ledger.pool.execute(_FORGET_SIGHTINGS, *ledger.proof)


async def any_missing(ledger: Ledger) -> bool:
    """Whether the run's whole read has left a record of the ledger unmet."""
    return bool(await ledger.pool.fetchval(_COUNT_UNMET, ledger.lease.run_id, *ledger.range))


async def ask_for_missing(ledger: Ledger) -> None:
    await ledger.pool.execute(_ASK_FOR_MISSING, ledger.lease.run_id, *ledger.range, ledger.lease.token)


async def missing(ledger: Ledger, most: int) -> AsyncIterator[list[bytes]]:
    """The keys of those records, `most` at a time, with nothing stored."""
    packed = await ledger.pool.fetchval(_UNMET_PACKED, ledger.lease.run_id, *ledger.range) or b""
    keys, start = [], 0
    while start < len(packed):
        end = start + 2 + int.from_bytes(packed[start : start + 2])
        keys.append(packed[start + 2 : end])
        start = end
        if len(keys) == most or start == len(packed):
            yield keys
            keys = []


async def drop_missing(sql: Sql, sync_id: UUID) -> None:
    await sql.execute(_DROP_MISSING, sync_id)


async def due(ledger: Ledger, most: int, *, unseen_only: bool) -> dict[bytes, Recheck]:
    """`unseen_only` leaves out those that an `opt_outs` run has seen."""
    rows = await ledger.by_key.fetch(_DUE, ledger.sync_id, *ledger.range, unseen_only, most)
    return {row["key"]: Recheck(row["cause"], row["asked"]) for row in rows}


async def note_seen(ledger: Ledger, seen: Mapping[bytes, Recheck]) -> None:
    await ledger.pool.execute(_NOTE_SEEN, *ledger.proof, list(seen), [each.asked for each in seen.values()])


async def schedule_next(sql: Sql, sync_id: UUID, not_before: float = 0) -> None:
    """In a transaction that has locked the sync: note when its rechecks or pending writes next need a run."""
    await sql.execute(_RELEASE_DEFERRED, sync_id)
    await sync_rows.schedule_rechecks(sql, sync_id, not_before)
