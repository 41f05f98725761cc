import json
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import logging, structlog
from app.core.logging import configure_logging

def fail():
    {}[VALUE]

VALUE = "detnalp"[::-1]

configure_logging("info")
structlog.contextvars.bind_contextvars(run_id="5b0c7c1e-3f0a-4d57-8a44-6f1d2c9e7b10")
structlog.get_logger().debug("too quiet")
logging.getLogger("httpx").info("GET https://example.com/planted")
logging.getLogger("library").warning("no contact %s", VALUE)
logging.getLogger("library").warning(f"no contact {VALUE}")
logging.getLogger("library").warning("%d left", 3)
structlog.get_logger().info(f"no {VALUE}", name=VALUE, row=[VALUE], cause=KeyError(VALUE), kind="sweep")
try:
    try:
        fail()
    except KeyError as error:
        raise ValueError("duplicate key") from error
except ValueError:
    structlog.get_logger().exception("run failed", attempt=2)
    logging.getLogger("library").exception("it failed")
"""


def test_logs_are_json_with_context_and_frames_but_no_personal_data():
    stderr = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    lines = [json.loads(line) for line in stderr.splitlines()]
    assert "planted" not in stderr
    assert [line["event"] for line in lines] == [
        "no contact %s",
        "[withheld]",
        "3 left",
        "[withheld]",
        "run failed",
        "it failed",
    ]
    assert lines[1]["at"].startswith("<string>:")
    assert (lines[3]["name"], lines[3]["kind"]) == ("[withheld]", "sweep")
    assert {line["run_id"] for line in lines} == {"5b0c7c1e-3f0a-4d57-8a44-6f1d2c9e7b10"}
    assert (lines[4]["level"], lines[4]["attempt"]) == ("error", 2)
    for line in lines[4:]:
        error, cause = line["exception"]
        assert (error["type"], error["message"]) == ("ValueError", "duplicate key")
        assert cause["frames"][-1].endswith("in fail")
