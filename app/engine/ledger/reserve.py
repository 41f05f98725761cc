"""Reservations: a batch's delivery keys, committed under the lease before the destination is called."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID, uuid4

from msgspec import Struct, msgpack
from msgspec.structs import replace

from app.contract import Json, Write
from app.core.crypto import Vault
from app.db.statement import Statement
from app.engine.ledger.handle import Ledger
from app.engine.ledger.rows import Row
from app.engine.queue.lease import LEASED, MAY_WRITE, STATUS, Status, accept
from app.engine.stop_reasons import Cancelled

# The share lock makes a revocation wait, so whoever takes the lease next sees this reservation.
_STATUS_LOCKED = f"{STATUS} FOR SHARE OF r"
_RESERVE = f"""
INSERT INTO reservations (id, sync_id, ledger_id, run_id, writes)
SELECT $3, $4, $5, $1, $6 FROM proof WHERE {MAY_WRITE}
"""
# A row that an erasure has just taken leaves no trace here either.
_RECORD_REPAIRS = f"""
INSERT INTO repairs (key, version, sync_id, run_id, cause)
SELECT key, n.version, $4, $1,
    CASE WHEN cause = 'late_write' AND l.updated_at <= s.restored_at THEN 'restore' ELSE cause END
FROM unnest($7::bytea[], $8::int8[], $9::text[]) n(key, version, cause) JOIN ledger l USING (key), syncs s
WHERE l.key = ANY($7) AND s.id = $4 AND EXISTS (SELECT FROM proof WHERE {MAY_WRITE})
ON CONFLICT (key, version) DO UPDATE SET run_id = $1, cause = excluded.cause
"""
_NOTE_HANDLE = f"UPDATE reservations SET handle = $4 WHERE id = $3 AND {LEASED}"
# Another run's pending writes are its own to resolve, for as long as it lives.
_UNFINISHED = """
SELECT id, run_id = $3 AS own, check_at IS NOT NULL AS pending,
    extract(epoch FROM check_at - clock())::float8 AS seconds_until_due
FROM reservations p
WHERE sync_id = $1 AND ledger_id = $2 AND (
    run_id = $3 OR check_at IS NULL
    OR check_at <= clock() AND NOT EXISTS (SELECT FROM runs WHERE id = p.run_id AND finished_at IS NULL)
)
ORDER BY created_at
"""
_OPEN = "SELECT writes, handle FROM reservations WHERE id = $1"


class Reserved(Struct, array_like=True):
    """A reservation's contents: each row once confirmed, and any write that can be queued."""

    goals: list[Row]
    writes: list[Write]

    def add(self, goal: Row, write: Write) -> None:
        self.goals.append(goal)
        self.writes.append(replace(write, outcome=None))

    def sealed(self, vault: Vault) -> bytes:
        return vault.seal(msgpack.encode(self))


class _Goals(Struct, array_like=True):
    """`Reserved` without its writes, which take ten times as long to decode."""

    goals: list[Row]


class Unfinished(NamedTuple):
    id: UUID
    # This run made it.
    own: bool
    # The ledger shows its writes as pending. Otherwise its run died before it could say.
    pending: bool
    seconds_until_due: float | None


async def reserve(
    ledger: Ledger, reserved: Reserved, repairs: Sequence[tuple[bytes, int, str]]
) -> tuple[UUID, Status]:
    """Raises, with nothing stored, unless lease and publication hold. A repair is key, version and cause."""
    identifier = uuid4()
    sql = Statement(*ledger.proof, identifier, ledger.sync_id, ledger.id, reserved.sealed(ledger.vault))
    sql.add("proof", _STATUS_LOCKED)
    sql.add("reserved", _RESERVE)
    if repairs:
        sql.add("repaired", _RECORD_REPAIRS)
    query = sql.ending("SELECT * FROM proof")
    status = accept(await ledger.pool.fetchrow(query, *sql.arguments, *zip(*repairs, strict=True)))
    if status.cancel_requested:
        raise Cancelled
    return identifier, status


async def note_handle(ledger: Ledger, reservation: UUID | None, handle: Json) -> None:
    await ledger.pool.execute(_NOTE_HANDLE, *ledger.proof, reservation, ledger.vault.seal_json(handle))


async def unfinished(ledger: Ledger) -> list[Unfinished]:
    found = await ledger.by_key.fetch(_UNFINISHED, ledger.sync_id, ledger.id, ledger.lease.run_id)
    return [Unfinished(**row) for row in found]


def reserved_goals(vault: Vault, sealed: bytes) -> list[Row]:
    return msgpack.decode(vault.open(sealed), type=_Goals).goals


async def open_reservation(ledger: Ledger, identifier: UUID) -> tuple[Reserved, Json]:
    row = await ledger.pool.fetchrow(_OPEN, identifier)
    if row is None:
        return Reserved([], []), None
    reserved = msgpack.decode(ledger.vault.open(row["writes"]), type=Reserved)
    return reserved, row["handle"] and ledger.vault.open_json(row["handle"])
