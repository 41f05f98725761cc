"""Checks that an object belongs to the workspace, and that a quota allows one more."""

from typing import Any, TypeVar
from uuid import UUID

from pydantic import BaseModel, ConfigDict, NonNegativeInt
from sqlalchemy import func
from sqlmodel import SQLModel, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.tables import Workspace
from app.services.problems import Problem, not_found

RowT = TypeVar("RowT", bound=SQLModel)


class Quotas(BaseModel):
    """The most that a workspace may hold of each. Null means no limit."""

    model_config = ConfigDict(extra="forbid")

    connections: NonNegativeInt | None = None
    syncs: NonNegativeInt | None = None
    api_keys: NonNegativeInt | None = None
    channels: NonNegativeInt | None = None


async def owned(
    session: AsyncSession, table: type[RowT], workspace_id: UUID, id: UUID, *, lock: bool = False
) -> RowT:
    """The row as it is now. Another tenant's row gets the same 404 as one that does not exist."""
    columns: Any = table
    query = select(table).where(columns.id == id, columns.workspace_id == workspace_id)
    if lock:
        query = query.with_for_update(key_share=True)
    row = (await session.exec(query.execution_options(populate_existing=True))).first()
    if row is None:
        raise not_found(table.__name__.lower().replace("apikey", "API key"))
    return row


async def lock_workspace(session: AsyncSession, workspace_id: UUID) -> Workspace:
    """Blocks others who take this lock, and not those who merely add a row to the workspace."""
    workspace = await session.get(Workspace, workspace_id, with_for_update={"key_share": True})
    if workspace is None:
        raise not_found("workspace")
    return workspace


async def claim_quota(session: AsyncSession, workspace_id: UUID, table: Any, *counted: Any) -> None:
    """Call it in the transaction that adds a row. The quota has the table's name."""
    name = table.__tablename__
    limit = (await lock_workspace(session, workspace_id)).quotas.get(name)
    if limit is None:
        return
    count = select(func.count()).select_from(table).where(table.workspace_id == workspace_id, *counted)
    if (await session.exec(count)).one() >= limit:
        raise Problem(
            403,
            "quota_exceeded",
            f"The workspace's quota of {name} ({limit}) is used up, so nothing was created. "
            "Remove one, or ask the operator for more.",
        )
