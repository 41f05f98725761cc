"""One ledger, as the run that holds its sync's lease sees it."""

from dataclasses import dataclass
from uuid import UUID

from app.core.crypto import Vault
from app.core.shares import Share
from app.db.by_key import ByKey
from app.db.database import Sql
from app.engine.ledger.keys import Keys, key_range
from app.engine.queue.lease import Lease


@dataclass(frozen=True)
class Ledger:
    pool: Sql
    by_key: ByKey
    vault: Vault
    keys: Keys
    lease: Lease
    id: int
    sync_id: UUID
    workspace_id: UUID

    @property
    def share(self) -> Share:
        return Share(self.workspace_id)

    @property
    def range(self) -> tuple[bytes, bytes]:
        return key_range(self.id)

    @property
    def proof(self) -> tuple[UUID, UUID]:
        """The first two arguments of a statement that depends on the lease."""
        return self.lease.run_id, self.lease.token
