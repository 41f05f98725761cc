import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.links import SECRET_KEY

SERVE = [sys.executable, "-c", "from app.cli import main; main()", "serve", "--port"]
ROOT = Path(__file__).parents[2]


def environment(tmp_path, **settings):
    settings["data_dir"] = tmp_path
    return os.environ | {f"SYNCWARD_{name.upper()}": str(value) for name, value in settings.items()}


def failure(tmp_path, port=0, **settings):
    result = subprocess.run(
        [*SERVE, str(port)], env=environment(tmp_path, **settings), cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_serve_starts_from_nothing_and_stops_with_its_database(tmp_path):
    options = {"env": environment(tmp_path), "cwd": ROOT, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SERVE, "0"], **options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            token = Path(server.stdout.readline().partition(" is in ")[2].strip()).read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False) as client:
                assert client.get("/readyz").status_code == 200
                assert client.post("/v1/workspaces", json={"name": "First"}).status_code == 201
                assert list(tmp_path.rglob("postmaster.pid"))
                server.send_signal(signal.SIGTERM)
                assert server.wait(30) == 0
        finally:
            server.kill()
    assert not list(tmp_path.rglob("postmaster.pid"))


def test_a_bad_setting_port_or_database_is_one_line(tmp_path):
    assert "SYNCWARD_LEASE_SECONDS" in failure(tmp_path, lease_seconds="soon")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in failure(tmp_path, taken.getsockname()[1])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgres://user:hunter2@127.0.0.1:{closed.getsockname()[1]}/db"
        line = failure(tmp_path, database_url=url, secret_key=SECRET_KEY)
    assert "Cannot use the database" in line and "hunter2" not in line
