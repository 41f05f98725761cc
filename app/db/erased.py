"""Keyed hashes of erased addresses, which keep those people from being stored or sent again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from uuid import UUID

from app.contract.fields import trimmed
from app.contract.store import Addresses
from app.core.crypto import TO_BIGINT, Vault
from app.core.shares import Share
from app.db.database import Database

_OURS = "erasures WHERE workspace_id = (SELECT workspace_id FROM connections WHERE id = $1)"


def email_hasher(vault: Vault) -> Callable[[str], int]:
    """How an email is searched for, across a workspace. It is stored, so it may never change."""
    keyed = vault.short_hasher("email")
    return lambda email: keyed(trimmed(email).lower().encode()) - TO_BIGINT


@dataclass
class DatabaseErasures:
    _db: Database
    _vault: Vault
    _connection_id: UUID
    share: Share

    async def exist(self) -> bool:
        return bool(await self._db.pool.fetchval(f"SELECT EXISTS (SELECT FROM {_OURS})", self._connection_id))

    async def among(self, records: Sequence[Addresses]) -> set[int]:
        """The positions of the records that belong to an erased person."""
        hashed = email_hasher(self._vault)
        emails = await self.share.off_loop(
            lambda: {hashed(email): email for record in records for email in record.anywhere}
        )
        query = f"SELECT email_hash FROM {_OURS} AND email_hash = ANY($2)"
        erased = {
            emails[row[0]] for row in await self._db.pool.fetch(query, self._connection_id, list(emails))
        }
        return {
            place
            for place, record in enumerate(records)
            if record.own & erased or (record.anywhere and record.anywhere <= erased)
        }
