"""What a ledger delivered is not forgotten when a new key, source or list begins another."""

from typing import Any, Literal
from uuid import UUID

from app.db.database import Sql

Choice = Literal["remove", "keep"]

_KEEP = """
WITH a AS (DELETE FROM waiting_changes WHERE sync_id = $1)
INSERT INTO former_ledgers (ledger_id, sync_id, version, remove)
SELECT ledger_id, id, $2, $3 FROM syncs WHERE id = $1
"""


def removes(old: Any, new: Any, choice: Choice | None) -> bool:
    """For two rows of `versions`. A former URL or account may be the same system under another name."""
    return choice == "remove" if choice else old["destination_identity"] == new["destination_identity"]


async def keep(sql: Sql, sync_id: UUID, old: Any, new: Any, choice: Choice | None) -> None:
    """In the transaction that publishes `new`, before the sync draws its next ledger."""
    await sql.execute(_KEEP, sync_id, old["number"], removes(old, new, choice))
