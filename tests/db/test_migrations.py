import asyncio
from pathlib import Path

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool

from app.core.errors import StartupError
from app.db.database import sqlalchemy_engine
from app.db.migrate import alembic_config, migrate
from app.runtime import open_runtime
from tests.support.databases import create_database, drop_database, execute, scratch_database
from tests.support.links import SECRET_KEY, sandbox_settings


async def test_the_migrations_build_what_the_tables_say(postgres_server):
    async with scratch_database(postgres_server) as dsn:
        await asyncio.gather(migrate(dsn), migrate(dsn))
        async with sqlalchemy_engine(dsn, poolclass=NullPool).begin() as connection:
            await connection.run_sync(lambda sync: command.check(alembic_config(sync)))


async def test_a_database_of_a_newer_release_is_refused(database):
    await execute(database, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartupError, match="newer Syncward"):
        await migrate(database)


async def test_a_database_that_cannot_hold_every_name_is_refused(postgres_server):
    dsn = await create_database(postgres_server, "template0 ENCODING 'LATIN1' LOCALE 'C'")
    try:
        with pytest.raises(StartupError, match="encoding is LATIN1"):
            await migrate(dsn)
    finally:
        await drop_database(postgres_server, dsn)


async def test_a_wrong_secret_key_refuses_to_start(rt, sandbox, database):
    with pytest.raises(StartupError, match="SYNCWARD_SECRET_KEY is not the key"):
        async with open_runtime(sandbox_settings(sandbox, secret_key="x" * 32), database):
            pass
    rotating = sandbox_settings(sandbox, secret_key="x" * 32, previous_secret_keys=SECRET_KEY)
    async with open_runtime(rotating, database):
        pass


async def test_each_migration_is_named_after_its_revision_and_they_count_up(database):
    async with sqlalchemy_engine(database, poolclass=NullPool).begin() as connection:
        config = await connection.run_sync(alembic_config)
    newest_first = list(ScriptDirectory.from_config(config).walk_revisions())
    assert [(each.revision, Path(each.path).name[:5]) for each in reversed(newest_first)] == [
        (f"{number:04}", f"{number:04}_") for number in range(1, len(newest_first) + 1)
    ]
