"""What is known of people's consent, by hashed address, so that it outlives a ledger and a contact.

`account` is what a block covers, as `engine.publication.Publication.account` names it. A workspace's hashes
are its own. Like the ledger, these tables have no foreign keys, which would double the cost of a first load.
"""

from datetime import datetime
from uuid import UUID

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Identity,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Text,
    Uuid,
    text,
)
from sqlmodel import Field, SQLModel

from app.db.tables.base import column, moment, stamp


class No(SQLModel, table=True):
    """One record's no to one channel. It stands until it is answered by a yes."""

    __tablename__ = "noes"
    __table_args__ = (
        Index(None, "sync_id", "record"),
        Index(None, "workspace_id", "answered_at", postgresql_where=text("answered_at IS NOT NULL")),
    )

    email_hash: int = column(BigInteger, primary_key=True, autoincrement=False)
    channel: int = column(SmallInteger, primary_key=True, autoincrement=False)
    sync_id: UUID = column(Uuid, primary_key=True)
    # The ledger key of the record that said it. Empty for an order's, and for an erased person's.
    record: bytes = column(LargeBinary, primary_key=True)
    account: str = column(Text, primary_key=True)
    workspace_id: UUID = column(Uuid)
    # The source account's identity, and whether the no is the source's own or an expression's.
    source: str = column(Text)
    own: bool = column(Boolean)
    # It binds every sync on the account. Otherwise it only keeps the person out of this sync.
    blocks: bool = column(Boolean)
    noted_at: datetime = stamp()
    answered_at: datetime | None = moment()
    # The ledger key of the record whose yes answered it.
    answered_by: bytes | None = column(LargeBinary, null=True)


class Block(SQLModel, table=True):
    """A block at the destination, and whose it is."""

    __tablename__ = "blocks"
    __table_args__ = (Index(None, "workspace_id", "since", postgresql_where=text("ours")),)

    email_hash: int = column(BigInteger, primary_key=True, autoincrement=False)
    channel: int = column(SmallInteger, primary_key=True, autoincrement=False)
    account: str = column(Text, primary_key=True)
    workspace_id: UUID = column(Uuid)
    # Our write blocked a contact that was mailable or absent. Every other block is theirs.
    ours: bool = column(Boolean)
    # When we made it, or when it is known to have stood.
    since: datetime = stamp()
    # The destination's time for the opt-out that our own write caused, where it records one like a person's.
    echo: datetime | None = moment()
    # Calls of ours that may yet make the block. While there are any, a lifted block is remembered.
    # Once there are several, no answer and no look-up says that all have landed, and only time ends them.
    open_calls: int = column(SmallInteger, default="0")
    lifted: bool = column(Boolean, default="false")
    # Likewise, upserts that pass on another record's no. They are counted apart, since a contact that shows
    # the block already cannot show that one has landed.
    open_relays: int = column(SmallInteger, default="0")


class ConsentEvent(SQLModel, table=True):
    """A change of one person's consent, listing or block. It holds no values, and goes with an erasure."""

    __tablename__ = "consent_events"

    email_hash: int = column(BigInteger, primary_key=True, autoincrement=False)
    id: int = Field(default=None, sa_column=Column(BigInteger, Identity(), primary_key=True))
    workspace_id: UUID = column(Uuid)
    account: str = column(Text)
    # `contract.consent.Event`.
    event: str = column(Text)
    channel: int = column(SmallInteger)
    sync_id: UUID = column(Uuid)
    ledger_id: int = column(BigInteger)
    run_id: UUID = column(Uuid)
    version: int = column(Integer)
    at: datetime = stamp()
