import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from app import main
from app.core.errors import StartupError
from app.core.settings import Settings
from app.sandbox.service import ServiceProcess
from tests.support.links import SECRET_KEY

SERVE = [sys.executable, "-c", "from app.cli import main; main()", "serve", "--port"]
ROOT = Path(__file__).parents[2]


def environment(tmp_path, **settings):
    settings["data_dir"] = tmp_path
    return os.environ | {f"SYNCWARD_{name.upper()}": str(value) for name, value in settings.items()}


def test_serve_starts_from_nothing_and_stops_with_its_database(tmp_path):
    options = {"env": environment(tmp_path), "cwd": ROOT, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SERVE, "0"], **options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            token = Path(server.stdout.readline().partition(" is in ")[2].strip()).read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                assert client.get("/readyz").status_code == 200
                assert client.post("/v1/workspaces", json={"name": "First"}).status_code == 201
                assert list(tmp_path.rglob("postmaster.pid"))
                server.send_signal(signal.SIGTERM)
                assert server.wait(30) == 0
        finally:
            server.kill()
    assert not list(tmp_path.rglob("postmaster.pid"))


def test_a_bad_setting_is_one_line(tmp_path):
    options = {"env": environment(tmp_path, lease_seconds="soon"), "cwd": ROOT, "text": True}
    result = subprocess.run([*SERVE, "0"], capture_output=True, **options)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "SYNCWARD_LEASE_SECONDS" in line


@pytest.mark.parametrize("token", ["planted-1234567", "planted" * 6, "0" * 63 + "1"])
def test_a_token_that_is_easy_to_guess_is_not_offered_to_a_network(tmp_path, monkeypatch, token):
    monkeypatch.setattr(main, "configure_logging", lambda level: None)
    monkeypatch.setattr(main, "_listen", lambda *_: pytest.fail("It went on to listen."))
    with pytest.raises(StartupError, match="ADMIN_TOKEN is easy to guess") as refusal:
        main.serve(Settings(data_dir=tmp_path, admin_token=token), "0.0.0.0", 0)
    assert token not in str(refusal.value)


def test_a_taken_port_or_an_absent_database_names_its_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(main, "configure_logging", lambda level: None)
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as taken:
        closed.bind(("127.0.0.1", 0))
        url = f"postgres://user:hunter2@127.0.0.1:{closed.getsockname()[1]}/db"
        settings = Settings(data_dir=tmp_path, database_url=url, secret_key=SECRET_KEY)
        with pytest.raises(StartupError, match="already in use"):
            main.serve(settings, *taken.getsockname())
        with pytest.raises(StartupError, match="Cannot use the database") as failure:
            main.serve(settings, "127.0.0.1", 0)
    assert "hunter2" not in str(failure.value)


async def test_sigterm_ends_event_streams_cleanly(stack, database, tmp_path):
    run = await stack.start(await stack.published())
    settings = {"database_url": database, "secret_key": SECRET_KEY, "data_dir": tmp_path, "role": "api"}
    service = await asyncio.to_thread(ServiceProcess(stack.sandbox, tmp_path / "log", **settings).start)
    try:
        async with stack.api.stream("GET", f"{service.url}{stack.path}/runs/{run['id']}/events") as response:
            service.process.send_signal(signal.SIGTERM)
            # A stream that was cut off, and not ended, would raise here.
            assert (await response.aread()).startswith(b"event: run\n")
        assert await asyncio.to_thread(service.process.wait, 30) == 0
    finally:
        service.stop()
