"""CSV and push connections on a real database, without the API around them."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from uuid import UUID

import orjson

from app.contract import Connector, Hook, Link, UploadOptions
from app.core import signing
from app.core.crypto import new_key
from app.db.store import DatabaseStore, prune
from app.kit.testing import linked
from app.runtime import Runtime

_DELIVERIES = count()


async def chunked(data, size=65536):
    for start in range(0, len(data), size):
        yield data[start : start + size]


@dataclass
class Stored:
    rt: Runtime
    id: UUID
    connector: Connector
    link: Link

    def source(self, key="id", used=None):
        return self.connector.source(self.link, self.connector.source_options(key=key), used)

    async def pages(self, cursor=None, key="id", used=None, **options):
        return [page async for page in self.source(key, used).read(cursor, **options)]

    async def records(self, *args, **options):
        return [record for page in await self.pages(*args, **options) for record in page.records]

    async def upload(self, data, **options):
        data = data.encode() if isinstance(data, str) else data
        return await self.connector.upload(self.link, chunked(data), UploadOptions(**options))

    async def push(self, *records, id=None, body=None):
        body = orjson.dumps({"records": records}) if body is None else body
        id = id or f"msg_{next(_DELIVERIES)}"
        headers = signing.sign(self.link.secret.signing_secret, id, self.rt.clock.now(), body)
        return await self.connector.receive(self.link, Hook(headers, body))

    async def erase(self, email):
        return await self.connector.erase(self.link, email)

    async def prune_after(self, seconds):
        await self.rt.clock.advance(seconds)
        await prune(self.rt.db, self.rt.vault)

    async def rows_in(self, table):
        return await self.rt.db.pool.fetchval(f"SELECT count(*) FROM {table}")


@asynccontextmanager
async def stored(rt, connector, **secret):
    workspace_id = await rt.db.pool.fetchval(
        "INSERT INTO workspaces (name, key) VALUES ('Test', $1) RETURNING id", rt.keyring.wrap(new_key())
    )
    id = await rt.db.pool.fetchval(
        """
        INSERT INTO connections (workspace_id, kind, name, config, secret, identity, label)
        VALUES ($1, $2, 'Test', '{}', '', '', '') RETURNING id
        """,
        workspace_id,
        connector.kind,
    )
    store = DatabaseStore(rt.db, await rt.vault(workspace_id), workspace_id, id)
    async with linked(connector, {}, secret, rt.settings, rt.clock, store) as link:
        yield Stored(rt, id, connector, link)
