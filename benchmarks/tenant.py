"""One workspace, driven through the HTTP API as an integrator would."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import httpx

Json = dict[str, Any]
T = TypeVar("T")
UNFINISHED = ("queued", "running", "waiting")


class WrongResult(Exception):
    """The work was not done right, so its time means nothing."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: expected {wanted!r}, found {found!r}.")


def until(what: str, probe: Callable[[], T], seconds: float = 1800, longest_pause: float = 0.25) -> T:
    """Asks less and less often, so that asking does not slow what is measured."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (answer := probe()):
        if time.monotonic() > deadline:
            raise WrongResult(f"Waited {seconds:g} seconds for {what}.")
        time.sleep(pause)
        pause = min(longest_pause, pause * 1.5)
    return answer


def epoch(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def call(client: httpx.Client, method: str, path: str, **arguments: Any) -> Any:
    response = client.request(method, path, **arguments)
    if not response.is_success:
        raise WrongResult(f"{method} {path} answered {response.status_code}: {response.text[:500]}")
    return response.json() if response.content else None


class Tenant:
    def __init__(self, workspace_id: str, key: str, client: httpx.Client) -> None:
        self.id, self.key, self.client = workspace_id, key, client

    def get(self, path: str, **params: Any) -> Any:
        return call(self.client, "GET", path, params=params)

    def post(self, path: str, **body: Any) -> Any:
        return call(self.client, "POST", path, json=body or None)

    def connect(self, kind: str, **parts: Json) -> str:
        return self.post("/connections", kind=kind, name=kind, **parts)["id"]

    def draft(self, rule: Json, schedule: Json | None = None) -> str:
        return self.post("/syncs", name="Benchmark", rule=rule, schedule=schedule)["id"]

    def publish(self, rule: Json, schedule: Json | None = None) -> str:
        sync_id = self.draft(rule, schedule)
        self.post(f"/syncs/{sync_id}/publish", digest=self.post(f"/syncs/{sync_id}/preview")["digest"])
        return sync_id

    def start(self, sync_id: str, kind: str = "manual") -> str:
        return self.post(f"/syncs/{sync_id}/runs", kind=kind)["id"]

    def succeeded(self, run_id: str) -> Json:
        """Waits for the run to end."""

        def ended() -> Json | None:
            run = self.get(f"/runs/{run_id}")
            return None if run["status"] in UNFINISHED else run

        run = until("a run to end", ended, longest_pause=1)
        expect(f"The run ({run['error'] or run['hold']}, {run['counts']})", run["status"], "succeeded")
        return run

    def run(self, sync_id: str, kind: str = "manual") -> tuple[float, Json]:
        """Seconds from asking for a run to its recorded end, and its counts."""
        asked = time.time()
        run = self.succeeded(self.start(sync_id, kind))
        return epoch(run["finished_at"]) - asked, run["counts"]
