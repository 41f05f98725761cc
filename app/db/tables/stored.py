"""Uploaded files and pushed records. Content is sealed, and whatever is looked up is a keyed hash."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

from sqlalchemy import ARRAY, BigInteger, Boolean, Index, Integer, LargeBinary, Numeric, Text, text
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, identifier, stamp


class FileRow(SQLModel, table=True):
    __tablename__ = "files"
    __table_args__ = (
        Index("files_one_current", "connection_id", unique=True, postgresql_where=text("state = 'current'")),
    )

    id: UUID = identifier()
    connection_id: UUID = belongs_to("connections", index=True)
    # `draft`, `current` or `replaced`, since `changed_at`.
    state: str = column(Text)
    blocks: int = counter()
    summary: bytes | None = column(LargeBinary, null=True)
    changed_at: datetime = stamp()


class FileBlock(SQLModel, table=True):
    __tablename__ = "file_blocks"

    file_id: UUID = belongs_to("files", primary_key=True)
    # A block's number, or the hashed name of something worked out from the file.
    name: str = column(Text, primary_key=True)
    data: bytes = column(LargeBinary)


class JournalHead(SQLModel, table=True):
    """An append holds this row's lock until it commits, so positions become visible in order."""

    __tablename__ = "journal_heads"

    connection_id: UUID = belongs_to("connections", primary_key=True)
    position: int = counter()


class JournalReceipt(SQLModel, table=True):
    __tablename__ = "journal_receipts"

    connection_id: UUID = belongs_to("connections", primary_key=True)
    receipt: bytes = column(LargeBinary, primary_key=True)
    # Of the entries that came with it. Null on a receipt from 0.1.0, which then matches any.
    content_hash: bytes | None = column(LargeBinary, null=True)
    created_at: datetime = stamp(index=True)


class JournalEntry(SQLModel, table=True):
    __tablename__ = "journal_entries"

    connection_id: UUID = belongs_to("connections", primary_key=True)
    position: int = column(BigInteger, primary_key=True, autoincrement=False)
    data: bytes = column(LargeBinary)
    size: int = column(Integer)
    # Of every email address in it.
    mentions: list[bytes] = column(ARRAY(LargeBinary))
    created_at: datetime = stamp()


class JournalView(SQLModel, table=True):
    """The journal by one key field, worked out up to `position`."""

    __tablename__ = "journal_views"

    # A keyed hash of the connection and the field.
    id: UUID = identifier()
    connection_id: UUID = belongs_to("connections", index=True)
    field: bytes = column(LargeBinary)
    position: int = counter()


class JournalKey(SQLModel, table=True):
    """Which entry stands for a record. It outlives an erased entry, so that no older one comes back."""

    __tablename__ = "journal_keys"
    __table_args__ = (Index(None, "view_id", "position"),)

    view_id: UUID = belongs_to("journal_views", primary_key=True)
    key: bytes = column(LargeBinary, primary_key=True)
    position: int = column(BigInteger)
    # The highest seen.
    version: Decimal | None = column(Numeric, null=True)
    keyed: bool = column(Boolean)
