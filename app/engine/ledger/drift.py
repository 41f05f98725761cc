"""What an audit reads of the ledger, and what it found, kept on a row until its record is written again."""

from collections.abc import Sequence
from typing import NamedTuple

from app.engine.ledger.handle import Ledger
from app.engine.queue.lease import LEASED

_AT_ONCE = 5000
_SELECT = """
SELECT key, email_hash, state, filled, CASE WHEN reason IS NULL AND sealed_reason IS NULL THEN expected END,
    drift
FROM ledger WHERE at_destination
"""
# `+ 0` keeps the planner off the index by ledger, which would read a new ledger whole for each page.
_BY_ADDRESS = f"{_SELECT} AND email_hash = ANY($1) AND ledger_id + 0 = $2"
_IN_ORDER = f"{_SELECT} AND key > $1 AND key < $2 ORDER BY key LIMIT {_AT_ONCE}"
_STORE = f"""
UPDATE ledger l SET drift = n.drift FROM unnest($3::bytea[], $4::text[]) n(key, drift)
WHERE l.key = ANY($3) AND l.key = n.key AND {LEASED}
"""
_DRIFTED = "SELECT key FROM ledger WHERE ledger_id = $1 AND drift IS NOT NULL"


class Listed(NamedTuple):
    """A record that should be on the list."""

    key: bytes
    email_hash: int
    state: str
    filled: bytes | None
    # None where the destination is known to hold something else, such as a phone number that it left out.
    expected: int | None
    drift: str | None


async def by_address(ledger: Ledger, email_hashes: list[int]) -> list[Listed]:
    return [Listed(*row) for row in await ledger.pool.fetch(_BY_ADDRESS, email_hashes, ledger.id)]


async def page(ledger: Ledger, after: bytes | None) -> list[Listed]:
    start, end = ledger.range
    return [Listed(*row) for row in await ledger.pool.fetch(_IN_ORDER, after or start, end)]


async def store(ledger: Ledger, findings: Sequence[tuple[Listed, str | None]]) -> None:
    if changed := [(row.key, drift) for row, drift in findings if drift != row.drift]:
        await ledger.pool.execute(_STORE, *ledger.proof, *zip(*changed, strict=True))


async def drifted(ledger: Ledger) -> list[bytes]:
    return [row[0] for row in await ledger.pool.fetch(_DRIFTED, ledger.id)]
