"""A connection that dies without a word must not hold a heartbeat, a run or a request for ever."""

import asyncio

import asyncpg
import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from app.db.database import OUTAGE, open_database
from chaos.database import Wire, postgres
from tests.support.clock import skip_timers


async def test_a_silent_connection_is_an_outage_and_is_replaced(tmp_path):
    async with postgres(tmp_path) as server:
        wire = Wire(server.port)
        await wire.open()
        async with open_database(server.dsn(port=wire.port), pool_size=1, deadline=60) as db:

            async def statement(before):
                await db.pool.fetchval("SELECT 1")
                before()
                return await db.pool.fetchval("SELECT 1")

            async def transaction(before):
                async with db.transaction() as sql:
                    before()
                    return await sql.fetchval("SELECT 1")

            async def session(before):
                async with db.session() as session, session.begin():
                    await session.exec(text("SELECT 1"))
                    before()
                    return (await session.exec(text("SELECT 1"))).scalar()

            for use in (statement, transaction, session):
                silenced = asyncio.Event()
                using = asyncio.create_task(use(lambda: (wire.silence(), silenced.set())))  # noqa: B023
                await silenced.wait()
                for _ in range(100):
                    if not (await asyncio.wait([using], timeout=0.05))[0]:
                        skip_timers(61)
                with pytest.raises((*OUTAGE, DBAPIError, asyncpg.PostgresError)):
                    using.result()
                assert await use(lambda: None) == 1
        wire.close()
