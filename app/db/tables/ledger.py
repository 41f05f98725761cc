"""The ledger, and what is on its way into it."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import ARRAY, BigInteger, Boolean, Index, LargeBinary, SmallInteger, Text, Uuid, text
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, identifier, moment, stamp


class LedgerRow(SQLModel, table=True):
    """One source record of one sync. No foreign key: checking one would double the cost of a write."""

    __tablename__ = "ledger"
    __table_args__ = (
        Index(None, "ledger_id", "state", "updated_at"),
        Index(None, "email_hash", postgresql_where=text("email_hash IS NOT NULL")),
        Index(None, "deleted_at", postgresql_where=text("deleted_at IS NOT NULL")),
    )

    # The ledger's id and the record's, as `engine.keys` joins them.
    key: bytes = column(LargeBinary, primary_key=True)
    ledger_id: int = column(BigInteger)
    state: str = column(Text)
    reason: str | None = column(Text, null=True)
    # Of the last write reserved. The state says whether it was confirmed.
    digest: int | None = column(BigInteger, null=True)
    version: int = column(BigInteger)
    # The record is at the destination, or may be.
    held: bool = column(Boolean)
    # `Channel` bits: the consent last acted on, and above them `engine.rows.UNREAD` and `OWED`.
    consent: int = column(SmallInteger)
    # `engine.rows.Doubt`.
    doubt: int = column(SmallInteger)
    # Rejections in a row of this digest.
    tries: int = column(SmallInteger)
    email_hash: int | None = column(BigInteger, null=True)
    # Sealed.
    addresses: bytes | None = column(LargeBinary, null=True)
    # Of the source's row that led to this one, as `engine.keys` makes it. Null is always safe.
    fingerprint: int | None = column(BigInteger, null=True)
    run_id: UUID = column(Uuid)
    updated_at: datetime = stamp()
    deleted_at: datetime | None = moment()


class Recheck(SQLModel, table=True):
    """A mark: fetch this record afresh."""

    __tablename__ = "rechecks"
    __table_args__ = (Index(None, "sync_id", "due_at"),)

    key: bytes = column(LargeBinary, primary_key=True)
    sync_id: UUID = belongs_to("syncs")
    # `changed`, `resend`, `overtaken`, `missing` or `retry`.
    cause: str = column(Text)
    # Null while it waits for a pending write to end.
    due_at: datetime | None = moment()
    # Rises with every request, so that settling clears only what was there before the fetch.
    asked: int = counter()


class Reservation(SQLModel, table=True):
    """The delivery keys of one batch, committed before the destination is called."""

    __tablename__ = "reservations"

    id: UUID = identifier()
    sync_id: UUID = belongs_to("syncs", index=True)
    run_id: UUID = column(Uuid)
    # Both sealed. `writes` holds payloads only where the destination queues.
    writes: bytes = column(LargeBinary)
    handle: bytes | None = column(LargeBinary, null=True)
    # Set once the ledger shows these writes as pending: when to ask the destination again.
    check_at: datetime | None = moment()
    created_at: datetime = stamp()


class Repair(SQLModel, table=True):
    """A confirmed payload, reserved again on purpose. It never outlives its ledger row."""

    __tablename__ = "repairs"
    __table_args__ = (Index(None, "sync_id", "created_at", "key", "version"), Index(None, "created_at"))

    key: bytes = column(LargeBinary, primary_key=True)
    version: int = column(BigInteger, primary_key=True)
    sync_id: UUID = belongs_to("syncs")
    run_id: UUID = column(Uuid)
    # `late_write`, `overtaken`, `resend` or `restore`.
    cause: str = column(Text)
    created_at: datetime = stamp()


class Sighting(SQLModel, table=True):
    """The ledger rows that one page of a whole read met. Ledger rows in no sighting may have been deleted."""

    __tablename__ = "sightings"

    id: UUID = identifier()
    run_id: UUID = belongs_to("runs", index=True)
    keys: list[bytes] = column(ARRAY(LargeBinary))
