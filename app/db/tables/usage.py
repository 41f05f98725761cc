"""How much work each sync has caused."""

from datetime import date
from uuid import UUID

from sqlalchemy import Date, Index, Text, Uuid
from sqlmodel import SQLModel

from app.db.tables.base import column, counter


class Usage(SQLModel, table=True):
    """It has no foreign keys, so that deleting a sync or a workspace does not change a bill."""

    __tablename__ = "usage"
    __table_args__ = (Index(None, "workspace_id", "day", "sync_id"),)

    # In UTC.
    day: date = column(Date, primary_key=True)
    sync_id: UUID = column(Uuid, primary_key=True)
    workspace_id: UUID = column(Uuid)
    # As it was on that day. Cleared when the workspace is deleted.
    sync_name: str | None = column(Text, null=True)
    runs: int = counter()
    delivered: int = counter()
    vendor_calls: int = counter()
