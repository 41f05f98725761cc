"""Plain SQL on the service's database, and on the warehouse that a tenant reads from."""

import asyncio
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from benchmarks.tenant import Json, Tenant


@dataclass(frozen=True)
class Database:
    dsn: str

    async def _call(self, method: str, query: str, *arguments: Any) -> Any:
        connection = await asyncpg.connect(self.dsn)
        try:
            return await getattr(connection, method)(query, *arguments)
        finally:
            await connection.close()

    def execute(self, script: str) -> None:
        asyncio.run(self._call("execute", script))

    def fetch(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        return asyncio.run(self._call("fetch", query, *arguments))

    def value(self, query: str, *arguments: Any) -> Any:
        return self.fetch(query, *arguments)[0][0]

    def pid(self) -> int:
        return int(self.value("SELECT pg_read_file('postmaster.pid')").split()[0])


PEOPLE = {
    "id": "n::bigint",
    "email": "'person' || n || '@example.com'",
    "first_name": "(ARRAY['Ada', 'Ben', 'Chloé', 'Dev', 'Emil', 'Zoë', 'Hana'])[1 + n % 7]",
    "last_name": "'Sample ' || n % 1009",
    "plan": "(ARRAY['free', 'team', 'business'])[1 + n % 3]",
    "seats": "1 + n % 50",
    "spent": "(n % 99991 / 7.0)::numeric(12, 2)",
    "signed_up_at": "timestamptz '2024-01-01 00:00Z' + n * interval '7 seconds'",
}


class Warehouse(Database):
    def create(self, table: str, rows: int, columns: dict[str, str] = PEOPLE) -> None:
        """Each column is SQL over the row's number, `n`. `id` is the key."""
        values = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        self.execute(f"""
            CREATE TABLE {table} AS SELECT {values} FROM generate_series(1, {rows}) n;
            ALTER TABLE {table} ADD PRIMARY KEY (id)""")
        self.execute(f"VACUUM ANALYZE {table}")

    def source(self, tenant: Tenant, table: str) -> Json:
        url = urlsplit(self.dsn)
        config = {"host": url.hostname, "port": url.port, "database": url.path[1:], "user": url.username}
        connection_id = tenant.connect("postgres", config=config, secret={"password": url.password})
        return {"connection_id": connection_id, "query": f"SELECT * FROM {table}", "key": "id"}
