"""Finding one person in all that a workspace holds, for erasure and disclosure alike."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID

from msgspec import Struct, msgpack
from sqlmodel import select

from app.connectors import registered
from app.contract import Connector, Json, Write
from app.core.crypto import Vault
from app.db.database import Sql
from app.db.erased import email_hasher
from app.db.tables import Connection
from app.engine.ledger.keys import RowKeys, key_range
from app.engine.ledger.reserve import Reserved
from app.engine.ledger.rows import ERASED, Row
from app.runtime import Runtime

# A source's identity, a place in it, and a record's id there.
Named = tuple[str, Json, str]

_SCAN_STEP = 2000
_SYNCS = """
SELECT s.id, s.name, l.ledger_id, l.version, v.audience, v.destination_id, v.source_identity,
    v.source_place, v.events, EXISTS (
        SELECT FROM connections c
        WHERE c.workspace_id = $1 AND c.kind = ANY($2)
            AND (c.id = v.source_id OR c.identity = v.source_identity)
    ) AS shares_ids
FROM syncs s, LATERAL (
    SELECT s.ledger_id, s.version
    UNION ALL SELECT ledger_id, version FROM former_ledgers WHERE sync_id = s.id AND erased IS NULL
) l, versions v
WHERE s.workspace_id = $1 AND v.sync_id = s.id AND v.number = l.version
ORDER BY s.created_at, s.id, l.version DESC
"""
# Only a record whose last write is not plainly confirmed can have an address beside its own.
_UNSETTLED = f"""
SELECT key, addresses FROM ledger
WHERE key > $1 AND key < $2 AND addresses IS NOT NULL AND (state <> 'delivered' OR doubt <> 0)
ORDER BY key LIMIT {_SCAN_STEP}
"""
# Without those that take erased people off their lists.
_RESERVATIONS = """
SELECT p.id FROM reservations p JOIN syncs s ON s.id = sync_id
WHERE workspace_id = $1
    AND NOT EXISTS (SELECT FROM former_ledgers WHERE ledger_id = p.ledger_id AND erased IS NOT NULL)
ORDER BY 1
"""


class Person(Struct):
    """What one person is known by."""

    emails: set[str]
    hashes: set[int]
    keys: set[bytes]

    def sealed(self, vault: Vault) -> bytes:
        return vault.seal(msgpack.encode(self))

    @classmethod
    def unsealed(cls, vault: Vault, sealed: bytes) -> Self:
        return msgpack.decode(vault.open(sealed), type=cls)

    def owns(self, goal: Row, write: Write | None) -> bool:
        """Whether a reserved write is about this person."""
        addresses = (*write.addresses, *(former.address for former in write.former)) if write else ()
        return (
            goal.key in self.keys
            or goal.email_hash in self.hashes
            or (write is not None and write.op != "upsert" and not self.emails.isdisjoint(addresses))
        )


@dataclass
class PersonRecords:
    person: Person
    # Published syncs by the id of each ledger, former ones too, and the person's rows by key.
    syncs: dict[int, Any]
    rows: dict[bytes, Any] = field(default_factory=dict)
    # Other people's rows that still name the address as a former one.
    former_address_rows: list[Any] = field(default_factory=list)

    def in_audience(self, rows: Iterable[Any]) -> list[Any]:
        return [row for row in rows if self.syncs[row["ledger_id"]]["audience"]]

    def by_sync(self) -> list[tuple[Any, set[int]]]:
        """Each sync with its ledgers' ids, once for every destination that it has written to."""
        groups: dict[tuple[UUID, UUID], tuple[Any, set[int]]] = {}
        for ledger_id, sync in self.syncs.items():
            groups.setdefault((sync["id"], sync["destination_id"]), (sync, set()))[1].add(ledger_id)
        return list(groups.values())


def addresses_of(vault: Vault, row: Any) -> list[str]:
    return vault.open_json(row["addresses"]) if row["addresses"] else []


async def find(
    sql: Sql, vault: Vault, workspace_id: UUID, email: str, theirs: Sequence[Named] = ()
) -> PersonRecords:
    """The records with this email or among `theirs`, the same in other syncs, and their other addresses."""
    email, hashed = email.strip().lower(), email_hasher(vault)
    sharing = [kind for kind, connector in registered().items() if connector.shares_ids]
    syncs = {sync["ledger_id"]: sync for sync in await sql.fetch(_SYNCS, workspace_id, sharing)}
    found = PersonRecords(Person({email}, {hashed(email)}, set()), syncs)
    # An email can be a record's id, too. If that record has another address, it is that address's.
    named = {RowKeys(vault, ledger_id).key(email) for ledger_id in (0, *syncs)}
    rows = await _rows(sql, found, found.person.hashes, named)
    found.rows = {key: row for key, row in rows.items() if row["email_hash"] in (None, hashed(email))}
    named -= rows.keys()
    stated = (await _rows(sql, found, (), _keys_of(vault, found, theirs))).values()
    found.rows |= {row["key"]: row for row in found.in_audience(stated)}

    moved = await _rows(sql, found, (), await _formerly_at(sql, vault, found, email))
    if found.in_audience(found.rows.values()):
        found.former_address_rows = list(moved.values())
    else:
        found.rows |= moved
    twins = _in_other_syncs(vault, found)
    found.rows |= await _rows(sql, found, (), twins)
    found.former_address_rows = [row for row in found.former_address_rows if row["key"] not in found.rows]

    await _add_other_addresses(sql, vault, found, stated)
    found.person.keys = {*found.rows, *named, *twins}
    return found


