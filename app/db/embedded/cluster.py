"""One data folder's server: created once, started by its first user and stopped after its last."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from app.core.errors import StartupError
from app.db.embedded import host
from app.db.embedded.locks import Lock, inheritable_hold

_USER = "syncward"
_PORT = 5432  # only names the socket file
_START_SECONDS = 600  # recovery after a crash can take long
_STOP_SECONDS = 60
_ROUND_SECONDS = 0.25
_RETRY_SECONDS = 2
_MAX_LOG_BYTES = 1024 * 1024

# Written to postgresql.conf once, where the operator can change them.
_TUNING = {
    "max_connections": "200",
    "shared_buffers": "256MB",
    "work_mem": "16MB",
    "max_wal_size": "2GB",
    "checkpoint_timeout": "10min",
    "random_page_cost": "1.1",
    "jit": "off",
    "io_method": "sync",
    "max_parallel_workers_per_gather": "0",
    "dynamic_shared_memory_type": "mmap",  # /dev/shm is tiny in containers and emptied at logout
    "cluster_name": "syncward",
    "log_checkpoints": "off",
    "log_min_messages": "log",  # leaves out statements' errors, which quote values
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
}


class Cluster:
    def __init__(self, home: Path) -> None:
        if (owner := home.stat().st_uid) != os.geteuid():
            raise StartupError(f"{home} belongs to the user with id {owner}. Run Syncward as that user.")
        self._home = home
        self._data = home / "data"
        self._log = home / "postgres.log"
        self._mutex = Lock(home / "mutex.lock")  # held for every decision below
        self._users = Lock(home / "users.lock")  # shared by the processes that need the server
        self._server = Lock(home / "server.lock")  # inherited by every PostgreSQL process
        self._keeper = Lock(home / "keeper.lock")  # held by the keeper, and names its pid
        self._run = self._recorded_run()

    def close(self) -> None:
        for lock in (self._mutex, self._users, self._server, self._keeper):
            lock.close()

    def join(self) -> str:
        with self._mutex.exclusive():
            self._run = self._recorded_run()
            if not self._users.is_held() and not self._server.is_held():
                self._stop()  # clears away what a crash or a reboot left
            self._users.share()
            run = self._run = self._run or self._new_run()
            if not self._keeper.is_held():
                self._start_keeper()
            self._ensure_ready(run)
        return f"postgresql://{_USER}@/postgres?host={quote(str(run / 'socket'))}&port={_PORT}"

    def leave(self) -> None:
        with self._mutex.exclusive():
            self._users.release()
            if not self._users.is_held():
                self._stop()

    def keep(self, hold: int) -> None:
        """The keeper's work: restarts the server when it dies, and stops it when no user is left."""
        while True:
            pause = _ROUND_SECONDS
            with self._mutex.exclusive():
                if not self._users.is_held():
                    os.close(hold)
                    self._stop()
                    return
                try:
                    if self._run and not self._server.is_held():
                        self._ensure_ready(self._run)
                except (StartupError, OSError):
                    pause = _RETRY_SECONDS  # the cause, such as a full disk, may pass
            time.sleep(pause)

    def _recorded_run(self) -> Path | None:
        """The temporary folder with the socket. A copy of a data folder does not inherit the original's."""
        with suppress(FileNotFoundError):
            run = (self._home / "run").readlink()
            if run.name.startswith(self._run_prefix()):
                return run
        return None

    def _run_prefix(self) -> str:
        return f"syncward-{self._home.stat().st_ino:x}-"

    def _new_run(self) -> Path:
        run = host.temp_root() / f"{self._run_prefix()}{secrets.token_hex(6)}"
        (self._home / "run").unlink(missing_ok=True)
        (self._home / "run").symlink_to(run)
        return run

    def _start_keeper(self) -> None:
        # Through a shell that exits at once, so that the keeper is not in this process's tree.
        keeper = [sys.executable, "-m", "app.db.embedded.keeper", str(self._home)]
        with inheritable_hold(self._keeper.path) as hold, self._keeper.path.open("wb") as pid:
            subprocess.run(
                ["/bin/sh", "-c", '"$@" >/dev/null 2>&1 & echo $!', "sh", *keeper, str(hold)],
                cwd=Path(__file__).parents[3],
                stdin=subprocess.DEVNULL,
                stdout=pid,
                pass_fds=(hold,),
                start_new_session=True,
                check=True,
            )

    def _ensure_ready(self, run: Path) -> None:
        # The lock's holders may be a server still starting, an orphaned initdb or a dead server's children.
        deadline = time.monotonic() + _START_SECONDS
        while not self._server.freed_within(0.02):
            if self._is_ready(run):
                return
            if time.monotonic() > deadline:
                raise StartupError(f"The embedded database is running but not ready. See {self._log}.")
        host.furnish(run)
        if not self._data.exists():
            self._create(run)
        # Nothing holds the lock, so this pid is dead, even if another program has the number by now.
        (self._data / "postmaster.pid").unlink(missing_ok=True)
        options = {
            "listen_addresses": "",
            "port": _PORT,
            "unix_socket_directories": f'"{run / "socket"}"',
            "unix_socket_permissions": "0700",
            "fsync": "on",
        }
        joined = shlex.join(f"--{name}={value}" for name, value in options.items())
        self._execute(
            "pg_ctl", ["start", "--silent", f"--timeout={_START_SECONDS}", "-o", joined], self._data, run
        )

    def _is_ready(self, run: Path) -> bool:
        if not run.exists():
            raise StartupError(
                f"The embedded database is running, but its socket folder {run} is gone or belongs to "
                "another container. Stop every Syncward process on this data folder, then start again."
            )
        check = [host.binary("pg_isready"), "-h", run / "socket", f"-p{_PORT}", f"-U{_USER}", "-dpostgres"]
        return subprocess.run([*map(str, check)], env={}, capture_output=True).returncode == 0

    def _create(self, run: Path) -> None:
        """Builds the cluster aside and renames it, so that a half-made one is never taken for real."""
        draft = self._home / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        arguments = [
            f"--username={_USER}",
            "--encoding=UTF8",
            "--locale=C",
            "--auth-local=trust",  # only our user can open the socket's folder
            "--auth-host=reject",
            "--no-instructions",
            *(f"--set={name}={value}" for name, value in _TUNING.items()),
        ]
        self._execute("initdb", arguments, draft, run)
        draft.rename(self._data)
        with inheritable_hold(self._home) as home:
            os.fsync(home)

    def _execute(self, name: str, arguments: Sequence[str], data: Path, run: Path) -> None:
        # systemd's cleaner of temporary files spares a folder that is locked.
        with (
            self._log.open("a+b") as log,
            inheritable_hold(self._server.path) as server,
            inheritable_hold(run) as folder,
        ):
            if log.tell() > _MAX_LOG_BYTES:
                log.truncate(0)
            start = log.seek(0, os.SEEK_END)
            if not host.execute(name, arguments, data=data, run=run, log=log, holds=(server, folder)):
                log.seek(start)
                said = "\n".join(log.read().decode(errors="replace").splitlines()[-8:])
                raise StartupError(f"The embedded database did not start. From {self._log}:\n{said}")

    def _stop(self) -> None:
        if self._keeper.is_held():
            _signal(os.pread(self._keeper.fd, 32, 0), signal.SIGKILL)
            self._keeper.freed_within(_STOP_SECONDS)
        # The socket's lock file names the server too, and is still there if the data folder was deleted.
        pid_files = [self._data / "postmaster.pid"]
        if self._run:
            pid_files.append(self._run / "socket" / f".s.PGSQL.{_PORT}.lock")
        began = time.monotonic()
        while self._server.is_held():
            waited = time.monotonic() - began
            if waited > 2 * _STOP_SECONDS:
                return
            for path in pid_files:
                with suppress(FileNotFoundError):
                    _signal(path.read_bytes(), signal.SIGINT if waited < _STOP_SECONDS else signal.SIGQUIT)
                    break
            self._server.freed_within(1)
        if self._run:
            with suppress(FileNotFoundError):
                if self._run.lstat().st_uid == os.geteuid():
                    shutil.rmtree(self._run, ignore_errors=True)
            (self._home / "run").unlink(missing_ok=True)
            self._run = None


def _signal(pid_file: bytes, number: signal.Signals) -> None:
    pid = pid_file.partition(b"\n")[0]
    if pid.isdigit() and int(pid) > 1:  # a single-user server writes its pid negated
        with suppress(ProcessLookupError, PermissionError):
            os.kill(int(pid), number)
