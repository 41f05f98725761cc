"""A connection's pushed records: entries as they came, and a view of them for each key field in use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from hashlib import sha256
from uuid import UUID

import asyncpg

from app.contract import Json, to_json
from app.contract.store import KEPT_DAYS, MAX_ID_LENGTH, Addresses, Current, Entry, ReceiptReused, emails_in
from app.core.crypto import Vault
from app.core.shares import Share
from app.db.database import Database, Sql
from app.db.erased import DatabaseErasures

_STEP = 2000
_STEP_BYTES = 4 * 1024 * 1024
# Less than this is opened on the event loop, since a thread would cost more.
_SMALL_BYTES = 128 * 1024
_OLD = f"created_at < clock() - interval '{KEPT_DAYS} days'"
# $1 is the connection and $2 the view. OFFSET 0 keeps it one lookup for each key: as a plain join, planned
# from statistics that predate a large batch, it compares every key with every entry.
_CURRENT = """
    journal_keys k, LATERAL (
        SELECT * FROM journal_entries WHERE connection_id = $1 AND position = k.position OFFSET 0
    ) e
    WHERE k.view_id = $2
"""
_WINDOW = "k.position > $3 AND k.position <= $4 AND e.created_at >= coalesce($5::timestamptz, '-infinity')"
_NEW_RECEIPT = """
INSERT INTO journal_receipts (connection_id, receipt, content_hash) VALUES ($1, $2, $3)
ON CONFLICT DO NOTHING RETURNING true
"""
_RECEIPT_CONTENT = "SELECT content_hash FROM journal_receipts WHERE connection_id = $1 AND receipt = $2"
_TAKE_POSITIONS = """
INSERT INTO journal_heads AS h (connection_id, position) VALUES ($1, $2)
ON CONFLICT (connection_id) DO UPDATE SET position = h.position + $2 RETURNING position
"""
_ENTRY_COLUMNS = ("connection_id", "position", "data", "size", "mentions")

# An entry's sealed data, its size, and the hashes of the addresses in it.
_Row = tuple[bytes, int, list[bytes]]


def _bounded(entries: str) -> str:
    """The first of these entries, as many as fit in one step's memory."""
    return f"""
        SELECT position, data FROM (
            SELECT position, data, sum(size) OVER (ORDER BY position) - size AS before FROM ({entries}) found
        ) summed WHERE before < {_STEP_BYTES} ORDER BY position
    """