async def _rows(
    sql: Sql, found: PersonRecords, hashes: Iterable[int], keys: Iterable[bytes]
) -> dict[bytes, Any]:
    query = "SELECT * FROM ledger WHERE email_hash = ANY($1) UNION SELECT * FROM ledger WHERE key = ANY($2)"
    rows = await sql.fetch(query, list(hashes), list(keys))
    return {row["key"]: row for row in rows if row["ledger_id"] in found.syncs and row["state"] != ERASED}


async def _formerly_at(sql: Sql, vault: Vault, found: PersonRecords, email: str) -> list[bytes]:
    keys = []
    for ledger_id in (ledger_id for ledger_id, sync in found.syncs.items() if sync["audience"]):
        last, end = key_range(ledger_id)
        while rows := await sql.fetch(_UNSETTLED, last, end):
            keys += [row["key"] for row in rows if email in addresses_of(vault, row)]
            last = rows[-1]["key"]
    return [key for key in keys if key not in found.rows]


def _keys_of(vault: Vault, found: PersonRecords, records: Sequence[Named]) -> list[bytes]:
    keys = {ledger_id: RowKeys(vault, ledger_id) for ledger_id in found.syncs}
    return [
        keys[ledger_id].key(record_id)
        for ledger_id, sync in found.syncs.items()
        for identity, place, record_id in records
        if (identity, place) == _namespace(sync)
    ]


def _namespace(sync: Any) -> tuple[str, Json] | None:
    """Where this sync's ids come from, if other syncs can have the same records under the same ids."""
    return (sync["source_identity"], sync["source_place"]) if sync["shares_ids"] else None


def _in_other_syncs(vault: Vault, found: PersonRecords) -> list[bytes]:
    """A sync that is behind, such as a paused one, knows the same record under an earlier address."""
    records = []
    for key, row in found.rows.items():
        if namespace := _namespace(found.syncs[row["ledger_id"]]):
            records.append((*namespace, RowKeys(vault, row["ledger_id"]).record_id(key)))
    return _keys_of(vault, found, records)


async def _add_other_addresses(sql: Sql, vault: Vault, found: PersonRecords, stated: Iterable[Any]) -> None:
    """Orders keep the address that they were placed under. One that another person now has is theirs."""
    hashed = email_hasher(vault)
    contacts = found.in_audience(found.rows.values())
    emails = {hashed(address): address for row in contacts for address in addresses_of(vault, row)}
    hashes = {*emails, *(row["email_hash"] for row in (*contacts, *stated))} - {None, *found.person.hashes}
    rows = await _rows(sql, found, hashes, ())
    hashes -= {row["email_hash"] for row in rows.values() if _is_someone_else(found, row)}
    found.rows |= {key: row for key, row in rows.items() if row["email_hash"] in hashes}
    found.person.hashes |= hashes
    found.person.emails |= {emails[each] for each in hashes if each in emails}


def _is_someone_else(found: PersonRecords, row: Any) -> bool:
    """Any record but an event stands for a person, and nothing shows that this one is the same person."""
    return row["key"] not in found.rows and not found.syncs[row["ledger_id"]]["events"]


async def reservations(
    sql: Sql, vault: Vault, workspace_id: UUID, *, lock: bool = False
) -> AsyncIterator[tuple[Any, list[tuple[Row, Write | None]]]]:
    """Each of the workspace's reservations with its goals and stored writes, opened one at a time."""
    one = f"SELECT * FROM reservations WHERE id = $1 {'FOR UPDATE' if lock else ''}"
    for (identifier,) in await sql.fetch(_RESERVATIONS, workspace_id):
        if row := await sql.fetchrow(one, identifier):
            reserved = msgpack.decode(vault.open(row["writes"]), type=Reserved)
            writes: list[Write | None] = [*reserved.writes] or [None] * len(reserved.goals)
            yield row, list(zip(reserved.goals, writes, strict=True))


async def connections(rt: Runtime, workspace_id: UUID) -> list[tuple[Connection, Connector]]:
    async with rt.db.session() as session:
        rows = await session.exec(select(Connection).filter_by(workspace_id=workspace_id))
        return [(row, rt.connectors[row.kind]) for row in rows if row.kind in rt.connectors]
