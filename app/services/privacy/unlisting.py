"""Taking an erased person off the lists that syncs put them on.

A task hands the addresses to the sync as a former ledger, which any of its runs sees to. It starts one if
none is running, and hands them over again for as long as a write that is under way could list the person.
"""

import asyncio
from collections import defaultdict
from typing import Any
from uuid import UUID

from msgspec import Struct, msgpack

from app.contract import Fault, Halt, Wait
from app.core.crypto import Vault
from app.db.database import Sql
from app.db.erased import email_hasher
from app.engine.claim import Claim
from app.engine.ledger import leftovers
from app.engine.ledger.late_writes import LANDED_AFTER
from app.engine.queue import at_once, runs
from app.engine.queue.kinds import ERASURE
from app.engine.run.attempt import execute
from app.engine.stop_reasons import GiveWay
from app.runtime import Runtime
from app.services.privacy.find_person import PersonRecords, addresses_of

PATIENCE_SECONDS = 10
_LOOK_AGAIN_SECONDS = 0.1
# A sync that never runs again must not keep the address for ever.
_GIVEN_UP_AFTER = "interval '30 days'"

_BUSY = """
SELECT ledger_id FROM syncs s
WHERE ledger_id = ANY($1) AND EXISTS (SELECT FROM runs WHERE sync_id = s.id AND status = 'running')
UNION SELECT ledger_id FROM reservations WHERE sync_id = ANY($2) AND ledger_id = ANY($1)
"""
_LEAVE = "INSERT INTO errands (workspace_id, kind, email_hash, details) VALUES ($1, 'unlist', $2, $3)"
_LOCK = "SELECT true FROM errands WHERE id = $1 FOR UPDATE"
_UPDATE = "UPDATE errands SET details = $2 WHERE id = $1"
# A task that an earlier release left names only its ledger.
_SYNC = f"""
SELECT s.id, coalesce($6, f.version, s.version) AS version,
    s.state = 'active' AND w.suspended_at IS NULL AS may_write,
    EXISTS (SELECT FROM errands WHERE workspace_id = w.id AND kind = 'erase_again' AND email_hash = $3)
        OR EXISTS (
            SELECT FROM reservations p JOIN runs r ON r.id = p.run_id
            WHERE p.sync_id = s.id AND r.started_at <= $4
        ) AS under_way,
    $4 + {LANDED_AFTER} < clock() AS landed, $4 + {_GIVEN_UP_AFTER} < clock() AS given_up
FROM syncs s JOIN workspaces w ON w.id = s.workspace_id
LEFT JOIN former_ledgers f ON f.sync_id = s.id AND f.ledger_id = $2
WHERE w.id = $1 AND (s.id = $5 OR s.ledger_id = $2 OR f.ledger_id IS NOT NULL)
"""
# The syncs that still owe an unlisting, and have not tried it in a run that now waits.
_UNTRIED = f"""
SELECT DISTINCT s.id FROM former_ledgers f JOIN syncs s ON s.id = f.sync_id
WHERE s.workspace_id = $1 AND f.erased = $2 AND s.state = 'active'
    AND NOT EXISTS (SELECT FROM runs WHERE sync_id = s.id AND kind = '{ERASURE}' AND finished_at IS NULL)
"""


class _Listing(Struct):
    ledger_id: int
    addresses: list[str]
    # A write of theirs may be on its way, and list them again.
    doubtful: bool
    # The version that names the list.
    sync_id: UUID | None = None
    version: int | None = None
    # The former ledger that the addresses were last handed over in, and whether nothing could undo that.
    handed_over: int | None = None
    final: bool = False


