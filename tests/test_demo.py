"""The demo's verdict and its clean-up. tests/shipping plays the whole of it, from an installed wheel."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from app.client import Api
from app.demo.comparison import compare

ROOT = Path(__file__).parents[1]
DEMO = ("-m", "app", "demo")


def customer(name, state="SUBSCRIBED"):
    return {"email": f"{name}@example.com", "email_state": state, "first_name": name, "last_name": None}


def member(name, first_name=None, mailable=True):
    attributes = {"FIRSTNAME": first_name or name}
    return {"email": f"{name}@example.com", "attributes": attributes, "mailable": mailable}


@pytest.mark.parametrize(
    ("members", "missing", "extra", "different"),
    [
        ([member("one"), member("two")], 0, 0, 0),
        ([member("one")], 1, 0, 0),
        ([member("one"), member("two"), member("left")], 0, 1, 0),
        ([member("one"), member("left")], 1, 1, 0),
        ([member("one"), member("two", first_name="other")], 0, 0, 1),
        ([member("one"), member("two", mailable=False)], 0, 0, 1),
    ],
)
def test_the_comparison_notices_each_kind_of_difference(members, missing, extra, different):
    found = compare([customer("one"), customer("two"), customer("left", "UNSUBSCRIBED")], members)
    assert (found.missing, found.extra, found.different) == (missing, extra, different)
    assert found.exact == (missing + extra + different == 0)


def test_an_empty_shop_and_an_empty_list_prove_nothing():
    assert not compare([], []).exact


def read_until(demo, text):
    lines = []
    for line in demo.stdout:
        lines.append(line)
        if text in line:
            return line
    raise AssertionError("".join(lines))


def using(folder):
    """The processes that were started with this temporary folder, or work in it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder) or Path(process.cwd()).is_relative_to(folder):
                found.append(process)
    return found


@pytest.fixture
def playing(tmp_path):
    """Starts a demo as a terminal would, among settings that would break it, and checks what it leaves."""

    @contextmanager
    def start(*arguments):
        mine = {"SYNCWARD_DATABASE_URL": "not a URL", "SYNCWARD_DATA_DIR": str(tmp_path / "mine")}
        with subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=os.environ | mine | {"TMPDIR": str(tmp_path), "SYNCWARD_ROLE": "api"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as demo:
            try:
                yield demo
            finally:
                demo.terminate()
        assert psutil.wait_procs(using(tmp_path), timeout=30)[1] == []
        assert list(tmp_path.iterdir()) == []

    return start


def test_a_list_that_differs_from_the_shop_fails_the_demo(playing):
    with playing("-c", "import sys, app.demo; sys.exit(app.demo.run(scenes=[]))") as demo:
        output = demo.stdout.read()
        assert demo.wait() == 1
    assert "2,900 subscribers, 0 on the list: 2,900 missing" in output
    assert "\x1b" not in output


@pytest.mark.shipping
def test_a_scene_whose_claim_is_false_fails_the_demo(playing):
    too_few_to_hold = "from app.demo import run, story; story.MEMBERS = 5"
    with playing("-c", f"{too_few_to_hold}; raise SystemExit(run(scenes=[story.broken_consent]))") as demo:
        output = demo.stdout.read()
        assert demo.wait() == 1
    assert "was not held" in output and "Healed" not in output


@pytest.mark.shipping
def test_ctrl_c_in_the_middle_of_a_run_leaves_nothing_behind(playing):
    with playing(*DEMO) as demo:
        read_until(demo, "The first load")
        os.killpg(demo.pid, signal.SIGINT)
        output = demo.stdout.read()
        assert demo.wait() == 130
    assert output.endswith("Stopped. Nothing is left behind.\n")
    assert "Traceback" not in output


@pytest.mark.shipping
def test_a_port_that_is_taken_is_named(playing):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        with playing(*DEMO, "--port", port) as demo:
            output = demo.stdout.read()
            assert demo.wait() == 1
    assert port in output
    assert "Traceback" not in output


@pytest.mark.shipping
def test_keep_prints_a_link_to_syncs_in_several_states(playing):
    with playing(*DEMO, "--keep") as demo:
        for scene in ("Paused", "Cart", "Held", "Healed"):
            read_until(demo, scene)
        url, key = re.fullmatch(r"\s*(\S+)/console/#key=(\S+)\s*", read_until(demo, "/console/")).groups()
        api = Api.at(url, key)
        with api.http:
            workspace = api.workspace(api.get("/v1/me")["workspace_id"])
            assert {sync["state"] for sync in workspace.items("/syncs")} == {"active", "paused"}
            assert {"succeeded", "failed", "held"} <= {run["status"] for run in workspace.items("/runs")}
            assert list(workspace.items("/alerts", state="open"))
        os.killpg(demo.pid, signal.SIGINT)
        assert "Traceback" not in demo.stdout.read()
        assert demo.wait() == 0
