"""Forget what is no longer needed, in steps small enough to hold nothing up."""

from app.db.database import Sql
from app.engine.ledger.keys import key_range
from app.runtime import Runtime

_STEP = 5000
# A replay from an old cursor can still meet a deleted record for this long.
_DELETED_ROWS_KEPT = "interval '7 days'"

# Ledgers that no sync has as its present or a former one, found by stepping through the index.
_ABANDONED_LEDGERS = """
WITH RECURSIVE ledgers(id) AS (
    SELECT min(ledger_id) FROM ledger
    UNION ALL
    SELECT (SELECT min(ledger_id) FROM ledger WHERE ledger_id > id) FROM ledgers WHERE id IS NOT NULL
)
SELECT id FROM ledgers l WHERE id IS NOT NULL AND NOT EXISTS (SELECT FROM syncs WHERE ledger_id = l.id)
    AND NOT EXISTS (SELECT FROM former_ledgers WHERE ledger_id = l.id)
"""


async def delete_in_steps(sql: Sql, table: str, condition: str, *arguments: object) -> None:
    query = f"""
    DELETE FROM {table} WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM {table} WHERE {condition} LIMIT {_STEP} FOR UPDATE SKIP LOCKED
    ))
    """
    while await sql.execute(query, *arguments) == f"DELETE {_STEP}":
        pass


async def delete_ledgers(sql: Sql, ledger_ids: list[int]) -> None:
    """At once, in the transaction that deleted their syncs."""
    await sql.execute("DELETE FROM ledger WHERE ledger_id = ANY($1)", ledger_ids)


async def prune_abandoned_ledgers(sql: Sql) -> None:
    for (ledger_id,) in await sql.fetch(_ABANDONED_LEDGERS):
        for table in ("repairs", "ledger"):
            await delete_in_steps(sql, table, "key >= $1 AND key < $2", *key_range(ledger_id))


async def prune(rt: Runtime) -> None:
    pool = rt.db.pool
    # An erasure finds a repair through its ledger row, so the repair must go first.
    await delete_in_steps(pool, "repairs", f"created_at < clock() - {_DELETED_ROWS_KEPT}")
    await delete_in_steps(pool, "ledger", f"deleted_at < clock() - {_DELETED_ROWS_KEPT}")
    await prune_abandoned_ledgers(pool)
    await delete_in_steps(pool, "buckets", "level_at < clock() - interval '1 day'")
