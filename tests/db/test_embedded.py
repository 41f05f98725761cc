"""The embedded database, driven by real processes and signals."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from app.core.errors import StartupError
from app.db.embedded import binary, embedded_database

ROOT = Path(__file__).parents[2]
USER = """
import signal, sys
from pathlib import Path
from app.db.embedded import embedded_database

signal.signal(signal.SIGINT, lambda *_: None)
with embedded_database(Path(sys.argv[1])) as dsn:
    print(dsn, flush=True)
    sys.stdin.read()
"""
only_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as other users")


def sql(dsn, statement):
    """The statement's output, or None if it failed."""
    done = subprocess.run([binary("psql"), "-XAtc", statement, dsn], capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else None


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def socket_folder(dsn):
    return Path(parse_qs(urlsplit(dsn).query)["host"][0])


def pid_in(path):
    return int(path.read_text().split()[0])


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def dsn_of(process):
    dsn = process.stdout.readline().strip()
    assert dsn
    return dsn


def finish(process):
    process.stdin.close()
    assert process.wait(60) == 0


@pytest.fixture
def spawn():
    processes = []

    def start(data_dir):
        command = [sys.executable, "-c", USER, data_dir]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A stopped database with one row, under a private folder with an awkward name."""
    private = tmp_path_factory.mktemp("private")
    private.chmod(0o700)
    data_dir = private / 'a b\'s "$HOME" é,'
    with embedded_database(data_dir) as dsn:
        assert sql(dsn, "create table kept as select 1 as n")
    yield data_dir
    shutil.rmtree(private)


def test_it_is_durable_private_and_gone_afterwards(folder):
    with embedded_database(folder) as dsn:
        names = ("fsync", "synchronous_commit", "server_encoding", "listen_addresses")
        assert [sql(dsn, f"show {name}") for name in names] == ["on", "on", "UTF8", ""]
        assert sql(dsn, "select 'B' < 'a', n from kept") == "t|1"
        assert sql(dsn, "select 'planted'::int") is None
        for path in (folder.parent, folder, folder / "database", socket_folder(dsn)):
            assert path.stat().st_mode & 0o777 == 0o700
        keeper = pid_in(folder / "database/keeper.lock")
        server = pid_in(folder / "database/data/postmaster.pid")
    wait_until(lambda: not is_alive(keeper) and not is_alive(server))
    assert not socket_folder(dsn).parent.exists()
    assert "planted" not in (folder / "database/postgres.log").read_text()


def test_processes_that_start_together_share_one_server_until_the_last_leaves(tmp_path, spawn):
    data_dir = tmp_path.joinpath(*["long" * 50] * 6)
    first, second = spawn(data_dir), spawn(data_dir)
    dsn = dsn_of(first)
    assert dsn_of(second) == dsn
    finish(first)
    assert sql(dsn, "select 1") == "1"
    finish(second)
    assert sql(dsn, "select 1") is None


def test_ctrl_c_does_not_reach_the_server(folder, spawn):
    user = spawn(folder)
    dsn = dsn_of(user)
    started = sql(dsn, "select pg_postmaster_start_time()")
    os.killpg(user.pid, signal.SIGINT)
    assert started and sql(dsn, "select pg_postmaster_start_time()") == started
    assert is_alive(pid_in(folder / "database/keeper.lock"))


def test_it_stops_when_its_last_process_is_killed(folder, spawn):
    user = spawn(folder)
    dsn = dsn_of(user)
    user.kill()
    wait_until(lambda: not socket_folder(dsn).parent.exists())
    assert not (folder / "database/data/postmaster.pid").exists()


def test_a_killed_server_comes_back_at_the_same_address_with_its_commits(folder):
    with embedded_database(folder) as dsn:
        assert sql(dsn, "create table late as select 2 as n")
        server = pid_in(folder / "database/data/postmaster.pid")
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: sql(dsn, "select n from late") == "2")
        assert pid_in(folder / "database/data/postmaster.pid") != server


@pytest.mark.parametrize("server_too", [False, True])
def test_it_starts_after_its_process_and_keeper_were_killed(folder, spawn, server_too):
    user = spawn(folder)
    dsn_of(user)
    os.kill(pid_in(folder / "database/keeper.lock"), signal.SIGKILL)
    user.kill()
    user.wait()
    if server_too:
        pid_file = folder / "database/data/postmaster.pid"
        server = pid_in(pid_file)
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: not is_alive(server))
    with embedded_database(folder) as dsn:
        assert sql(dsn, "select n from kept") == "1"
    assert not socket_folder(dsn).parent.exists()


def test_it_starts_after_a_kill_during_creation(tmp_path, spawn):
    user = spawn(tmp_path)
    wait_until((tmp_path / "database/data.new/PG_VERSION").exists)
    user.kill()
    with embedded_database(tmp_path) as dsn:
        assert sql(dsn, "select 1") == "1"


def test_a_copy_of_a_running_folder_gets_its_own_server(folder, tmp_path):
    with embedded_database(folder) as original:
        shutil.copytree(folder, tmp_path / "copy", symlinks=True)
        with embedded_database(tmp_path / "copy") as copy:
            assert sql(copy, "drop table kept")
        assert sql(original, "select n from kept") == "1"


def test_a_failed_start_gives_postgresqls_reason(folder):
    overrides = folder / "database/data/postgresql.auto.conf"
    overrides.write_text("no_such_setting = 1\n")
    try:
        with pytest.raises(StartupError, match="no_such_setting"), embedded_database(folder):
            pass
    finally:
        overrides.write_text("")


def test_an_unusable_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartupError, match="SYNCWARD_DATA_DIR"), embedded_database(tmp_path / "file"):
        pass


@only_root
def test_as_root_the_server_shares_its_user_with_no_account(folder):
    nobody = pwd.getpwnam("nobody")
    with embedded_database(folder) as dsn:
        uid = Path(f"/proc/{pid_in(folder / 'database/data/postmaster.pid')}").stat().st_uid
        assert uid not in {account.pw_uid for account in pwd.getpwall()}
        look = ["test", "-x", socket_folder(dsn).parent]
        assert subprocess.run(look).returncode == 0
        assert subprocess.run(look, user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[]).returncode == 1


@only_root
def test_root_does_not_take_over_another_users_database(tmp_path):
    (tmp_path / "database").mkdir()
    os.chown(tmp_path / "database", 12345, 12345)
    with pytest.raises(StartupError, match="Run Syncward as that user"), embedded_database(tmp_path):
        pass
