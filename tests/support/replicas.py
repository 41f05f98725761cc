"""Debian's PostgreSQL with a standby, a logical replica and PgBouncer, each on a loopback port."""

import os
import pwd
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.ports import reserved_port
from tests.support.programs import program
from tests.support.warehouse import PASSWORD, USER

_SERVERS = pytest.StashKey()
_SETTINGS = """
fsync = off
wal_level = logical
shared_buffers = 16MB
max_standby_streaming_delay = 0
wal_retrieve_retry_interval = 50ms
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
"""
_POOLER = """
[databases]
postgres = host=127.0.0.1 port={primary}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
default_pool_size = 1
auth_type = scram-sha-256
auth_file = {users}
"""


@dataclass(frozen=True)
class Ports:
    primary: int
    standby: int
    # A server of its own, which a test subscribes to the primary.
    subscriber: int
    pooler: int


def dsn(port, database="postgres"):
    return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}"


def _unprivileged():
    """Neither program runs as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _wait_for(port, process):
    while process.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.02)
    raise RuntimeError("PgBouncer did not start.")


@contextmanager
def _servers():
    programs, pgbouncer = Path(program("initdb", "postgresql")).parent, program("pgbouncer", "pgbouncer")
    ports, who = Ports(*(reserved_port() for _ in range(4))), _unprivileged()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="replicas-", dir="/tmp")))
        os.chown(home, who.get("user", -1), who.get("group", -1))

        def run(name, *arguments):
            subprocess.run([programs / name, *arguments], cwd=home, check=True, capture_output=True, **who)

        def start(name):
            run("pg_ctl", "start", "-D", name, "-l", f"{name}.log", "-o", f"-p {getattr(ports, name)}")
            stack.callback(run, "pg_ctl", "stop", "-D", name, "-m", "immediate")

        (home / "password").write_text(PASSWORD)
        login = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"]
        for name in ("primary", "subscriber"):
            run("initdb", "-D", name, *login, "--encoding=UTF8", "--locale=C", "--no-sync")
            with (home / name / "postgresql.conf").open("a") as settings:
                settings.write(_SETTINGS)
            start(name)
        run("pg_basebackup", "-d", dsn(ports.primary), "-D", "standby", "-R", "-c", "fast", "--no-sync")
        start("standby")

        (home / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        ini = home / "pgbouncer.ini"
        ini.write_text(_POOLER.format(primary=ports.primary, port=ports.pooler, users=home / "users"))
        pooler = stack.enter_context(subprocess.Popen([pgbouncer, ini], stderr=subprocess.DEVNULL, **who))
        stack.callback(pooler.kill)
        _wait_for(ports.pooler, pooler)
        yield ports


@pytest.fixture
def ports(pytestconfig):
    """One set of servers serves the whole session."""
    if _SERVERS not in pytestconfig.stash:
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_SERVERS] = stack.enter_context(_servers())
    return pytestconfig.stash[_SERVERS]
