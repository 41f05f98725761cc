"""Reading the ledger, and reserving writes on condition of the lease: one statement a batch."""

from collections.abc import Collection
from typing import Any
from uuid import UUID, uuid4

from msgspec import Struct, msgpack
from msgspec.structs import replace

from app.contract import Json, Write
from app.db.database import Sql, jsonb
from app.db.statement import Statement, bytea_array
from app.engine.ledger.keys import key_range
from app.engine.ledger.rows import AT_REST, Doubt, Row
from app.engine.publication import Publication
from app.engine.queue.lease import HOLDS_LEASE, MAY_WRITE, PROOF
from app.engine.run.batch import Batch
from app.engine.run.context import Context
from app.runtime import Runtime

_COLUMNS = "key, state, reason, digest, version, at_destination, consent, doubt, tries, email_hash, addresses"
# The subquery hides the keys from the planner, which would spend longer on them than the index does.
_AMONG = "FROM ledger WHERE key = ANY((SELECT $2::text::bytea[])::bytea[])"
_ROWS = f"SELECT {_COLUMNS}, deleted_at IS NOT NULL, run_id = $1 AS own {_AMONG}"
_AT_REST = f"state IN {AT_REST} AND doubt <> {Doubt.REPAIR:d}"
_FINGERPRINTS = f"""
SELECT key, fingerprint, CASE WHEN {_AT_REST} AND run_id <> $1 THEN state END AS state {_AMONG}
"""
# The commit need not be awaited: any cursor that passes these records is committed later.
_SIGHT = """
INSERT INTO sightings (run_id, keys) SELECT id, keys FROM runs, (SELECT array_agg(key) AS keys FROM found) met
WHERE id = $1 AND finished_at IS NULL AND keys IS NOT NULL
    AND set_config('synchronous_commit', 'off', true) = 'off'
"""

# The share lock makes a revocation wait, so whoever takes the lease next sees this reservation.
_RESERVE = f"""
WITH proof AS ({PROOF} FOR SHARE OF r),
reserved AS (
    INSERT INTO reservations (id, sync_id, ledger_id, run_id, writes)
    SELECT $3, $4, (SELECT ledger_id FROM syncs WHERE id = $4), $1, $5 FROM proof WHERE {MAY_WRITE}
) -- repairs
SELECT * FROM proof
"""
# A row that an erasure has just taken leaves no trace here either.
_RESERVE_REPAIRS = _RESERVE.replace(
    "-- repairs",
    f""", repaired AS (
    INSERT INTO repairs (key, version, sync_id, run_id, cause)
    SELECT key, n.version, $4, $1,
        CASE WHEN cause = 'late_write' AND l.updated_at <= s.restored_at THEN 'restore' ELSE cause END
    FROM unnest($6::bytea[], $7::int8[], $8::text[]) n(key, version, cause) JOIN ledger l USING (key), syncs s
    WHERE l.key = ANY($6) AND s.id = $4 AND EXISTS (SELECT FROM proof WHERE {MAY_WRITE})
    ON CONFLICT (key, version) DO UPDATE SET run_id = $1, cause = excluded.cause
)""",
)

# Another run's pending writes are its own to resolve, for as long as it lives.
_LEFT_OVER = """
SELECT id, run_id = $2 AS own, check_at IS NOT NULL AS pending, extract(epoch FROM check_at - clock())::float8
FROM reservations p
WHERE sync_id = $1 AND (
    run_id = $2 OR check_at IS NULL
    OR check_at <= clock() AND NOT EXISTS (SELECT FROM runs WHERE id = p.run_id AND finished_at IS NULL)
)
ORDER BY created_at
"""

_HOLDERS = """
SELECT l.email_hash, l.key, v.destination_place = $4 AS in_place
FROM ledger l
JOIN syncs s ON s.ledger_id = l.ledger_id
JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE l.email_hash = ANY($1) AND l.at_destination AND s.workspace_id = $2
    AND v.audience AND v.destination_identity = $3
"""


class Reserved(Struct, array_like=True):
    """A reservation's contents: each row once confirmed, and any write that can be queued."""

    goals: list[Row]
    writes: list[Write]

    def add(self, goal: Row, write: Write) -> None:
        self.goals.append(goal)
        self.writes.append(replace(write, outcome=None))

    def sealed(self, ctx: Context) -> bytes:
        return ctx.vault.seal(msgpack.encode(self))


