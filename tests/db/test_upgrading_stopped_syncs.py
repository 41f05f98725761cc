import asyncpg
from alembic import command
from sqlalchemy import NullPool

from app.db.database import sqlalchemy_engine
from app.db.migrate import alembic_config, migrate
from tests.support.databases import execute, scratch_database

# Syncs as the first release stored them.
STORED = """
INSERT INTO workspaces (name, key) VALUES ('Tenant', '');
INSERT INTO syncs (workspace_id, name, rule, schedule, version, state, pause_reason, last_error, restored_at)
SELECT w.id, s.name, '{}', '{"every_seconds": 900}', 1, state, reason,
    CASE WHEN error IS NOT NULL THEN jsonb_build_object('code', 'connection_invalid', 'message', error) END,
    CASE WHEN restored THEN clock() END
FROM workspaces w, (VALUES
    ('running', 'active', NULL, NULL, false),
    ('failing', 'active', NULL, 'The key was refused.', false),
    ('paused', 'paused', 'person', NULL, false),
    ('broken', 'paused', 'failures', 'The key was refused.', false),
    ('edited', 'draft', NULL, NULL, false),
    ('no audience', 'paused', 'person', NULL, false),
    ('restored', 'paused', 'restore', NULL, true),
    ('paused, then restored', 'paused', 'person', NULL, true),
    ('uninstalled', 'paused', 'failures', 'Access through this sync''s connection was taken away.', false)
) s (name, state, reason, error, restored);
INSERT INTO versions (
    sync_id, number, digest, draft, rule, source_id, source_identity, source_place,
    destination_id, destination_identity, destination_place, events, audience
)
SELECT id, 1, '', '{}', '{}', id, '', '{}', id, '', '{}', false, name <> 'no audience' FROM syncs
"""


async def test_stopped_syncs_begin_to_carry_opt_outs_unless_a_restore_or_lost_access_stopped_them(
    postgres_server,
):
    async with scratch_database(postgres_server) as dsn:
        async with sqlalchemy_engine(dsn, poolclass=NullPool).begin() as connection:
            await connection.run_sync(lambda sync: command.upgrade(alembic_config(sync), "0001"))
        await execute(dsn, STORED)
        await migrate(dsn)
        connection = await asyncpg.connect(dsn)
        syncs = await connection.fetch("SELECT * FROM syncs")
        await connection.close()

    def having(column):
        return {sync["name"] for sync in syncs if sync[column]}

    assert having("next_opt_outs_at") == having("stalled") == {"failing", "paused", "broken", "edited"}
    assert having("opt_outs_stopped") == {"restored", "paused, then restored", "uninstalled"}
    assert having("access_lost") == {"uninstalled"}
