import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import structlog

from app.core.settings import Settings
from app.db.locate import database_dsn
from app.runtime import open_runtime
from app.sandbox.server import Sandbox
from tests.support.clock import JumpingClock
from tests.support.databases import create_template, drop_database, scratch_database
from tests.support.links import sandbox_settings

# The tests make their own databases on this server, and take no other setting from the shell.
SERVER_URL = os.environ.get("SYNCWARD_DATABASE_URL")
for _name in Settings.model_fields:
    os.environ.pop(f"SYNCWARD_{_name.upper()}", None)

# structlog's default draws every local variable of a traceback, which takes many seconds.
_PLAIN = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
structlog.configure(processors=[*structlog.get_config()["processors"][:-1], _PLAIN])


def _run(coroutine):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    with database_dsn(Settings(database_url=SERVER_URL, data_dir=tmp_path_factory.mktemp("data"))) as dsn:
        yield dsn


@pytest.fixture(scope="session")
def template(postgres_server):
    dsn = _run(create_template(postgres_server))
    yield dsn
    _run(drop_database(postgres_server, dsn))


@pytest.fixture
async def database(postgres_server, template):
    """The DSN of a migrated, empty database."""
    async with scratch_database(postgres_server, template) as dsn:
        yield dsn


@pytest.fixture
def clock():
    return JumpingClock()


@pytest.fixture
async def sandbox(clock):
    sandbox = Sandbox(clock.time)
    async with sandbox.serve():
        yield sandbox


@pytest.fixture
def settings(request, sandbox, tmp_path):
    """Change them with `@pytest.mark.settings(name=value)`."""
    overrides = {}
    for mark in reversed(list(request.node.iter_markers("settings"))):
        overrides |= mark.kwargs
    return sandbox_settings(sandbox, data_dir=tmp_path, **overrides)


@pytest.fixture
async def rt(settings, database, clock):
    async with open_runtime(settings, database, clock) as runtime:
        clock.follow(runtime.db.pool)
        yield runtime
        clock.unfollow(runtime.db.pool)


@pytest.fixture
async def stack(rt, sandbox):
    # Imported here so that tests of the lower layers load none of the API.
    from tests.support.stack import open_stack

    async with open_stack(rt, sandbox) as stack:
        yield stack
