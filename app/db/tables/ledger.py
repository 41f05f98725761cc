"""The ledger, and what is on its way into it."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import ARRAY, BigInteger, Boolean, Index, Integer, LargeBinary, SmallInteger, Text, Uuid, text
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, identifier, moment, stamp


class LedgerRow(SQLModel, table=True):
    """One source record of one sync. No foreign key: checking one would double the cost of a write."""

    __tablename__ = "ledger"
    __table_args__ = (
        Index(None, "ledger_id", "state", "updated_at"),
        Index(None, "email_hash", postgresql_where=text("email_hash IS NOT NULL")),
        Index(None, "address_hash", postgresql_where=text("address_hash IS NOT NULL")),
        Index(None, "deleted_at", postgresql_where=text("deleted_at IS NOT NULL")),
        Index("ledger_drifted", "ledger_id", postgresql_where=text("drift IS NOT NULL")),
    )

    # The ledger's id and the record's, as `engine.ledger.keys` joins them.
    key: bytes = column(LargeBinary, primary_key=True)
    ledger_id: int = column(BigInteger)
    state: str = column(Text)
    reason: str | None = column(Text, null=True)
    # In place of `reason` where the destination gave it, since its words may quote the record.
    sealed_reason: bytes | None = column(LargeBinary, null=True)
    # Of the last write reserved. The state says whether it was confirmed.
    digest: int | None = column(BigInteger, null=True)
    version: int = column(BigInteger)
    # The record is at the destination, or may be.
    at_destination: bool = column(Boolean)
    # `engine.ledger.consent_state.ConsentState`.
    consent: int = column(SmallInteger)
    # The sync's version under which consent was last read, kept only once an edit has made that matter.
    consent_version: int | None = column(Integer, null=True)
    # Hashes of the fields that the consent expressions read then.
    consent_inputs: bytes | None = column(LargeBinary, null=True)
    # Hashes of the names of the fields that the sync gave a value, and so may clear. Null means all.
    filled: bytes | None = column(LargeBinary, null=True)
    # A digest of the values that an audience should show. Null until a sweep has made it.
    expected: int | None = column(BigInteger, null=True)
    # What the last audit found: `missing` or `different`.
    drift: str | None = column(Text, null=True)
    # `engine.ledger.rows.Doubt`.
    doubt: int = column(SmallInteger)
    # Rejections in a row of this digest.
    tries: int = column(SmallInteger)
    email_hash: int | None = column(BigInteger, null=True)
    # Of the first address, where the destination is no audience.
    address_hash: int | None = column(BigInteger, null=True)
    # Its last write was of a past event, so a repeat of that write sets off nothing either.
    history: bool | None = column(Boolean, null=True)
    # Sealed.
    addresses: bytes | None = column(LargeBinary, null=True)
    # Of the source's row that led to this one, as `engine.ledger.keys` makes it. Null is always safe.
    fingerprint: int | None = column(BigInteger, null=True)
    run_id: UUID = column(Uuid)
    updated_at: datetime = stamp()
    deleted_at: datetime | None = moment()


class Recheck(SQLModel, table=True):
    """A request to fetch one record afresh."""

    __tablename__ = "rechecks"
    __table_args__ = (Index(None, "sync_id", "due_at"),)

    key: bytes = column(LargeBinary, primary_key=True)
    sync_id: UUID = belongs_to("syncs")
    # `changed`, `resend`, `overtaken`, `missing`, `retry`, `consent` or `drift`.
    cause: str = column(Text)
    # Null while it waits for a pending write to end.
    due_at: datetime | None = moment()
    # Rises with every request, so that settling clears only what was there before the fetch.
    asked: int = counter()
    # An `opt_outs` run has fetched the record since it was last asked for. The recheck stays for a full run.
    opt_outs_seen: bool = column(Boolean, default="false")


class WaitingChange(SQLModel, table=True):
    """A removal, change of address or reversal of a no that waits for the guard to count it."""

    __tablename__ = "waiting_changes"

    key: bytes = column(LargeBinary, primary_key=True)
    sync_id: UUID = belongs_to("syncs", index=True)
    # `remove`, `rename`, `unblock` or `unblock_sms`.
    kind: str = column(Text)
    # It came with an edit of the rule, so it is held however few there are.
    edited: bool = column(Boolean)
    # The run that counted it. Any other run counts it afresh.
    run_id: UUID = column(Uuid)
    approved: bool = column(Boolean, default="false")


class FormerLedger(SQLModel, table=True):
    """A ledger that a new key, source or list replaced, kept while what it delivered is still out there."""

    __tablename__ = "former_ledgers"

    ledger_id: int = column(BigInteger, primary_key=True, autoincrement=False)
    sync_id: UUID = belongs_to("syncs", index=True)
    # The last version that wrote it.
    version: int = column(Integer)
    # Whether its records are to be removed from their place. Opt-outs reach them either way.
    remove: bool = column(Boolean)
    # The sync has read its source whole since, so it is known which of them the new ledger holds.
    compared: bool = column(Boolean, default="false")
    # How many records it had at the destination then, which the guard measures its removals against.
    records: int = column(BigInteger, default="0")
    # The email hash of an erased person, if the ledger was made only to take them off that version's list.
    erased: int | None = column(BigInteger, null=True)
    created_at: datetime = stamp()


class Reservation(SQLModel, table=True):
    """The delivery keys of one batch, committed before the destination is called."""

    __tablename__ = "reservations"

    id: UUID = identifier()
    sync_id: UUID = belongs_to("syncs", index=True)
    ledger_id: int = column(BigInteger)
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
