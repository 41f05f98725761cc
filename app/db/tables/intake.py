"""What arrives from outside without a key: webhooks, the work that they leave, and installs."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import BigInteger, DateTime, Index, LargeBinary, Text, UniqueConstraint, Uuid
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, document, identifier, moment, stamp


class HookReceipt(SQLModel, table=True):
    __tablename__ = "hook_receipts"

    connection_id: UUID = belongs_to("connections", primary_key=True)
    # A keyed hash of the sender's id for the delivery.
    receipt: bytes = column(LargeBinary, primary_key=True)
    created_at: datetime = stamp(index=True)


class Errand(SQLModel, table=True):
    """Work that was promised and may outlast its request. It is repeated until it is done."""

    __tablename__ = "errands"

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces", index=True)
    # Whose webhook asked for it. An erasure is owed even if that connection is deleted first.
    connection_id: UUID | None = belongs_to("connections", null=True, on_delete="SET NULL", index=True)
    # `erase`, `erase_again`, `unlist`, `revoke` or `forget`.
    kind: str = column(Text)
    email_hash: int | None = column(BigInteger, null=True)
    # Sealed.
    details: bytes | None = column(LargeBinary, null=True)
    attempts: int = counter()
    due_at: datetime = stamp(index=True)
    created_at: datetime = stamp()


class DisclosureRequest(SQLModel, table=True):
    """A person asked their shop what is held on them."""

    __tablename__ = "disclosure_requests"
    __table_args__ = (Index(None, "workspace_id", "created_at", "id"),)

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    connection_id: UUID = belongs_to("connections", index=True)
    email_hash: int = column(BigInteger)
    # Sealed.
    email: bytes = column(LargeBinary)
    created_at: datetime = stamp()


class PendingInstall(SQLModel, table=True):
    """Someone was sent to a vendor for approval, and has not come back yet."""

    __tablename__ = "pending_installs"

    # SHA-256 of the OAuth `state`.
    state_hash: bytes = column(LargeBinary, primary_key=True)
    # Null where the vendor started it.
    workspace_id: UUID | None = belongs_to("workspaces", null=True, index=True)
    # The key that started it. Null for the operator.
    key_id: UUID | None = column(Uuid, null=True)
    kind: str = column(Text)
    name: str = column(Text)
    config: dict[str, Any] = document()
    return_url: str | None = column(Text, null=True)
    expires_at: datetime = stamp()


class Installation(SQLModel, table=True):
    """The operator's app on one account. The vendor gives it one token, so all its connections share this."""

    __tablename__ = "installations"
    __table_args__ = (UniqueConstraint("kind", "config"),)

    id: UUID = identifier()
    kind: str = column(Text)
    config: dict[str, Any] = document()
    # Wrapped like a workspace's key. It seals `secret` and `state`, which are as on a connection.
    key: bytes = column(LargeBinary)
    secret: bytes | None = column(LargeBinary, null=True)
    state: bytes | None = column(LargeBinary, null=True)
    locked_until: datetime | None = moment()
    # SHA-256 of the token with which a workspace may claim it.
    claim_hash: bytes | None = column(LargeBinary, null=True, unique=True)
    # After this it cannot be claimed, and it is deleted unless a connection uses it.
    kept_until: datetime = column(DateTime(timezone=True))
