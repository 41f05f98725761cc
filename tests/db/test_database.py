import asyncio

from app.db.database import plain, refuse_shared_sessions

SETTINGS = {
    "TimeZone": "UTC",
    "idle_in_transaction_session_timeout": "15000",
    "plan_cache_mode": "force_custom_plan",
    "jit": "off",
}


async def test_both_pools_set_up_their_sessions_in_a_way_that_a_pooler_passes_on(rt):
    query = "SELECT name, setting FROM pg_settings WHERE name = ANY($1) AND source = 'session'"
    async with rt.db.session() as session:
        for sql in (rt.db.pool, await plain(session)):
            assert dict(await sql.fetch(query, list(SETTINGS))) == SETTINGS


async def test_a_direct_connection_is_not_taken_for_a_pooler(database):
    await refuse_shared_sessions(database)


async def test_reads_that_share_a_round_trip_each_get_their_own_rows(rt):
    query = "SELECT n, clock() AS at FROM generate_series($1::int, 1, -1) AS n"
    asking = [asyncio.create_task(rt.db.by_key.fetch(query, count)) for count in (2, 0, 5, 3)]
    await asyncio.sleep(0)
    asking.pop(2).cancel()
    answers = await asyncio.gather(*asking)
    assert [[row["n"] for row in rows] for rows in answers] == [[2, 1], [], [3, 2, 1]]
    assert answers[0][0]["at"] == answers[2][0]["at"] < (await rt.db.by_key.fetchrow(query, 1))["at"]
