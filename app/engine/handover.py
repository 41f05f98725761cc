"""A write in doubt is aimed at an address, which another record may hold by the time that it lands."""

from collections.abc import Iterator
from typing import Any

from app.engine.context import Context
from app.engine.keys import key_range
from app.engine.rows import Doubt
from app.engine.slices import in_slices

_AT_ONCE = 5000
# A write that comes this long after the doubtful one is taken to have come last.
_LANDED_AFTER = "interval '1 hour'"
_DOUBTFUL = f"""
SELECT key, addresses, email_hash, version,
    (extract(epoch FROM updated_at + {_LANDED_AFTER}) * 1000)::int8 AS landed
FROM ledger WHERE key > $1 AND key < $2 AND doubt <> {Doubt.NONE:d} AND addresses IS NOT NULL
ORDER BY key LIMIT {_AT_ONCE}
"""
_PASS_ON = f"""
UPDATE ledger l SET doubt = {Doubt.REPAIR:d}
FROM unnest($2::int8[], $3::bytea[], $4::int8[], $5::int8[]) d(email_hash, key, since, landed)
WHERE l.email_hash = ANY($2) AND l.email_hash = d.email_hash AND l.ledger_id = $1 AND l.key <> d.key
    AND l.state = 'delivered' AND l.version >= d.since AND l.version < d.landed
"""


async def pass_on_doubts(ctx: Context) -> None:
    """Have this sweep repair each record at an address where another's write may have landed late."""
    pool, ledger_id = ctx.rt.db.pool, ctx.publication.ledger_id
    after, end = key_range(ledger_id)
    while rows := await pool.fetch(_DOUBTFUL, after, end):
        if targets := await in_slices(_targets(ctx, rows)):
            await pool.execute(_PASS_ON, ledger_id, *zip(*targets, strict=True))
        after = rows[-1]["key"]


def _targets(ctx: Context, rows: list[Any]) -> Iterator[tuple[int, bytes, int, int]]:
    for row in rows:
        for email_hash in map(ctx.keys.email_hash, ctx.vault.open_json(row["addresses"])):
            # At its present address the record's word stands over any older one, which must not undo it.
            since = row["version"] if email_hash == row["email_hash"] else 0
            yield email_hash, row["key"], since, row["landed"]
