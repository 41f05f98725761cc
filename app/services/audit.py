"""Who did what. An entry commits with the change that it records."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python
from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.tables import AuditEntry

WEBHOOK = "webhook"


@dataclass(frozen=True, slots=True)
class Actor:
    """Someone who has been let into one workspace: a key, or with no `key_id` the operator or a webhook."""

    workspace_id: UUID
    name: str
    key_id: UUID | None = None


def record(session: AsyncSession, actor: Actor, action: str, subject_id: UUID | None, **details: Any) -> None:
    """`action` is `noun.verb`. `details` are stored in the clear: no secret and no personal data."""
    session.add(
        AuditEntry(
            workspace_id=actor.workspace_id,
            action=action,
            subject_id=subject_id,
            key_id=actor.key_id,
            actor=actor.name,
            details=to_jsonable_python(details),
        )
    )
