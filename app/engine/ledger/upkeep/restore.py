"""A restored ledger is older than the world. These make it distrust all that may have changed since."""

from collections.abc import Sequence
from uuid import UUID

from app.db.database import Sql
from app.db.tables import LedgerRow
from app.engine.ledger.consent_state import DISTRUST
from app.engine.ledger.rows import ERASED, Doubt
from app.engine.ledger.upkeep import forget
from app.engine.queue import sync_rows
from app.engine.queue.history import examples

_UNCONFIRMED = (
    "The service was restored from a backup before this write was confirmed. It will be sent again."
)

_DOUBT_PENDING = f"""
WITH doubted AS (
    UPDATE ledger SET state = 'in_doubt', reason = $1, sealed_reason = NULL,
        doubt = greatest(doubt, {Doubt.LINGERS:d})
    WHERE state = 'pending' RETURNING key, ledger_id
), asked AS (
    INSERT INTO rechecks (key, sync_id, cause, due_at, asked)
    SELECT key, s.id, 'retry', clock(), 1 FROM doubted JOIN syncs s USING (ledger_id)
    ON CONFLICT (key) DO UPDATE SET due_at = clock() RETURNING sync_id
)
SELECT DISTINCT sync_id FROM asked
"""
# Without a digest a row's next write is certain and takes a new version. What was taken off the
# destination has no next write, so it is repaired instead.
_DISTRUST = f"""
UPDATE ledger SET fingerprint = NULL, consent = consent | {DISTRUST},
    digest = CASE WHEN state IN ('removed', 'withdrawn') THEN digest END,
    doubt = CASE WHEN state IN ('removed', 'withdrawn') THEN {Doubt.REPAIR:d} ELSE doubt END
"""
# A queued write's handle is stale, and its payload may be older than what has landed since.
# An approval was given for a state of things that is gone.
_FORGET_UNFINISHED = """
WITH a AS (DELETE FROM reservations), b AS (DELETE FROM sightings)
UPDATE waiting_changes SET approved = false WHERE approved
"""
_ERASE_AGAIN = """
WITH erased AS (
    INSERT INTO erasures (workspace_id, email_hash, via)
    SELECT n.* FROM unnest($1::uuid[], $2::bigint[], $3::bigint[]) n(workspace_id, email_hash, via)
    JOIN workspaces w ON w.id = n.workspace_id
    ON CONFLICT DO NOTHING RETURNING workspace_id, email_hash
)
SELECT workspace_id, array_agg(email_hash) FROM erased GROUP BY 1
"""
_SET_CONSENT_ASIDE = """
CREATE TEMPORARY TABLE later_noes ON COMMIT DROP AS SELECT * FROM noes WHERE answered_at IS NULL;
CREATE TEMPORARY TABLE later_blocks ON COMMIT DROP AS SELECT * FROM blocks WHERE NOT lifted;
CREATE TEMPORARY TABLE later_events ON COMMIT DROP AS SELECT * FROM consent_events
"""
_NO = "email_hash, channel, sync_id, record, account, workspace_id, source, own, blocks, noted_at"
_BLOCK = "email_hash, channel, account, workspace_id, ours, since, echo, open_calls"
# A no that was answered since stands again, until the sync reads that yes anew.
_TAKE_CONSENT_OVER = f"""
WITH said AS (
    INSERT INTO noes AS n ({_NO})
    SELECT {_NO} FROM later_noes WHERE workspace_id IN (SELECT id FROM workspaces)
    ON CONFLICT (email_hash, channel, sync_id, record, account) DO UPDATE
    SET (source, own, blocks, noted_at, answered_at, answered_by)
        = (excluded.source, excluded.own, excluded.blocks, excluded.noted_at, NULL, NULL)
    WHERE excluded.noted_at > coalesce(n.answered_at, n.noted_at)
)
INSERT INTO blocks AS b ({_BLOCK})
SELECT {_BLOCK} FROM later_blocks WHERE workspace_id IN (SELECT id FROM workspaces)
ON CONFLICT (email_hash, channel, account) DO UPDATE
SET (ours, since, echo, open_calls, lifted)
    = (excluded.ours, excluded.since, excluded.echo, excluded.open_calls, false)
WHERE excluded.since > b.since OR b.ours AND NOT excluded.ours
"""
_EVENT = "email_hash, workspace_id, account, event, channel, sync_id, ledger_id, run_id, at"
# History says whom a sync wrote, and so whom a no blocks and who has vanished. Its order is that of its ids,
# so only what follows a person's last event is added. No new ledger may take an id that it names.
# A rename stays behind where a restored record has the old address, which must not count as never written.
# And a version that the restored sync has yet to reach would hide its next edit.
_TAKE_HISTORY_OVER = f"""
INSERT INTO consent_events ({_EVENT}, version)
SELECT {_EVENT}, least(l.version, (SELECT s.version FROM syncs s WHERE s.id = l.sync_id))
FROM later_events l WHERE workspace_id IN (SELECT id FROM workspaces)
    AND NOT (
        event = 'renamed' AND EXISTS (SELECT FROM ledger WHERE email_hash = l.email_hash AND at_destination)
    )
    AND NOT EXISTS (SELECT FROM erasures WHERE workspace_id = l.workspace_id AND email_hash = l.email_hash)
    AND NOT EXISTS (
        SELECT FROM consent_events e WHERE e.email_hash = l.email_hash
            AND (e.at > l.at OR (e.at, e.event, e.channel, e.run_id) = (l.at, l.event, l.channel, l.run_id))
    )
ORDER BY id;
SELECT setval('ledger_ids', greatest(nextval('ledger_ids'), max(ledger_id))) FROM later_events
"""
_SET_ASIDE = """
CREATE TEMPORARY TABLE later_ledger ON COMMIT DROP AS
SELECT s.id AS sync_id, l.* FROM ledger l JOIN syncs s USING (ledger_id) WHERE l.at_destination
"""
_COLUMNS = ", ".join(LedgerRow.model_fields)
_LATER_VALUES = ", ".join(f"excluded.{name}" for name in LedgerRow.model_fields)
# Where the backup knows of a write too, its own row is enough for the sweep to act on.
_TAKE_OVER = f"""
INSERT INTO ledger AS backed_up ({_COLUMNS})
SELECT {_COLUMNS} FROM later_ledger l
WHERE EXISTS (SELECT FROM syncs s WHERE s.id = l.sync_id AND s.ledger_id = l.ledger_id)
ON CONFLICT (key) DO UPDATE SET ({_COLUMNS}) = ({_LATER_VALUES})
WHERE NOT backed_up.at_destination OR excluded.state = '{ERASED}'
"""


