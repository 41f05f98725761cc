"""The ledger's statements: one a batch, each conditional on the lease."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from app.contract import Json, Write
from app.db.database import jsonb
from app.engine.batch import Batch, Position
from app.engine.context import Context
from app.engine.ends import Publication
from app.engine.halts import LeaseLost
from app.engine.keys import key_range
from app.engine.lease import HOLDS_LEASE, MAY_WRITE, PROOF
from app.engine.rows import Row
from app.runtime import Runtime

_COLUMNS = "key, state, reason, digest, version, held, consent, doubt, tries, email_hash, addresses"
# The type of each column after the key, by its parameter's number.
_TYPES = dict(
    enumerate(["text", "text", "int8", "int8", "bool", "int2", "int2", "int2", "int8", "bytea", "bool"], 21)
)
# The rows, from one array a column. An array of one value stands for all of them.
_UNPACK = "SELECT key, {} FROM (SELECT unnest($20::bytea[]) AS key, {}) arrays".format(
    ", ".join(
        f"CASE cardinality(${n}::{kind}[]) WHEN 1 THEN ${n}[1] ELSE c{n} END" for n, kind in _TYPES.items()
    ),
    ", ".join(f"unnest(${n}::{kind}[]) AS c{n}" for n, kind in _TYPES.items()),
)

_LOOK_UP = f"SELECT {_COLUMNS}, deleted_at IS NOT NULL, run_id = $2 FROM ledger WHERE key = ANY($1)"

# The share lock makes a revocation wait, so whoever takes the lease next sees this reservation.
_RESERVE = f"""
WITH proof AS ({PROOF} FOR SHARE OF r),
reserved AS (
    INSERT INTO reservations (id, sync_id, run_id, writes) SELECT $3, $4, $1, $5 FROM proof WHERE {MAY_WRITE}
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

_SETTLE = f"""
WITH proof AS (
    UPDATE runs r SET tally = $3, cursor = coalesce($4, cursor),
        lease_until = clock() + make_interval(secs => $5)
    WHERE {HOLDS_LEASE} RETURNING sync_id, workspace_id
), lane AS (
    INSERT INTO cursors SELECT sync_id, $6, $7 FROM proof WHERE $7::bytea IS NOT NULL
    ON CONFLICT (sync_id, lane) DO UPDATE SET position = excluded.position
), sighted AS (
    INSERT INTO sightings (run_id, keys) SELECT $1, $8 FROM proof WHERE cardinality($8::bytea[]) > 0
), completed AS (
    DELETE FROM reservations USING proof WHERE id = $9 AND $10::float8 IS NULL
), pending AS (
    UPDATE reservations SET check_at = clock() + make_interval(secs => $10), writes = $11, handle = $12
    FROM proof WHERE id = $9 AND $10 IS NOT NULL
), cleared AS (
    DELETE FROM rechecks m USING proof, unnest($13::bytea[], $14::bigint[]) c(key, asked)
    WHERE m.key = ANY($13) AND m.key = c.key AND m.asked = c.asked
), marked AS (
    INSERT INTO rechecks AS m (key, sync_id, cause, due_at, asked)
    SELECT key, sync_id, cause, clock() + make_interval(secs => wait), asked
    FROM proof, unnest($15::bytea[], $16::text[], $17::float8[], $18::bigint[]) n(key, cause, wait, asked)
    ON CONFLICT (key) DO UPDATE SET due_at = excluded.due_at, cause = excluded.cause
    WHERE m.asked = excluded.asked OR excluded.cause = 'overtaken'
), written AS (
    INSERT INTO ledger ({_COLUMNS}, deleted_at, ledger_id, run_id, updated_at)
    SELECT {_COLUMNS}, CASE WHEN deleted THEN clock() END, $19, $1, (SELECT clock())
    FROM ({_UNPACK}) n({_COLUMNS}, deleted)
    WHERE EXISTS (SELECT FROM proof) AND NOT EXISTS (
        SELECT FROM erasures e WHERE e.workspace_id = $32 AND e.email_hash = n.email_hash
    )
    -- on conflict
)
SELECT true FROM proof
"""
# Only the lease holder adds rows, so those that it found missing can go in without this, which is cheaper.
_SETTLE_KNOWN = _SETTLE.replace(
    "-- on conflict",
    f"""ON CONFLICT (key) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in _COLUMNS.split(", ")[1:])},
        deleted_at = excluded.deleted_at, run_id = $1, updated_at = excluded.updated_at""",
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
WHERE l.email_hash = ANY($1) AND l.held AND s.workspace_id = $2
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


@dataclass
class Settlement:
    rows: list[Row] = field(default_factory=list)
    all_new: bool = True
    # (key, asked) of the marks that are answered, and (key, cause, seconds or None, asked) of new ones.
    clear: list[tuple[bytes, int]] = field(default_factory=list)
    mark: list[tuple[bytes, str, float | None, int]] = field(default_factory=list)
    pending: Reserved = field(default_factory=lambda: Reserved([], []))
    position: Position | None = None
    # One name for each point that it adds to the run's tally, once it is committed.
    gains: list[str] = field(default_factory=list)


def _columns(rows: Sequence[tuple[object, ...]], width: int) -> list[Sequence[object]]:
    return list(zip(*rows, strict=True)) if rows else [()] * width


def _packed(rows: list[Row]) -> list[Sequence[object]]:
    """Most columns hold one value for a whole batch, and encoding it once halves the cost of sending."""
    columns = _columns(list(map(astuple, rows)), len(Row.__struct_fields__))
    return [each[:1] if each and each.count(each[0]) == len(each) else each for each in columns]


async def look_up(ctx: Context, keys: Collection[bytes]) -> tuple[dict[bytes, Row], set[bytes]]:
    """The rows of these keys, and which of them this very run wrote."""
    found = await ctx.rt.db.pool.fetch(_LOOK_UP, list(keys), ctx.run.lease.run_id) if keys else []
    return {row[0]: Row(*row[:-1]) for row in found}, {row[0] for row in found if row[-1]}


async def reserve(ctx: Context, batch: Batch) -> None:
    """Commit the batch's delivery keys and repairs, unless the lease or the publication no longer holds."""
    lease, identifier = ctx.run.lease, uuid4()
    reserved = Reserved(
        [step.goal for step in batch.sends if step.goal],
        [step.write for step in batch.sends if step.write] if ctx.destination.queues else [],
    )
    arguments = (lease.run_id, lease.token, identifier, ctx.run.sync_id, reserved.sealed(ctx))
    repairs = [
        (step.key, step.goal.version, step.repair) for step in batch.sends if step.repair and step.goal
    ]
    query = _RESERVE_REPAIRS if repairs else _RESERVE
    lease.accept(await ctx.rt.db.pool.fetchrow(query, *arguments, *zip(*repairs, strict=True)))
    lease.stop_if_cancelled()
    batch.reservation = identifier


async def settle(ctx: Context, batch: Batch, settlement: Settlement, tally: Json) -> None:
    """Rows, marks, counts and cursor move together or not at all."""
    lease, position, pending = ctx.run.lease, settlement.position, settlement.pending
    lane_cursor = None
    if position and ctx.lane:
        lane_cursor = ctx.vault.seal_json(position.restart if position.short else position.cursor)
    settled = await ctx.rt.db.pool.fetchval(
        _SETTLE if settlement.all_new else _SETTLE_KNOWN,
        lease.run_id,
        lease.token,
        jsonb(tally),
        position and ctx.vault.seal_json(tuple(position)),
        float(ctx.rt.settings.lease_seconds),
        ctx.lane,
        lane_cursor,
        batch.sighted,
        batch.reservation,
        float(batch.check_in) if pending.goals else None,
        pending.sealed(ctx) if pending.goals else None,
        ctx.vault.seal_json(batch.handle) if pending.goals else None,
        *_columns(settlement.clear, 2),
        *_columns(settlement.mark, 4),
        ctx.publication.ledger_id,
        *_packed(settlement.rows),
        ctx.run.workspace_id,
    )
    if not settled:
        raise LeaseLost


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


async def holders(ctx: Context, email_hashes: list[int]) -> list[tuple[int, bytes, bool]]:
    """Who holds these addresses in the destination's account: email hash, key, and whether in this place."""
    publication = ctx.publication
    rows = await ctx.rt.db.pool.fetch(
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
    query = "SELECT count(*) FROM ledger WHERE key >= $1 AND key < $2 AND held"
    return int(await ctx.rt.db.pool.fetchval(query, *key_range(ctx.publication.ledger_id)))


async def knows_a_record(rt: Runtime, publication: Publication) -> bool:
    query = "SELECT EXISTS (SELECT FROM ledger WHERE key >= $1 AND key < $2 AND deleted_at IS NULL)"
    return bool(await rt.db.pool.fetchval(query, *key_range(publication.ledger_id)))
