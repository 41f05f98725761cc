"""Reading the ledger: one statement for a page of records."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple
from uuid import UUID

from app.contract import Channel
from app.db.by_key import ByKey
from app.db.database import Sql, jsonb
from app.db.statement import Statement, bytea_array
from app.engine.ledger.consent_state import says_no
from app.engine.ledger.handle import Ledger
from app.engine.ledger.rows import AT_REST, Doubt, Row
from app.engine.publication import Publication

_NOT_AS_STORED = {"deleted": "deleted_at IS NOT NULL AS deleted", "fingerprint": "NULL AS fingerprint"}
COLUMNS = ", ".join(_NOT_AS_STORED.get(name, name) for name in Row.__struct_fields__)
# The subquery hides the keys from the planner, which would spend longer on them than the index does.
_AMONG = "FROM ledger WHERE key = ANY((SELECT $2::text::bytea[])::bytea[])"
_ROWS = f"SELECT {COLUMNS}, run_id = $1 AS own {_AMONG}"
SKIPPABLE = f"state IN {AT_REST} AND doubt <> {Doubt.REPAIR:d}"
_FINGERPRINTS = f"""
SELECT key, fingerprint, CASE WHEN {SKIPPABLE} AND run_id <> $1 THEN state END AS state {_AMONG}
"""
# The commit need not be awaited: any cursor that passes these records is committed later.
_SIGHT = """
INSERT INTO sightings (run_id, keys) SELECT id, keys FROM runs, (SELECT array_agg(key) AS keys FROM found) met
WHERE id = $1 AND finished_at IS NULL AND keys IS NOT NULL
    AND set_config('synchronous_commit', 'off', true) = 'off'
"""
# `+ 0` keeps the planner off the index by ledger, whose statistics have not seen a new ledger's rows.
_HOLDERS = """
SELECT l.email_hash, l.key, v.destination_place = $4 AS in_place
FROM ledger l
JOIN syncs s ON s.ledger_id = l.ledger_id + 0
JOIN versions v ON v.sync_id = s.id AND v.number = s.version
WHERE l.email_hash = ANY($1) AND l.at_destination AND s.workspace_id = $2
    AND v.audience AND v.destination_identity = $3
"""
_ADDRESS_HOLDERS = """
SELECT address_hash, key FROM ledger WHERE address_hash = ANY($1) AND ledger_id + 0 = $2 AND at_destination
"""
_ERASED = "SELECT email_hash FROM erasures WHERE workspace_id = $1 AND email_hash = ANY($2)"
_IN_RANGE = "FROM ledger l WHERE key >= $1 AND key < $2"
_COUNT_AT_DESTINATION = f"SELECT count(*) {_IN_RANGE} AND at_destination"
_COUNT_DELIVERED_BY = """
SELECT count(*) FROM ledger WHERE ledger_id = (SELECT ledger_id FROM syncs WHERE id = $1) AND at_destination
"""
_COUNT_NOES = f"SELECT count(*) {_IN_RANGE} AND deleted_at IS NULL AND {says_no('$3::int')}"
_ANY_ROW = f"SELECT EXISTS (SELECT {_IN_RANGE})"
_ANY_RECORD = f"SELECT EXISTS (SELECT {_IN_RANGE} AND deleted_at IS NULL)"
# One that a recheck has just fetched by id may not have reached the source's search yet.
_LISTED_BEFORE = """
SELECT key FROM ledger l WHERE ledger_id = $1 AND deleted_at IS NULL AND NOT (
    updated_at > clock() - interval '10 minutes'
    AND EXISTS (SELECT FROM runs WHERE id = l.run_id AND kind = 'recheck')
)
ORDER BY updated_at DESC LIMIT 10
"""
_CURSOR = "SELECT position FROM cursors WHERE sync_id = $1 AND lane = $2"


class Holder(NamedTuple):
    email_hash: int
    key: bytes
    # Its sync writes to this very list.
    in_place: bool


async def _find(ledger: Ledger, keys: Collection[bytes], found: str, select: str, sight: bool) -> list[Any]:
    """With `sight`, it also notes that the run has met these rows' records, so that none is missing."""
    sql = Statement(ledger.lease.run_id, bytea_array(keys))
    sql.add("found", found)
    if sight:
        sql.add("sighted", _SIGHT)
    return await ledger.pool.fetch(sql.ending(select), *sql.arguments) if keys else []


async def rows(
    ledger: Ledger, keys: Collection[bytes], *, sight: bool = False
) -> tuple[dict[bytes, Row], set[bytes]]:
    """The rows of these keys, and which of them this very run wrote."""
    found = await _find(ledger, keys, _ROWS, "SELECT * FROM found", sight)
    return {row[0]: Row(*row[:-1]) for row in found}, {row[0] for row in found if row[-1]}


async def fingerprints(ledger: Ledger, keys: list[bytes], *, sight: bool) -> dict[str | None, list[int]]:
    """Stored fingerprints, grouped by what an unchanged record counts as. None holds those not to skip."""
    grouped = "SELECT state, array_agg(fingerprint) FROM found GROUP BY 1"
    found = await _find(ledger, keys, _FINGERPRINTS, grouped, sight)
    return {state and counts_as(state): each for state, each in found}


def counts_as(state: str) -> str:
    return "unchanged" if state == "delivered" else state


async def holders(ledger: Ledger, publication: Publication, email_hashes: Iterable[int]) -> list[Holder]:
    """The workspace's records at these addresses in the publication's destination account."""
    place = publication.destination.identity, jsonb(publication.destination_place)
    found = await ledger.pool.fetch(_HOLDERS, list(email_hashes), ledger.workspace_id, *place)
    return [Holder(*row) for row in found]


async def address_holders(ledger: Ledger, address_hashes: list[int]) -> list[tuple[int, bytes]]:
    """Which of this ledger's records are at these addresses: address hash and key."""
    return [(row[0], row[1]) for row in await ledger.pool.fetch(_ADDRESS_HOLDERS, address_hashes, ledger.id)]


async def erased(ledger: Ledger, email_hashes: list[int]) -> set[int]:
    return {row[0] for row in await ledger.pool.fetch(_ERASED, ledger.workspace_id, email_hashes)}


async def count_at_destination(ledger: Ledger) -> int:
    return int(await ledger.pool.fetchval(_COUNT_AT_DESTINATION, *ledger.range))


async def count_delivered_by(sql: Sql, sync_id: UUID) -> int:
    return int(await sql.fetchval(_COUNT_DELIVERED_BY, sync_id))


async def count_noes(ledger: Ledger, channel: Channel) -> int:
    return int(await ledger.pool.fetchval(_COUNT_NOES, *ledger.range, channel.value))


async def is_empty(ledger: Ledger) -> bool:
    return not await ledger.pool.fetchval(_ANY_ROW, *ledger.range)


async def any_record(sql: Sql, key_range: tuple[bytes, bytes]) -> bool:
    return bool(await sql.fetchval(_ANY_RECORD, *key_range))


async def listed_before(ledger: Ledger) -> list[str]:
    """The ids of a few records that the source has shown, and must still show unless they were deleted."""
    return [ledger.keys.record_id(row[0]) for row in await ledger.pool.fetch(_LISTED_BEFORE, ledger.id)]


async def sealed_cursor(by_key: ByKey, sync_id: UUID, lane: str) -> bytes | None:
    row = await by_key.fetchrow(_CURSOR, sync_id, lane)
    return row["position"] if row else None
