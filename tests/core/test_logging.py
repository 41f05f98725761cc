import json
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import logging, structlog
from app.core.logging import configure_logging

def fail():
    local = "planted"
    raise KeyError("planted@example.com")

configure_logging("info")
structlog.contextvars.bind_contextvars(run_id="r1")
structlog.get_logger().debug("too quiet")
logging.getLogger("httpx").info("GET https://example.com/planted")
logging.getLogger("library").warning("no contact %s", "planted@example.com")
try:
    try:
        fail()
    except KeyError as error:
        raise ValueError("duplicate key\\nDETAIL: (name)=(planted)") from error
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
    assert [line["event"] for line in lines] == ["no contact [email]", "run failed", "it failed"]
    assert {line["run_id"] for line in lines} == {"r1"}
    assert (lines[1]["level"], lines[1]["attempt"]) == ("error", 2)
    for line in lines[1:]:
        error, cause = line["exception"]
        assert (error["type"], error["message"]) == ("ValueError", "duplicate key")
        assert cause["frames"][-1].endswith("in fail")