async def set_aside(sql: Sql) -> None:
    """Keeps, until the transaction ends, which records a database that is being replaced had sent."""
    await sql.execute(_SET_ASIDE)


async def take_over(sql: Sql) -> None:
    """So that a sweep can take back what was first sent after the backup. `distrust` must follow."""
    await sql.execute(_TAKE_OVER)


async def set_consent_aside(sql: Sql) -> None:
    """Keeps, until the transaction ends, the replaced database's noes, blocks and history."""
    await sql.execute(_SET_CONSENT_ASIDE)


async def take_consent_over(sql: Sql) -> None:
    await sql.execute(_TAKE_CONSENT_OVER)
    await sql.execute(_TAKE_HISTORY_OVER)


async def distrust(sql: Sql) -> None:
    await sql.execute(_FORGET_UNFINISHED)
    await sync_rows.wake_for_rechecks(sql, *(row[0] for row in await sql.fetch(_DOUBT_PENDING, _UNCONFIRMED)))
    await sql.execute(_DISTRUST)


async def erase_again(sql: Sql, erasures: Sequence[tuple[UUID, int, int | None]]) -> int:
    """Repeat the erasures that the backup lacks. Returns how many those were."""
    lacking = await sql.fetch(_ERASE_AGAIN, *zip(*erasures, strict=True)) if erasures else []
    for workspace_id, hashes in lacking:
        await examples.forget_records(sql, workspace_id, await forget.person(sql, workspace_id, hashes, ()))
    return sum(len(hashes) for _, hashes in lacking)
