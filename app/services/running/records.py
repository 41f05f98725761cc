"""A sync's ledger as people see it: listed, looked up, and sent again."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args
from uuid import UUID

from app.contract import Channel
from app.core.crypto import Vault
from app.db.database import Sql, plain
from app.db.erased import email_hasher
from app.db.tables import Sync
from app.engine.connections import load_connections
from app.engine.ledger import rechecks
from app.engine.ledger.keys import RowKeys, key_range, ledger_of
from app.engine.ledger.rows import ERASED, reason_of
from app.engine.publication import open_destination
from app.engine.queue.kinds import ORDINARY, names
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.problems import Problem, not_found
from app.services.running import history
from app.services.tenancy.ownership import owned
from app.watch.facts import WHY_OPT_OUTS_WAIT

State = Literal[
    "delivered", "pending", "in_doubt", "filtered", "refused", "rejected", "withdrawn", "removed", "unseen"
]
# `updated_at` and the ledger key of the last record listed.
Position = tuple[datetime, bytes]

MOST_MATCHES = 50
_AT_ONCE = 2000
_GLOBAL_ID = re.compile(r"gid://[^/]+/[^/]+/([^/?]+)(?:\?.*)?")
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_COLUMNS = (
    "key, state, reason, sealed_reason, run_id, updated_at, at_destination, drift, email_hash, addresses"
)
_SHOWN = f"state <> '{ERASED}'"
_EMAIL_BLOCKS = f"blocks WHERE channel = {Channel.EMAIL:d} AND NOT lifted"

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
# Each is planned for its arguments, so the filters that are not given cost nothing.
_MATCHING = f"""
SELECT {_COLUMNS} FROM ledger l, (SELECT $5::text AS account) given
WHERE ledger_id = ANY($1) AND {_SHOWN}
    AND ($2::text IS NULL OR state = $2) AND ($3::uuid IS NULL OR run_id = $3)
    AND ($4::bool IS NULL OR $4 = (drift IS NOT NULL))
"""
# Only a plain EXISTS lets the planner start from these small tables, so each is added where it is asked for.
_OPTED_OUT = f"""EXISTS (
    SELECT FROM {_EMAIL_BLOCKS} AND NOT ours AND email_hash = l.email_hash AND account = given.account
)"""
_IS_WAITING = "EXISTS (SELECT FROM waiting_changes WHERE key = l.key)"
_NEXT_PAGE = "($7::bytea IS NULL OR (updated_at, key) < ($6, $7)) ORDER BY updated_at DESC, key DESC LIMIT $8"
_NEXT_BY_KEY = f"key > $6 AND key < $7 ORDER BY key LIMIT {_AT_ONCE}"
_BY_KEY = f"SELECT {_COLUMNS}, 1 AS matches FROM ledger WHERE key = $1 AND {_SHOWN}"
# The record that is at the destination answers for an address that several share.
_BY_EMAIL = f"""
WITH found AS MATERIALIZED (SELECT {_COLUMNS}, ledger_id FROM ledger WHERE email_hash = $2 AND {_SHOWN})
SELECT *, count(*) OVER () AS matches FROM found WHERE ledger_id = $1
ORDER BY at_destination DESC, state = 'removed', updated_at DESC, key DESC LIMIT {MOST_MATCHES}
"""
_BLOCKS = f"SELECT email_hash, ours FROM {_EMAIL_BLOCKS} AND email_hash = ANY($1) AND account = $2"
_WAITING = "SELECT key, kind FROM waiting_changes WHERE key = ANY($1)"
_KNOWN_KEYS = "SELECT key FROM ledger WHERE key = ANY($1)"
_RECHECK_AT = "SELECT due_at FROM rechecks WHERE key = $1"
_IS_ERASED = "SELECT true FROM erasures WHERE workspace_id = $1 AND email_hash = $2"
_DRIFTED = f"""
SELECT key FROM ledger WHERE ledger_id = $1 AND drift IS NOT NULL AND key > $2
ORDER BY key LIMIT {_AT_ONCE * 25}
"""
_SYNC = f"""
SELECT s.state, s.pause_reason, s.version, s.ledger_id, s.next_run_at, s.began_at, s.audience,
    ARRAY(SELECT ledger_id FROM former_ledgers WHERE sync_id = s.id ORDER BY 1) AS former_ledgers,
    v.destination_id, v.destination_identity, v.rule -> 'destination' AS destination,
    coalesce(v.events, false) AS events, w.suspended_at IS NOT NULL AS suspended,
    {WHY_OPT_OUTS_WAIT} AS opt_outs_wait,
    EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL
            AND status = 'held' AND kind IN {ORDINARY}
    ) AS held,
    EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL
            AND kind IN {names(lambda kind: kind.keeps_up and kind.reads_on)}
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
    drift: str | None = None
    # The address is blocked at the destination, and the block is not one that Syncward made.
    opted_out: bool = False
    blocked: bool = False
    # The change that waits for the guard or for an approval.
    waiting: str | None = None
    email: str | None = None


