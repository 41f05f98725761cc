import asyncio
import gc
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import timedelta
from unittest import mock

import hypothesis
import pytest
import structlog
from hypothesis.internal.conjecture import providers

from app.connectors import settings_groups
from app.core.settings import Settings
from app.db.locate import database_dsn
from app.runtime import open_runtime
from app.sandbox.server import Sandbox
from tests.support.clock import JumpingClock
from tests.support.confined import keep_from_vendors
from tests.support.databases import create_template, drop_database, quick_folder, scratch_database
from tests.support.links import sandbox_settings
from tests.support.reuse import reuse_imports_and_authorities, reuse_statements

# The tests make their own databases on this server, and take no other setting from the shell.
SERVER_URL = os.environ.get("SYNCWARD_DATABASE_URL")
for _name in (name for group in (Settings, *settings_groups()) for name in group.model_fields):
    os.environ.pop(f"SYNCWARD_{_name.upper()}", None)

# These run on real time, and a busy machine can stall for as long.
SHORT_DEADLINES = (
    "app.api.operations.metrics._DATABASE_SECONDS",
    "app.api.operations.probes._DATABASE_SECONDS",
    "app.services.intake.webhooks._TASK_PATIENCE_SECONDS",
)

# structlog's default draws every local variable of a traceback, which takes many seconds.
_PLAIN = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
structlog.configure(processors=[*structlog.get_config()["processors"][:-1], _PLAIN])

hypothesis.settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("steady")
# Even when derandomized, it draws on the constants of whichever of our modules earlier tests have imported.
providers._get_local_constants = lambda: providers._local_constants

reuse_imports_and_authorities()
keep_from_vendors()
gc.set_threshold(50_000, 20, 20)


def pytest_collection_finish():
    gc.freeze()


def _run(coroutine):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)


@pytest.fixture(scope="session")
def postgres_server():
    with quick_folder() as folder, database_dsn(Settings(database_url=SERVER_URL, data_dir=folder)) as dsn:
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
def steady_sweeps(monkeypatch):
    """A sync's slot follows from its random id. Here a sweep comes after exactly one period."""
    monkeypatch.setattr(
        "app.engine.queue.policy.next_sweep", lambda _, period, now: now + timedelta(seconds=period)
    )


@pytest.fixture
async def rt(settings, database, clock, steady_sweeps):
    async with AsyncExitStack() as closing:
        # The template is migrated already.
        with mock.patch("app.runtime.migrate"):
            runtime = await closing.enter_async_context(open_runtime(settings, database, clock))
        reuse_statements(runtime.db.engine)
        await clock.follow(runtime.db.pool)
        yield runtime
        clock.unfollow(runtime.db.pool)


@pytest.fixture
async def stack(rt, sandbox, monkeypatch):
    # Imported here so that tests of the lower layers load none of the API.
    from tests.support.stack import open_stack

    for name in SHORT_DEADLINES:
        monkeypatch.setattr(name, 60)
    async with open_stack(rt, sandbox) as stack:
        yield stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """pytest gives each skipped test a line of its own. One is enough for a program that is missing."""
    report = yield
    if report.skipped and isinstance(report.longrepr, tuple) and "is not installed" in report.longrepr[2]:
        report.longrepr = (__file__, 1, report.longrepr[2])
    return report
