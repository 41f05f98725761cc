"""A sync's ledger as people see it: listed, looked up, and sent again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args
from uuid import UUID

from app.db.database import Sql, plain
from app.db.erased import email_hasher
from app.db.tables import Run, Sync
from app.engine.ledger import rechecks
from app.engine.ledger.keys import RowKeys
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.problems import Problem, not_found
from app.services.tenancy.ownership import owned

State = Literal[
    "delivered", "pending", "in_doubt", "filtered", "refused", "rejected", "withdrawn", "removed", "unseen"
]
# `updated_at` and the ledger key of the last record listed.
Place = tuple[datetime, bytes]

MOST_MATCHES = 50
_GLOBAL_ID = re.compile(r"gid://[^/]+/[^/]+/([^/?]+)(?:\?.*)?")
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_COLUMNS = "key, state, reason, run_id, updated_at, at_destination, sealed_reason"

# A batch's rows share one `updated_at`. The index says how far back a page can reach, so at most the
# cursor's batch and one more are sorted, however large the ledger.
_PAGE = f"""
WITH older AS (
    SELECT updated_at FROM unnest($2::text[]) s(state), LATERAL (
        SELECT updated_at FROM ledger
        WHERE ledger_id = $1 AND state = s.state AND updated_at >= $3 AND updated_at < $4
            AND ($6::uuid IS NULL OR run_id = $6)
        ORDER BY updated_at DESC LIMIT $7
    ) newest
    ORDER BY updated_at DESC LIMIT $7
)
SELECT {_COLUMNS} FROM unnest($2::text[]) s(wanted), LATERAL (
    SELECT {_COLUMNS} FROM ledger
    WHERE ledger_id = $1 AND state = wanted AND ($6::uuid IS NULL OR run_id = $6)
        AND updated_at BETWEEN (SELECT coalesce(min(updated_at), $4) FROM older) AND $4
        AND (updated_at < $4 OR $5::bytea IS NULL OR key < $5)
    ORDER BY updated_at DESC, key DESC LIMIT $7
) reached
ORDER BY updated_at DESC, key DESC LIMIT $7
"""
# The record that is at the destination answers for an address that several share.
_BY_EMAIL = f"""
WITH found AS MATERIALIZED (SELECT {_COLUMNS}, ledger_id FROM ledger WHERE email_hash = $2)
SELECT *, count(*) OVER () AS matches FROM found WHERE ledger_id = $1
ORDER BY at_destination DESC, state = 'removed', updated_at DESC, key DESC LIMIT {MOST_MATCHES}
"""
_STANDING = """
SELECT s.state, s.pause_reason, s.version, s.ledger_id, s.next_run_at, s.began_at,
    coalesce(v.events, false) AS events, w.suspended_at IS NOT NULL AS suspended,
    EXISTS (SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL AND status = 'held') AS held,
    EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL AND kind NOT IN ('recheck', 'test')
    ) AS reading,
    s.next_sweep_at IS NOT NULL AS has_read, s.last_error IS NOT NULL AS failing, clock() AS now