@dataclass(frozen=True, slots=True)
class Filters:
    """None does not filter."""

    state: State | None = None
    run_id: UUID | None = None
    drifted: bool | None = None
    opted_out: bool | None = None
    waiting: bool | None = None


@dataclass(frozen=True, slots=True)
class Found:
    record: Entry
    others: list[Entry]
    matches: int
    erased: bool
    # When a run is to fetch it afresh.
    recheck_at: datetime | None
    # A row of `_SYNC`.
    sync: Any

    @property
    def mailable(self) -> bool | None:
        """Whether a mail to this sync's list reaches the person, as far as is known here."""
        record = self.record
        on_the_list = record.at_destination and record.drift != "missing"
        return on_the_list and not record.blocked if self.sync["audience"] else None


@dataclass(frozen=True, slots=True)
class Ledger:
    """One sync's ledger, which the actor may read."""

    sql: Sql
    vault: Vault
    # A row of `_SYNC`.
    sync: Any
    # What a block covers. None where the destination is no audience.
    account: str | None
    filters: Filters
    # The filter's run changed no row outside these times.
    between: tuple[datetime, datetime]
    shows_emails: bool

    @property
    def id(self) -> int:
        """No ledger has the id 0, so a sync that was never published finds nothing."""
        return self.sync["ledger_id"] or 0

    async def entries(self, rows: Sequence[Any]) -> list[Entry]:
        hashes = [row["email_hash"] for row in rows] if self.account else []
        ours = dict(map(tuple, await self.sql.fetch(_BLOCKS, hashes, self.account)))
        waiting = dict(map(tuple, await self.sql.fetch(_WAITING, [row["key"] for row in rows])))
        keys = {each: RowKeys(self.vault, each) for each in {ledger_of(row["key"]) for row in rows}}
        return [
            Entry(
                keys[ledger_of(row["key"])].record_id(row["key"]),
                row["state"],
                reason_of(self.vault, row),
                row["run_id"],
                row["updated_at"],
                row["at_destination"],
                row["drift"],
                opted_out=ours.get(row["email_hash"]) is False,
                blocked=row["email_hash"] in ours,
                waiting=waiting.get(row["key"]),
                email=self._email(row) if self.shows_emails else None,
            )
            for row in rows
        ]

    def _email(self, row: Any) -> str | None:
        """While a change of address is in doubt there are two, and this is the first."""
        return next(iter(self.vault.open_json(row["addresses"])), None) if row["addresses"] else None

    async def page(self, limit: int, after: Position | None) -> tuple[list[Entry], Position | None]:
        """The most recently changed first, and where the next page begins."""
        filters, (until, before) = self.filters, after or (self.between[1], None)
        if filters == Filters(filters.state, filters.run_id):
            states = [filters.state] if filters.state else get_args(State)
            bounds = (self.between[0], until, before)
            rows = await self.sql.fetch(_PAGE, self.id, states, *bounds, filters.run_id, limit + 1)
        else:
            rows = await self._matching(_NEXT_PAGE, self._ledger_ids(), until, before, limit + 1)
        last = (rows[-2]["updated_at"], rows[-2]["key"]) if len(rows) > limit else None
        return await self.entries(rows[:limit]), last

    async def everything(self) -> AsyncIterator[list[Entry]]:
        """In steps, with no transaction or connection kept between them. No record comes twice."""
        for ledger_id in self._ledger_ids():
            last, end = key_range(ledger_id)
            while rows := await self._matching(_NEXT_BY_KEY, [ledger_id], last, end):
                yield await self.entries(rows)
                last = rows[-1]["key"]

    def _ledger_ids(self) -> list[int]:
        """What a former ledger left behind is listed only while its removal waits."""
        return [self.id, *(self.sync["former_ledgers"] if self.filters.waiting else ())]

    async def _matching(self, ending: str, ledger_ids: list[int], *bounds: object) -> list[Any]:
        wanted = self.filters
        asked = {_OPTED_OUT: wanted.opted_out, _IS_WAITING: wanted.waiting}
        conditions = [each if holds else f"NOT {each}" for each, holds in asked.items() if holds is not None]
        query = " AND ".join([_MATCHING, *conditions, ending])
        values = (wanted.state, wanted.run_id, wanted.drifted)
        return await self.sql.fetch(query, ledger_ids, *values, self.account, *bounds)


