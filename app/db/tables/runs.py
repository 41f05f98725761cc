"""The run queue, its leases and cursors, and what processes share."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlmodel import Field, SQLModel

from app.db.tables.base import belongs_to, column, counter, document, identifier, moment, stamp

# The runs that `engine.queue.quiet_runs` packs. The last condition asks for an id of version 8.
QUIET = (
    "kind = 'scheduled' AND status = 'succeeded' AND attempt = 1 AND tally ->> 'fresh' = '0' "
    "AND get_byte(uuid_send(id), 6) >= 128"
)
_TIME = DateTime(timezone=True)


class Run(SQLModel, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        CheckConstraint("(status = 'running') = (lease_token IS NOT NULL)", name="runs_lease_while_running"),
        CheckConstraint(
            "(status IN ('queued', 'running', 'waiting', 'held')) = (finished_at IS NULL)",
            name="runs_finished_when_final",
        ),
        Index("runs_one_running", "sync_id", unique=True, postgresql_where=text("status = 'running'")),
        Index(
            "runs_one_a_cursor", "sync_id", "kind", unique=True, postgresql_where=text("finished_at IS NULL")
        ),
        Index(
            "runs_one_a_tick", "sync_id", "due_at", unique=True, postgresql_where=text("kind = 'scheduled'")
        ),
        Index("runs_ready", "available_at", postgresql_where=text("status IN ('queued', 'waiting')")),
        Index("runs_to_pack", "sync_id", "created_at", postgresql_where=text(QUIET)),
        Index(None, "sync_id", "created_at", "id"),
        Index(None, "workspace_id", "created_at", "id"),
        Index(None, "status", "created_at", "id"),
        Index(None, "created_at", "id"),
        Index(
            "runs_by_error",
            text("(error ->> 'code'::text)"),
            "created_at",
            "id",
            postgresql_where=text("error IS NOT NULL"),
        ),
    )

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    sync_id: UUID = belongs_to("syncs")
    version: int = column(Integer)
    kind: str = column(Text)
    by_person: bool = column(Boolean, default="false")
    record_limit: int | None = column(Integer, null=True)
    from_start: bool = column(Boolean, default="false")
    # For a `plan`: the `Version` that publishing the sync's draft would make.
    draft: dict[str, Any] | None = document(null=True)

    status: str = column(Text, default="'queued'")
    attempt: int = counter(1)
    # Each attempt that has ended: `attempt`, `started_at`, `finished_at`, `error`.
    attempts: list[dict[str, Any]] = document("[]")
    attempt_started_at: datetime | None = moment()
    error: dict[str, Any] | None = document(null=True)
    # Why it waits, until `available_at`.
    wait_reason: str | None = column(Text, null=True)
    # `kind` (`spend_cap`, `mass_change`), `message` and figures; and the kinds that a person has approved.
    hold: dict[str, Any] | None = document(null=True)
    approved: list[str] = document("[]")
    cancel_requested: bool = column(Boolean, default="false")

    lease_token: UUID | None = column(Uuid, null=True)
    lease_until: datetime | None = moment()
    worker_id: UUID | None = column(Uuid, null=True)

    # The run's own position, sealed. It runs ahead of its lane's cursor only after a short read.
    cursor: bytes | None = column(LargeBinary, null=True)
    # `engine.tally.Tally`: `counts`, `read`, `total`, `warnings`, and what a resumed run must remember.
    tally: dict[str, Any] = document("{}")
    # The counts that have been added to the `usage` table. Null until the run itself is counted there.
    in_usage: dict[str, int] | None = document(null=True)

    due_at: datetime = stamp()
    available_at: datetime = stamp()
    created_at: datetime = stamp()
    started_at: datetime | None = moment()
    finished_at: datetime | None = moment()


class QuietRuns(SQLModel, table=True):
    """A pack of one sync's runs that found nothing new. Each array has an element for each run."""

    __tablename__ = "quiet_runs"
    __table_args__ = (
        Index("quiet_runs_of_a_workspace", "workspace_id", "last_at", "first_at"),
        Index(None, "last_at", "first_at"),
    )

    sync_id: UUID = belongs_to("syncs", primary_key=True)
    # When the last and the first of them were created.
    last_at: datetime = column(_TIME, primary_key=True)
    first_at: datetime = column(_TIME)
    id: int = Field(default=None, sa_column=Column(BigInteger, Identity(), primary_key=True))
    workspace_id: UUID = column(Uuid)
    ids: list[UUID] = column(ARRAY(Uuid))
    versions: list[int] = column(ARRAY(Integer))
    due: list[datetime] = column(ARRAY(_TIME))
    created: list[datetime] = column(ARRAY(_TIME))
    started: list[datetime] = column(ARRAY(_TIME))
    finished: list[datetime] = column(ARRAY(_TIME))
    tallies: list[dict[str, Any]] = column(ARRAY(JSONB))


class Cursor(SQLModel, table=True):
    __tablename__ = "cursors"

    sync_id: UUID = belongs_to("syncs", primary_key=True)
    # The kind of run that moves it.
    lane: str = column(Text, primary_key=True)
    # Sealed, since a position can hold a key such as an email.
    position: bytes = column(LargeBinary)


class Heartbeat(SQLModel, table=True):
    __tablename__ = "heartbeats"

    worker_id: UUID = column(Uuid, primary_key=True)
    seen_at: datetime = stamp()
    # Since when this process has reached the database without a gap.
    steady_since: datetime = stamp()


class Bucket(SQLModel, table=True):
    """A vendor account's quota, or a caller's rate limit. Unlogged: a crash only refills it."""

    __tablename__ = "buckets"
    __table_args__ = ({"prefixes": ["UNLOGGED"]},)

    key: str = column(Text, primary_key=True)
    level: float = column(Double)
    rate: float = column(Double)
    burst: float = column(Double)
    # When it had that level. A pause that the vendor asked for puts this in the future.
    level_at: datetime = stamp()
    # Instead of a level, for a quota that counts in windows: when its latest calls were or will be made.
    turns: list[datetime] | None = column(ARRAY(DateTime(timezone=True)), null=True)
