"""The operator's shell examples, in a real shell with a home folder of its own."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from app.core.settings import Settings
from app.sandbox.service import ServiceProcess
from app.watch.operator import _signing_secret
from tests.support.links import ADMIN_TOKEN
from tests.support.manual import blocks
from tests.support.programs import program

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def shell(commands, home, **variables):
    environment = {"PATH": PATH, "HOME": str(home)} | variables
    done = subprocess.run(
        ["bash", "-ec", commands], env=environment, cwd=home, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.shipping
def test_an_operators_first_day_leaves_a_backup_that_restores(sandbox, tmp_path):
    first_day, restore, after_restore, _ = blocks("docs/operations.md", "sh")
    [psql] = blocks("docs/settings.md", "sh")
    program("psql", "postgresql")
    folder = tmp_path / ".local/share/syncward"
    with ServiceProcess(sandbox, tmp_path / "log", data_dir=folder) as service:
        assert f"{folder}/secret_key" in shell(first_day, tmp_path, SYNCWARD_URL=service.url)
        shell("syncward workspaces create Later", tmp_path, SYNCWARD_URL=service.url)
    shell(restore + after_restore, tmp_path)
    with ServiceProcess(sandbox, tmp_path / "log", data_dir=folder):
        assert shell(f"{psql.strip()} -Atc 'SELECT name FROM workspaces'", tmp_path) == "Acme\n"


def test_the_mail_settings_are_accepted(monkeypatch):
    *_, mail = blocks("docs/operations.md", "sh")
    for line in mail.splitlines():
        monkeypatch.setenv(*line.split("=", 1))
    assert Settings().smtp_url and "ops@example.com" in Settings().operator_email


def test_the_operators_webhook_secret_is_derived_as_shown(tmp_path):
    [command] = [block for block in blocks("docs/alerts.md", "sh") if block.startswith("echo")]
    program("openssl", "openssl")
    derived = shell(command, tmp_path, SYNCWARD_ADMIN_TOKEN=ADMIN_TOKEN)
    assert derived.strip() == _signing_secret(Settings(admin_token=ADMIN_TOKEN))


@pytest.mark.shipping
def test_the_sandbox_starts_and_prints_its_url():
    command = "exec " + blocks("docs/sandbox.md", "sh")[0].replace("8099", "0")
    with subprocess.Popen(["bash", "-c", command], env={"PATH": PATH}, stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().strip()
            assert httpx.post(f"{url}/receiver/mine", json={}, trust_env=False, timeout=60).is_success
        finally:
            process.terminate()
