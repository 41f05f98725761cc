"""A write in doubt is aimed at an address, which another record may hold by the time that it lands."""

from collections.abc import Iterator
from typing import Any

from app.engine.ledger.handle import Ledger
from app.engine.ledger.keys import key_range
from app.engine.ledger.rows import Doubt

_AT_ONCE = 5000
# A write that comes this long after the doubtful one is taken to have come last.
LANDED_AFTER = "interval '1 hour'"
_SHARING_THE_ACCOUNT = """
SELECT s.ledger_id FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE s.workspace_id = $1 AND v.audience AND v.destination_identity = $2
"""
_DOUBTFUL = f"""
SELECT key, state, addresses, email_hash, version,
    (extract(epoch FROM updated_at + {LANDED_AFTER}) * 1000)::int8 AS landed
FROM ledger WHERE key > $1 AND key < $2 AND doubt <> {Doubt.NONE:d} AND addresses IS NOT NULL
ORDER BY key LIMIT {_AT_ONCE}
"""
# It waits for no other sync's batch, which could deadlock. A row that is locked is being written anyway.
_PASS_ON = f"""
UPDATE ledger SET doubt = {Doubt.REPAIR:d} WHERE key = ANY(ARRAY(
    SELECT l.key FROM ledger l,
        unnest($2::int8[], $3::bytea[], $4::int8[], $5::int8[]) d(hash, key, since, landed)
    WHERE l.email_hash = ANY($2) AND l.email_hash = d.hash AND l.ledger_id + 0 = ANY($1) AND l.key <> d.key
        AND l.state = 'delivered' AND l.version >= d.since AND l.version < d.landed
    FOR NO KEY UPDATE OF l SKIP LOCKED
))
"""


async def pass_on_doubts(ledger: Ledger, account: str) -> None:
    """Have each record repaired at whose address another's write may have landed late.

    A sweep takes the doubts of every sync on its account, and hands them its own before it ends those.
    """
    pool = ledger.pool
    found = await pool.fetch(_SHARING_THE_ACCOUNT, ledger.workspace_id, account)
    own, ledgers = ledger.id, [row["ledger_id"] for row in found]
    for ledger_id in ledgers:
        heirs = ledgers if ledger_id == own else [own]
        after, end = key_range(ledger_id)
        while rows := await pool.fetch(_DOUBTFUL, after, end):
            if targets := await ledger.share.in_slices(_targets(ledger, rows)):
                await pool.execute(_PASS_ON, heirs, *zip(*targets, strict=True))
            after = rows[-1]["key"]


def _targets(ledger: Ledger, rows: list[Any]) -> Iterator[tuple[int, bytes, int, int]]:
    for row in rows:
        for email_hash in map(ledger.keys.email_hash, ledger.vault.open_json(row["addresses"])):
            if email_hash != row["email_hash"]:
                yield email_hash, row["key"], 0, row["landed"]
            # A delivered record repairs its present address itself, so no doubt goes back and forth.
            elif row["state"] != "delivered":
                # There its word stands over any older one, which must not undo it.
                yield email_hash, row["key"], row["version"], row["landed"]
