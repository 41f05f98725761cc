"""A connection's uploaded file, as compressed and encrypted blocks."""

import zlib
from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from uuid import UUID, uuid4

from app.contract import Json
from app.contract.store import StoredFile
from app.core.crypto import Vault
from app.core.shares import Share
from app.db.database import Database

_DROP_REPLACED = "DELETE FROM files WHERE connection_id = $1 AND state = 'replaced'"
_EXPIRED = """(
    state = 'replaced' AND changed_at < clock() - interval '1 hour'
    OR state = 'draft' AND changed_at < clock() - interval '1 day'
)"""
_ADD_DRAFT = "INSERT INTO files (id, connection_id, state) VALUES ($1, $2, 'draft')"
_DROP_DRAFT = "DELETE FROM files WHERE id = $1 AND state = 'draft'"
_FIND = f"""
SELECT id, blocks, summary FROM files
WHERE connection_id = $1 AND state <> 'draft' AND NOT {_EXPIRED}
    AND coalesce(id = $2, state = 'current')
"""
_LOCK_CONNECTION = "SELECT FROM connections WHERE id = $1 FOR NO KEY UPDATE"
_CURRENT = "SELECT id::text FROM files WHERE connection_id = $1 AND state = 'current'"
_MARK_REPLACED = "UPDATE files SET state = 'replaced', changed_at = clock() WHERE id = $1"
_MAKE_CURRENT = """
UPDATE files SET state = 'current', changed_at = clock(), blocks = $2, summary = $3
WHERE id = $1 RETURNING true
"""
_PUT_BLOCK = """
INSERT INTO file_blocks (file_id, name, data)
SELECT id, $3, $4 FROM files WHERE id = $1 AND connection_id = $2 FOR KEY SHARE
ON CONFLICT DO NOTHING
"""
_GET_BLOCK = """
SELECT data FROM file_blocks JOIN files ON id = file_id
WHERE file_id = $1 AND connection_id = $2 AND name = $3
"""
_DROP_ONE_EXPIRED = (
    f"DELETE FROM files WHERE id = (SELECT id FROM files WHERE {_EXPIRED} LIMIT 1) RETURNING true"
)


@dataclass
class DatabaseFiles:
    _db: Database
    _vault: Vault
    _connection_id: UUID
    share: Share

    async def replace(
        self, blocks: AsyncIterable[bytes], summary: Callable[[], Json], *, instead_of: str | None = None
    ) -> bool:
        id = str(uuid4())
        await self._db.pool.execute(_ADD_DRAFT, id, self._connection_id)
        try:
            count = 0
            async for block in blocks:
                await self._put(id, str(count), block)
                count += 1
            return await self._switch(id, count, summary(), instead_of)
        finally:
            await self._db.pool.execute(_DROP_DRAFT, id)

    async def find(self, id: str | None = None) -> StoredFile | None:
        row = await self._db.pool.fetchrow(_FIND, self._connection_id, id)
        if row is None:
            return None
        return StoredFile(str(row["id"]), row["blocks"], self._vault.open_json(row["summary"]))

    async def block(self, id: str, number: int) -> bytes | None:
        return await self._get(id, str(number))

    async def remember(self, id: str, name: str, data: bytes) -> None:
        await self._put(id, self._note_name(name), data)

    async def recall(self, id: str, name: str) -> bytes | None:
        return await self._get(id, self._note_name(name))

    async def drop_replaced(self) -> None:
        await self._db.pool.execute(_DROP_REPLACED, self._connection_id)

    async def _switch(self, id: str, blocks: int, summary: Json, instead_of: str | None) -> bool:
        async with self._db.transaction() as sql:
            await sql.execute(_LOCK_CONNECTION, self._connection_id)
            current = await sql.fetchval(_CURRENT, self._connection_id)
            if instead_of not in (None, current):
                return False
            await sql.execute(_DROP_REPLACED, self._connection_id)
            await sql.execute(_MARK_REPLACED, current)
            switched = await sql.fetchval(_MAKE_CURRENT, id, blocks, self._vault.seal_json(summary))
            if not switched:
                raise LookupError("The connection was deleted.")
            return True

    async def _put(self, id: str, name: str, data: bytes) -> None:
        sealed = await self.share.off_loop(lambda: self._vault.seal(zlib.compress(data, 1)))
        await self._db.pool.execute(_PUT_BLOCK, id, self._connection_id, name, sealed)

    async def _get(self, id: str, name: str) -> bytes | None:
        sealed = await self._db.pool.fetchval(_GET_BLOCK, id, self._connection_id, name)
        if sealed is None:
            return None
        return await self.share.off_loop(lambda: zlib.decompress(self._vault.open(sealed)))

    def _note_name(self, name: str) -> str:
        return self._vault.hasher("file note")(name.encode()).hex()


async def prune_files(db: Database) -> None:
    while await db.pool.fetchval(_DROP_ONE_EXPIRED):
        pass
