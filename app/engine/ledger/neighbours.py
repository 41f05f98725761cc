"""Other syncs of the workspace to the same list or account, and the writes that they have in flight."""

from collections.abc import Collection, Set
from dataclasses import dataclass
from uuid import UUID

from app.db.database import jsonb
from app.engine.ledger import rechecks
from app.engine.ledger.handle import Ledger
from app.engine.ledger.keys import key_range
from app.engine.ledger.lookup import Holder
from app.engine.ledger.reserve import reserved_goals
from app.engine.publication import Publication

_NEIGHBOURS = """
SELECT s.id, s.ledger_id, ARRAY(
    SELECT writes FROM reservations WHERE sync_id = s.id AND ledger_id = s.ledger_id ORDER BY created_at
) AS reservations
FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.workspace_id = $1 AND s.id <> $2 AND v.audience
    AND v.destination_identity = $3 AND ($5 OR v.destination_place = $4)
"""


@dataclass(frozen=True)
class Neighbours:
    # Each sync with its ledger.
    syncs: dict[UUID, int]
    # By ledger key, the email hash at which a reserved write puts its record. None takes it off the list.
    heading_for: dict[bytes, int | None]

    def leaves(self, holder: Holder) -> bool:
        return self.heading_for.get(holder.key, holder.email_hash) != holder.email_hash

    def arriving_at(self, email_hashes: Set[int]) -> list[bytes]:
        return [key for key, email_hash in self.heading_for.items() if email_hash in email_hashes]

    async def write_again(self, ledger: Ledger, keys: Collection[bytes]) -> None:
        for sync_id, ledger_id in self.syncs.items():
            first, end = key_range(ledger_id)
            if theirs := [key for key in keys if first <= key < end]:
                await rechecks.ask_neighbour(ledger, sync_id, ledger_id, theirs)


async def of(ledger: Ledger, publication: Publication, *, any_list: bool = False) -> Neighbours:
    """Read this before the ledger, so that a batch which is settled in between shows in one of the two."""
    place = publication.destination.identity, jsonb(publication.destination_place)
    found = await ledger.pool.fetch(_NEIGHBOURS, ledger.workspace_id, ledger.sync_id, *place, any_list)
    reservations = await ledger.share.in_slices(
        reserved_goals(ledger.vault, sealed) for row in found for sealed in row["reservations"]
    )
    return Neighbours(
        {row["id"]: row["ledger_id"] for row in found},
        {row.key: row.email_hash if row.at_destination else None for rows in reservations for row in rows},
    )
