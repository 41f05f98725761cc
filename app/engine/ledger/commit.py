"""What a batch leaves behind, and the one statement that commits it on condition of the lease."""

from dataclasses import dataclass, field

from msgspec.structs import astuple

from app.contract import Json
from app.db.database import jsonb
from app.db.statement import Statement
from app.engine.ledger.queries import Reserved
from app.engine.ledger.rows import Row
from app.engine.queue.lease import HOLDS_LEASE
from app.engine.run.batch import Batch, Position
from app.engine.run.context import Context
from app.engine.stop_reasons import LeaseLost

# The fields of `Row`, in order.
_ROW = {
    "key": "bytea",
    "state": "text",
    "reason": "text",
    "digest": "int8",
    "version": "int8",
    "at_destination": "bool",
    "consent": "int2",
    "doubt": "int2",
    "tries": "int2",
    "email_hash": "int8",
    "addresses": "bytea",
    "deleted": "bool",
    "fingerprint": "int8",
}
_STORED = [name for name in _ROW if name != "deleted"]
_OVERWRITE = "ON CONFLICT (key) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in (*_STORED[1:], "deleted_at", "run_id", "updated_at")
)
_PROOF = f"""
UPDATE runs r SET tally = $3, cursor = coalesce($4, cursor), lease_until = clock() + make_interval(secs => $5)
WHERE {HOLDS_LEASE} RETURNING sync_id
"""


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


async def commit(ctx: Context, batch: Batch, settlement: Settlement, tally: Json) -> None:
    """Rows, marks, counts and cursor move together or not at all. Every part depends on `proof`."""
    lease, position = ctx.run.lease, settlement.position
    cursor = position and ctx.vault.seal_json(tuple(position))
    sql = Statement(lease.run_id, lease.token, jsonb(tally), cursor, float(ctx.rt.settings.lease_seconds))
    sql.add("proof", _PROOF)
    _lane(sql, ctx, position)
    _reservation(sql, ctx, batch, settlement.pending)
    _marks(sql, settlement)
    _rows(sql, ctx, batch, settlement)
    if not await ctx.rt.db.pool.fetchval(sql.ending("SELECT true FROM proof"), *sql.arguments):
        raise LeaseLost


def _lane(sql: Statement, ctx: Context, position: Position | None) -> None:
    if position and ctx.lane:
        sealed = ctx.vault.seal_json(position.restart if position.short else position.cursor)
        lane, cursor = sql.value(ctx.lane, "text"), sql.value(sealed, "bytea")
        sql.add(
            "lane",
            f"""INSERT INTO cursors SELECT sync_id, {lane}, {cursor} FROM proof
            ON CONFLICT (sync_id, lane) DO UPDATE SET position = excluded.position""",
        )


def _reservation(sql: Statement, ctx: Context, batch: Batch, pending: Reserved) -> None:
    if not batch.reservation:
        return
    this = f"id = {sql.value(batch.reservation, 'uuid')}"
    if not pending.goals:
        sql.add("completed", f"DELETE FROM reservations USING proof WHERE {this}")
        return
    sql.add(
        "pending",
        f"""UPDATE reservations
        SET check_at = clock() + make_interval(secs => {sql.value(float(batch.check_in), "float8")}),
            writes = {sql.value(pending.sealed(ctx), "bytea")},
            handle = {sql.value(ctx.vault.seal_json(batch.handle), "bytea")}
        FROM proof WHERE {this}""",
    )


def _marks(sql: Statement, settlement: Settlement) -> None:
    if settlement.clear:
        keys, asked = zip(*settlement.clear, strict=True)
        # The planner is shown these keys, since its statistics of marks are never current.
        listed, numbers = sql.value(keys, "bytea[]"), sql.value(asked, "int8[]")
        sql.add(
            "cleared",
            f"""DELETE FROM rechecks m USING proof, unnest({listed}, {numbers}) c(key, asked)
            WHERE m.key = ANY({listed}) AND m.key = c.key AND m.asked = c.asked""",
        )
    if settlement.mark:
        new = sql.rows({"key": "bytea", "cause": "text", "wait": "float8", "asked": "int8"}, settlement.mark)
        sql.add(
            "marked",
            f"""INSERT INTO rechecks AS m (key, sync_id, cause, due_at, asked)
            SELECT key, sync_id, cause, clock() + make_interval(secs => wait), asked FROM proof, {new} n
            ON CONFLICT (key) DO UPDATE SET due_at = excluded.due_at, cause = excluded.cause
            WHERE m.asked = excluded.asked OR excluded.cause = 'overtaken'""",
        )


def _rows(sql: Statement, ctx: Context, batch: Batch, settlement: Settlement) -> None:
    if batch.fingerprints:
        new = sql.rows({"key": "bytea", "fingerprint": "int8"}, list(batch.fingerprints.items()))
        sql.add(
            "fingerprinted",
            f"""UPDATE ledger SET fingerprint = n.fingerprint FROM {new} n
            WHERE ledger.key = n.key AND EXISTS (SELECT FROM proof)""",
        )
    if settlement.rows:
        stored, new = ", ".join(_STORED), sql.rows(_ROW, list(map(astuple, settlement.rows)))
        ledger_id = sql.value(ctx.publication.ledger_id, "int8")
        workspace_id = sql.value(ctx.run.workspace_id, "uuid")
        # Only the lease holder adds rows, so those that it found missing meet no conflict, which is cheaper.
        sql.add(
            "written",
            f"""INSERT INTO ledger ({stored}, deleted_at, ledger_id, run_id, updated_at)
            SELECT {stored}, CASE WHEN deleted THEN clock() END, {ledger_id}, $1, (SELECT clock())
            FROM {new} n
            WHERE EXISTS (SELECT FROM proof) AND NOT EXISTS (
                SELECT FROM erasures e
                WHERE e.workspace_id = {workspace_id} AND e.email_hash = n.email_hash
            ) {"" if settlement.all_new else _OVERWRITE}""",
        )