async def leave(sql: Sql, vault: Vault, workspace_id: UUID, email_hash: int, found: PersonRecords) -> None:
    """In the erasure's transaction: a task for each ledger that has listed the person, or may soon."""
    audiences = {ledger_id: sync["id"] for ledger_id, sync in found.syncs.items() if sync["audience"]}
    doubtful = {row[0] for row in await sql.fetch(_BUSY, list(audiences), list(audiences.values()))}
    listed = defaultdict(set, {ledger_id: set(found.person.emails) for ledger_id in doubtful})
    for row in found.in_audience([*found.rows.values(), *found.former_address_rows]):
        if addresses := set(addresses_of(vault, row)):
            listed[row["ledger_id"]] |= (
                addresses if row["key"] in found.rows else addresses & found.person.emails
            )
        if row["doubt"]:
            doubtful.add(row["ledger_id"])
    for ledger_id, addresses in listed.items():
        sync = found.syncs[ledger_id]
        listing = _Listing(ledger_id, sorted(addresses), ledger_id in doubtful, sync["id"], sync["version"])
        await sql.execute(_LEAVE, workspace_id, email_hash, vault.seal(msgpack.encode(listing)))


async def carry_out(rt: Runtime, vault: Vault, task: Any) -> bool:
    """Returns whether that was the last time: it is confirmed, and nothing that could undo it is left."""
    listing, email_hash = msgpack.decode(vault.open(task["details"]), type=_Listing), task["email_hash"]
    async with rt.db.transaction() as sql:
        which = (task["workspace_id"], listing.ledger_id, email_hash, task["created_at"])
        sync = await sql.fetchrow(_SYNC, *which, listing.sync_id, listing.version)
        if sync is None or sync["given_up"]:
            if listing.handed_over:
                await leftovers.drop_unlistings(sql, task["workspace_id"], email_hash, listing.handed_over)
            return True
        owed = listing.handed_over is not None and await leftovers.exists(sql, listing.handed_over)
        if listing.final and not owed:
            return True
        if not sync["may_write"]:
            return False
        # Lifting the erasure deletes the task, and only then what the task has handed over.
        if not await sql.fetchval(_LOCK, task["id"]):
            return True
        if not owed:
            listing.final = not sync["under_way"] and (sync["landed"] or not listing.doubtful)
            listing.handed_over = await leftovers.unlist(
                sql, vault, sync["id"], sync["version"], email_hash, listing.addresses
            )
            await sql.execute(_UPDATE, task["id"], vault.seal(msgpack.encode(listing)))
        run = await at_once.take(sql, sync["id"], ERASURE, rt.settings.lease_seconds)
    if run:
        await _execute(rt, run)
    assert listing.handed_over
    return listing.final and not await leftovers.exists(rt.db.pool, listing.handed_over)


async def _execute(rt: Runtime, run: Claim, seconds: float = PATIENCE_SECONDS) -> None:
    """What takes too long, or is interrupted, goes back to the queue for a worker."""
    stop: BaseException | None = GiveWay()
    deadline = asyncio.timeout(min(seconds, rt.settings.lease_seconds / 2))
    try:
        async with deadline:
            await execute(rt, run)
        stop = None
    except (Fault, Halt, Wait) as fault:
        stop = fault
    except Exception as error:
        if not deadline.expired():
            stop = error
            raise
    finally:
        async with rt.db.transaction() as sql:
            await runs.end_attempts(sql, rt.settings, [runs.Ending(run.lease, stop, run.tally)])


async def await_runs(rt: Runtime, workspace_id: UUID, email: str, until: float) -> None:
    """Where another run was in the way, wait until it has taken the person off, or has ended."""
    email_hash, tried = email_hasher(await rt.vault(workspace_id))(email), set[UUID]()
    while rt.clock.time() < until:
        owing = {row[0] for row in await rt.db.pool.fetch(_UNTRIED, workspace_id, email_hash)} - tried
        if not owing:
            return
        for sync_id in owing:
            async with rt.db.transaction() as sql:
                run = await at_once.take(sql, sync_id, ERASURE, rt.settings.lease_seconds)
            if run:
                tried.add(sync_id)
                await _execute(rt, run, until - rt.clock.time())
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)