@dataclass
class DatabaseJournal:
    _db: Database
    _vault: Vault
    _connection_id: UUID
    share: Share

    async def append(self, receipt: str, entries: Iterable[Entry]) -> int:
        erasures = DatabaseErasures(self._db, self._vault, self._connection_id, self.share)
        content_hash, sealed, addresses = await self.share.off_loop(self._seal_all, receipt, entries)
        erased = await erasures.among(addresses) if await erasures.exist() else set()
        rows = [row for place, row in enumerate(sealed) if place not in erased]
        id, hashed = self._connection_id, self._hash("receipt", receipt)
        # Appends to a journal commit one at a time, and each that waited would hold a pooled connection.
        async with self.share.turn("journal appends", 1), self._db.transaction() as sql:
            if not await sql.fetchval(_NEW_RECEIPT, id, hashed, content_hash):
                if await sql.fetchval(_RECEIPT_CONTENT, id, hashed) not in (None, content_hash):
                    raise ReceiptReused
                return len(sealed)
            last = await sql.fetchval(_TAKE_POSITIONS, id, len(rows))
            placed = [(id, at, *row) for at, row in enumerate(rows, last - len(rows) + 1)]
            await sql.copy_records_to_table("journal_entries", records=placed, columns=_ENTRY_COLUMNS)
        return len(sealed)

    async def head(self, key: str) -> int:
        view = self._view(key)
        head, position = await self._db.pool.fetchrow(  # type: ignore[misc]
            """
            SELECT coalesce((SELECT position FROM journal_heads WHERE connection_id = $1), 0),
                   (SELECT position FROM journal_views WHERE id = $2)
            """,
            self._connection_id,
            view,
        )
        if position is None:
            await self._db.pool.execute(
                """
                INSERT INTO journal_views (id, connection_id, field)
                SELECT $1, id, $3 FROM connections WHERE id = $2 ON CONFLICT DO NOTHING
                """,
                view,
                self._connection_id,
                self._vault.seal_json(key),
            )
        while (position or 0) < head:
            async with self._db.transaction() as sql:
                position = await self._advance(sql, key, head)
        return int(position or 0)

    async def read(
        self, key: str, after: int, until: int, limit: int, since: datetime | None = None
    ) -> list[Current]:
        entries = f"SELECT e.position, data, size FROM {_CURRENT} AND {_WINDOW} ORDER BY k.position LIMIT $6"
        rows = await self._db.pool.fetch(
            _bounded(entries), self._connection_id, self._view(key), after, until, since, limit
        )
        return await self._open_all(key, rows)

    async def count(self, key: str, after: int, until: int, since: datetime | None = None) -> int:
        query = f"SELECT count(*) FROM {_CURRENT} AND {_WINDOW}"
        return int(
            await self._db.pool.fetchval(query, self._connection_id, self._view(key), after, until, since)
        )

    async def get(self, key: str, ids: Sequence[str]) -> list[Current]:
        rows = await self._db.pool.fetch(
            f"SELECT e.position, data FROM {_CURRENT} AND k.key = ANY($3)",
            self._connection_id,
            self._view(key),
            [self._hash("record", id) for id in ids],
        )
        return await self._open_all(key, rows)

    async def mentioning(self, email: str) -> list[Entry]:
        rows = await self._db.pool.fetch(
            """SELECT position, data FROM journal_entries WHERE connection_id = $1 AND $2 = ANY(mentions)
            ORDER BY position""",
            self._connection_id,
            self._hash("email", email.strip().lower()),
        )
        return [current.entry for current in await self._open_all("", rows)]

    async def erase(self, email: str) -> int:
        await self._advance_all()
        status = await self._db.pool.execute(
            "DELETE FROM journal_entries WHERE connection_id = $1 AND $2 = ANY(mentions)",
            self._connection_id,
            self._hash("email", email.strip().lower()),
        )
        return int(status.split()[-1])

    async def prune(self) -> None:
        """Delete old receipts, and old entries that all views have passed and no keyed record stands on."""
        await self._db.pool.execute(
            f"DELETE FROM journal_receipts WHERE connection_id = $1 AND {_OLD}", self._connection_id
        )
        after = 0
        await self._advance_all()
        while after is not None:
            after = await self._db.pool.fetchval(
                f"""
                WITH views AS (SELECT id, position FROM journal_views WHERE connection_id = $1),
                step AS (
                    SELECT position FROM journal_entries
                    WHERE connection_id = $1 AND position > $2 AND {_OLD} ORDER BY position LIMIT {_STEP}
                ), expired AS (
                    DELETE FROM journal_entries e USING step
                    WHERE connection_id = $1 AND e.position = step.position
                      AND e.position <= ALL (SELECT position FROM views)
                      AND NOT EXISTS (
                        SELECT FROM views JOIN journal_keys k ON k.view_id = views.id
                        WHERE k.position = e.position AND k.keyed
                      )
                    RETURNING e.position
                ), keyless AS (
                    DELETE FROM journal_keys k USING views, expired
                    WHERE k.view_id = views.id AND k.position = expired.position
                )
                SELECT max(position) FROM step
                """,
                self._connection_id,
                after,
            )

    async def _advance_all(self) -> None:
        query = "SELECT field FROM journal_views WHERE connection_id = $1"
        for view in await self._db.pool.fetch(query, self._connection_id):
            await self.head(self._vault.open_json(view["field"]))

    async def _advance(self, sql: Sql, key: str, head: int) -> int:
        """Take one step of entries into a view, and return how far it now reaches."""
        view = self._view(key)
        after = await sql.fetchval("SELECT position FROM journal_views WHERE id = $1 FOR NO KEY UPDATE", view)
        if after is None:
            raise LookupError("The connection was deleted.")
        entries = f"""
            SELECT position, data, size FROM journal_entries
            WHERE connection_id = $1 AND position > $2 ORDER BY position LIMIT {_STEP}
        """
        arrivals = await self._open_all(key, await sql.fetch(_bounded(entries), self._connection_id, after))
        hashes = [self._hash("record", arrival.id) for arrival in arrivals]
        known = await sql.fetch(
            "SELECT key, version FROM journal_keys WHERE view_id = $1 AND key = ANY($2)", view, hashes
        )
        highest: dict[bytes, Decimal | None] = {row["key"]: row["version"] for row in known}
        winners = {}
        for hashed, arrival in zip(hashes, arrivals, strict=True):
            if _supersedes(arrival.entry, highest.get(hashed)):
                winners[hashed] = arrival
                if arrival.entry.version is not None:
                    highest[hashed] = arrival.entry.version
        await sql.execute(
            """
            INSERT INTO journal_keys (view_id, key, position, version, keyed)
            SELECT $1, * FROM unnest($2::bytea[], $3::bigint[], $4::numeric[], $5::boolean[])
            ON CONFLICT (view_id, key) DO UPDATE SET position = excluded.position, version = excluded.version
            """,
            view,
            list(winners),
            [winner.position for winner in winners.values()],
            [highest.get(hashed) for hashed in winners],
            [winner.keyed for winner in winners.values()],
        )
        reached: int = arrivals[-1].position if arrivals else max(after, head)
        await sql.execute("UPDATE journal_views SET position = $2 WHERE id = $1", view, reached)
        return reached

    def _seal_all(self, receipt: str, entries: Iterable[Entry]) -> tuple[bytes, list[_Row], list[Addresses]]:
        """A hash of what the entries say, whatever their spacing and order of fields, and each one's row."""
        content, rows, addresses = sha256(), list[_Row](), list[Addresses]()
        for entry in entries:
            stored = [entry.fields, None if entry.version is None else str(entry.version), entry.deleted]
            content.update(to_json(stored))
            data, found = self._vault.seal_json(stored), _addresses(entry)
            rows.append((data, len(data), [self._hash("email", email) for email in found.anywhere]))
            addresses.append(found)
        return self._hash("content", f"{receipt}/{content.hexdigest()}"), rows, addresses

    async def _open_all(self, key: str, rows: Sequence[asyncpg.Record]) -> list[Current]:
        def open_all() -> list[Current]:
            return [self._open(key, row) for row in rows]

        small = sum(len(row["data"]) for row in rows) < _SMALL_BYTES
        return open_all() if small else await self.share.off_loop(open_all)

    def _open(self, key: str, row: asyncpg.Record) -> Current:
        fields, version, deleted = self._vault.open_json(row["data"])
        entry = Entry(fields, None if version is None else Decimal(version), deleted)
        id = _record_id(fields.get(key))
        return Current(id or f"(no key) entry {row['position']}", bool(id), row["position"], entry)

    def _view(self, key: str) -> UUID:
        return UUID(bytes=self._hash("view", key))

    def _hash(self, kind: str, text: str) -> bytes:
        return self._hasher(f"{kind}/{text}".encode(errors="surrogatepass"))

    @cached_property
    def _hasher(self) -> Callable[[bytes], bytes]:
        return self._vault.hasher(f"journal/{self._connection_id}")


def _supersedes(entry: Entry, highest: Decimal | None) -> bool:
    if entry.version is None or highest is None:
        return True
    return entry.version >= highest if entry.deleted else entry.version > highest


def _record_id(value: Json) -> str | None:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        return None
    id = str(value).strip()
    return id if 0 < len(id) <= MAX_ID_LENGTH else None


def _addresses(entry: Entry) -> Addresses:
    return Addresses(set(_emails(entry.fields.get("email"))), set(_emails(entry.fields)))


def _emails(value: Json) -> Iterator[str]:
    if isinstance(value, str) and "@" in value:
        yield from emails_in(value)
    elif isinstance(value, dict):
        yield from _emails([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _emails(item)
