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
