"""Taking an erased person off the lists that syncs put them on. With their ledger rows gone, no run could."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from uuid import UUID

from msgspec import Struct, msgpack

from app.contract import Former, Note, Standing, Write
from app.core.crypto import Vault
from app.db.database import Sql
from app.db.erased import email_hasher
from app.engine.ledger.late_writes import LANDED_AFTER
from app.engine.ledger.lookup import holders
from app.engine.publication import Publication, load_publication, open_destination
from app.runtime import Runtime
from app.services.privacy.find_person import Traces, addresses_of

# A sync that never runs again must not keep the address for ever.
_GIVEN_UP_AFTER = "interval '30 days'"

_BUSY = """
SELECT ledger_id FROM syncs s WHERE ledger_id = ANY($1) AND (
    EXISTS (SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL AND status = 'running')
    OR EXISTS (SELECT FROM reservations WHERE sync_id = s.id)
)
"""
_LEAVE = "INSERT INTO errands (workspace_id, kind, email_hash, details) VALUES ($1, 'unlist', $2, $3)"
_SYNC = f"""
SELECT s.id, s.version,
    s.state = 'active' AND w.suspended_at IS NULL AND NOT EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL AND status = 'held'
    ) AS may_write,
    EXISTS (SELECT FROM errands WHERE workspace_id = w.id AND kind = 'erase_again' AND email_hash = $2)
        OR EXISTS (
            SELECT FROM reservations p JOIN runs r ON r.id = p.run_id
            WHERE p.sync_id = s.id AND r.started_at <= $3
        ) AS under_way,
    $3 + {LANDED_AFTER} < clock() AS landed
FROM syncs s JOIN workspaces w ON w.id = s.workspace_id
WHERE s.ledger_id = $1 AND $3 + {_GIVEN_UP_AFTER} > clock()
"""


class _Listing(Struct):
    ledger_id: int
    addresses: list[str]
    # A write of theirs may be on its way, and list them again.
    doubtful: bool


class _NoHistory:
    """An erased person has none, and gets none."""

    async def recall(self, addresses: Collection[str]) -> Mapping[str, Standing]:
        return {}

    async def note(self, notes: Sequence[Note]) -> None:
        return


async def leave(sql: Sql, vault: Vault, workspace_id: UUID, email_hash: int, found: Traces) -> None:
    """In the erasure's transaction: an errand for each sync that has listed the person, or may soon."""
    audiences = [ledger_id for ledger_id, sync in found.syncs.items() if sync["audience"]]
    doubtful = {row["ledger_id"] for row in await sql.fetch(_BUSY, audiences)}
    listed = defaultdict(set, {ledger_id: set(found.person.emails) for ledger_id in doubtful})
    for row in found.in_audience([*found.rows.values(), *found.handed_on]):
        if addresses := set(addresses_of(vault, row)):
            listed[row["ledger_id"]] |= (
                addresses if row["key"] in found.rows else addresses & found.person.emails
            )
        if row["doubt"]:
            doubtful.add(row["ledger_id"])
    for ledger_id, addresses in listed.items():
        listing = _Listing(ledger_id, sorted(addresses), ledger_id in doubtful)
        await sql.execute(_LEAVE, workspace_id, email_hash, vault.seal(msgpack.encode(listing)))


async def carry_out(rt: Runtime, vault: Vault, errand: Any) -> bool:
    """Returns whether that was the last time: it is confirmed, and nothing that could undo it is left."""
    listing = msgpack.decode(vault.open(errand["details"]), type=_Listing)
    sync = await rt.db.pool.fetchrow(_SYNC, listing.ledger_id, errand["email_hash"], errand["created_at"])
    if sync is None:
        return True
    if not sync["may_write"]:
        return False
    publication = await load_publication(rt, sync["id"], sync["version"])
    formers = await _formers(rt, vault, publication, listing.addresses)
    write = Write(errand["id"].hex, "", 0, "remove", None, b"null", former=formers, held=True)
    destination = await open_destination(rt, publication.destination, publication.rule.destination.options)
    destination.schema, destination.memory = publication.schema, _NoHistory()
    await destination.write([write])
    confirmed = write.outcome is not None and write.outcome.state in ("delivered", "refused")
    return confirmed and not sync["under_way"] and (sync["landed"] or not listing.doubtful)


async def _formers(
    rt: Runtime, vault: Vault, publication: Publication, addresses: list[str]
) -> tuple[Former, ...]:
    """An address that another record holds on the list stays there."""
    hashes = list(map(email_hasher(vault), addresses))
    held = {
        email_hash
        for email_hash, _, here in await holders(
            rt.db.pool,
            publication.workspace_id,
            publication.destination.identity,
            publication.destination_place,
            hashes,
        )
        if here
    }
    return tuple(
        Former(address, email_hash in held, email_hash in held)
        for address, email_hash in zip(addresses, hashes, strict=True)
    )
