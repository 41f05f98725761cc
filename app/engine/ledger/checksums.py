"""A source's stored checksums, and the totals of the ledger that they are held against."""

from collections import Counter
from dataclasses import dataclass, field

from app.contract import Json
from app.engine.ledger import lookup
from app.engine.ledger.handle import Ledger
from app.engine.ledger.rechecks import KNOWN, UNMET
from app.engine.queue.lease import LEASED

# They are kept with the cursors, so that whatever forgets a sync's cursors forgets them too.
_LANE = "checksums"
_TOTALS = f"""
SELECT CASE WHEN fingerprint IS NOT NULL AND {lookup.SKIPPABLE} THEN state END, count(*), sum(fingerprint)
FROM ledger
"""
_OF_ALL = f"{_TOTALS} WHERE {KNOWN} AND run_id <> $1 GROUP BY 1"
_OF_UNMET = f"{_TOTALS} WHERE key IN ({UNMET}) GROUP BY 1"
_STORE = f"""
INSERT INTO cursors SELECT $3, '{_LANE}', $4 WHERE {LEASED}
ON CONFLICT (sync_id, lane) DO UPDATE SET position = excluded.position
"""


@dataclass
class Totals:
    """Of some ledger rows: how many there are, and of those that can be skipped, what they count as."""

    rows: int = 0
    skippable: Counter[str] = field(default_factory=Counter)
    # The sum of the skippable rows' fingerprints.
    fingerprints: int = 0


async def totals(ledger: Ledger, *, unmet: bool = False) -> Totals:
    """Of the rows that a whole read must meet, or of those that this run's has not met."""
    found = Totals()
    query = _OF_UNMET if unmet else _OF_ALL
    for state, rows, fingerprints in await ledger.pool.fetch(query, ledger.lease.run_id, *ledger.range):
        found.rows += rows
        if state:
            found.skippable[lookup.counts_as(state)] += rows
            found.fingerprints += int(fingerprints)
    return found


async def load(ledger: Ledger) -> Json:
    sealed = await lookup.sealed_cursor(ledger.by_key, ledger.sync_id, _LANE)
    return sealed and ledger.vault.open_json(sealed)


async def store(ledger: Ledger, value: Json) -> None:
    await ledger.pool.execute(_STORE, *ledger.proof, ledger.sync_id, ledger.vault.seal_json(value))
