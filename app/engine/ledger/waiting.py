"""Removals, changes of address and reversals of a no, which wait until the guard has counted them."""

from uuid import UUID

from app.db.database import Sql

_APPROVE = """
UPDATE waiting_changes SET approved = true
WHERE sync_id = (SELECT sync_id FROM runs WHERE id = $1) AND run_id = $1
"""


async def approve(sql: Sql, run_id: UUID) -> None:
    """Approve the changes that a held run has counted, and no others."""
    await sql.execute(_APPROVE, run_id)
