import os
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from app.runtime import open_runtime
from app.services.operations import backup
from tests.support.databases import scratch_database
from tests.support.stack import open_stack


@pytest.fixture
async def blank(postgres_server):
    """The DSN of a database with no tables."""
    async with scratch_database(postgres_server) as dsn:
        yield dsn


@pytest.fixture
async def process(stack, clock, blank):
    """`await process(dsn, **settings)` is the stack's workspace, served by another runtime."""
    async with AsyncExitStack() as closing:

        async def start(dsn, **settings):
            settings = type(stack.rt.settings)(**dict(stack.rt.settings) | settings)
            rt = await closing.enter_async_context(open_runtime(settings, dsn, clock))
            await clock.follow(rt.db.pool)
            closing.callback(clock.unfollow, rt.db.pool)
            other = await closing.enter_async_context(open_stack(rt, stack.sandbox))
            other.api, other.list_id = other.client(stack.key, stack.path), stack.list_id
            return other

        yield start


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "syncward.dump"


@pytest.fixture
def restored(stack, process, archive, blank):
    """`await restored()` is the stack on a new database, as `archive` holds it."""

    async def restore():
        await backup.restore(blank, archive, stack.rt.keyring)
        return await process(blank)

    return restore


@pytest.fixture
def syncward():
    def run(*arguments, **settings):
        environment = os.environ | {
            f"SYNCWARD_{name.upper()}": str(value) for name, value in settings.items()
        }
        command = [sys.executable, "-m", "app", *map(str, arguments)]
        root = Path(__file__).parents[2]
        return subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True, timeout=120)

    return run