async def _find(ctx: Context, keys: Collection[bytes], found: str, select: str, sight: bool) -> list[Any]:
    """With `sight`, it also notes that the run has met these rows' records, so that none is missing."""
    sql = Statement(ctx.run.lease.run_id, bytea_array(keys))
    sql.add("found", found)
    if sight:
        sql.add("sighted", _SIGHT)
    return await ctx.rt.db.pool.fetch(sql.ending(select), *sql.arguments) if keys else []


async def look_up(
    ctx: Context, keys: Collection[bytes], *, sight: bool = False
) -> tuple[dict[bytes, Row], set[bytes]]:
    """The rows of these keys, and which of them this very run wrote."""
    found = await _find(ctx, keys, _ROWS, "SELECT * FROM found", sight)
    return {row[0]: Row(*row[:-1]) for row in found}, {row[0] for row in found if row[-1]}


async def fingerprints(ctx: Context, keys: list[bytes], *, sight: bool) -> dict[str | None, list[int]]:
    """Those of these keys' rows, by what an unchanged record counts as. Under None they prove nothing."""
    grouped = "SELECT state, array_agg(fingerprint) FROM found GROUP BY 1"
    found = await _find(ctx, keys, _FINGERPRINTS, grouped, sight)
    return {"unchanged" if state == "delivered" else state: each for state, each in found}


async def reserve(ctx: Context, batch: Batch) -> None:
    """Commit the batch's delivery keys and repairs, unless the lease or the publication no longer holds."""
    lease, identifier = ctx.run.lease, uuid4()
    reserved = Reserved([send.goal for send in batch.sends], batch.writes() if ctx.destination.queues else [])
    arguments = (lease.run_id, lease.token, identifier, ctx.run.sync_id, reserved.sealed(ctx))
    repairs = [(send.key, send.goal.version, send.repair) for send in batch.sends if send.repair]
    query = _RESERVE_REPAIRS if repairs else _RESERVE
    lease.accept(await ctx.rt.db.pool.fetchrow(query, *arguments, *zip(*repairs, strict=True)))
    lease.stop_if_cancelled()
    batch.reservation = identifier


async def note_handle(ctx: Context, batch: Batch) -> None:
    lease = ctx.run.lease
    await ctx.rt.db.pool.execute(
        f"UPDATE reservations p SET handle = $4 FROM runs r WHERE p.id = $3 AND {HOLDS_LEASE}",
        lease.run_id,
        lease.token,
        batch.reservation,
        ctx.vault.seal_json(batch.handle),
    )


async def left_over(ctx: Context) -> list[tuple[UUID, bool, bool, float | None]]:
    """Reservations to see to: id, whether this run's, whether shown as pending, and seconds until due."""
    rows = await ctx.rt.db.pool.fetch(_LEFT_OVER, ctx.run.sync_id, ctx.run.lease.run_id)
    return [(row[0], row[1], row[2], row[3]) for row in rows]


async def open_reservation(ctx: Context, identifier: UUID) -> tuple[Reserved, Json]:
    row = await ctx.rt.db.pool.fetchrow("SELECT writes, handle FROM reservations WHERE id = $1", identifier)
    if row is None:
        return Reserved([], []), None
    reserved = msgpack.decode(ctx.vault.open(row["writes"]), type=Reserved)
    return reserved, row["handle"] and ctx.vault.open_json(row["handle"])


async def holders(
    sql: Sql, publication: Publication, email_hashes: list[int]
) -> list[tuple[int, bytes, bool]]:
    """Who holds these addresses in the destination's account: email hash, key, and whether in this place."""
    rows = await sql.fetch(
        _HOLDERS,
        email_hashes,
        publication.workspace_id,
        publication.destination.identity,
        jsonb(publication.destination_place),
    )
    return [(row[0], row[1], row[2]) for row in rows]


async def erased(ctx: Context, email_hashes: list[int]) -> set[int]:
    rows = await ctx.rt.db.pool.fetch(
        "SELECT email_hash FROM erasures WHERE workspace_id = $1 AND email_hash = ANY($2)",
        ctx.run.workspace_id,
        email_hashes,
    )
    return {row[0] for row in rows}


async def count_held(ctx: Context) -> int:
    query = "SELECT count(*) FROM ledger WHERE key >= $1 AND key < $2 AND at_destination"
    return int(await ctx.rt.db.pool.fetchval(query, *key_range(ctx.publication.ledger_id)))


async def knows_a_record(rt: Runtime, publication: Publication) -> bool:
    query = "SELECT EXISTS (SELECT FROM ledger WHERE key >= $1 AND key < $2 AND deleted_at IS NULL)"
    return bool(await rt.db.pool.fetchval(query, *key_range(publication.ledger_id)))
