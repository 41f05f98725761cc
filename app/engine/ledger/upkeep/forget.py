"""Forgetting a person, a source or a workspace. Noes and blocks stay for as long as the workspace does."""

from collections.abc import Collection
from uuid import UUID

from app.db.database import Sql
from app.engine.ledger.rows import ERASED

_THEIRS = f"(email_hash = ANY($1) OR key = ANY($2)) AND state <> '{ERASED}'"
_DELETE_ROWS = f"""
WITH cut_down AS (
    UPDATE ledger SET state = '{ERASED}', reason = NULL, sealed_reason = NULL, digest = NULL,
        fingerprint = NULL, doubt = 0, tries = 0,
        email_hash = CASE WHEN email_hash = ANY($1) THEN email_hash ELSE $1[1] END
    WHERE {_THEIRS} AND at_destination AND ledger_id = ANY($3) RETURNING key
), deleted AS (
    DELETE FROM ledger WHERE {_THEIRS} AND NOT (at_destination AND ledger_id = ANY($3)) RETURNING key
)
TABLE cut_down UNION ALL TABLE deleted
"""
_BY_KEY = [f"DELETE FROM {table} WHERE key = ANY($1)" for table in ("rechecks", "repairs", "waiting_changes")]
_UNSIGHT = """
UPDATE sightings SET keys = ARRAY(SELECT unnest(keys) EXCEPT SELECT unnest($2::bytea[]))
WHERE run_id IN (SELECT id FROM runs WHERE workspace_id = $1 AND finished_at IS NULL) AND keys && $2
"""
_DELETE_HISTORY = "DELETE FROM consent_events WHERE email_hash = ANY($2) AND workspace_id = $1"
_REPLACE_ADDRESSES = "UPDATE ledger SET addresses = $3 WHERE key = $1 AND addresses = $2"
_DELETE_ANSWERED = """
DELETE FROM noes WHERE workspace_id = $1 AND answered_at IS NOT NULL
    AND (email_hash = ANY($2) OR record = ANY($3) OR answered_by = ANY($3))
"""


def _in_ledgers(key: str) -> str:
    """$1 are syncs and $2 their ledgers. A key begins with its ledger's id, in six bytes."""
    prefixes = "ARRAY(SELECT substr(int8send(id), 3) FROM unnest($2::int8[]) id)"
    return f"sync_id = ANY($1) AND substr({key}, 1, 6) = ANY({prefixes})"


def _without_records(which: str) -> str:
    """The noes that are selected stand on without their records' keys, so those of one address merge."""
    return f"""
    WITH named AS (DELETE FROM noes WHERE record <> '' AND ({which}) RETURNING *)
    INSERT INTO noes AS n (
        email_hash, channel, sync_id, account, record, workspace_id, source, own, blocks, noted_at
    )
    SELECT DISTINCT ON (1, 2, 3, 4) email_hash, channel, sync_id, account, '', workspace_id, source, own,
        blocks, noted_at
    FROM named WHERE answered_at IS NULL ORDER BY 1, 2, 3, 4, blocks DESC
    ON CONFLICT (email_hash, channel, sync_id, record, account) DO UPDATE
    SET blocks = excluded.blocks OR n.blocks AND n.answered_at IS NULL, answered_at = NULL, answered_by = NULL
    """


_NOES_OF_A_PERSON = _without_records(
    "email_hash = ANY($2) "
    "OR sync_id = ANY(ARRAY(SELECT id FROM syncs WHERE workspace_id = $1)) AND record = ANY($3)"
)
_NOES_OF_LEDGERS = _without_records(_in_ledgers("record"))
_READ_THROUGH = """
WITH read AS (
    SELECT sync_id, number FROM versions v JOIN syncs s ON s.id = sync_id
    WHERE workspace_id = $1 AND source_id = $2
), history AS (
    DELETE FROM consent_events WHERE workspace_id = $1 AND (sync_id, version) IN (TABLE read)
), former AS (
    DELETE FROM former_ledgers WHERE (sync_id, version) IN (TABLE read) RETURNING sync_id, ledger_id
)
SELECT ARRAY(SELECT DISTINCT sync_id FROM read), ARRAY(
    SELECT ledger_id FROM former
    UNION SELECT ledger_id FROM syncs WHERE (id, version) IN (TABLE read)
)
"""
_EMPTY_LEDGERS = f"""
WITH a AS (DELETE FROM rechecks WHERE {_in_ledgers("key")}),
    b AS (DELETE FROM repairs WHERE {_in_ledgers("key")}),
    c AS (DELETE FROM waiting_changes WHERE {_in_ledgers("key")}),
    d AS (DELETE FROM reservations WHERE sync_id = ANY($1) AND ledger_id = ANY($2))
DELETE FROM ledger WHERE ledger_id = ANY($2)
"""
_OF_A_WORKSPACE = """
WITH a AS (DELETE FROM noes WHERE workspace_id = $1), b AS (DELETE FROM blocks WHERE workspace_id = $1)
DELETE FROM consent_events WHERE workspace_id = $1
"""


async def person(
    sql: Sql,
    workspace_id: UUID,
    email_hashes: Collection[int],
    keys: Collection[bytes],
    deleting: Collection[int] = (),
) -> list[bytes]:
    """Returns the keys of the rows that it found. On a pool each step commits alone.

    In the ledgers `deleting`, a row keeps what a delete at the destination will need.
    Hashes and keys are the workspace's own, so this also reaches a ledger that waits to be pruned.
    """
    hashes = list(email_hashes)
    found = [row[0] for row in await sql.fetch(_DELETE_ROWS, hashes, list(keys), list(deleting))]
    keys = list({*keys, *found})
    for statement in _BY_KEY:
        await sql.execute(statement, keys)
    await sql.execute(_UNSIGHT, workspace_id, keys)
    await sql.execute(_DELETE_HISTORY, workspace_id, hashes)
    await sql.execute(_DELETE_ANSWERED, workspace_id, hashes, keys)
    await sql.execute(_NOES_OF_A_PERSON, workspace_id, hashes, keys)
    return found


async def former_address(sql: Sql, key: bytes, addresses: bytes, without_it: bytes | None) -> None:
    """In someone else's row, unless that has changed meanwhile."""
    await sql.execute(_REPLACE_ADDRESSES, key, addresses, without_it)


async def source(sql: Sql, workspace_id: UUID, connection_id: UUID) -> None:
    """In a transaction: every ledger, present or former, and all history that was read through it."""
    found = await sql.fetchrow(_READ_THROUGH, workspace_id, connection_id)
    assert found
    await sql.execute(_NOES_OF_LEDGERS, *found)
    await ledgers(sql, *found)


async def ledgers(sql: Sql, sync_ids: Collection[UUID], ledger_ids: Collection[int]) -> None:
    """Empty these ledgers of these syncs, with all that is on its way into them."""
    await sql.execute(_EMPTY_LEDGERS, sync_ids, ledger_ids)


async def workspace(sql: Sql, workspace_id: UUID) -> None:
    """What has no foreign key and outlives its syncs."""
    await sql.execute(_OF_A_WORKSPACE, workspace_id)
