"""The first release, taken from git and run as a process, and a workspace as any release's API shows it."""

import io
import re
import subprocess
import tarfile
import time
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from app.client import ENDED, Api
from app.sandbox.service import ServiceProcess

RELEASE = "c459db1"
ROOT = Path(__file__).parents[2]
TOKEN = "operator-token-for-the-upgrade-test-0123456789"
# The release's dependencies whose module another package gives today.
_SAME_MODULE = {"phonenumbers": "phonenumberslite"}


def unpack_release(folder):
    """Skips the test where the release cannot be had."""
    try:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"Git has no commit {RELEASE} here, so there is no release to upgrade from.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    for name in re.findall(r"^([\w.-]+)==[^;\n]*$", (folder / "requirements.txt").read_text(), re.MULTILINE):
        if not any(metadata.distributions(name=_SAME_MODULE.get(name, name))):
            pytest.fail(f"The release {RELEASE} needs {name}. Add it to the `dev` extra.")
    _register_connectors(folder)
    return folder


def _register_connectors(folder):
    """As installing it would. The folder comes first on the path, so this hides today's entry points."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    info = folder / f"{project['name']}-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0.1.0\n")
    entries = [
        f"{name} = {target}" for name, target in project["entry-points"]["syncward.connectors"].items()
    ]
    (info / "entry_points.txt").write_text("\n".join(["[syncward.connectors]", *entries]))


def service(sandbox, data_dir, code=ROOT):
    settings = {"admin_token": TOKEN, "requests_per_minute": 60_000, "retry_waits": "1,1,1,1"}
    process = ServiceProcess(sandbox, data_dir.with_suffix(".log"), data_dir=data_dir, **settings)
    process.code = code
    return process


def until(what, condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.05)
    return result


class Workspace:
    def __init__(self, url, made):
        self.api = Api.at(url, made["api_key"]).workspace(made["id"])
        self.paths = {sync["name"]: f"/syncs/{sync['id']}" for sync in self.api.items("/syncs")}

    def connect(self, kind, **parts):
        return {"connection_id": self.api.post("/connections", kind=kind, name=kind, **parts)["id"]}

    def publish(self, name, source, destination, **rule):
        rule |= {"source": source, "destination": destination}
        sync = self.api.post("/syncs", name=name, rule=rule, schedule=None)
        path = self.paths[name] = f"/syncs/{sync['id']}"
        self.api.post(f"{path}/publish", digest=self.api.post(f"{path}/preview")["digest"])

    def start(self, name, kind="manual"):
        return self.api.post(f"{self.paths[name]}/runs", kind=kind)

    def reaches(self, run, *statuses):
        def reached():
            now = self.api.get(f"/runs/{run['id']}")
            return now["status"] in statuses and now

        return until(f"a run to be one of {statuses}", reached)

    def finish(self, run):
        run = self.reaches(run, *ENDED, "held")
        assert run["status"] in ("succeeded", "partial"), (run["status"], run["error"], run["hold"])
        return run

    def run(self, name, kind="manual"):
        """A push or a recheck may start a run of its own first, and ours is then skipped."""
        while (run := self.reaches(self.start(name, kind), *ENDED, "held"))["status"] == "skipped":
            self.rest(name)
        return self.finish(run)

    def rest(self, name):
        runs = f"{self.paths[name]}/runs"
        until(f"{name} to rest", lambda: all(run["status"] in ENDED for run in self.api.items(runs)))

    def records(self, name):
        return {record["id"]: record for record in self.api.items(f"{self.paths[name]}/records")}

    def snapshot(self):
        """What the workspace holds, by kind and then by name or id."""
        found = {path: self._by_id(f"/{path}") for path in ("connections", "channels", "api-keys", "runs")}
        for channel in found["channels"].values():
            # Any alert moves it, and one can go out between this and the service's stop.
            del channel["last_success_at"]
        found["syncs"] = {name: self.api.get(path) for name, path in self.paths.items()}
        found["versions"] = {name: self.api.get(f"{path}/versions/1") for name, path in self.paths.items()}
        found["records"] = {name: self.records(name) for name in self.paths}
        return found

    def _by_id(self, path):
        return {item["id"]: item for item in self.api.items(path)}
