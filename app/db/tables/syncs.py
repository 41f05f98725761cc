"""Syncs, what was previewed, and what was published."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import ARRAY, BigInteger, Boolean, CheckConstraint, Index, Integer, Sequence, Text, Uuid, text
from sqlmodel import SQLModel

from app.db.tables.base import belongs_to, column, counter, document, identifier, moment, stamp

LEDGER_IDS = Sequence("ledger_ids", metadata=SQLModel.metadata)
_ACTIVE = text("state = 'active'")


class Sync(SQLModel, table=True):
    __tablename__ = "syncs"
    __table_args__ = (
        CheckConstraint("state IN ('draft', 'active', 'paused')", name="syncs_state"),
        CheckConstraint("state <> 'active' OR version IS NOT NULL", name="syncs_active_is_published"),
        Index(None, "workspace_id", "created_at", "id"),
        Index(None, "created_at", "id"),
        Index(None, "next_run_at", postgresql_where=_ACTIVE),
        Index(None, "next_sweep_at", postgresql_where=_ACTIVE),
        Index(None, "recheck_at", postgresql_where=_ACTIVE),
        Index(None, "wake_at", postgresql_where=_ACTIVE),
        Index(None, "next_opt_outs_at", postgresql_where=text("next_opt_outs_at IS NOT NULL")),
    )

    id: UUID = identifier()
    workspace_id: UUID = belongs_to("workspaces")
    name: str = column(Text)
    # The draft. Runs execute the `Version`.
    rule: dict[str, Any] = document()
    schedule: dict[str, Any] | None = document(null=True)
    # Only what the sync overrides.
    policy: dict[str, Any] = document("{}")
    revision: int = counter(1)

    state: str = column(Text, default="'draft'")
    state_since: datetime = stamp()
    # `person`, `failures` or `restore`. Only the second can be resumed by a probe.
    pause_reason: str | None = column(Text, null=True)
    # Not even opt-outs are carried: after a restore, lost access, or a pause with `everything`.
    opt_outs_stopped: bool = column(Boolean, default="false")
    # Lost access alone stopped them, so a working secret starts them again.
    access_lost: bool = column(Boolean, default="false")
    version: int | None = column(Integer, null=True)
    # Of that version: its digest, whether it writes to an audience, and whether its rule counts days.
    digest: str | None = column(Text, null=True)
    audience: bool = column(Boolean, default="false")
    uses_today: bool = column(Boolean, default="false")
    # One of that version's connections was deleted, or now leads to another account.
    connection_changed: bool = column(Boolean, default="false")
    # A new one is drawn when the source or the destination changes.
    ledger_id: int | None = column(BigInteger, null=True, unique=True)

    # Events before this moment are history.
    began_at: datetime | None = moment()
    # So are those before a restore from a backup, which may have been sent without the ledger knowing.
    restored_at: datetime | None = moment()
    next_run_at: datetime | None = moment()
    next_sweep_at: datetime | None = moment()
    last_sweep_at: datetime | None = moment()
    # When a recheck or a pending write next needs a run.
    recheck_at: datetime | None = moment()
    # Since when the source has had news that no run was started for.
    wake_at: datetime | None = moment()

    # Its opt-outs go in runs of their own, as `engine.queue.opt_outs` explains.
    stalled: bool = column(Boolean, default="false")
    next_opt_outs_at: datetime | None = moment()
    # From then on, the next such run reads everything.
    next_opt_outs_sweep_at: datetime | None = moment()
    # Why the last such run failed.
    opt_outs_error: dict[str, Any] | None = document(null=True)
    # Every opt-out that the source had at this moment has been carried.
    opt_outs_as_of: datetime | None = moment()

    # The kinds of run that stopped short, and that no later run has made up for.
    left_undone: list[str] = column(ARRAY(Text), default="'{}'::text[]")
    # What the last ordinary run left: `changes_waiting`, `leftovers`, `rejected`, `drifted`.
    known_faults: list[str] = column(ARRAY(Text), default="'{}'::text[]")
    # The latest run that blocked more people than the guard would let it remove.
    mass_withdrawal_run_id: UUID | None = column(Uuid, null=True)
    consecutive_failures: int = counter()
    last_error: dict[str, Any] | None = document(null=True)
    last_success_at: datetime | None = moment()
    # The verdict of the latest attempt that had one, and its run.
    last_read: str | None = column(Text, null=True)
    last_read_run_id: UUID | None = column(Uuid, null=True)
    # Successful scheduled runs in a row that found nothing new, and when something last was new.
    empty_runs: int = counter()
    last_news_at: datetime | None = moment()

    created_at: datetime = stamp()
    updated_at: datetime = stamp()


class Preview(SQLModel, table=True):
    """A digest that a person has been shown, and what publishing it would pin."""

    __tablename__ = "previews"

    sync_id: UUID = belongs_to("syncs", primary_key=True)
    digest: str = column(Text, primary_key=True)
    draft: dict[str, Any] = document()
    rule: dict[str, Any] = document()
    destination_schema: Any = document(null=True)
    # The types of the source's fields that the rule reads, by name.
    field_types: dict[str, Any] | None = document(null=True)
    source_identity: str = column(Text)
    destination_identity: str = column(Text)
    # The findings that prevent publishing.
    blockers: list[dict[str, Any]] = document("[]")
    created_at: datetime = stamp()


class Version(SQLModel, table=True):
    """A publication."""

    __tablename__ = "versions"

    sync_id: UUID = belongs_to("syncs", primary_key=True)
    number: int = column(Integer, primary_key=True, autoincrement=False)
    digest: str = column(Text)
    # The rule as it was saved, and with its defaults filled in.
    draft: dict[str, Any] = document()
    rule: dict[str, Any] = document()
    destination_schema: Any = document(null=True)
    # The types of the source's fields that the rule reads, by name.
    field_types: dict[str, Any] | None = document(null=True)
    source_id: UUID = column(Uuid, index=True)
    source_identity: str = column(Text)
    source_place: Any = document()
    destination_id: UUID = column(Uuid)
    destination_identity: str = column(Text)
    destination_place: Any = document()
    # `Source.events` and `Destination.audience`.
    events: bool = column(Boolean)
    audience: bool = column(Boolean)
    # The latest version that changed `consent`, `sms_consent`, `source` or `address`, by those names.
    consent_edits: dict[str, int] = document("{}")
    created_at: datetime = stamp()
