"""dlt and drt, from their packages, in a virtualenv of their own."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.meter import Figures
from benchmarks.rig import Rig
from benchmarks.tenant import Json, expect
from benchmarks.vendors import Vendor

_HERE = Path(__file__).parent
_PINS = _HERE / "requirements.txt"
_VENV = _HERE.parents[1] / ".venv" / "peers"
_NO_TELEMETRY = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DO_NOT_TRACK": "1", "DRT_TELEMETRY": "0"}


def versions() -> dict[str, str]:
    pins = dict(line.split()[0].split("==") for line in _PINS.read_text().splitlines())
    return {"dlt": pins["dlt"], "drt": pins["drt-core"]}


@cache
def _python() -> Path:
    python, installed = _VENV / "bin" / "python", _VENV / "requirements.txt"
    if not installed.exists() or installed.read_text() != _PINS.read_text():
        print(f"Installing dlt and drt into {_VENV}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", _VENV], check=True)
        options = ["--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([python, "-m", "pip", "install", *options, "-r", _PINS], check=True)
        installed.write_text(_PINS.read_text())
    return python


def run(rig: Rig, program: str, job: Json, warm_up: Json, *vendors: Vendor) -> Figures:
    """Measures `job` in a process that has just done it with the changes in `warm_up`.

    So a peer, like the running service, pays for neither its interpreter nor its imports.
    """
    home = tempfile.mkdtemp(dir=rig.folder)
    environment = _NO_TELEMETRY | {"HOME": home, "DLT_DATA_DIR": home, "PATH": os.defpath}
    environment["RUNTIME__LOG_LEVEL"] = "ERROR"
    command = [_python(), _HERE / "programs" / f"{program}.py"]
    with subprocess.Popen(
        command, cwd=home, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def order(work: Json) -> None:
            print(json.dumps(work), file=peer.stdin, flush=True)
            expect(f"The answer of {program}", peer.stdout.readline(), "done\n")

        try:
            order(job | warm_up)
            with rig.measure(*vendors, peer=peer.pid) as figures:
                order(job)
        finally:
            peer.kill()
    return figures
