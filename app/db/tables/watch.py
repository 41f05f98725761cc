"""Alerts, the channels that hear of them, the outbox, and the hourly jobs' turns."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Index,
    Integer,
    LargeBinary,
    Text,
    Uuid,
    text,
)
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, document, identifier, moment, stamp

_OPEN = text("state = 'open'")
_PENDING = text("state = 'pending'")


class Alert(SQLModel, table=True):
    __tablename__ = "alerts"
    __table_args__ = (
        CheckConstraint("(state = 'open') = (resolved_at IS NULL)", name="alerts_open_until_resolved"),
        Index("alerts_one_open_a_sync", "sync_id", "kind", unique=True, postgresql_where=_OPEN),
        Index(
            "alerts_one_open_a_workspace",
            "workspace_id",
            "kind",
            unique=True,
            postgresql_where=text("state = 'open' AND sync_id IS NULL"),
        ),
        Index(None, "workspace_id", "opened_at", "id"),
        Index(None, "opened_at", "id"),
    )

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    sync_id: UUID | None = belongs_to("syncs", null=True, index=True)
    run_id: UUID | None = column(Uuid, null=True)
    kind: str = column(Text)
    state: str = column(Text, default="'open'")
    message: str = column(Text)
    resolution: str | None = column(Text, null=True)
    operator_only: bool = column(Boolean, default="false")
    # For `records_rejected`: it stays open while more records than this are rejected.
    clears_at: int | None = column(Integer, null=True)
    # For `sync_paused`: when the sync was last probed.
    probed_at: datetime | None = moment()
    opened_at: datetime = stamp()
    resolved_at: datetime | None = moment()


class Channel(SQLModel, table=True):
    """One without a workspace is the operator's, and the settings hold its target."""

    __tablename__ = "channels"
    __table_args__ = (
        Index(None, "workspace_id", "created_at", "id"),
        Index("channels_of_the_operator", "kind", unique=True, postgresql_where=text("workspace_id IS NULL")),
    )

    id: UUID = identifier()
    workspace_id: UUID | None = belongs_to("workspaces", null=True)
    kind: str = column(Text)
    name: str = column(Text)
    events: list[str] = column(ARRAY(Text))
    enabled: bool = column(Boolean, default="true")
    # A sealed `watch.transports.Target`, and as much of it as may be shown.
    target: bytes | None = column(LargeBinary, null=True)
    hint: str = column(Text, default="''")

    # One process sends to a channel at a time. Its claim runs out, so a dead one loses nothing.
    claim: UUID | None = column(Uuid, null=True)
    busy_until: datetime | None = moment()
    consecutive_failures: int = counter()
    last_error: str | None = column(Text, null=True)
    last_success_at: datetime | None = moment()
    created_at: datetime = stamp()


class Delivery(SQLModel, table=True):
    """One event on its way to one channel."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index("deliveries_due", "channel_id", "available_at", "number", postgresql_where=_PENDING),
        Index("deliveries_in_order", "subject", "channel_id", "number", postgresql_where=_PENDING),
        Index(None, "channel_id", "created_at", "id"),
        Index(None, "created_at"),
    )

    number: int = column(BigInteger, primary_key=True, autoincrement=True)
    # The `webhook-id`: the same in every attempt.
    id: UUID = column(Uuid, default="gen_random_uuid()")
    channel_id: UUID = belongs_to("channels")
    type: str = column(Text)
    data: dict[str, Any] = document()
    # A channel gets the events of one subject in order.
    subject: str | None = column(Text, null=True)
    # `pending`, `delivered` or `failed`.
    state: str = column(Text, default="'pending'")
    attempts: int = counter()
    last_error: str | None = column(Text, null=True)
    last_attempt_at: datetime | None = moment()
    available_at: datetime = stamp()
    created_at: datetime = stamp()


class Check(SQLModel, table=True):
    """One hourly job."""

    __tablename__ = "checks"

    name: str = column(Text, primary_key=True)
    # The latest turn that was completed.
    done_for: datetime | None = moment()
    claimed_until: datetime | None = moment()
