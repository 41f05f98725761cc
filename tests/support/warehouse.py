"""A tenant's PostgreSQL server: on a loopback port, with a password, from the embedded binaries."""

import subprocess
import tempfile
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from app.db.embedded import host
from tests.support.databases import scratch_database
from tests.support.ports import reserved_port

USER, PASSWORD = "warehouse", "warehouse-password"
# The one role that gets in over TCP without a password.
TRUSTED = "trusted"
_SERVER = pytest.StashKey()


@dataclass(frozen=True)
class Warehouse:
    """`config` and `secret` are a connection's. `db` is a superuser's, to set the data up."""

    dsn: str
    config: dict
    secret: dict
    db: asyncpg.Connection


@contextmanager
def warehouse_server():
    """Yields a superuser's DSN."""
    with (
        tempfile.TemporaryDirectory(dir=host.temp_root(), prefix="warehouse-") as folder,
        tempfile.TemporaryFile() as log,
    ):
        run = Path(folder)
        host.furnish(run)
        data = run / "data"
        data.mkdir(mode=0o700)

        def execute(name, *arguments):
            if not host.execute(name, arguments, data=data, run=run, log=log, holds=()):
                log.seek(0)
                raise RuntimeError(log.read().decode())

        execute("initdb", f"--username={USER}", "--encoding=UTF8", "--locale=C", "--auth=trust", "--no-sync")
        (data / "pg_hba.conf").write_text(
            f"local all all trust\nhost all {TRUSTED} 127.0.0.1/32 trust\nhost all all all scram-sha-256\n"
        )
        port = reserved_port()
        options = f"-h 127.0.0.1 -p {port} -k {run / 'socket'} -F --io_method=sync --work_mem=16MB"
        execute("pg_ctl", "start", "--silent", "-o", options)
        try:
            roles = f"ALTER ROLE {USER} PASSWORD '{PASSWORD}'; CREATE ROLE {TRUSTED} LOGIN"
            psql = [host.binary("psql"), "-qXh", run / "socket", f"-p{port}", f"-U{USER}", "-dpostgres"]
            subprocess.run([*psql, "-c", roles], env={}, check=True)
            yield f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            execute("pg_ctl", "stop", "--silent", "--mode=immediate")


@asynccontextmanager
async def open_warehouse(server):
    """An empty database on that server."""
    async with scratch_database(server) as dsn:
        url = urlsplit(dsn)
        config = {"host": url.hostname, "port": url.port, "database": url.path[1:], "user": USER}
        db = await asyncpg.connect(dsn)
        try:
            yield Warehouse(dsn, config, {"password": PASSWORD}, db)
        finally:
            await db.close()


@pytest.fixture
async def warehouse(pytestconfig):
    """One server serves the whole session, however many modules import this fixture."""
    if _SERVER not in pytestconfig.stash:
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_SERVER] = stack.enter_context(warehouse_server())
    async with open_warehouse(pytestconfig.stash[_SERVER]) as opened:
        yield opened