FROM syncs s JOIN workspaces w ON w.id = s.workspace_id
LEFT JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.id = $1 AND s.workspace_id = $2
"""


@dataclass(frozen=True, slots=True)
class Entry:
    id: str | None
    state: str = "unseen"
    reason: str | None = None
    run_id: UUID | None = None
    updated_at: datetime | None = None
    at_destination: bool = False


@dataclass(frozen=True, slots=True)
class Found:
    record: Entry
    others: list[Entry]
    matches: int
    erased: bool
    # When a run is to fetch it afresh.
    recheck_at: datetime | None
    # A row of `_STANDING`.
    sync: Any


def entry_of(keys: RowKeys, row: Any) -> Entry:
    identifier = keys.record_id(row["key"])
    return Entry(
        identifier, row["state"], row["reason"], row["run_id"], row["updated_at"], row["at_destination"]
    )


async def page(
    rt: Runtime,
    actor: Actor,
    sync_id: UUID,
    state: State | None,
    run_id: UUID | None,
    limit: int,
    after: Place | None,
) -> tuple[list[Entry], Place | None]:
    """The most recently changed first, and where the next page begins."""
    vault = await rt.vault(actor.workspace_id)
    since, (until, before) = _EARLIEST, after or (_LATEST, None)
    async with rt.db.session() as session:
        sync = await owned(session, Sync, actor.workspace_id, sync_id)
        if run_id:
            run = await owned(session, Run, actor.workspace_id, run_id)
            if run.sync_id != sync_id:
                raise not_found("run of this sync")
            since = run.created_at
            if run.finished_at and not after:
                until = run.finished_at
        if sync.ledger_id is None:
            return [], None
        states = [state] if state else get_args(State)
        sql = await plain(session)
        rows = await sql.fetch(_PAGE, sync.ledger_id, states, since, until, before, run_id, limit + 1)
    keys = RowKeys(vault, sync.ledger_id)
    last = (rows[-2]["updated_at"], rows[-2]["key"]) if len(rows) > limit else None
    return [entry_of(keys, row) for row in rows[:limit]], last


async def _keys_of(sql: Sql, keys: RowKeys, ids: Sequence[str]) -> list[bytes]:
    """A global id (`gid://app/Type/7`) stands for its last part, unless the ledger knows it whole."""
    whole = [keys.key(identifier) for identifier in ids]
    known = {row[0] for row in await sql.fetch("SELECT key FROM ledger WHERE key = ANY($1)", whole)}
    return [
        keys.key(match[1]) if key not in known and (match := _GLOBAL_ID.fullmatch(identifier)) else key
        for identifier, key in zip(ids, whole, strict=True)
    ]


async def look_up(
    rt: Runtime, actor: Actor, sync_id: UUID, record_id: str | None, email: str | None
) -> Found:
    """By id or by email. It asks neither the source nor the destination."""
    vault = await rt.vault(actor.workspace_id)
    email_hash = email_hasher(vault)(email or record_id or "")
    async with rt.db.session() as session:
        sql = await plain(session)
        sync = await sql.fetchrow(_STANDING, sync_id, actor.workspace_id)
        if sync is None:
            raise not_found("sync")
        # No ledger has the id 0, so a sync that was never published finds nothing.
        keys, key = RowKeys(vault, sync["ledger_id"] or 0), None
        rows = []
        if record_id is not None:
            [key] = await _keys_of(sql, keys, [record_id])
            rows = await sql.fetch(f"SELECT {_COLUMNS}, 1 AS matches FROM ledger WHERE key = $1", key)
        # An address that is given as an id must not be answered with "never met".
        if not rows and (record_id is None or "@" in record_id):
            rows = await sql.fetch(_BY_EMAIL, sync["ledger_id"], email_hash)
        marked = rows[0]["key"] if rows else key
        recheck_at = await sql.fetchval("SELECT due_at FROM rechecks WHERE key = $1", marked)
        erased = not rows and await sql.fetchval(
            "SELECT true FROM erasures WHERE workspace_id = $1 AND email_hash = $2",
            actor.workspace_id,
            email_hash,
        )
    entries = [entry_of(keys, row) for row in rows] or [Entry(keys.record_id(key) if key else None)]
    return Found(entries[0], entries[1:], rows[0]["matches"] if rows else 0, bool(erased), recheck_at, sync)


async def resend(rt: Runtime, actor: Actor, sync_id: UUID, ids: Sequence[str], state: State | None) -> int:
    """Marks these ids, or else every record in this state. Returns how many."""
    vault = await rt.vault(actor.workspace_id)
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=True)
        if sync.ledger_id is None:
            detail = "The sync was never published, so it has sent nothing. Preview and publish it first."
            raise Problem(409, "sync_not_active", detail)
        sql = await plain(session)
        if state:
            marked = await rechecks.ask_by_state(sql, sync_id, sync.ledger_id, state)
        else:
            keys = await _keys_of(sql, RowKeys(vault, sync.ledger_id), ids)
            marked = await rechecks.ask(sql, sync_id, keys, "resend")
        audit.record(session, actor, "records.resent", sync_id, records=marked, state=state)
    return marked
