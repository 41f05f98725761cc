"""Workspaces and their connections."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import BigInteger, Boolean, Index, LargeBinary, Text
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, document, identifier, moment, stamp


class Workspace(SQLModel, table=True):
    __tablename__ = "workspaces"
    __table_args__ = (Index(None, "created_at", "id"),)

    id: UUID = identifier()
    name: str = column(Text)
    # Seals and hashes all that the workspace holds. It is stored wrapped under SECRET_KEY.
    key: bytes = column(LargeBinary)
    suspended_at: datetime | None = moment()
    quotas: dict[str, Any] = document("{}")
    created_at: datetime = stamp()


class Connection(SQLModel, table=True):
    __tablename__ = "connections"
    __table_args__ = (
        Index(None, "workspace_id", "created_at", "id"),
        Index(None, "config", postgresql_using="hash"),
    )

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    kind: str = column(Text)
    name: str = column(Text)
    config: dict[str, Any] = document()
    secret: bytes = column(LargeBinary)
    # The account, as the last live check found it.
    identity: str = column(Text)
    label: str = column(Text)
    details: dict[str, Any] = document("{}")
    # What the connector remembers, sealed, and the lock on it.
    state: bytes | None = column(LargeBinary, null=True)
    locked_until: datetime | None = moment()
    # Its secret, state and lock then serve in place of the connection's own.
    installation_id: UUID | None = belongs_to("installations", null=True, on_delete="RESTRICT", index=True)
    revision: int = counter(1)
    created_at: datetime = stamp()
    updated_at: datetime = stamp()


class Erasure(SQLModel, table=True):
    """All that is left of an erased person. It keeps them out of every sync."""

    __tablename__ = "erasures"

    workspace_id: UUID = belongs_to("workspaces", primary_key=True)
    email_hash: int = column(BigInteger, primary_key=True, autoincrement=False)
    # For another address of the same person: the one that was asked for. Lifting that lifts both.
    via: int | None = column(BigInteger, null=True)
    created_at: datetime = stamp()


class KeyProof(SQLModel, table=True):
    """One row, wrapped under SECRET_KEY, so that a wrong key is refused before it seals anything."""

    __tablename__ = "key_proof"

    only_row: bool = column(Boolean, default="true", primary_key=True)
    proof: bytes = column(LargeBinary)
