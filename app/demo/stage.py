"""The demo's processes: the sandbox, PostgreSQL, a server for the API and a worker."""

import secrets
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from app.client import ENDED, Api, Json
from app.core.errors import StartupError
from app.db.embedded import embedded_database
from app.demo.screen import Screen
from app.sandbox.control import SandboxProcess
from app.sandbox.service import ServiceProcess

SHOP = "acme"
BREVO_KEY = "sandbox-key"
# Waits that are minutes in production are seconds here.
WORKER_TIMEOUT_SECONDS = 2
_SETTINGS = {
    "worker_timeout_seconds": WORKER_TIMEOUT_SECONDS,
    "retry_waits": "0.2,1,2,4",
    "min_interval_seconds": 1,
    "requests_per_minute": 60_000,
    "log_level": "warning",
}
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.1

T = TypeVar("T")


class Stuck(Exception):
    """Something that the demo was to show did not happen."""


def until(what: str, condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"Waited {_PATIENCE_SECONDS} seconds for {what}.")
        time.sleep(_POLL_SECONDS)
    return result


@dataclass(frozen=True)
class Stage:
    sandbox: SandboxProcess
    worker: ServiceProcess
    url: str
    key: str
    api: Api

    def shop(self, method: str, **arguments: Any) -> Any:
        return self.sandbox.call("shopify", SHOP, method, **arguments)

    def brevo(self, method: str, **arguments: Any) -> Any:
        return self.sandbox.call("brevo", BREVO_KEY, method, **arguments)

    def connect(self, kind: str, name: str, **settings: Json) -> str:
        return str(self.api.post("/connections", kind=kind, name=name, **settings)["id"])

    def connect_shop(self, name: str, handle: str) -> str:
        secret = {"client_id": f"client-{handle}", "client_secret": f"secret-{handle}"}
        return self.connect("shopify", name, config={"shop": handle}, secret=secret)

    def publish(self, name: str, rule: Json, every_seconds: int, **policy: int) -> str:
        """Draft, preview and publish a sync. Returns its path."""
        schedule = {"every_seconds": every_seconds}
        sync = self.api.post("/syncs", name=name, rule=rule, schedule=schedule, policy=policy)
        path = f"/syncs/{sync['id']}"
        self.api.post(f"{path}/publish", digest=self.api.post(f"{path}/preview")["digest"])
        return path

    def reschedule(self, sync: str, every_seconds: int) -> None:
        self.api.send("PATCH", sync, {"schedule": {"every_seconds": every_seconds}})

    def first_run(self, sync: str) -> Json:
        return until("the first run", lambda: list(self.api.items(f"{sync}/runs")))[-1]

    def at_rest(self, sync: str) -> bool:
        return all(
            run["status"] in ENDED for run in self.api.items(f"{sync}/runs") if run["kind"] != "opt_outs"
        )

    def outcome(self, run: Json, watch: Callable[[Json], None] = lambda _: None) -> Json:
        """The run once it has ended or is held."""

        def settled() -> Json | None:
            now: Json = self.api.get(f"/runs/{run['id']}")
            watch(now)
            return now if now["status"] in (*ENDED, "held") else None

        return until("a run to end", settled)

    def start_worker(self) -> None:
        _start(self.worker.start)

    def complaints(self) -> list[str]:
        """The end of the service's log, which goes with the folder."""
        return self.worker.log.read_text().splitlines()[-10:]


def _start(*starts: Callable[[], object]) -> None:
    """In threads, so that Ctrl-C never finds a process half started."""
    with ThreadPoolExecutor() as threads:
        for starting in [threads.submit(start) for start in starts]:
            try:
                starting.result()
            except RuntimeError as error:
                raise StartupError(str(error).strip()) from None


def _kill(service: ServiceProcess) -> None:
    """Its data is about to be deleted, so it has nothing to finish."""
    if hasattr(service, "process"):
        service.stop(signal.SIGKILL)


@contextmanager
def open_stage(screen: Screen, port: int) -> Iterator[Stage]:
    with ExitStack() as closing:
        screen.heading("Set up")
        with screen.step("Start", "Starting PostgreSQL and the service") as step:
            folder = Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="syncward-demo-")))
            sandbox = SandboxProcess()
            _start(partial(closing.enter_context, sandbox))
            # As the database's last user, this process stops it before its folder goes.
            database = closing.enter_context(ExitStack())
            token = secrets.token_hex(32)
            settings = _SETTINGS | {"data_dir": folder, "admin_token": token}
            server = ServiceProcess(sandbox, folder / "log", port, role="api", **settings)
            worker = ServiceProcess(sandbox, folder / "log", 0, role="worker", **settings)
            closing.callback(_kill, server)
            closing.callback(_kill, worker)
            _start(partial(database.enter_context, embedded_database(folder)), server.start, worker.start)

            operator = Api.at(server.url, token)
            with operator.http:
                workspace = operator.post("/v1/workspaces", name="Acme")
            api = Api.at(server.url, workspace["api_key"]).workspace(workspace["id"])
            closing.enter_context(api.http)
            step.result = f"PostgreSQL in a temporary folder, the API on {server.url}, and a worker"
        yield Stage(sandbox, worker, server.url, workspace["api_key"], api)
