"""`contract.Store` in PostgreSQL."""

from collections.abc import Awaitable, Callable
from uuid import UUID

from app.core.crypto import Vault
from app.core.shares import Share
from app.db.database import Database
from app.db.erased import DatabaseErasures
from app.db.files import DatabaseFiles, prune_files
from app.db.journal import DatabaseJournal


class DatabaseStore:
    """Making one does no I/O, and `identity` works before the connection's row exists."""

    def __init__(self, db: Database, vault: Vault, workspace_id: UUID, connection_id: UUID) -> None:
        self.identity, share = str(connection_id), Share(workspace_id)
        self.erasures = DatabaseErasures(db, vault, connection_id, share)
        self.files = DatabaseFiles(db, vault, connection_id, share)
        self.journal = DatabaseJournal(db, vault, connection_id, share)


async def prune(db: Database, vault_of: Callable[[UUID], Awaitable[Vault]]) -> None:
    """Delete what has expired, in small steps. `vault_of` takes a workspace's id."""
    await prune_files(db)
    journals = await db.pool.fetch(
        "SELECT c.id, c.workspace_id FROM journal_heads h JOIN connections c ON c.id = h.connection_id"
    )
    for connection_id, workspace_id in journals:
        try:
            vault = await vault_of(workspace_id)
        except LookupError:
            continue
        await DatabaseStore(db, vault, workspace_id, connection_id).journal.prune()
