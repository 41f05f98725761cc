"""Who may act in a workspace, and what they did."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Boolean, CheckConstraint, Index, LargeBinary, Text, Uuid
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, document, identifier, moment, stamp


class ApiKey(SQLModel, table=True):
    __tablename__ = "api_keys"
    __table_args__ = (
        CheckConstraint("role IN ('viewer', 'editor', 'owner')", name="api_keys_role"),
        Index(None, "workspace_id", "created_at", "id"),
    )

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    name: str = column(Text)
    role: str = column(Text)
    # SHA-256. A key is 256 random bits, so a slow hash would add nothing.
    hash: bytes = column(LargeBinary, unique=True)
    # The key's first characters, to tell keys apart.
    prefix: str = column(Text)
    # A short-lived key, and the key that it dies with. One that the operator minted has no parent.
    browser: bool = column(Boolean, default="false")
    parent_id: UUID | None = belongs_to("api_keys", null=True, index=True)
    expires_at: datetime | None = moment()
    last_used_at: datetime | None = moment()
    revoked_at: datetime | None = moment()
    created_at: datetime = stamp()


class AuditEntry(SQLModel, table=True):
    """It outlives the key and the subject that it names."""

    __tablename__ = "audit_log"
    __table_args__ = (Index(None, "workspace_id", "created_at", "id"),)

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    action: str = column(Text)
    subject_id: UUID | None = column(Uuid, null=True)
    # Null for the operator and for the service itself.
    key_id: UUID | None = column(Uuid, null=True)
    actor: str = column(Text)
    details: dict[str, Any] = document("{}")
    created_at: datetime = stamp()


class IdempotencyKey(SQLModel, table=True):
    """One creating call. Its hashes and its seal are keyed by the caller's token."""

    __tablename__ = "idempotency_keys"

    id: bytes = column(LargeBinary, primary_key=True)
    # Null for the operator's calls.
    workspace_id: UUID | None = belongs_to("workspaces", null=True, index=True)
    request: bytes = column(LargeBinary)
    # Null until the call has succeeded. Still null after `busy_until`, its outcome is unknown.
    reply: bytes | None = column(LargeBinary, null=True)
    busy_until: datetime = stamp()
    created_at: datetime = stamp(index=True)
