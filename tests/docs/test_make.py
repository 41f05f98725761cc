"""The examples that begin with `make` or start the tests, in a copy of the checkout and at a small size."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from tests.console.conftest import chromium  # noqa: F401
from tests.support.manual import ROOT, blocks

pytestmark = pytest.mark.shipping

# The copy borrows this checkout's virtualenv, and must not install itself there.
PRELUDE = 'make() { command make -s -o .venv/.dev -o .venv/.runtime "$@"; }\n'


@pytest.fixture
def checkout(tmp_path):
    copy = shutil.copytree(
        ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".venv", "build", ".*_cache")
    )
    (copy / ".venv").symlink_to(ROOT / ".venv")
    return copy


def start(commands, checkout, **variables):
    environment = {"PATH": os.environ["PATH"], "HOME": str(checkout.parent)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    line = ["bash", "-ec", PRELUDE + commands]
    return subprocess.Popen(line, cwd=checkout, env=environment, start_new_session=True, **pipes)


def output(commands, checkout, **variables):
    process = start(commands, checkout, **variables)
    printed, _ = process.communicate()
    assert process.returncode == 0, printed
    return printed


def test_the_readmes_first_commands(checkout):
    [block] = blocks("README.md", "sh")
    demo, serve, test = block.splitlines()
    assert serve.startswith(blocks("docs/walkthrough.md", "sh")[0].strip())
    assert "0 missing, 0 extra, 0 different" in output(demo, checkout)
    assert " passed" in output(test, checkout, ARGS="tests/core/test_signing.py", JOBS="0")


def test_the_walkthrough_finds_the_service_and_its_token(checkout):
    serve, variables, workspace, *later = blocks("docs/walkthrough.md", "sh")
    [choice] = [block for block in later if block.startswith("LIST_ID=")]
    with start(serve, checkout, ARGS="--port 0") as service:
        try:
            url = next(
                found[0] for line in service.stdout if (found := re.search(r"http://[\d.]+:\d+", line))
            )
            commands = variables.replace("http://127.0.0.1:8000", url) + workspace + choice + "api ''"
            assert '"name": "My shop"' in output(commands, checkout)
        finally:
            os.killpg(service.pid, signal.SIGTERM)
            service.communicate()


def test_benchmarks_are_measured_and_reported(checkout):
    [block] = blocks("docs/performance.md", "text")
    small = "--scale 0.002 --repeat 1 --no-peers"
    printed = output(block.replace("--scale 0.1", small), checkout, ARGS=f"7 {small}")
    assert "7: A quiet run" in printed and "wide-csv: " in printed
    for published in ("docs/performance.md", "benchmarks/published.json"):
        assert (checkout / published).read_text() == (ROOT / published).read_text()


def test_screenshots_are_kept_on_request(checkout, chromium):  # noqa: F811
    [command] = blocks("docs/console.md", "sh")
    output(command, checkout, PYTEST_ADDOPTS="-k signs_in_by_keyboard")
    assert {"sign-in-dark.png", "sign-in-light.png"} <= set(os.listdir(checkout / "shots"))