def record_id_of(vault: Vault, key: bytes) -> str:
    return RowKeys(vault, ledger_of(key)).record_id(key)


async def open_ledger(
    rt: Runtime, actor: Actor, sync_id: UUID, filters: Filters, emails: bool = False
) -> Ledger:
    sync = await rt.db.pool.fetchrow(_SYNC, sync_id, actor.workspace_id)
    if sync is None:
        raise not_found("sync")
    between = _EARLIEST, _LATEST
    if filters.run_id:
        run = await history.get(rt, actor.workspace_id, filters.run_id)
        if run.sync_id != sync_id:
            raise not_found("run of this sync")
        between = run.created_at, run.finished_at or _LATEST
    account = await _account(rt, sync) if sync["audience"] else None
    return Ledger(rt.db.pool, await rt.vault(actor.workspace_id), sync, account, filters, between, emails)


async def _account(rt: Runtime, sync: Any) -> str | None:
    connection = (await load_connections(rt, sync["destination_id"])).get(sync["destination_id"])
    if connection is None:
        return None
    options = {name: value for name, value in sync["destination"].items() if name != "connection_id"}
    destination = await open_destination(rt, connection, options)
    return f"{connection.kind}/{sync['destination_identity']}/{destination.block_scope}"


async def _keys_of(sql: Sql, keys: RowKeys, ids: Sequence[str]) -> list[bytes]:
    """A global id (`gid://app/Type/7`) stands for its last part, unless the ledger knows it whole."""
    whole = [keys.key(identifier) for identifier in ids]
    known = {row[0] for row in await sql.fetch(_KNOWN_KEYS, whole)}
    return [
        keys.key(match[1]) if key not in known and (match := _GLOBAL_ID.fullmatch(identifier)) else key
        for identifier, key in zip(ids, whole, strict=True)
    ]


async def look_up(
    rt: Runtime, actor: Actor, sync_id: UUID, record_id: str | None, email: str | None, emails: bool = False
) -> Found:
    """By id or by email. It asks neither the source nor the destination."""
    ledger = await open_ledger(rt, actor, sync_id, Filters(), emails)
    sql, keys = ledger.sql, RowKeys(ledger.vault, ledger.id)
    email_hash = email_hasher(ledger.vault)(email or record_id or "")
    key, rows = None, []
    if record_id is not None:
        [key] = await _keys_of(sql, keys, [record_id])
        rows = await sql.fetch(_BY_KEY, key)
    # An address that is given as an id must not be answered with "never met".
    if not rows and (record_id is None or "@" in record_id):
        rows = await sql.fetch(_BY_EMAIL, ledger.id, email_hash)
    recheck_at = await sql.fetchval(_RECHECK_AT, rows[0]["key"] if rows else key)
    erased = not rows and await sql.fetchval(_IS_ERASED, actor.workspace_id, email_hash)
    first, *others = await ledger.entries(rows) or [Entry(keys.record_id(key) if key else None)]
    return Found(first, others, rows[0]["matches"] if rows else 0, bool(erased), recheck_at, ledger.sync)


async def resend(
    rt: Runtime, actor: Actor, sync_id: UUID, ids: Sequence[str], state: State | None, drifted: bool
) -> int:
    """Asks for these ids, every record in this state, or every drifted one. Returns how many."""
    vault = await rt.vault(actor.workspace_id)
    async with rt.db.session() as session, session.begin():
        sync = await owned(session, Sync, actor.workspace_id, sync_id, lock=True)
        if sync.ledger_id is None:
            detail = "The sync was never published, so it has sent nothing. Preview and publish it first."
            raise Problem(409, "sync_not_active", detail)
        sql = await plain(session)
        if state:
            asked = await rechecks.ask_by_state(sql, sync_id, sync.ledger_id, state)
        elif drifted:
            asked = await _ask_for_drifted(sql, sync_id, sync.ledger_id)
        else:
            keys = await _keys_of(sql, RowKeys(vault, sync.ledger_id), ids)
            asked = await rechecks.ask(sql, sync_id, keys, "resend")
        details = {"drifted": True} if drifted else {}
        audit.record(session, actor, "records.resent", sync_id, records=asked, state=state, **details)
    return asked


async def _ask_for_drifted(sql: Sql, sync_id: UUID, ledger_id: int) -> int:
    asked, last = 0, b""
    while keys := [row[0] for row in await sql.fetch(_DRIFTED, ledger_id, last)]:
        asked, last = asked + await rechecks.ask(sql, sync_id, keys, "resend"), keys[-1]
    return asked
