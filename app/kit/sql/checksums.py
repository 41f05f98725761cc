"""Has the database prove which rows are as they were, so that only the others are fetched.

A row's id puts it in one of many small buckets, and a bucket's checksum is the sum of its rows' hashes.
Checksums must come from the snapshot that the rows are read from, or they could vouch for values that
were never read.
"""

import secrets
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import compress, count
from operator import ne
from typing import Self

from app.contract import Json
from app.kit.sql.dialect import Column, Dialect
from app.kit.sql.rows import Layout
from app.kit.sql.session import Session
from app.kit.sql.statements import Statements

_ROWS_A_BUCKET = 8
_MOST_BUCKETS = 2**17
_SUM_BYTES = 8


class Summing(Dialect):
    """For a database whose transactions have a snapshot, and which hashes rows faster than it sends them."""

    @abstractmethod
    def bucket_sums(self, rows: str, id: str, columns: Sequence[Column], buckets: int, seed: int) -> str:
        """Selects the number of rows, and eight bytes for each bucket in turn. `buckets` is a power of 2."""

    @abstractmethod
    def in_buckets(self, id: str, chosen: Sequence[int], buckets: int) -> str: ...


@dataclass(frozen=True, slots=True)
class Checksums:
    # A hash of all that they hold for: the query, the key, and the columns' names and types.
    name: str
    seed: int
    rows: int
    sums: bytes

    @classmethod
    def load(cls, stored: Json, statements: Statements) -> Self | None:
        if not stored or stored["name"] != _name(statements):
            return None
        return cls(stored["name"], stored["seed"], stored["rows"], b64decode(stored["sums"]))

    def dump(self) -> Json:
        return {
            "name": self.name,
            "seed": self.seed,
            "rows": self.rows,
            "sums": b64encode(self.sums).decode(),
        }

    @property
    def buckets(self) -> int:
        return len(self.sums) // _SUM_BYTES

    @property
    def outgrown(self) -> bool:
        return _buckets_for(self.rows) > 2 * self.buckets

    def differing(self, other: Self) -> list[int]:
        ours, theirs = memoryview(self.sums).cast("q"), memoryview(other.sums).cast("q")
        return list(compress(count(), map(ne, ours, theirs)))


async def take_afresh(session: Session, statements: Statements, rows: int) -> Checksums:
    return await take(session, statements, _buckets_for(rows), secrets.randbits(63))


async def take(session: Session, statements: Statements, buckets: int, seed: int) -> Checksums:
    query = statements.query
    assert isinstance(query.dialect, Summing)
    columns = list(dict.fromkeys([*statements.selected, *query.keys]))
    ((rows, sums),) = await session.rows(
        query.dialect.bucket_sums(query.rows, statements.any_id, columns, buckets, seed)
    )
    return Checksums(_name(statements), seed, rows, sums)


def scope_of(
    statements: Statements, differing: Sequence[int], buckets: int, ids: Sequence[str]
) -> str | None:
    """The rows of these buckets, and those with these ids. None if there can be no such rows."""
    dialect = statements.query.dialect
    assert isinstance(dialect, Summing)
    parts = [dialect.in_buckets(statements.any_id, differing, buckets)] if differing else []
    parts += [statements.having_ids(ids, indexed=False)] if ids else []
    return f"({' OR '.join(parts)})" if parts else None


def _buckets_for(rows: int) -> int:
    return min(_MOST_BUCKETS, 1 << (rows // _ROWS_A_BUCKET).bit_length())


def _name(statements: Statements) -> str:
    query = statements.query
    keys = [(key.name, key.native) for key in query.keys]
    return sha256(repr((query.rows, keys, Layout(statements.selected).spelling)).encode()).hexdigest()[:16]
