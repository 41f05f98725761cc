"""A throwaway MariaDB server on a loopback port, from the system's package."""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.ports import reserved_port
from tests.support.programs import program

# This account may do everything, over TCP, with its password.
USER, PASSWORD = "warehouse", "warehouse-password"
_SERVER = pytest.StashKey()
_START_SECONDS = 120
_SMALL_AND_QUICK = (
    "--innodb-log-file-size=16M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
    "--skip-name-resolve",
    "--character-set-server=utf8mb4",
    "--max-allowed-packet=64M",
)


@dataclass(frozen=True)
class MariaDB:
    port: int
    socket: Path
    pid: int

    def run(self, script, database="mysql"):
        """Runs SQL as the server's root, and returns what it printed: a line a row, with tabs."""
        client = [program("mariadb", "mariadb-server"), "--no-defaults", f"--socket={self.socket}", "-uroot"]
        options = ["--batch", "--skip-column-names", "--default-character-set=utf8mb4", database]
        done = subprocess.run([*client, *options], input=script, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    def create_database(self):
        name = f"test_{uuid4().hex}"
        self.run(f"CREATE DATABASE {name}")
        return name

    def config(self, database):
        """A `mysql` connection's config."""
        return {"host": "127.0.0.1", "port": self.port, "database": database, "user": USER}


@contextmanager
def mariadb_server(*options):
    """Yields a `MariaDB`. `options` are added to the server's command line."""
    server, install = (program(name, "mariadb-server") for name in ("mariadbd", "mariadb-install-db"))
    with tempfile.TemporaryDirectory(prefix="mariadb-") as folder:
        socket, log, port = Path(folder, "socket"), Path(folder, "log"), reserved_port()
        common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", *_SMALL_AND_QUICK]
        common += ["--user=root"] if os.geteuid() == 0 else []
        setup = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([install, *common, *setup], check=True, capture_output=True)
        place = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={socket}", f"--log-error={log}"]
        with subprocess.Popen([server, *common, *place, *options], stderr=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not socket.exists():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(log.read_text())
                    time.sleep(0.05)
                started = MariaDB(port, socket, process.pid)
                started.run(f"""
                    DROP USER IF EXISTS root@'127.0.0.1', root@'::1';
                    CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';
                    GRANT ALL ON *.* TO {USER} WITH GRANT OPTION""")
                yield started
            finally:
                process.kill()


@pytest.fixture
def mariadb(pytestconfig):
    """One server serves the whole session, however many modules import this fixture."""
    if _SERVER not in pytestconfig.stash:
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_SERVER] = stack.enter_context(mariadb_server())
    return pytestconfig.stash[_SERVER]
