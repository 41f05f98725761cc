"""What a batch leaves behind, and the one statement that commits it on condition of the lease."""

from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import astuple

from app.contract import Json
from app.db.database import jsonb
from app.db.statement import Statement
from app.engine.ledger.handle import Ledger
from app.engine.ledger.reserve import Reserved
from app.engine.ledger.rows import Row
from app.engine.ledger.waiting import DECLINED
from app.engine.queue.lease import ADVANCE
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
    "sealed_reason": "bytea",
    "consent_version": "int8",
    "consent_inputs": "bytea",
    "filled": "bytea",
    "expected": "int8",
    "drift": "text",
    "address_hash": "int8",
    "history": "bool",
}
_STORED = [name for name in _ROW if name != "deleted"]
_OVERWRITE = "ON CONFLICT (key) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in (*_STORED[1:], "deleted_at", "run_id", "updated_at")
)


@dataclass
class Settlement:
    rows: list[Row] = field(default_factory=list)
    all_new: bool = True
    # The last rows of erased people, whose records are now deleted at the destination.
    forgotten: list[bytes] = field(default_factory=list)
    # New fingerprints for rows that need nothing else.
    fingerprints: dict[bytes, int] = field(default_factory=dict)
    # (key, asked) of the rechecks that are answered, and (key, cause, seconds or None, asked) of new ones.
    answered: list[tuple[bytes, int]] = field(default_factory=list)
    rechecks: list[tuple[bytes, str, float | None, int]] = field(default_factory=list)
    # (key, kind, edited) of the changes that wait for the guard, and the keys of those that no longer do.
    waiting: list[tuple[bytes, str, bool]] = field(default_factory=list)
    done_waiting: list[bytes] = field(default_factory=list)

    # Each batch's reservation ends. A batch with writes that are still pending comes alone, and keeps it.
    reservations: list[UUID] = field(default_factory=list)
    pending: Reserved = field(default_factory=lambda: Reserved([], []))
    handle: Json = None
    check_in: float = 0

    # The run's own position, and the stored cursor that it moves: its lane and its value.
    position: Json = None
    cursor: tuple[str, Json] | None = None


async def commit(ledger: Ledger, settlement: Settlement, tally: Json, lease_seconds: float) -> None:
    """Rows, rechecks, counts and cursor move together or not at all. Every part depends on `proof`."""
    position = settlement.position and ledger.vault.seal_json(settlement.position)
    sql = Statement(*ledger.proof, jsonb(tally), position, float(lease_seconds))
    sql.add("proof", ADVANCE)
    for add_part in (_cursor, _reservation, _rechecks, _waiting, _rows):
        add_part(sql, ledger, settlement)
    if not await ledger.pool.fetchval(sql.ending("SELECT true FROM proof"), *sql.arguments):
        raise LeaseLost


def _cursor(sql: Statement, ledger: Ledger, settlement: Settlement) -> None:
    if settlement.cursor:
        name, value = settlement.cursor
        lane, cursor = sql.value(name, "text"), sql.value(ledger.vault.seal_json(value), "bytea")
        sql.add(
            "lane",
            f"""INSERT INTO cursors SELECT sync_id, {lane}, {cursor} FROM proof
            ON CONFLICT (sync_id, lane) DO UPDATE SET position = excluded.position""",
        )


def _reservation(sql: Statement, ledger: Ledger, settlement: Settlement) -> None:
    if not settlement.reservations:
        return
    this = f"id = ANY({sql.value(settlement.reservations, 'uuid[]')})"
    if not settlement.pending.goals:
        sql.add("completed", f"DELETE FROM reservations USING proof WHERE {this}")
        return
    sql.add(
        "pending",
        f"""UPDATE reservations
        SET check_at = clock() + make_interval(secs => {sql.value(float(settlement.check_in), "float8")}),
            writes = {sql.value(settlement.pending.sealed(ledger.vault), "bytea")},
            handle = {sql.value(ledger.vault.seal_json(settlement.handle), "bytea")}
        FROM proof WHERE {this}""",
    )


def _rechecks(sql: Statement, _: Ledger, settlement: Settlement) -> None:
    if settlement.answered:
        keys, asked = zip(*settlement.answered, strict=True)
        # The planner is shown these keys, since its statistics of rechecks are never current.
        listed, numbers = sql.value(keys, "bytea[]"), sql.value(asked, "int8[]")
        sql.add(
            "answered",
            f"""DELETE FROM rechecks m USING proof, unnest({listed}, {numbers}) c(key, asked)
            WHERE m.key = ANY({listed}) AND m.key = c.key AND m.asked = c.asked""",
        )
    if settlement.rechecks:
        columns = {"key": "bytea", "cause": "text", "wait": "float8", "asked": "int8"}
        sql.add(
            "rechecked",
            f"""INSERT INTO rechecks AS m (key, sync_id, cause, due_at, asked)
            SELECT key, sync_id, cause, clock() + make_interval(secs => wait), asked
            FROM proof, {sql.rows(columns, settlement.rechecks)} n
            ON CONFLICT (key) DO UPDATE
            SET due_at = excluded.due_at, cause = excluded.cause, opt_outs_seen = false
            WHERE m.asked = excluded.asked OR excluded.cause = 'overtaken'""",
        )


def _waiting(sql: Statement, _: Ledger, settlement: Settlement) -> None:
    if settlement.done_waiting:
        keys = sql.value(settlement.done_waiting, "bytea[]")
        sql.add("done_waiting", f"DELETE FROM waiting_changes USING proof WHERE key = ANY({keys})")
    if settlement.waiting:
        new = sql.rows({"key": "bytea", "kind": "text", "edited": "bool"}, settlement.waiting)
        sql.add(
            "waiting",
            f"""INSERT INTO waiting_changes AS w (key, sync_id, kind, edited, run_id)
            SELECT key, sync_id, kind, edited, $1 FROM proof, {new} n
            ON CONFLICT (key) DO UPDATE SET kind = excluded.kind, edited = excluded.edited, run_id = $1,
                approved = w.approved AND w.run_id = $1 AND w.kind = excluded.kind
            WHERE w.run_id <> {DECLINED} OR w.kind <> excluded.kind""",
        )


def _rows(sql: Statement, ledger: Ledger, settlement: Settlement) -> None:
    if settlement.fingerprints:
        new = sql.rows({"key": "bytea", "fingerprint": "int8"}, list(settlement.fingerprints.items()))
        sql.add(
            "fingerprinted",
            f"""UPDATE ledger SET fingerprint = n.fingerprint FROM {new} n
            WHERE ledger.key = n.key AND EXISTS (SELECT FROM proof)""",
        )
    if settlement.forgotten:
        keys = sql.value(settlement.forgotten, "bytea[]")
        sql.add("forgotten", f"DELETE FROM ledger USING proof WHERE key = ANY({keys})")
    if settlement.rows:
        stored, new = ", ".join(_STORED), sql.rows(_ROW, list(map(astuple, settlement.rows)))
        ledger_id, workspace_id = sql.value(ledger.id, "int8"), sql.value(ledger.workspace_id, "uuid")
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
