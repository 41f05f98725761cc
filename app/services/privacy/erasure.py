"""Erasing a person from a workspace. All that stays is a keyed hash that keeps them out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID, uuid4

from msgspec import msgpack
from pydantic import with_config

from app.contract.store import emails_in
from app.core.crypto import Vault
from app.db.database import Sql, plain
from app.db.erased import email_hasher
from app.engine.connections import load_connections, open_link
from app.engine.ledger import leftovers
from app.engine.ledger.reserve import Reserved
from app.engine.ledger.upkeep import forget
from app.engine.publication import open_destination
from app.engine.queue import runs
from app.engine.queue.history import examples
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.privacy import find_person, unlisting
from app.services.privacy.find_person import Person, PersonRecords
from app.services.problems import not_found

_KEEP_OUT = """
INSERT INTO erasures (workspace_id, email_hash, via)
SELECT $1, hash, nullif($3, hash) FROM unnest($2::bigint[]) hash ORDER BY hash
ON CONFLICT (workspace_id, email_hash) DO UPDATE SET via = NULL WHERE excluded.via IS NULL
"""
# It finishes the work after a crash, and clears what a batch in flight brings back.
_AGAIN = """
INSERT INTO errands (id, workspace_id, kind, email_hash, details, due_at)
VALUES ($1, $2, 'erase_again', $3, $4, clock() + interval '1 minute')
"""
_WAS_RUNNING = """
SELECT EXISTS (
    SELECT FROM runs WHERE workspace_id = $1 AND status = 'running' AND attempt_started_at <= $2
)
"""
# The ledgers whose records may yet be deleted at a destination that is no audience.
_MAY_DELETE = """
SELECT l.ledger_id, v.destination_id, (v.rule -> 'destination') - 'connection_id' AS options
FROM syncs s, LATERAL (
    SELECT s.ledger_id, s.version
    UNION ALL SELECT ledger_id, version FROM former_ledgers WHERE sync_id = s.id AND remove
) l, versions v
WHERE s.workspace_id = $1 AND v.sync_id = s.id AND v.number = l.version AND NOT (v.audience OR v.events)
"""
_LANE_CURSORS = "SELECT position FROM cursors JOIN syncs s ON s.id = sync_id WHERE s.workspace_id = $1"
_RUN_CURSORS = (
    "SELECT cursor FROM runs WHERE workspace_id = $1 AND finished_at IS NULL AND cursor IS NOT NULL"
)


@dataclass(frozen=True, slots=True)
class Removed:
    records: int
    """Ledger rows, in all syncs."""
    pending_writes: int
    """Writes that were on their way to a destination."""
    cursors: int
    """Positions that held the address. Those syncs read again from further back."""
    stored_records: int
    """Rows of uploaded files, and pushed records."""


@dataclass(frozen=True, slots=True)
class ErasedInSync:
    sync_id: UUID
    name: str
    destination_id: UUID
    records: int
    delivered: bool
    """The destination has or may have the person. Syncward takes them off its list, and deletes nothing."""


# The API replies with it, so its and its parts' docstrings are in the OpenAPI document.
@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True, slots=True)
class ErasureReceipt:
    id: UUID
    """The `subject_id` of its audit entry."""
    erased_at: datetime
    other_addresses: int
    """How many other addresses the same records had. They were erased too."""
    removed: Removed
    syncs: list[ErasedInSync]


async def erase(
    rt: Runtime, actor: Actor, email: str, theirs: Sequence[find_person.Named] = ()
) -> ErasureReceipt:
    workspace_id, identifier, now = actor.workspace_id, uuid4(), rt.clock.now()
    vault = await rt.vault(workspace_id)
    email_hash = email_hasher(vault)(email)
    async with rt.db.session() as session, session.begin():
        sql = await plain(session)
        found = await find_person.find(sql, vault, workspace_id, email, theirs)
        syncs = _by_sync(found)
        await sql.execute(_KEEP_OUT, workspace_id, list(found.person.hashes), email_hash)
        await sql.execute(_AGAIN, identifier, workspace_id, email_hash, found.person.sealed(vault))
        await unlisting.leave(sql, vault, workspace_id, email_hash, found)
        await _drop_former_address(sql, vault, found)
        reached = [sync.sync_id for sync in syncs if sync.delivered]
        audit.record(
            session, actor, "person.erased", identifier, records=len(found.rows), delivered_by=reached
        )

    in_flight = await rt.db.pool.fetchval(_WAS_RUNNING, workspace_id, rt.clock.now())
    removed = await _remove(rt, workspace_id, found.person)
    if not in_flight:
        await rt.db.pool.execute("DELETE FROM errands WHERE id = $1", identifier)
    return ErasureReceipt(identifier, now, len(found.person.hashes) - 1, removed, syncs)


async def repeat(rt: Runtime, workspace_id: UUID, person: Person, erased_at: datetime) -> bool:
    """Returns whether that was the last time: no run is left that may have read the person before."""
    in_flight = await rt.db.pool.fetchval(_WAS_RUNNING, workspace_id, erased_at)
    await _remove(rt, workspace_id, person)
    return not in_flight


async def lift(rt: Runtime, actor: Actor, email: str) -> None:
    """Nothing is restored. Syncs may send the person again, with the consent that they then read."""
    email_hash = email_hasher(await rt.vault(actor.workspace_id))(email)
    async with rt.db.session() as session, session.begin():
        sql = await plain(session)
        query = "DELETE FROM erasures WHERE workspace_id = $1 AND $2 IN (email_hash, via) RETURNING true"
        if not await sql.fetch(query, actor.workspace_id, email_hash):
            raise not_found("erasure")
        query = "DELETE FROM errands WHERE workspace_id = $1 AND email_hash = $2"
        await sql.execute(query, actor.workspace_id, email_hash)
        await leftovers.drop_unlistings(sql, actor.workspace_id, email_hash)
        audit.record(session, actor, "erasure.lifted", None)


def _by_sync(found: PersonRecords) -> list[ErasedInSync]:
    counts = Counter(row["ledger_id"] for row in found.rows.values())
    # Someone who was taken off a list is still a contact there, and the row still has their address.
    reached = {row["ledger_id"] for row in found.rows.values() if row["at_destination"] or row["addresses"]}
    return [
        ErasedInSync(
            sync["id"], sync["name"], sync["destination_id"], records, not reached.isdisjoint(ledger_ids)
        )
        for sync, ledger_ids in found.by_sync()
        if (records := sum(counts[each] for each in ledger_ids))
    ]


async def _drop_former_address(sql: Sql, vault: Vault, found: PersonRecords) -> None:
    for row in found.former_address_rows:
        kept = [
            address for address in find_person.addresses_of(vault, row) if address not in found.person.emails
        ]
        await forget.former_address(
            sql, row["key"], row["addresses"], vault.seal_json(kept) if kept else None
        )


async def _remove(rt: Runtime, workspace_id: UUID, person: Person) -> Removed:
    """Each step commits alone and holds its locks briefly, so none can deadlock with a settling batch."""
    vault, pool = await rt.vault(workspace_id), rt.db.pool
    hashes, keys = list(person.hashes), list(person.keys)
    # A batch that is settling holds its run's row. It may not have seen the erasure, so let it end first.
    await pool.execute(
        "SELECT FROM runs WHERE workspace_id = $1 AND status = 'running' FOR SHARE", workspace_id
    )
    async with rt.db.transaction() as sql:
        pending = await _remove_writes(sql, vault, workspace_id, person)
    rows = await forget.person(pool, workspace_id, hashes, keys, await _deleting(rt, workspace_id))
    await examples.forget_records(pool, workspace_id, [*keys, *rows])
    query = "DELETE FROM disclosure_requests WHERE workspace_id = $1 AND email_hash = ANY($2)"
    await pool.execute(query, workspace_id, hashes)
    cursors = await _remove_cursors(pool, vault, workspace_id, person)
    return Removed(len(rows), pending, cursors, await _remove_stored(rt, workspace_id, person))


async def _deleting(rt: Runtime, workspace_id: UUID) -> list[int]:
    ledgers = await rt.db.pool.fetch(_MAY_DELETE, workspace_id)
    connections = await load_connections(rt, *{row["destination_id"] for row in ledgers})
    return [
        ledger_id
        for ledger_id, connection_id, options in ledgers
        if connection_id in connections
        and (await open_destination(rt, connections[connection_id], options)).removes
    ]


def _mentions(vault: Vault, sealed: bytes | None, person: Person) -> bool:
    return sealed is not None and not person.emails.isdisjoint(emails_in(vault.open(sealed).decode()))


async def _remove_writes(sql: Sql, vault: Vault, workspace_id: UUID, person: Person) -> int:
    removed = 0
    async for row, steps in find_person.reservations(sql, vault, workspace_id, lock=True):
        kept = [(goal, write) for goal, write in steps if not person.owns(goal, write)]
        # Without its handle a write is resolved as after a crash, by reading back.
        handle = None if _mentions(vault, row["handle"], person) else row["handle"]
        removed += len(steps) - len(kept)
        if not kept:
            await sql.execute("DELETE FROM reservations WHERE id = $1", row["id"])
        elif len(kept) < len(steps) or handle != row["handle"]:
            reserved = Reserved([goal for goal, _ in kept], [write for _, write in kept if write])
            query = "UPDATE reservations SET writes = $2, handle = $3 WHERE id = $1"
            await sql.execute(query, row["id"], vault.seal(msgpack.encode(reserved)), handle)
    return removed


async def _remove_cursors(sql: Sql, vault: Vault, workspace_id: UUID, person: Person) -> int:
    """A read that loses its cursor starts earlier, and the ledger keeps it from writing anything twice."""
    removed = 0
    for find in (_LANE_CURSORS, _RUN_CURSORS):
        for (sealed,) in await sql.fetch(find, workspace_id):
            if _mentions(vault, sealed, person):
                await runs.forget_cursor(sql, sealed)
                removed += 1
    return removed


async def _remove_stored(rt: Runtime, workspace_id: UUID, person: Person) -> int:
    removed = 0
    for connection, connector in await find_person.connections(rt, workspace_id):
        if connector.erase:
            link = await open_link(rt, connection)
            for email in person.emails:
                removed += await connector.erase(link, email)
    return removed
